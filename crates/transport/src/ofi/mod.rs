//! The libfabric transport, for InfiniBand, EFA, Slingshot and Omni-Path.
//!
//! libfabric is loaded at run time. Each NIC is a rail with one reliable endpoint. A small packet is injected,
//! a larger one is sent from a pool of fragments, and both land in posted receives. The user's buffers move
//! by RMA, striped over the rails.

mod abi;
mod cache;
mod card;
mod component;
mod domains;
mod library;
mod matcher;
mod monitor;
mod nic;
mod peers;
mod pinning;
mod pool;
mod rail;
mod rma;
mod sizes;
mod sleep;
mod survey;

use std::collections::VecDeque;

use dunlin_params::settings::ofi::{Ofi as Settings, Protocol};
use hashbrown::HashMap;
use slab::Slab;

use self::cache::Cache;
use self::card::Card;
use self::matcher::Posted;
use self::nic::{Code, Registration, Target};
use self::peers::{Route, State};
use self::pool::Class;
use self::rail::{Header, Rail, RailEvent};
use self::rma::ActiveTransfer;
use self::sleep::Sleep;
pub use self::survey::{Needs, Provider, Survey, has_devices};
use crate::{
    Access, Bulk, Busy, Directory, Event, Head, Key, Link, Matcher, Membership, Pace, Payload, Peer, Refusal,
    Region, Started, Transfer, Transport,
};

/// As many as a [`Key`] has room for.
const MAX_RAILS: usize = 4;
/// How many chunks one get takes from each rail. A sender sees nothing of a get but its end, and would fall
/// asleep during a long one, which a software provider needs it awake for.
const GET_CHUNKS: usize = 4;
/// Where zero-copy sends are possible, payloads up to this size are copied all the same, so that their sends end at once.
const LONGEST_COPIED: usize = 16 << 10;

/// One process's end. It moves only while it is polled.
pub struct Ofi {
    /// Closed before the rails.
    cache: Cache<Vec<Registration>>,
    rails: Vec<Rail>,
    /// The rail to poll first.
    turn: usize,
    /// How often the rails have been opened, which is the same on every rank.
    generation: u32,
    traits: Traits,
    sleep: Sleep,
    /// The provider has refused something since a sleep was last prepared. No descriptor tells when to retry.
    was_refused: bool,

    routes: HashMap<Peer, Route>,
    /// The routes with signals to send or a contact to time.
    unsettled: VecDeque<Peer>,
    /// While this rank is leaving or has left, the peers that it may still have to wait for.
    leaving: Option<Vec<Peer>>,
    has_departed_peers: bool,

    /// The cache's entries for each exposed key, by the first rail's key and the address.
    exposed: HashMap<[u64; 2], Vec<usize>>,
    transfers: Slab<ActiveTransfer>,
    /// The transfers with pieces that no rail has taken.
    waiting: VecDeque<usize>,
    /// The tagged receives by token, and how many there have been.
    posted: HashMap<u32, Posted>,
    serial: u64,
    events: VecDeque<Event>,

    survey: Survey,
    card: Card,
    job: u64,
    rank: Peer,
    size: u32,
    settings: Settings,
    directory: Directory,
    warn: fn(&str),
}

// SAFETY: the provider was asked for `FI_THREAD_DOMAIN`, which allows any one thread at a time.
unsafe impl Send for Ofi {}

/// How the open provider behaves.
#[derive(Default)]
struct Traits {
    /// Long payloads are sent from where they are. Other providers would have to register them, or would keep them
    /// until the peer has polled.
    is_zero_copy: bool,
    /// Registering takes time, and no cache spares it.
    registers_slowly: bool,
    /// It ignores `FI_DELIVERY_COMPLETE`, so each put is followed by a get.
    flushes_puts: bool,
    /// Gets and puts need nothing of the target's CPU.
    has_rdma: bool,
    has_atomics: bool,
    /// Some rail has no wait object.
    needs_polling: bool,
}

impl Ofi {
    /// Makes an end that has no endpoint until it is [opened](crate::Component::open).
    pub fn new(membership: Membership, settings: Settings, survey: Survey) -> Result<Self, String> {
        let Membership { job, rank, size, directory, warn, .. } = membership;
        Ok(Self {
            cache: Cache::new(settings.cache_size),
            rails: Vec::new(),
            turn: 0,
            generation: 0,
            traits: Traits::default(),
            sleep: Sleep::new().map_err(|cause| format!("cannot make a descriptor to wait on: {cause}"))?,
            was_refused: false,
            routes: HashMap::new(),
            unsettled: VecDeque::new(),
            leaving: None,
            has_departed_peers: false,
            exposed: HashMap::new(),
            transfers: Slab::new(),
            waiting: VecDeque::new(),
            posted: HashMap::new(),
            serial: 0,
            events: VecDeque::new(),
            survey,
            card: Card::default(),
            job,
            rank,
            size,
            settings,
            directory,
            warn,
        })
    }

    /// The provider and the rails, in words.
    fn describe(&self) -> String {
        let rails: Vec<_> = self.rails.iter().map(|rail| rail.name.as_str()).collect();
        format!("provider {} on {}", self.card.provider, rails.join(", "))
    }

    /// Whether nothing is in flight, but to peers that may have exited.
    fn is_quiet(&self) -> bool {
        let is_awaited = |peer| self.routes.get(&peer).is_some_and(Route::is_listening);
        let is_quiet = |rail: &Rail| {
            rail.in_flight(Class::Eager) + rail.in_flight(Class::Max) == 0
                || self.has_departed_peers && !rail.receivers().any(is_awaited)
        };
        self.transfers.is_empty() && self.rails.iter().all(is_quiet)
    }

    #[inline]
    fn send_packet(
        &mut self,
        peer: Peer,
        tag: Option<(u64, u64)>,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<(), Busy> {
        let route = match self.routes.get_mut(&peer) {
            Some(route) if route.state == State::Open => route,
            _ => match self.admit(peer, head, payload, pace)? {
                true => self.routes.get_mut(&peer).expect("it has been admitted"),
                false => return Ok(()),
            },
        };
        route.is_needed |= pace != Pace::Control;
        let (to, header) =
            ((peer, Target { address: route.main.address, tag }), Header::new(self.rank, head));
        // The failure of an inject does not tell its peer, which matters if that may have exited.
        let sent = self.rails[route.main.own].send(to, header, payload, pace, route.state == State::Open);
        if sent.is_ok() {
            route.refusals = None;
        }
        self.check_sent(peer, sent)
    }

    #[inline]
    fn check_sent(&mut self, peer: Peer, sent: Result<usize, Code>) -> Result<(), Busy> {
        self.sleep.interrupt();
        match sent {
            Ok(_) => {}
            Err(Code::AGAIN) => {
                self.handle_refusal(peer);
                return Err(Busy);
            }
            Err(code) => self.lose(peer, code),
        }
        Ok(())
    }

    /// Turns what a rail reports into an event, or deals with it here.
    #[inline]
    fn handle(&mut self, event: RailEvent) -> Option<Event> {
        match event {
            RailEvent::Packet(packet) if packet.peer.0 >= self.size => self.lose_packet(Code(libc::EPROTO)),
            RailEvent::Packet(packet) if packet.head.kind < Head::RESERVED_KINDS => {
                return Some(Event::Packet(packet));
            }
            RailEvent::Packet(packet) => self.handle_signal(self.turn, packet),
            RailEvent::Signalled { peer, was_awaited, error } => {
                self.handle_signalled(self.turn, peer, was_awaited, error)
            }
            // SAFETY: the buffer is that of the piece's fragment.
            RailEvent::Piece { transfer, buffer, succeeded } => unsafe {
                self.handle_piece(transfer, buffer, succeeded)
            },
            RailEvent::ZeroCopyDone(token) => return Some(Event::Transferred { token, succeeded: true }),
            RailEvent::Matched(token, len) => return Some(self.handle_matched(token, len)),
            RailEvent::Lost(None, code, _) => self.lose_packet(code),
            RailEvent::Lost(Some(peer), code, token) => {
                self.lose(peer, code);
                self.events.extend(token.map(|token| Event::Transferred { token, succeeded: false }));
            }
        }
        None
    }

    fn explain(&self, code: Code) -> String {
        self.survey.library.explain(code.0)
    }
}

impl Transport for Ofi {
    fn forget(&mut self, peer: Peer) {
        self.cut(peer);
    }

    fn link(&mut self, _: Peer) -> Link {
        let Settings { eager_limit, protocol, chunk, .. } = self.settings;
        let bulk = match protocol {
            Protocol::Copy => Bulk::Copy,
            Protocol::Put => Bulk::Put,
            Protocol::Auto if self.traits.registers_slowly => Bulk::Put,
            Protocol::Auto | Protocol::Get => Bulk::Get,
        };
        let fragment = self.rails.iter().map(Rail::max_payload).min().unwrap_or(Link::MIN_FRAGMENT);
        let transfer_size = chunk * self.rails.len().max(1) * if bulk == Bulk::Get { GET_CHUNKS } else { 1 };
        // Under a low `ulimit -l`, several pieces must fit at once.
        let transfer_size = transfer_size.min((self.cache.allowance / 8).max(1));
        let whole = if self.traits.is_zero_copy { fragment.min(LONGEST_COPIED) } else { fragment };
        Link { eager_limit, fragment, whole, overlap: 1, bulk, transfer_size }
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        self.send_packet(peer, None, head, payload, pace)
    }

    unsafe fn send_zero_copy(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Region,
        token: u64,
    ) -> Result<(), Refusal> {
        let route =
            self.routes.get_mut(&peer).filter(|route| self.traits.is_zero_copy && route.state == State::Open);
        let route = route.ok_or(Refusal::Failed)?;
        route.is_needed = true;
        let (main, header) = (route.main, Header::new(self.rank, head));
        // SAFETY: the caller's promise.
        let sent =
            unsafe { self.rails[main.own].send_zero_copy((peer, main.address), header, payload, token) };
        if sent.is_ok() {
            route.refusals = None;
        }
        self.check_sent(peer, sent).map_err(|Busy| Refusal::Busy)?;
        sent.map(drop).map_err(|_| Refusal::Failed)
    }

    fn poll(&mut self) -> Option<Event> {
        // It ends once every rail in turn has had nothing, so that `None` leaves no completion unread.
        let mut silent = 0;
        while silent < self.rails.len() && self.events.is_empty() {
            self.turn = if self.turn + 1 < self.rails.len() { self.turn + 1 } else { 0 };
            match self.rails[self.turn].poll() {
                None => silent += 1,
                Some(event) => match self.handle(event) {
                    None => silent = 0,
                    event => return event,
                },
            }
        }
        if !self.waiting.is_empty() {
            self.feed_rails();
        }
        if !self.unsettled.is_empty() {
            self.advance_routes();
        }
        self.cache.poll();
        self.events.pop_front()
    }

    fn flush(&mut self) -> bool {
        self.is_quiet()
    }

    fn device_rma(&mut self, _: Peer) -> Option<&mut dyn crate::DeviceRma> {
        self.rails.iter().all(|rail| rail.nic.limits.has_hmem).then_some(self)
    }

    fn matcher(&mut self) -> Option<&mut dyn Matcher> {
        self.survey.needs.matches_tags.then_some(self)
    }

    unsafe fn expose(&mut self, _: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.expose_region(region, None, access) }
    }

    fn withdraw(&mut self, _: Peer, key: Key) {
        self.withdraw_key(key);
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.start_transfer(peer, transfer, None) }
    }
}
