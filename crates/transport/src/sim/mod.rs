//! A simulated network in one process: a virtual clock, and seeded delays, refusals and failures.

mod matcher;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::HashMap;

use crate::{
    Access, Bulk, Busy, Event, Head, Key, Link, Matcher, Pace, Packet, Payload, Peer, Presence, Refusal,
    Region, Started, Transfer, Transport,
};

/// How the simulated network behaves.
#[derive(Clone, Copy, Debug)]
pub struct Weather {
    pub link: Link,
    /// A packet takes from 1 to this many ticks, so with more than 1, packets overtake each other.
    pub max_delay: u64,
    /// The packets that may be on their way to one rank, control packets aside.
    pub capacity: usize,
    /// The chance that a send or transfer finds no resources.
    pub refusals: f64,
    /// The chance that an exposure, a get or a put fails.
    pub failures: f64,
}

impl Weather {
    /// Every packet takes one tick, and nothing goes wrong: ticks count an algorithm's rounds.
    pub const CALM: Self = Self {
        link: Link {
            eager_limit: 1 << 30,
            fragment: 1 << 30,
            whole: 1 << 30,
            overlap: 1,
            bulk: Bulk::Copy,
            transfer_size: 1 << 30,
        },
        max_delay: 1,
        capacity: usize::MAX,
        refusals: 0.0,
        failures: 0.0,
    };

    /// Tiny limits and frequent trouble, differing from seed to seed.
    pub fn rough(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let (eager_limit, fragment) = (random.usize(0..600), random.usize(Link::MIN_FRAGMENT..300));
        let link = Link {
            eager_limit,
            fragment,
            whole: random.usize(..=fragment),
            overlap: random.usize(1..5),
            bulk: [Bulk::Copy, Bulk::CopyOrGet, Bulk::Get, Bulk::Put][random.usize(0..4)],
            transfer_size: random.usize(100..1000),
        };
        let (refusals, failures) = (random.f64() * 0.3, random.f64() * 0.5);
        Self { link, max_delay: random.u64(1..20), capacity: random.usize(1..16), refusals, failures }
    }
}

/// The network that all ranks of a simulation share.
#[derive(Clone)]
pub struct World(Rc<RefCell<State>>);

struct State {
    weather: Weather,
    random: fastrand::Rng,
    now: u64,
    /// For each rank, by time of arrival and then of sending.
    inboxes: Vec<BTreeMap<(u64, u64), InFlight>>,
    exposed: HashMap<u64, (Region, Access)>,
    matchers: Vec<matcher::Queues>,
    serial: u64,
    in_flight: usize,
    dead: Vec<Peer>,
}

enum InFlight {
    Packet(Peer, Head, Box<[u8]>),
    /// A packet whose payload is read only when it arrives, and the news of that for its sender.
    ZeroCopy(Peer, Head, Region, u64),
    Returned(u64),
    Transfer(Transfer),
    Tagged(matcher::Tagged),
    Matched(u32),
}

impl World {
    pub fn new(ranks: usize, weather: Weather, seed: u64) -> Self {
        let inboxes = (0..ranks).map(|_| BTreeMap::new()).collect();
        let (random, exposed) = (fastrand::Rng::with_seed(seed), HashMap::new());
        Self(Rc::new(RefCell::new(State {
            weather,
            random,
            now: 0,
            inboxes,
            exposed,
            matchers: (0..ranks).map(|_| matcher::Queues::default()).collect(),
            serial: 0,
            in_flight: 0,
            dead: Vec::new(),
        })))
    }

    /// The transport of one rank.
    pub fn endpoint(&self, me: Peer) -> Sim {
        Sim { world: self.clone(), me, current: Box::default(), expected: HashMap::new() }
    }

    pub fn now(&self) -> u64 {
        self.0.borrow().now
    }

    pub fn tick(&self) {
        self.0.borrow_mut().now += 1;
    }

    /// Has a rank take nothing any more. Sends from their senders' own memory end, as when a connection breaks.
    pub fn kill(&self, rank: Peer) {
        let state = &mut *self.0.borrow_mut();
        state.dead.push(rank);
        for lost in std::mem::take(&mut state.inboxes[rank.index()]).into_values() {
            state.in_flight -= 1;
            if let InFlight::ZeroCopy(sender, _, _, token) = lost {
                state.launch(sender, InFlight::Returned(token));
            }
        }
    }

    /// The packets and transfers under way.
    pub fn in_flight(&self) -> usize {
        self.0.borrow().in_flight
    }

    /// The most tagged packets that have waited unmatched at one rank.
    pub fn most_unmatched(&self) -> usize {
        self.0.borrow().matchers.iter().map(|queues| queues.high_water).max().unwrap_or(0)
    }

    /// The regions that are exposed and not yet withdrawn.
    pub fn exposed(&self) -> usize {
        self.0.borrow().exposed.len()
    }
}

impl State {
    fn launch(&mut self, to: Peer, what: InFlight) {
        let arrival = self.now + self.random.u64(1..=self.weather.max_delay);
        self.launch_for(arrival, to, what);
    }

    fn launch_for(&mut self, arrival: u64, to: Peer, what: InFlight) {
        self.serial += 1;
        self.in_flight += 1;
        self.inboxes[to.index()].insert((arrival, self.serial), what);
    }

    fn chance(&mut self, probability: f64) -> bool {
        probability > 0.0 && self.random.f64() < probability
    }

    /// Carries out a transfer when it lands, so that memory given up too early is noticed.
    fn land(&mut self, transfer: Transfer) -> bool {
        let Transfer { access, local, key, offset, .. } = transfer;
        let (remote, allowed) = *self.exposed.get(&key.words[0]).expect("the key is still exposed");
        assert!(access == allowed && offset + local.len <= remote.len, "the transfer is within its key");
        if self.chance(self.weather.failures) {
            return false;
        }
        let remote = remote.base.wrapping_add(offset);
        let (to, from) = if access == Access::Get { (local.base, remote) } else { (remote, local.base) };
        // SAFETY: the callers of `expose` and `transfer` keep both regions valid until now.
        unsafe { dunlin_sys::copy(to, from, local.len) };
        true
    }
}

/// One rank's end of a [`World`].
pub struct Sim {
    world: World,
    me: Peer,
    /// The payload of the packet last polled.
    current: Box<[u8]>,
    expected: HashMap<Peer, (Head, Region)>,
}

impl Transport for Sim {
    fn link(&mut self, _peer: Peer) -> Link {
        self.world.0.borrow().weather.link
    }

    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        let state = &mut *self.world.0.borrow_mut();
        assert!(payload.len <= state.weather.link.fragment, "the payload fits a packet");
        let room = state.weather.capacity.saturating_add(usize::from(pace == Pace::Control));
        if state.inboxes[peer.index()].len() >= room || state.chance(state.weather.refusals) {
            return Err(Busy);
        }
        let mut data = vec![0; payload.len];
        payload.buffer.pack(payload.offset, &mut data);
        state.launch(peer, InFlight::Packet(self.me, head, data.into()));
        Ok(())
    }

    unsafe fn send_zero_copy(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Region,
        token: u64,
    ) -> Result<(), Refusal> {
        let state = &mut *self.world.0.borrow_mut();
        assert!(payload.len <= state.weather.link.fragment, "the payload fits a packet");
        if state.chance(state.weather.refusals) {
            return Err(Refusal::Busy);
        }
        if !state.chance(2.0 * state.weather.refusals) || state.dead.contains(&peer) {
            return Err(Refusal::Failed);
        }
        state.launch(peer, InFlight::ZeroCopy(self.me, head, payload, token));
        Ok(())
    }

    fn has_input(&mut self) -> bool {
        let state = self.world.0.borrow();
        state.inboxes[self.me.index()]
            .first_key_value()
            .is_some_and(|(&(arrival, _), _)| arrival <= state.now)
    }

    fn peek(&self) -> Option<Packet> {
        let state = self.world.0.borrow();
        match state.inboxes[self.me.index()].first_key_value().filter(|(key, _)| key.0 <= state.now)? {
            (_, InFlight::Packet(peer, head, data)) => {
                Some(Packet { peer: *peer, head: *head, payload: &raw const **data })
            }
            _ => None,
        }
    }

    fn poll_inline(&mut self) -> Option<Packet> {
        let mut state = self.world.0.borrow_mut();
        let first = state.inboxes[self.me.index()].first_key_value();
        let is_packet = first.is_some_and(|(_, first)| matches!(first, InFlight::Packet(..)));
        let refusals = state.weather.refusals;
        let is_at_hand = is_packet && !state.chance(refusals);
        drop(state);
        if let Event::Packet(packet) = is_at_hand.then(|| self.poll())?? { Some(packet) } else { None }
    }

    fn poll(&mut self) -> Option<Event> {
        let state = &mut *self.world.0.borrow_mut();
        loop {
            let inbox = &mut state.inboxes[self.me.index()];
            let due = inbox.first_entry().filter(|first| first.key().0 <= state.now)?.remove();
            state.in_flight -= 1;
            return Some(match due {
                InFlight::Packet(peer, head, data) => {
                    self.current = data;
                    let mut payload = &raw const *self.current;
                    if let Some(&(_, place)) = self.expected.get(&peer).filter(|expected| expected.0 == head)
                    {
                        assert!(payload.len() <= place.len, "the payload fits its place");
                        // SAFETY: the caller of `expect` keeps the place valid until now.
                        unsafe { dunlin_sys::copy(place.base, payload.cast(), payload.len()) };
                        payload = std::ptr::slice_from_raw_parts(place.base, payload.len());
                    }
                    Event::Packet(Packet { peer, head, payload })
                }
                InFlight::ZeroCopy(peer, head, Region { base, len }, token) => {
                    // SAFETY: the caller of `send_zero_copy` keeps the payload valid until it hears of this.
                    self.current = unsafe { std::slice::from_raw_parts(base, len) }.into();
                    state.launch(peer, InFlight::Returned(token));
                    Event::Packet(Packet { peer, head, payload: &raw const *self.current })
                }
                InFlight::Returned(token) => Event::Transferred { token, succeeded: true },
                InFlight::Transfer(transfer) => {
                    Event::Transferred { token: transfer.token, succeeded: state.land(transfer) }
                }
                InFlight::Matched(token) => Event::Matched(token),
                InFlight::Tagged(message) => {
                    state.arrive(self.me, message);
                    continue;
                }
            });
        }
    }

    unsafe fn expect(&mut self, peer: Peer, head: Head, place: Region) {
        self.expected.insert(peer, (head, place));
    }

    fn forget(&mut self, peer: Peer) {
        self.expected.remove(&peer);
    }

    unsafe fn expose(&mut self, _peer: Peer, region: Region, access: Access) -> Result<Key, Refusal> {
        let state = &mut *self.world.0.borrow_mut();
        if state.chance(state.weather.failures) {
            return Err(Refusal::Failed);
        }
        state.serial += 1;
        state.exposed.insert(state.serial, (region, access));
        Ok(Key { mapped: state.chance(0.25).into(), ..Key::new(&[state.serial]) })
    }

    fn withdraw(&mut self, _peer: Peer, key: Key) {
        self.world.0.borrow_mut().exposed.remove(&key.words[0]).expect("a key is withdrawn once");
    }

    unsafe fn transfer(&mut self, _peer: Peer, transfer: Transfer) -> Result<Started, Refusal> {
        let state = &mut *self.world.0.borrow_mut();
        if state.chance(state.weather.refusals) {
            Err(Refusal::Busy)
        } else if state.chance(state.weather.refusals) {
            state.land(transfer).then_some(Started::Done).ok_or(Refusal::Failed)
        } else {
            state.launch(self.me, InFlight::Transfer(transfer));
            Ok(Started::Pending)
        }
    }

    fn matcher(&mut self) -> Option<&mut dyn Matcher> {
        Some(self)
    }

    fn presence(&mut self, peer: Peer, key: &Key, len: usize, polls: usize) -> Presence {
        match peer.index() % 4 {
            _ if key.is_mapped() => Presence::Absent,
            2.. if polls < 3 => Presence::Expected,
            0 | 2 if len.is_multiple_of(3) => Presence::Sharing,
            0 | 2 => Presence::Present,
            _ => Presence::Absent,
        }
    }
}
