//! Dunlin's matching, protocols, flow control and epochs.
//!
//! An [`Engine`] makes no system call and reads no clock: packets come and go through its [`Transport`], and
//! time comes in as an argument. So it runs unchanged on the [simulator](sim). No method blocks; work that
//! finds no resources is parked, and [`Engine::progress`] tries it again.
//!
//! | message | packets, sender first |
//! |---|---|
//! | short | `Eager`; if synchronous, `Sync` and a `Fin` back |
//! | up to the eager limit | `Offer`, `More`...; if synchronous, a `Fin` back |
//! | longer, or without credit | `Offer`; then `Ack` and `Frag`..., or a get and `Fin`, or `Put` and `PutDone` |

mod active;
mod dump;
mod envelope;
mod epoch;
mod express;
mod flow;
mod lend;
mod matching;
mod offload;
mod outbox;
mod peer;
mod pool;
mod progress;
mod receive;
mod rendezvous;
mod request;
mod send;
pub mod sim;
mod storage;
mod wire;

use std::collections::VecDeque;

use dunlin_params::settings::engine::Engine as Settings;
pub use dunlin_transport::shm::INLINE as SHORT_MESSAGE;
pub use dunlin_transport::{Busy, Link, Pace, Payload, Peer, Transport};

pub use self::active::{Active, Handler};
pub use self::envelope::{ANY_SOURCE, ANY_TAG, Context, Envelope, Mode, Pattern, Status};
pub use self::epoch::{Certainty, Purpose, Stance};
pub use self::receive::{Direct, MessageId};
pub use self::request::RequestId;

/// One process's end of all its messages.
pub struct Engine<T> {
    transport: T,
    peers: peer::Peers,
    requests: request::Requests,
    unexpected: matching::Unexpected<receive::Message>,
    /// Peers with parked packets, in the order of their next turn.
    backlog: VecDeque<Peer>,
    /// Whether a poll has more to do than read input.
    has_chores: bool,
    express_polls: u8,
    counters: Counters,
    identity: Identity,
    settings: Settings,
    storage: storage::Storage,
    rendezvous: rendezvous::Rendezvous,
    parked_controls: usize,
    flow: flow::Flow,
    epoch: epoch::Epoch,
    actives: active::Actives<T>,
    offload: Option<Box<offload::Offload>>,
    notices: VecDeque<Notice>,
    contexts_made: u64,
}

/// Where an engine stands in its job.
#[derive(Clone, Copy, Debug)]
pub struct Identity {
    /// Random, and the same for all ranks.
    pub job: u64,
    pub rank: Peer,
    pub size: u32,
}

/// Running totals, of everything but the epochs' own packets.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub packets_sent: u64,
    pub packets_received: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
    /// Gets and puts that have ended.
    pub transfers: u64,
    /// Sends that left only their envelope, for want of credit.
    pub held_sends: u64,
}

impl Counters {
    #[inline(always)]
    fn count_received(&mut self, packets: u64, bytes: usize) {
        self.packets_received += packets;
        self.bytes_received += bytes as u64;
    }
}

/// Something that the engine's owner must act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The job cannot go on.
    Fatal(Box<str>),
    /// The job stood still for want of room for unexpected messages, so the budgets were raised.
    BudgetRaised,
    /// Every rank is blocked, and no packet is under way.
    Stalled(Certainty),
    /// The epoch for [`Purpose::Suspend`] has drained the network. Nothing is sent until [`Engine::resume`].
    Drained,
}

/// Access to an engine that others may use between calls: the process's own, or a simulated rank's.
pub trait Host: Copy {
    type Transport: Transport;

    fn with<R>(self, action: impl FnOnce(&mut Engine<Self::Transport>) -> R) -> R;
}

impl<T: Transport> Engine<T> {
    pub fn new(mut transport: T, identity: Identity, settings: &Settings) -> Self {
        Self {
            offload: offload::Offload::new(&mut transport, identity.size, settings),
            transport,
            peers: peer::Peers::default(),
            requests: request::Requests::new(settings),
            unexpected: matching::Unexpected::new(settings.free_list_num, settings.free_list_inc),
            backlog: VecDeque::new(),
            has_chores: false,
            express_polls: 0,
            counters: Counters::default(),
            identity,
            settings: settings.clone(),
            storage: storage::Storage::new(settings.unexpected_inline),
            rendezvous: rendezvous::Rendezvous::new(settings),
            parked_controls: 0,
            flow: flow::Flow::new(settings.unexpected_budget, identity.size),
            epoch: epoch::Epoch::default(),
            actives: active::Actives::default(),
            notices: VecDeque::new(),
            contexts_made: 0,
        }
    }

    /// A context that no other call in this job returns, on any rank. Jobs start from random points of
    /// the 2^64, so those of connected jobs stay apart too.
    pub fn new_context(&mut self) -> Context {
        self.contexts_made += 1;
        let serial = self.contexts_made * u64::from(self.identity.size) + u64::from(self.identity.rank.0);
        Context::allocated(self.identity.job.wrapping_add(serial))
    }

    #[inline]
    pub fn has_notice(&self) -> bool {
        !self.notices.is_empty()
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    #[inline]
    pub fn identity(&self) -> Identity {
        self.identity
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.counters
    }

    #[inline]
    pub fn transport(&mut self) -> &mut T {
        &mut self.transport
    }

    /// The way to `peer`.
    #[inline]
    pub fn link(&mut self, peer: Peer) -> Link {
        self.peer(peer).link
    }
}
