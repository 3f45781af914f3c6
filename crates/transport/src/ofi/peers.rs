//! The life of the route to a peer: first contact, leaving, and loss.
//!
//! libfabric tells of neither a dead link nor a peer that has exited: a send just gets `FI_EAGAIN` for ever. And
//! closing an endpoint discards what it has not delivered. So the transport has packets of its own, the signals:
//!
//! | signal | meaning |
//! |---|---|
//! | `HELLO`, on each pair of rails | carries the sender's card. A pair is used once both ends have sent one |
//! | `LEAVE` | the sender may exit once this is granted, and its exit is no failure |
//! | `GRANT` | all that came before the `LEAVE` has been read |
//! | `REJOIN` | the sender has started again |
//!
//! All packets to a peer take one rail, in order. A rank that has left keeps its endpoints until it exits.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Ofi;
use super::card::Card;
use super::nic::Code;
use super::rail::Header;
use crate::{Busy, Event, Head, Link, Pace, Packet, Payload, Peer};

const HELLO: u8 = Head::RESERVED_KINDS;
const LEAVE: u8 = HELLO + 1;
const GRANT: u8 = HELLO + 2;
const REJOIN: u8 = HELLO + 3;

/// How many unsettled routes one poll advances.
const TURNS: usize = 4;
/// The longest gap between two tries of a signal. Each try may be a whole attempt to connect.
const LONGEST_RETRY: Duration = Duration::from_millis(500);
/// How long a leaving rank waits for a peer that may have exited, once its own packets are out of the process.
const LINGER: Duration = Duration::from_secs(1);

pub(super) struct Route {
    pub state: State,
    pub pairs: Vec<Pair>,
    /// The pair for packets. It differs from peer to peer, to spread a node's ranks over its NICs.
    pub main: Pair,
    /// Whether the engine has had more than control packets for the peer.
    pub is_needed: bool,
    /// Runs while the provider refuses every packet, until that has been reported.
    pub refusals: Option<Stopwatch>,
    /// Signals, and control packets for a peer that may not be there, which the provider has yet to take.
    queue: VecDeque<Queued>,
    /// How many queued or posted signals must complete before this rank may exit.
    awaited: u32,
    needs_grant: bool,
    /// The peer has left, and may have exited. It is then known when data was last sent to it.
    has_left: bool,
    late_data: Option<Instant>,
    /// Times the contact, or the leaving.
    waited: Stopwatch,
    retry_at: Instant,
    is_unsettled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Connecting,
    Open,
    /// The route is open, but the peer has left, so a failure on it is not reported.
    Left,
    /// Packets are dropped. Either a failure has been reported, or the peer had left.
    Lost,
}

/// One of this process's rails, and the peer's rail that it talks to.
#[derive(Clone, Copy, Default)]
pub(super) struct Pair {
    pub own: usize,
    pub theirs: usize,
    pub address: u64,
    is_greeted: bool,
    is_heard: bool,
}

struct Queued {
    head: Head,
    payload: Vec<u8>,
    is_awaited: bool,
}

/// Adds up waiting time, leaving out long gaps between readings, in which this process was stopped or away.
#[derive(Clone, Copy)]
pub(super) struct Stopwatch {
    total: Duration,
    last: Instant,
}

impl Stopwatch {
    fn start() -> Self {
        Self { total: Duration::ZERO, last: Instant::now() }
    }

    fn read(&mut self) -> Duration {
        let last = std::mem::replace(&mut self.last, Instant::now());
        self.total += (self.last - last).min(2 * LONGEST_RETRY);
        self.total
    }
}

impl Pair {
    pub fn is_up(&self) -> bool {
        self.is_greeted && self.is_heard
    }
}

impl Route {
    fn push(&mut self, kind: u8, is_awaited: bool) {
        self.awaited += u32::from(is_awaited);
        self.queue.push_back(Queued { head: Head { kind, words: [0; 3] }, payload: Vec::new(), is_awaited });
    }

    /// Whether sends to the peer that have not completed must be waited for.
    pub fn is_listening(&self) -> bool {
        match self.state {
            State::Connecting | State::Open => true,
            State::Left => self.late_data.is_some_and(|sent| sent.elapsed() < LINGER),
            State::Lost => false,
        }
    }

    /// The control packets that wait for a first contact which has timed out.
    pub fn take_unsent(&mut self) -> Option<Vec<(Head, Vec<u8>)>> {
        let unsent = || self.queue.drain(..).map(|queued| (queued.head, queued.payload)).collect();
        (self.state == State::Connecting).then(unsent)
    }
}

/// First contact.
impl Ofi {
    /// The route to `peer`. The first call starts to make contact.
    pub(super) fn route(&mut self, peer: Peer) -> &mut Route {
        if !self.routes.contains_key(&peer) {
            let card = (self.directory)(peer.0);
            self.add_route(peer, card);
            self.advance(peer);
        }
        self.known(peer)
    }

    fn known(&mut self, peer: Peer) -> &mut Route {
        self.routes.get_mut(&peer).expect("the route has been added")
    }

    fn add_route(&mut self, peer: Peer, card: Result<String, String>) {
        let pairs = card.and_then(|card| self.insert_addresses(&card)).unwrap_or_else(|cause| {
            self.report(Some(peer), &format!("cannot reach rank {}", peer.0), &cause);
            Vec::new()
        });
        let route = Route {
            state: if pairs.is_empty() { State::Lost } else { State::Connecting },
            pairs,
            main: Pair::default(),
            is_needed: false,
            refusals: None,
            queue: VecDeque::new(),
            awaited: 0,
            needs_grant: false,
            has_left: false,
            late_data: None,
            waited: Stopwatch::start(),
            retry_at: Instant::now(),
            is_unsettled: false,
        };
        self.routes.insert(peer, route);
    }

    fn insert_addresses(&mut self, text: &str) -> Result<Vec<Pair>, String> {
        let card =
            Card::parse(text).filter(|card| card.provider == self.card.provider && !self.rails.is_empty());
        let card =
            card.ok_or_else(|| format!("it published `{text}`, which is no address of this provider's"))?;
        // Only the first rails match tags.
        let pairs = match self.survey.needs.matches_tags {
            true => (0..self.rails.len().min(card.rails.len())).map(|rail| (rail, rail)).collect(),
            false => self.card.pair(&card),
        };
        let insert = |(own, theirs): (usize, usize)| {
            let address = self.rails[own].nic.insert(&card.rails[theirs].address)?;
            Ok(Pair { own, theirs, address, ..Pair::default() })
        };
        let inserted: Result<_, Code> = pairs.into_iter().map(insert).collect();
        inserted.map_err(|code| self.explain(code))
    }

    /// Greets on the pairs that need it, and opens the route once they have answered or had their time.
    fn make_contact(&mut self, peer: Peer) {
        let Some(route) = self.routes.get_mut(&peer) else { return };
        let header = Header::new(self.rank, Head { kind: HELLO, words: [self.job, 0, 0] });
        let was_up = route.pairs.iter().any(Pair::is_up);
        for pair in route.pairs.iter_mut().filter(|pair| !pair.is_greeted) {
            let card = self.card.to_string();
            pair.is_greeted =
                self.rails[pair.own].signal((peer, pair.address), header, card.as_bytes(), false).is_ok();
        }
        if route.state != State::Connecting {
            return;
        }
        let eligible = if self.survey.needs.matches_tags { &route.pairs[..1] } else { &route.pairs[..] };
        let up: Vec<_> = eligible.iter().filter(|pair| pair.is_up()).collect();
        if up.is_empty() {
            if route.is_needed && route.waited.read() > self.settings.timeout {
                (route.is_needed, route.refusals) = (false, None);
                let cause = format!("no answer in {:?} (DUNLIN_OFI_TIMEOUT)", self.settings.timeout);
                self.report(Some(peer), &format!("cannot reach rank {}", peer.0), &cause);
            }
            return;
        }
        if !was_up {
            route.waited = Stopwatch::start();
        }
        // A rail that has failed once is not waited for again, though it is used wherever it does answer.
        let is_late = |pair: &&Pair| !pair.is_up() && !self.rails[pair.own].has_failed && !route.has_left;
        let late: Vec<_> = route.pairs.iter().filter(is_late).map(|pair| pair.own).collect();
        if !late.is_empty() && route.waited.read() < self.settings.timeout / 4 {
            return;
        }
        route.main = *up[(self.rank.index() + peer.index()) % up.len()];
        route.state = if route.has_left { State::Left } else { State::Open };
        for rail in late {
            self.rails[rail].has_failed = true;
            (self.warn)(&format!("{} does not reach rank {}, and is skipped", self.rails[rail].name, peer.0));
        }
        if self.leaving.is_some() {
            self.ask_to_leave(peer);
        }
    }
}

/// Signals, and packets off the fast path.
impl Ofi {
    /// Decides about a packet for a peer whose route may not be open. It is false if the packet has been queued or dropped,
    /// and true if it is to be sent now.
    #[cold]
    pub(super) fn admit(
        &mut self,
        peer: Peer,
        head: Head,
        payload: Payload<'_>,
        pace: Pace,
    ) -> Result<bool, Busy> {
        let route = self.route(peer);
        match route.state {
            State::Open => Ok(true),
            State::Lost => Ok(false),
            // The search for stalls also reports to ranks that have exited, so no control packet is ever refused.
            _ if pace == Pace::Control && payload.len <= Link::MIN_FRAGMENT => {
                let mut bytes = vec![0; payload.len];
                payload.buffer.pack(payload.offset, &mut bytes);
                route.queue.push_back(Queued { head, payload: bytes, is_awaited: false });
                self.advance(peer);
                Ok(false)
            }
            State::Left => {
                route.late_data = Some(Instant::now());
                Ok(true)
            }
            State::Connecting => Err(self.wait_for_contact(peer)),
        }
    }

    /// Notes that the engine cannot do without the contact, which starts its deadline.
    pub(super) fn wait_for_contact(&mut self, peer: Peer) -> Busy {
        let route = self.known(peer);
        if !std::mem::replace(&mut route.is_needed, true) {
            route.waited = Stopwatch::start();
            self.advance(peer);
        }
        Busy
    }

    /// Follows a refusal, so that no run of them goes on for ever in silence.
    #[cold]
    pub(super) fn handle_refusal(&mut self, peer: Peer) {
        self.was_refused = true;
        let (timeout, route) = (self.settings.timeout, self.known(peer));
        let stopwatch = route.refusals.get_or_insert_with(Stopwatch::start);
        if stopwatch.total > timeout || stopwatch.read() <= timeout {
            return;
        }
        if route.has_left {
            return self.lose(peer, Code::AGAIN);
        }
        (self.warn)(&format!(
            "libfabric's {} has taken nothing for rank {} in {timeout:?}. That rank may be stopped, its link cut, \
             or `ulimit -l` used up. Still trying",
            self.describe(),
            peer.0
        ));
    }

    /// Gives a few unsettled routes their turn.
    #[inline(never)]
    pub(super) fn advance_routes(&mut self) {
        let now = Instant::now();
        for _ in 0..self.unsettled.len().min(TURNS) {
            let Some(peer) = self.unsettled.pop_front() else { return };
            let route = self.known(peer);
            if now < route.retry_at {
                self.unsettled.push_back(peer);
            } else {
                route.is_unsettled = false;
                self.advance(peer);
            }
        }
    }

    /// When an unsettled route next needs a poll.
    pub(super) fn next_retry(&self) -> Option<Instant> {
        self.unsettled.iter().map(|peer| self.routes[peer].retry_at).min()
    }

    /// Does all that can be done for a route now, and lists it if more remains.
    fn advance(&mut self, peer: Peer) {
        self.make_contact(peer);
        let Some(route) = self.routes.get_mut(&peer) else { return };
        while let (State::Open | State::Left, Some(next)) = (route.state, route.queue.front()) {
            let (header, Pair { own, address, .. }) = (Header::new(self.rank, next.head), route.main);
            match self.rails[own].signal((peer, address), header, &next.payload, next.is_awaited) {
                Ok(()) => (_, route.refusals) = (route.queue.pop_front(), None),
                Err(Code::AGAIN) => break,
                Err(code) => return self.lose(peer, code),
            }
        }
        if route.state != State::Connecting && !route.queue.is_empty() {
            self.handle_refusal(peer);
        }
        let (timeout, route) = (self.settings.timeout, self.known(peer));
        let waited = route.waited.read();
        let is_in_time = waited <= timeout;
        let has_work = match route.state {
            State::Connecting => is_in_time || route.is_needed || !route.queue.is_empty(),
            State::Open => {
                !route.queue.is_empty()
                    || is_in_time && route.pairs.iter().any(|pair| pair.is_heard && !pair.is_greeted)
            }
            State::Left => !route.queue.is_empty(),
            State::Lost => false,
        };
        if has_work {
            route.retry_at = Instant::now() + (waited / 8).min(LONGEST_RETRY);
            if !std::mem::replace(&mut route.is_unsettled, true) {
                self.unsettled.push_back(peer);
            }
            self.sleep.interrupt();
        }
    }

    #[cold]
    pub(super) fn handle_signal(&mut self, rail: usize, Packet { peer, head, payload }: Packet) {
        if head.kind == HELLO && head.words[0] == self.job && !self.routes.contains_key(&peer) {
            // SAFETY: a payload stays in place until the rail's next poll.
            self.add_route(peer, Ok(String::from_utf8_lossy(unsafe { &*payload }).into()));
        }
        let Some(route) = self.routes.get_mut(&peer) else { return };
        match head.kind {
            REJOIN if route.state == State::Lost => {
                return self.report(
                    Some(peer),
                    &format!("gave up on rank {}", peer.0),
                    "it had left, and did not answer",
                );
            }
            _ if route.state == State::Lost => return,
            HELLO if head.words[0] == self.job => {
                if route.state == State::Connecting && !route.pairs.iter().any(Pair::is_up) {
                    route.waited = Stopwatch::start();
                }
                route.pairs.iter_mut().filter(|pair| pair.own == rail).for_each(|pair| pair.is_heard = true);
            }
            LEAVE => {
                // A `LEAVE` of this rank's that crosses it tells the peer all that it needs.
                let is_told = self.leaving.is_some() && route.state != State::Connecting && !route.has_left;
                route.push(GRANT, !is_told);
                (route.has_left, route.needs_grant, route.late_data) = (true, false, None);
                if route.state == State::Open {
                    (route.state, route.waited) = (State::Left, Stopwatch::start());
                    self.has_departed_peers = true;
                }
            }
            GRANT => route.needs_grant = false,
            REJOIN => {
                route.has_left = false;
                if route.state == State::Left {
                    route.state = State::Open;
                }
            }
            _ => return,
        }
        self.advance(peer);
    }

    /// Handles the completion of a signal or of a queued control packet.
    #[cold]
    pub(super) fn handle_signalled(
        &mut self,
        rail: usize,
        peer: Peer,
        was_awaited: bool,
        error: Option<Code>,
    ) {
        let Some(route) = self.routes.get_mut(&peer) else { return };
        if was_awaited {
            (route.awaited, route.waited) = (route.awaited.saturating_sub(1), Stopwatch::start());
        }
        let Some(code) = error else { return };
        if route.state != State::Connecting && route.main.own == rail {
            return self.lose(peer, code);
        }
        // It was a `HELLO`. The route is listed already if it still waits, and tries again in its turn.
        route.pairs.iter_mut().filter(|pair| pair.own == rail).for_each(|pair| pair.is_greeted = false);
    }

    /// Ends a route, and tells whether it was open.
    pub(super) fn cut(&mut self, peer: Peer) -> bool {
        let Some(route) = self.routes.get_mut(&peer) else { return false };
        route.queue.clear();
        self.has_departed_peers = true;
        std::mem::replace(&mut route.state, State::Lost) == State::Open
    }

    /// Ends a route, and reports that unless either end has left.
    #[cold]
    pub(super) fn lose(&mut self, peer: Peer, code: Code) {
        if self.cut(peer) && self.leaving.is_none() {
            self.report(Some(peer), &format!("lost the connection to rank {}", peer.0), &self.explain(code));
        }
    }

    /// Reports a failure that the provider does not tie to a peer.
    #[cold]
    pub(super) fn lose_packet(&mut self, code: Code) {
        if self.leaving.is_none() {
            self.report(None, "lost a packet", &self.explain(code));
        }
    }

    fn report(&mut self, peer: Option<Peer>, what: &str, cause: &str) {
        let cause = format!("{what} over libfabric's {}: {cause}", self.describe()).into();
        self.events.push_back(Event::Failed { peer, cause });
    }
}

/// Leaving.
impl Ofi {
    /// Tells every connected peer that this rank is leaving, and whether all of them have had what they need.
    pub(super) fn leave_peers(&mut self) -> bool {
        if self.leaving.is_none() {
            if !self.is_quiet() {
                return false;
            }
            self.leaving = Some(Vec::new());
            for peer in self.connected_peers() {
                self.ask_to_leave(peer);
                self.advance(peer);
            }
        }
        while let Some(&peer) = self.leaving.as_ref().and_then(|awaited| awaited.last()) {
            let (timeout, route) = (self.settings.timeout, self.known(peer));
            // With signals still in the process, data may be too, behind a peer that is stopped.
            let may_hold_data = route.awaited > 0 && route.is_needed && route.state == State::Open;
            if route.state != State::Lost && (route.awaited > 0 || route.needs_grant) {
                if route.waited.read() < if may_hold_data { timeout } else { LINGER } {
                    return false;
                }
                if may_hold_data {
                    (self.warn)(&format!(
                        "rank {} has taken nothing in {timeout:?}; leaving without it",
                        peer.0
                    ));
                }
            }
            self.leaving.as_mut().and_then(Vec::pop);
        }
        true
    }

    pub(super) fn rejoin_peers(&mut self) {
        if self.leaving.take().is_some() {
            for peer in self.connected_peers() {
                self.known(peer).push(REJOIN, false);
                self.advance(peer);
            }
        }
    }

    fn ask_to_leave(&mut self, peer: Peer) {
        let route = self.known(peer);
        // A peer that has left may be gone. It needs nothing, unless data has been sent for its next session.
        route.needs_grant = !route.has_left || route.late_data.is_some();
        route.push(LEAVE, route.needs_grant);
        route.waited = Stopwatch::start();
        self.leaving.iter_mut().for_each(|awaited| awaited.push(peer));
    }

    fn connected_peers(&self) -> Vec<Peer> {
        let connected =
            self.routes.iter().filter(|(_, route)| matches!(route.state, State::Open | State::Left));
        connected.map(|(&peer, _)| peer).collect()
    }
}
