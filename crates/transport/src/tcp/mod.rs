//! The TCP transport.
//!
//! A peer gets a main connection on first use, which carries all packets, and a connection on each further
//! rail when there is first much to send. Puts are cut into chunks that go from the user's memory to whichever
//! connection has room, and from there into the user's memory. There are no gets.

mod batch;
mod card;
mod component;
mod exposure;
mod frame;
mod handshake;
mod input;
mod manager;
mod output;
mod paths;
mod routes;
mod socket;
mod spin;
mod stream;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use dunlin_params::settings::tcp::Tcp as Settings;
use dunlin_sys::random;
use hashbrown::HashMap;
use slab::Slab;

use self::batch::Batches;
use self::card::{Identity, host_name};
use self::exposure::Exposures;
use self::handshake::Credentials;
use self::input::Destination;
use self::manager::ConnectionManager;
use self::output::{BATCHED, Put};
pub use self::paths::{Interface, Interfaces};
use self::routes::{Route, State};
use self::socket::{Poller, Timer, Token, explain};
use self::spin::Spin;
use self::stream::Stream;
use crate::{
    Access, Bulk, Busy, Directory, Event, Head, Key, Link, Membership, Pace, Payload, Peer, Refusal, Region,
    Started, Transfer, Transport,
};

/// From where the listeners accept connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reach {
    /// From this host.
    Loopback,
    /// Through every interface that the settings allow.
    Everywhere,
}

/// One process's end. Its descriptor is readable whenever a poll has work.
pub struct Tcp {
    settings: Settings,
    size: u32,
    first_outsider: Peer,
    reach: Reach,
    directory: Directory,
    is_oversubscribed: fn() -> bool,
    manager: ConnectionManager,
    routes: HashMap<Peer, Route>,
    /// The numbers given to processes of other jobs.
    foreign_peers: HashMap<Identity, Peer>,
    streams: Slab<Stream>,
    puts: Slab<Put>,
    exposures: Exposures,
    batches: Batches,
    events: VecDeque<Event>,
    /// How many routes are dialing, and how many streams are blocked.
    dialing: usize,
    blocked: usize,
    is_closing: bool,
    is_leaving: bool,
    gave_contact: bool,
    /// Counts the reads and writes that polls have made.
    activity: u64,

    poller: Poller,
    ready: VecDeque<(Token, bool)>,
    /// The stream whose input is being delivered, and whether the last read took all that its socket had.
    current: Option<usize>,
    was_read_dry: bool,
    /// The stream that last had input, and how many polls in a row have read a socket without asking epoll.
    latest: Option<usize>,
    streak: u32,
    spin: Spin,
    spare_buffers: Vec<Vec<u8>>,
    spare_queues: Vec<Vec<u8>>,

    clock: Timer,
    tick: Option<Duration>,
    /// The streams whose output may be unacknowledged.
    watched: Vec<usize>,
}

// SAFETY: the pointers are to memory that callers keep valid for the transport, whichever thread drives it.
unsafe impl Send for Tcp {}

impl Tcp {
    /// Makes an end that has no listener until it is [opened](crate::Component::open).
    pub fn new(membership: Membership, settings: Settings) -> Result<Self, String> {
        let Membership {
            job,
            rank,
            size,
            first_outsider,
            spans_hosts,
            secret,
            directory,
            is_oversubscribed,
            ..
        } = membership;
        let identity = Identity { job, rank: rank.0 };
        let descriptors = || {
            let (poller, clock) = (Poller::new()?, Timer::new()?);
            poller.add(&clock, Token::Clock)?;
            Ok((poller, clock, Batches::new()?))
        };
        let (poller, clock, batches) = descriptors().map_err(explain)?;
        let host = host_name(dunlin_sys::host_name().as_bytes());
        let credentials =
            Credentials { identity, host, job_secret: secret, port_key: u128::from_le_bytes(random()) };
        Ok(Self {
            manager: ConnectionManager::new(credentials, settings.clone(), poller.clone()),
            settings,
            size,
            first_outsider,
            reach: if spans_hosts { Reach::Everywhere } else { Reach::Loopback },
            directory,
            is_oversubscribed,
            routes: HashMap::new(),
            foreign_peers: HashMap::new(),
            streams: Slab::new(),
            puts: Slab::new(),
            exposures: Exposures::default(),
            batches,
            events: VecDeque::new(),
            dialing: 0,
            blocked: 0,
            is_closing: false,
            is_leaving: false,
            gave_contact: false,
            activity: 0,
            poller,
            ready: VecDeque::new(),
            current: None,
            was_read_dry: false,
            latest: None,
            streak: 0,
            spin: Spin::new(),
            spare_buffers: Vec::new(),
            spare_queues: Vec::new(),
            clock,
            tick: None,
            watched: Vec::new(),
        })
    }
}

impl AsFd for Tcp {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.poller.as_fd()
    }
}

impl Transport for Tcp {
    fn link(&mut self, _: Peer) -> Link {
        let Settings { eager_limit, fragment, chunk, .. } = self.settings;
        // Only puts are striped.
        let eager_limit = if self.manager.may_have_rails() { eager_limit.min(chunk) } else { eager_limit };
        let whole = fragment.min(BATCHED);
        Link { eager_limit, fragment, whole, overlap: 1, bulk: Bulk::Put, transfer_size: 64 * chunk }
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.send_packet(peer, head, payload, pace)
    }

    fn poll(&mut self) -> Option<Event> {
        // A wrong guess would give up the CPU while another socket has input.
        self.next_event(self.latest.filter(|_| self.streams.len() == 1 || !(self.is_oversubscribed)()))
    }

    fn poll_from(&mut self, peer: Peer) -> Option<Event> {
        match self.routes.get(&peer) {
            Some(Route { state: State::Open { main }, streams, .. }) if streams.len() == 1 => {
                self.next_event(Some(*main))
            }
            _ => self.poll(),
        }
    }

    unsafe fn expect(&mut self, peer: Peer, head: Head, place: Region) {
        if let Some(&Route { state: State::Open { main }, .. }) = self.routes.get(&peer) {
            let stream = &mut self.streams[main];
            (stream.destination, stream.since_long) = (Some(Destination::new(head, place)), 0);
        }
    }

    fn forget(&mut self, peer: Peer) {
        self.cut(peer);
    }

    fn flush(&mut self) -> bool {
        self.send_batches();
        self.blocked == 0 && self.dialing == 0
    }

    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        match access {
            Access::Put => Ok(Key::new(&[self.exposures.insert(peer, region)])),
            Access::Get | Access::Atomic(_) => Err(Refusal::Failed),
        }
    }

    fn withdraw(&mut self, peer: Peer, key: Key) {
        self.exposures.remove(peer, key.words[0]);
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        match transfer.access {
            // A peer that fell back to TCP only one way gives the fabric's keys, which have a generation.
            Access::Put if transfer.key.generation == 0 => self.start_put(peer, transfer),
            _ => Err(Refusal::Failed),
        }
    }
}
