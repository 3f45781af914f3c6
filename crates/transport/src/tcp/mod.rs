//! The TCP transport.
//!
//! A peer gets a main connection on first use, which carries all packets, and a connection on each further
//! rail when there is first much to send. Puts are cut into chunks that go from the user's memory to whichever
//! connection has room, and from there into the user's memory. There are no gets.

mod batch;
mod card;
mod exposure;
mod frame;
mod handshake;
mod input;
mod output;
mod paths;
mod routes;
mod socket;
mod stream;
mod switchboard;

use std::collections::VecDeque;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use dunlin_params::settings::tcp::Tcp as Settings;
use hashbrown::HashMap;
use slab::Slab;

pub use self::batch::Alarm;
use self::batch::Batches;
pub use self::card::Identity;
use self::card::{Contact, host_name};
use self::exposure::Exposures;
use self::frame::Leave;
use self::handshake::{Credentials, guest_secret, random};
use self::input::Landing;
use self::output::{BATCHED, Put};
pub use self::paths::{Interface, Interfaces};
use self::routes::{Route, State};
use self::socket::{Poller, Timer, Token, explain};
use self::stream::Stream;
use self::switchboard::Switchboard;
use crate::{
    Access, Bulk, Busy, Directory, Event, Head, Key, Link, Pace, Payload, Peer, Refusal, Region, Started,
    Transfer, Transport,
};

/// What a process must know to take part.
pub struct Config {
    /// Who this process is.
    pub identity: Identity,
    /// How many ranks its job has.
    pub size: u32,
    /// What all of them know and nobody else does.
    pub secret: [u8; 32],
    /// The parameters.
    pub settings: Settings,
    /// Gives the [`Tcp::card`] of a rank.
    pub directory: Directory,
}

/// From where a process can be called.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// From this host.
    Loopback,
    /// Through every interface that the settings allow.
    Everywhere,
}

/// One process's end. Its descriptor is readable whenever a poll has work.
pub struct Tcp {
    settings: Settings,
    size: u32,
    directory: Directory,
    switchboard: Switchboard,
    routes: HashMap<Peer, Route>,
    /// The numbers given to processes of other jobs.
    guests: HashMap<Identity, Peer>,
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
    stirs: u64,

    poller: Poller,
    ready: VecDeque<(Token, bool)>,
    /// The stream whose input is being delivered, and whether the last read took all that its socket had.
    current: Option<usize>,
    was_read_dry: bool,
    /// The stream that last had input, and for how many polls epoll has been passed over.
    latest: Option<usize>,
    streak: u32,
    spare_buffers: Vec<Vec<u8>>,
    spare_queues: Vec<Vec<u8>>,

    clock: Timer,
    tick: Option<Duration>,
    /// The streams whose output may be unacknowledged.
    watched: Vec<usize>,
}

// SAFETY: the pointers are to memory that is lent to the transport, whichever thread then drives it.
unsafe impl Send for Tcp {}

impl Tcp {
    /// Makes an end that nobody can call until it [listens](Self::listen).
    pub fn new(Config { identity, size, secret, settings, directory }: Config) -> Result<Self, String> {
        let descriptors = || {
            let (poller, clock) = (Poller::new()?, Timer::new()?);
            poller.add(&clock, Token::Clock)?;
            Ok((poller, clock, Batches::new()?))
        };
        let (poller, clock, batches) = descriptors().map_err(explain)?;
        let host = host_name(dunlin_sys::host_name().as_bytes());
        let credentials = Credentials { identity, host, job_secret: secret, guest_key: random() };
        Ok(Self {
            switchboard: Switchboard::new(credentials, settings.clone(), poller.clone()),
            settings,
            size,
            directory,
            routes: HashMap::new(),
            guests: HashMap::new(),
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
            stirs: 0,
            poller,
            ready: VecDeque::new(),
            current: None,
            was_read_dry: false,
            latest: None,
            streak: 0,
            spare_buffers: Vec::new(),
            spare_queues: Vec::new(),
            clock,
            tick: None,
            watched: Vec::new(),
        })
    }

    /// Listens on the addresses that the host has now, and that have no listener yet. After a
    /// [`close`](Self::close), peers' cards are looked up afresh.
    pub fn listen(&mut self, reach: Reach) -> Result<(), String> {
        if std::mem::take(&mut self.is_closing) {
            self.routes.retain(|peer, _| peer.0 >= self.size);
        }
        self.switchboard.listen(reach)
    }

    /// What the job's other ranks need in order to call. It holds no secret.
    pub fn card(&self) -> String {
        self.switchboard.card.to_string()
    }

    /// What a process of another job needs in order to call: at most 230 ASCII characters, none of them a
    /// space or a semicolon. Whoever has it is let in.
    pub fn contact(&mut self) -> String {
        self.gave_contact = true;
        Contact { key: self.switchboard.credentials.guest_key, card: self.switchboard.card.clone() }
            .into_text()
    }

    /// Numbers the process whose contact this is. The same process always gets the same number.
    pub fn add_peer(&mut self, contact: &str) -> Result<Peer, String> {
        let known =
            Contact::parse(contact).and_then(|contact| Some((self.peer_of(contact.card.identity)?, contact)));
        let (peer, Contact { key, card }) = known.ok_or("it is not the contact of a Dunlin process")?;
        if peer.0 >= self.size {
            let route = self.route(peer);
            if matches!(route.state, State::Gone) && route.streams.is_empty() {
                *route = Route::new(card.identity);
            }
            route.is_disowned = false;
            route.host.clone_from(&card.host);
            route.directions = Some((card, guest_secret(key)));
        }
        Ok(peer)
    }

    /// Stops taking the loss of another job's process for a failure, until it is added again.
    pub fn disown(&mut self, peer: Peer) {
        if peer.0 >= self.size {
            self.route(peer).is_disowned = true;
        }
    }

    /// Works towards closing every socket, and tells whether that is done. Poll between calls.
    ///
    /// All that was sent arrives, and so does all that a peer sent before it heard of this. What other jobs
    /// rely on stays open: their connections, and the listeners once a contact has been given out.
    pub fn close(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_closing, true) {
            let size = self.size;
            self.connected_peers()
                .into_iter()
                .filter(|peer| peer.0 < size)
                .for_each(|peer| self.say_goodbye(peer));
        }
        let is_closed =
            self.dialing == 0 && self.streams.iter().all(|(_, stream)| stream.peer.0 >= self.size);
        if is_closed {
            self.switchboard.hang_up(self.gave_contact);
        }
        is_closed
    }

    /// Works towards being free to exit, and tells whether that is done. Poll between calls.
    ///
    /// Then peers have read all that was sent, and neither side takes the other's end for a failure.
    /// The connections stay open, for the process may [come back](Self::come_back).
    pub fn take_leave(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_leaving, true) {
            self.connected_peers().into_iter().for_each(|peer| self.send_leave(peer, Leave::Ask));
        }
        self.flush() && self.routes.values().all(|route| route.ungranted == 0 || route.streams.is_empty())
    }

    /// Undoes [`take_leave`](Self::take_leave).
    pub fn come_back(&mut self) {
        if std::mem::take(&mut self.is_leaving) {
            self.connected_peers().into_iter().for_each(|peer| self.send_leave(peer, Leave::Revoke));
        }
    }

    /// Grows whenever a poll moves bytes, which it may do for long with no event to show.
    pub fn stirs(&self) -> u64 {
        self.stirs
    }

    /// What rings if nobody polls while sends are held back.
    pub fn alarm(&self) -> Arc<Alarm> {
        Arc::clone(&self.batches.alarm)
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
        let eager_limit =
            if self.switchboard.may_have_rails() { eager_limit.min(chunk) } else { eager_limit };
        let whole = fragment.min(BATCHED);
        Link { eager_limit, fragment, whole, overlap: 1, bulk: Bulk::Put, transfer_size: 64 * chunk }
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.send_packet(peer, head, payload, pace)
    }

    fn poll(&mut self) -> Option<Event> {
        self.next_event(self.latest)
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
            (stream.landing, stream.since_long) = (Some(Landing::new(head, place)), 0);
        }
    }

    fn flush(&mut self) -> bool {
        self.send_batches();
        self.blocked == 0 && self.dialing == 0
    }

    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        match access {
            Access::Put => Ok(Key::new(&[self.exposures.insert(peer, region)])),
            Access::Get => Err(Refusal::Failed),
        }
    }

    fn withdraw(&mut self, peer: Peer, key: Key) {
        self.exposures.remove(peer, key.words[0]);
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        match transfer.access {
            Access::Put => self.start_put(peer, transfer),
            Access::Get => Err(Refusal::Failed),
        }
    }
}
