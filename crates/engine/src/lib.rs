//! Dunlin's matching, protocols, flow control and epochs.
//!
//! An [`Engine`] makes no system call and reads no clock: packets come and go through its [`Transport`], and
//! time comes in as an argument. So it runs unchanged on the [simulator](sim). No method blocks; work that
//! finds no resources is parked, and [`Engine::progress`] tries it again.
//!
//! | message | packets, sender first |
//! |---|---|
//! | short | `EAGER`; if synchronous, `SYNC` and a `FIN` back |
//! | up to the eager limit | `RTS`, `MORE`...; if synchronous, a `FIN` back |
//! | longer, or without credit | `RTS`; then `CTS` and `FRAG`..., or a get and `FIN`, or `PUT` and `PUT_DONE` |
//! | longer, between the GPUs of a node | `RTS`; then `CTS` with an IPC handle, and `COPIED` |
//!
//! The engine's state lies in these machines, each of which owns its fields. The modules `send`, `receive` and
//! `progress` hold no state, and lead a call or a packet from one machine to the next.
//!
//! | machine | owns |
//! |---|---|
//! | `endpoint::Endpoints` | the transport, and for each peer its sequence numbers, credit and parked packets |
//! | `request::Requests` | the pool of requests, and the queue of posted receives |
//! | `matching::Unexpected` | the messages that came before their receives |
//! | `flow::Flow` | the budget for unexpected data |
//! | `rendezvous::Rendezvous` | the gets, puts and fragments of long messages |
//! | `epoch::Epoch` | this rank's part in job-wide drains and in the search for stalls |
//! | `fault::Faults` | the failures, revocations and agreements of each communicator |
//! | `offload::Offload` | the receives that a fabric matches |

mod active;
mod dump;
mod endpoint;
mod envelope;
mod epoch;
mod fault;
mod flow;
mod matching;
mod members;
mod membership;
mod offload;
mod pool;
mod progress;
mod receive;
mod rendezvous;
mod request;
mod send;
pub mod sim;
mod tree;
mod wire;

use std::collections::VecDeque;

use dunlin_params::settings::engine::Engine as Settings;
pub use dunlin_transport::{Busy, Link, Pace, Payload, Peer, PeerMap, Transport};

pub use self::active::{Active, Handler, TransferHandler};
pub use self::endpoint::Counters;
pub use self::envelope::{
    ANY_SOURCE, ANY_TAG, Context, Envelope, Mode, Outcome, Pattern, Status, Subcontext,
};
pub use self::epoch::{Certainty, Purpose, Stance};
pub use self::fault::{Decision, Health, Interruption, Roll};
pub use self::matching::MessageId;
pub use self::members::Members;
pub use self::receive::Receipt;
pub use self::rendezvous::{Copied, CopyPiece};
pub use self::request::RequestId;

/// One process's end of all its messages.
pub struct Engine<T> {
    endpoints: endpoint::Endpoints<T>,
    requests: request::Requests,
    unexpected: matching::Unexpected,
    flow: flow::Flow,
    rendezvous: rendezvous::Rendezvous,
    epoch: epoch::Epoch,
    offload: Option<Box<offload::Offload>>,
    faults: fault::Faults,
    /// The contexts whose receives need more than the queues: all under offload, and otherwise those with a fault.
    special: fault::Filter,
    actives: active::Actives<T>,
    notices: VecDeque<Notice>,
    identity: Identity,
    standard_mode: Mode,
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

/// Something that the engine's owner must act on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notice {
    /// The way to a peer is lost, or the peer broke the protocol. Its requests have [failed](Outcome::Failed).
    Failed { peer: Option<Peer>, cause: Box<str> },
    /// A receive that the program had freed was truncated, which no call can report.
    Truncated(Status),
    /// The job stood still for want of room for unexpected messages, so the budgets were raised.
    BudgetRaised,
    /// Every rank is blocked, and no packet is under way.
    Stalled(Certainty),
    /// The epoch for [`Purpose::Suspend`] has drained the network. Nothing is sent until [`Engine::resume`].
    Drained,
    /// There is a piece of a long copy to [take](Engine::take_copy).
    Copy,
    /// This process has been sent something that it should act on even if it computes.
    Summon(Peer),
}

/// Access to an engine that others may use between calls: the process's own, or a simulated rank's.
pub trait Host: Copy {
    type Transport: Transport;

    fn with<R>(self, action: impl FnOnce(&mut Engine<Self::Transport>) -> R) -> R;
}

impl<T: Transport> Engine<T> {
    pub fn new(mut transport: T, identity: Identity, settings: &Settings) -> Self {
        let (offload, tagger) = offload::open(&mut transport, identity.size, settings).unzip();
        let flow = flow::Flow::new(settings.unexpected_budget, identity.size);
        Self {
            endpoints: endpoint::Endpoints::new(transport, identity, settings, flow.share(), tagger),
            requests: request::Requests::new(settings),
            unexpected: matching::Unexpected::new(settings),
            flow,
            rendezvous: rendezvous::Rendezvous::new(identity.rank, settings),
            epoch: epoch::Epoch::new(identity),
            special: if offload.is_some() { fault::Filter::ALL } else { fault::Filter::default() },
            offload,
            faults: fault::Faults::new(settings.fault_tolerance),
            actives: active::Actives::with(Self::FAULT_HANDLER, Self::handle_fault_packet),
            notices: VecDeque::new(),
            identity,
            standard_mode: if settings.strict { Mode::Synchronous } else { Mode::Standard },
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
        !self.notices.is_empty() || self.requests.unreported.is_some()
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.requests.unreported.take().map(Notice::Truncated).or_else(|| self.notices.pop_front())
    }

    #[inline]
    pub fn identity(&self) -> Identity {
        self.identity
    }

    /// The mode of a user's standard send.
    #[inline]
    pub fn standard_mode(&self) -> Mode {
        self.standard_mode
    }

    #[inline]
    pub fn counters(&self) -> &Counters {
        &self.endpoints.counters
    }

    #[inline]
    pub fn transport(&mut self) -> &mut T {
        &mut self.endpoints.transport
    }

    /// The way to `peer`.
    #[inline]
    pub fn link(&mut self, peer: Peer) -> Link {
        self.endpoints.connect(peer).link
    }
}
