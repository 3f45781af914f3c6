//! The libfabric transport, for InfiniBand, EFA, Slingshot and Omni-Path.
//!
//! libfabric is loaded at run time. Each NIC is a rail with one reliable endpoint. A small packet is injected,
//! a larger one is sent from a pool of fragments, and both land in posted receives. The user's buffers move
//! by RMA, striped over the rails.

mod abi;
mod cache;
mod component;
mod library;
mod matcher;
mod nic;
mod pool;
mod rail;
mod rma;

use std::collections::VecDeque;

use dunlin_params::settings::ofi::{Ofi as Settings, Protocol};
use hashbrown::HashMap;
use slab::Slab;

use self::cache::Cache;
pub use self::library::{Provider, Survey, has_devices};
use self::matcher::Posted;
use self::nic::{Code, Registration, Target};
use self::pool::Class;
use self::rail::{Header, Rail, RailEvent};
use self::rma::ActiveTransfer;
use crate::{
    Access, Bulk, Busy, Directory, Event, Head, Key, Link, Matcher, Membership, Pace, Payload, Peer, Refusal,
    Region, Started, Transfer, Transport,
};

/// As many as a [`Key`] has room for.
const MAX_RAILS: usize = 4;
/// How many chunks one get takes from each rail. A sender sees nothing of a get but its end, and would fall
/// asleep during a long one, which a software provider needs it awake for.
const GET_CHUNKS: usize = 4;
/// The largest payload of a packet, and the eager limit, unless they are set. Where the provider writes straight to
/// sockets, the two trips of a rendezvous cost as much as copying four times more.
const FRAGMENT: usize = 64 << 10;
const FRAGMENT_ON_SOCKETS: usize = 256 << 10;
/// Where zero-copy sends are possible, payloads up to this size are copied all the same, so that their sends end at once.
const LONGEST_COPIED: usize = 16 << 10;

/// One process's end. It has nothing to wait on, and moves only while it is polled.
pub struct Ofi {
    /// Closed before the rails.
    cache: Cache<Vec<Registration>>,
    rails: Vec<Rail>,
    /// The rail to poll first.
    turn: usize,
    /// How often the rails have been opened, which is the same on every rank.
    generation: u32,
    routes: HashMap<Peer, Route>,
    /// By the first rail's key: the entry in the cache, and how often it is exposed.
    exposed: HashMap<u64, (usize, usize)>,
    transfers: Slab<ActiveTransfer>,
    /// The transfers with bytes that no rail has taken.
    waiting: VecDeque<usize>,
    /// The tagged receives by token, and how many there have been.
    posted: HashMap<u32, Posted>,
    serial: u64,
    events: VecDeque<Event>,
    survey: Survey,
    provider: String,
    /// Whether long payloads are sent from where they are. Other providers would have to register them, or
    /// would keep them until the peer has polled.
    is_zero_copy: bool,
    card: String,
    rank: Peer,
    size: u32,
    spans_hosts: bool,
    settings: Settings,
    directory: Directory,
}

// SAFETY: the provider was asked for `FI_THREAD_DOMAIN`, which allows any one thread at a time.
unsafe impl Send for Ofi {}

#[derive(Clone, Copy)]
struct Route {
    /// How many rails both ends have; none if the peer cannot be reached.
    rails: usize,
    addresses: [u64; MAX_RAILS],
    /// The rail for packets. It differs from pair to pair, to spread a node's ranks over its NICs.
    main: usize,
}

impl Ofi {
    /// Makes an end that has no endpoint until it is [opened](crate::Component::open).
    pub fn new(membership: Membership, settings: Settings, survey: Survey) -> Self {
        let Membership { rank, size, spans_hosts, directory, .. } = membership;
        Self {
            cache: Cache::new(settings.leave_pinned, settings.cache_size),
            rails: Vec::new(),
            turn: 0,
            generation: 0,
            routes: HashMap::new(),
            exposed: HashMap::new(),
            transfers: Slab::new(),
            waiting: VecDeque::new(),
            posted: HashMap::new(),
            serial: 0,
            events: VecDeque::new(),
            survey,
            provider: String::new(),
            is_zero_copy: false,
            card: String::new(),
            rank,
            size,
            spans_hosts,
            settings,
            directory,
        }
    }

    /// Whether the process with this card uses the same provider.
    fn has_provider_of(&self, card: &str) -> bool {
        card.split(',').next() == Some(&self.provider)
    }

    /// The provider and the rails, in words.
    fn describe(&self) -> String {
        let rails: Vec<_> = self.rails.iter().map(|rail| rail.name.as_str()).collect();
        format!("provider {} on {}", self.provider, rails.join(", "))
    }

    fn is_quiet(&self) -> bool {
        self.transfers.is_empty()
            && self.rails.iter().all(|rail| rail.in_flight(Class::Eager) + rail.in_flight(Class::Max) == 0)
    }

    #[inline]
    fn route(&mut self, peer: Peer) -> Option<Route> {
        let route = self.routes.get(&peer).copied().unwrap_or_else(|| self.add_route(peer));
        (route.rails > 0).then_some(route)
    }

    #[cold]
    fn add_route(&mut self, peer: Peer) -> Route {
        let mut route = Route { rails: 0, addresses: [0; _], main: 0 };
        match self.insert_addresses(peer) {
            Ok(addresses) => {
                route.rails = addresses.len();
                route.addresses[..route.rails].copy_from_slice(&addresses);
                route.main = (self.rank.index() + peer.index()) % route.rails;
            }
            Err(cause) => self.report(Some(peer), format!("cannot reach rank {}", peer.0), &cause),
        }
        self.routes.insert(peer, route);
        route
    }

    fn insert_addresses(&mut self, peer: Peer) -> Result<Vec<u64>, String> {
        let card = (self.directory)(peer.0)?;
        let decode = |name: &str| {
            (0..name.len()).step_by(2).map(|at| u8::from_str_radix(name.get(at..at + 2)?, 16).ok()).collect()
        };
        let names: Option<Vec<Vec<u8>>> = card.split(',').skip(1).map(decode).collect();
        let names =
            names.filter(|names| self.has_provider_of(&card) && !names.is_empty() && !self.rails.is_empty());
        let names =
            names.ok_or_else(|| format!("it published `{card}`, which is no address of this provider's"))?;
        let inserted: Result<_, Code> =
            self.rails.iter_mut().zip(names).map(|(rail, name)| rail.nic.insert(&name)).collect();
        inserted.map_err(|code| self.explain(code))
    }

    #[inline]
    fn check_sent(&mut self, peer: Peer, sent: Result<usize, Code>) -> Result<(), Busy> {
        match sent {
            Ok(_) => {}
            Err(Code::AGAIN) => return Err(Busy),
            Err(code) => self.report_loss(Some(peer), code),
        }
        Ok(())
    }

    #[cold]
    fn report_loss(&mut self, peer: Option<Peer>, code: Code) {
        let what =
            peer.map_or("lost a packet".into(), |peer| format!("lost the connection to rank {}", peer.0));
        self.report(peer, what, &self.explain(code));
    }

    fn report(&mut self, peer: Option<Peer>, what: String, cause: &str) {
        let cause = format!("{what} over libfabric's {}: {cause}", self.describe()).into();
        self.events.push_back(Event::Failed { peer, cause });
    }

    fn explain(&self, code: Code) -> String {
        self.survey.library.explain(code.0)
    }
}

impl Transport for Ofi {
    fn link(&mut self, _: Peer) -> Link {
        let Settings { eager_limit, leave_pinned, protocol, chunk, .. } = self.settings;
        let bulk = match protocol {
            Protocol::Copy => Bulk::Copy,
            Protocol::Put => Bulk::Put,
            Protocol::Auto if !leave_pinned && self.rails.iter().any(|rail| rail.nic.limits.pins()) => {
                Bulk::Put
            }
            Protocol::Auto | Protocol::Get => Bulk::Get,
        };
        let fragment = self.rails.iter().map(Rail::max_payload).min().unwrap_or(Link::MIN_FRAGMENT);
        let transfer_size = chunk * self.rails.len().max(1) * if bulk == Bulk::Get { GET_CHUNKS } else { 1 };
        let whole = if self.is_zero_copy { fragment.min(LONGEST_COPIED) } else { fragment };
        Link { eager_limit, fragment, whole, overlap: 1, bulk, transfer_size }
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        // If there is no route, that has been reported.
        let Some(Route { addresses, main, .. }) = self.route(peer) else { return Ok(()) };
        let to = Target { address: addresses[main], tag: None };
        let sent = self.rails[main].send((peer, to), Header::new(self.rank, head), payload, pace);
        self.check_sent(peer, sent)
    }

    unsafe fn send_zero_copy(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Region,
        token: u64,
    ) -> Result<(), Refusal> {
        let is_zero_copy = self.is_zero_copy;
        let Route { addresses, main, .. } =
            is_zero_copy.then(|| self.route(peer)).flatten().ok_or(Refusal::Failed)?;
        let header = Header::new(self.rank, head);
        // SAFETY: the caller's promise.
        let sent =
            unsafe { self.rails[main].send_zero_copy((peer, addresses[main]), header, payload, token) };
        self.check_sent(peer, sent).map_err(|Busy| Refusal::Busy)
    }

    fn poll(&mut self) -> Option<Event> {
        for _ in 0..self.rails.len() {
            self.turn = if self.turn + 1 < self.rails.len() { self.turn + 1 } else { 0 };
            match self.rails[self.turn].poll() {
                Some(RailEvent::Packet(packet)) if packet.peer.0 < self.size => {
                    return Some(Event::Packet(packet));
                }
                Some(RailEvent::Packet(_)) => self.report_loss(None, Code(libc::EPROTO)),
                Some(RailEvent::Piece { transfer, succeeded }) => self.handle_piece(transfer, succeeded),
                Some(RailEvent::ZeroCopyDone(token)) => {
                    return Some(Event::Transferred { token, succeeded: true });
                }
                Some(RailEvent::Matched(token, len)) => return Some(self.handle_matched(token, len)),
                Some(RailEvent::Lost(peer, code)) => self.report_loss(peer, code),
                None => continue,
            }
            break;
        }
        if !self.waiting.is_empty() {
            self.feed_rails();
        }
        self.events.pop_front()
    }

    fn flush(&mut self) -> bool {
        self.is_quiet()
    }

    fn matcher(&mut self) -> Option<&mut dyn Matcher> {
        self.survey.matches_tags.then_some(self)
    }

    unsafe fn expose(&mut self, _: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.expose_region(region, access) }
    }

    fn withdraw(&mut self, _: Peer, key: Key) {
        self.withdraw_key(key);
    }

    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        // SAFETY: the caller's promise.
        unsafe { self.start_transfer(peer, transfer) }
    }
}
