//! The life of the connections to a peer: first use, more rails, goodbye, and loss.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::Tcp;
use super::card::{Card, Identity};
use super::frame::{Header, Leave};
use super::handshake::{PeerInfo, Secret};
use super::manager::{Outcome, Role};
use super::socket::{Delivery, Socket, Token, explain};
use super::stream::Stream;
use crate::{Event, Payload, Peer};

/// How often to look at calls in progress, and at output that may be unacknowledged.
const CALL_TICK: Duration = Duration::from_millis(100);
const WATCH_TICK: Duration = Duration::from_secs(1);

/// All that is known of one peer. It exists from the first contact on.
pub(super) struct Route {
    pub state: State,
    pub identity: Identity,
    pub host: String,
    /// Looked up on first use.
    pub address_and_key: Option<(Card, Secret)>,
    /// Every connection, the next in turn for a chunk first.
    pub streams: Vec<usize>,
    /// The puts with bytes that no rail has taken.
    pub puts: VecDeque<usize>,
    pub has_sought_rails: bool,
    /// It belongs to another job and shares a communicator with this process, so losing it is a failure.
    pub is_connected: bool,
    /// A packet other than a control packet has waited for the connection, so a refusal is a failure.
    pub is_needed: bool,
    /// It has left, so losing it is no failure.
    pub may_exit: bool,
    /// How many of this process's requests to leave it has yet to grant.
    pub ungranted: u32,
}

pub(super) enum State {
    Idle,
    /// `queue` holds the frames that wait for the connection.
    Dialing {
        queue: Vec<u8>,
    },
    Open {
        main: usize,
    },
    /// One end has said goodbye, or the way is lost.
    Gone,
}

impl Route {
    pub fn new(identity: Identity) -> Self {
        Self {
            state: State::Idle,
            identity,
            host: String::new(),
            address_and_key: None,
            streams: Vec::new(),
            puts: VecDeque::new(),
            has_sought_rails: false,
            is_connected: false,
            is_needed: false,
            may_exit: false,
            ungranted: 0,
        }
    }
}

impl Tcp {
    pub(super) fn route(&mut self, peer: Peer) -> &mut Route {
        let job = self.manager.card.identity.job;
        self.routes.entry(peer).or_insert_with(|| Route::new(Identity { job, rank: peer.0 }))
    }

    /// The number of a process, which is a new one if it is an unknown member of another job.
    pub(super) fn peer_of(&mut self, identity: Identity) -> Option<Peer> {
        if identity.job == self.manager.card.identity.job {
            return (identity.rank < self.size).then_some(Peer(identity.rank));
        }
        let next = Peer(self.first_outsider.0 + self.foreign_peers.len() as u32);
        let peer = *self.foreign_peers.entry(identity).or_insert(next);
        self.routes.entry(peer).or_insert_with(|| Route::new(identity));
        Some(peer)
    }

    /// Starts to connect, unless that has been done.
    pub(super) fn connect(&mut self, peer: Peer) -> &mut Route {
        if matches!(self.route(peer).state, State::Idle) && !self.is_closing_to(peer) {
            self.route(peer).state = State::Dialing { queue: Vec::new() };
            self.dialing += 1;
            match self.address_and_key(peer) {
                Ok((card, key)) => self.manager.dial(&card, key),
                Err(cause) => self.fail(peer, "cannot reach", &cause),
            }
            self.take_outcomes();
        }
        self.route(peer)
    }

    /// Looks for more rails, the first time that there is much to send.
    pub(super) fn find_rails(&mut self, peer: Peer) {
        if !std::mem::replace(&mut self.route(peer).has_sought_rails, true)
            && let Ok((card, key)) = self.address_and_key(peer)
        {
            self.manager.dial_rails(&card, key);
            self.arm_clock();
        }
    }

    fn address_and_key(&mut self, peer: Peer) -> Result<(Card, Secret), String> {
        if let Some(known) = &self.route(peer).address_and_key {
            return Ok(known.clone());
        }
        if peer.0 >= self.size {
            return Err("its contact is not known here".into());
        }
        let text = (self.directory)(peer.0)?;
        let card = Card::parse(&text).ok_or_else(|| format!("it published `{text}`, which is no address"))?;
        let key = self.manager.credentials.job_secret;
        let route = self.route(peer);
        route.host.clone_from(&card.host);
        if card.identity != route.identity {
            return Err("its address belongs to another job".into());
        }
        Ok(route.address_and_key.insert((card, key)).clone())
    }

    pub(super) fn take_outcomes(&mut self) {
        while let Some(outcome) = self.manager.poll_outcome() {
            match outcome {
                Outcome::Connected { socket, remote, role } => self.adopt(socket, remote, role),
                Outcome::Unreachable { remote, attempts, was_refused } => {
                    let peer = self.peer_of(remote.identity).expect("only peers are called");
                    if was_refused && peer.0 < self.size && !self.route(peer).is_needed {
                        // The search for stalls also reports to ranks that have finalized and exited.
                        self.set_state(peer, State::Idle);
                    } else {
                        self.fail(peer, "cannot reach", &format!("no address works\n  {attempts}"));
                    }
                }
                Outcome::CannotAccept(error) => {
                    let text = format!("cannot accept a TCP connection: {}", explain(error));
                    self.events.push_back(Event::Failed { peer: None, cause: text.into() });
                }
            }
        }
        self.arm_clock();
    }

    fn adopt(&mut self, socket: Socket, remote: PeerInfo, role: Role) {
        let Some(peer) = self.peer_of(remote.identity) else { return };
        let (id, is_main) = (self.streams.vacant_key(), role == Role::Main);
        if let Err(error) = socket.watch(Token::Stream(id), false) {
            return self.fail(peer, "cannot reach", &explain(error));
        }
        let is_wanted = !matches!(self.route(peer).state, State::Gone);
        let queue =
            if is_main && is_wanted { self.set_state(peer, State::Open { main: id }) } else { Vec::new() };
        self.streams.insert(Stream::new(socket, peer, is_main, queue));
        let route = self.routes.get_mut(&peer).expect("made above");
        route.host = remote.host;
        route.streams.push(id);
        if route.streams.len() > 1 {
            // A rail that hoards chunks in its socket would seem to have room, however slow it is.
            route.streams.iter().for_each(|&id| self.streams[id].socket.limit_unsent(self.settings.chunk));
        }
        self.write(id);
        if is_main && self.is_leaving {
            self.send_leave(peer, Leave::Ask);
        }
        if !is_wanted || self.is_closing_to(peer) && is_main {
            self.say_goodbye(peer);
        }
        self.feed_rails(peer);
    }

    /// Returns the frames that waited for a connection.
    fn set_state(&mut self, peer: Peer, state: State) -> Vec<u8> {
        let State::Dialing { queue } = std::mem::replace(&mut self.route(peer).state, state) else {
            return Vec::new();
        };
        self.dialing -= 1;
        queue
    }

    /// Ends the output to a peer. Each connection closes once both ends have said so and all has left.
    pub(super) fn say_goodbye(&mut self, peer: Peer) {
        self.set_state(peer, State::Gone);
        for id in self.route(peer).streams.clone() {
            if let Some(stream) = self.streams.get_mut(id) {
                if !std::mem::replace(&mut stream.said_goodbye, true) {
                    stream.push(Header::goodbye(), Payload::NONE);
                }
                self.write(id);
            }
        }
    }

    fn is_closing_to(&self, peer: Peer) -> bool {
        self.is_closing && peer.0 < self.size
    }

    pub(super) fn connected_peers(&self) -> Vec<Peer> {
        let open = self.routes.iter().filter(|(_, route)| matches!(route.state, State::Open { .. }));
        open.map(|(&peer, _)| peer).collect()
    }

    pub(super) fn send_leave(&mut self, peer: Peer, step: Leave) {
        let route = self.route(peer);
        if let State::Open { main } = route.state {
            route.ungranted += u32::from(step == Leave::Ask);
            self.streams[main].push(Header::leave(step), Payload::NONE);
            self.write(main);
        }
    }

    pub(super) fn handle_leave(&mut self, peer: Peer, step: Leave) {
        let route = self.route(peer);
        match step {
            Leave::Ask => {
                route.may_exit = true;
                self.send_leave(peer, Leave::Grant);
            }
            Leave::Grant => route.ungranted = route.ungranted.saturating_sub(1),
            Leave::Revoke => route.may_exit = false,
        }
    }

    pub(super) fn handle_goodbye(&mut self, id: usize) {
        self.streams[id].heard_goodbye = true;
        self.say_goodbye(self.streams[id].peer);
    }

    /// Handles the failure of a connection.
    #[cold]
    pub(super) fn lose(&mut self, id: usize, cause: &str) {
        let Stream { peer, carries_data, heard_goodbye, .. } = self.streams[id];
        if carries_data && !heard_goodbye {
            self.fail(peer, "lost the connection to", cause);
        } else {
            self.retire(id);
        }
    }

    /// Closes every connection to a peer, and drops what is queued for it.
    pub(super) fn cut(&mut self, peer: Peer) {
        self.set_state(peer, State::Gone);
        for id in self.route(peer).streams.clone() {
            self.retire(id);
        }
    }

    fn fail(&mut self, peer: Peer, what: &str, cause: &str) {
        self.cut(peer);
        let Route { identity, host, is_connected, may_exit, .. } = &self.routes[&peer];
        let is_ours = peer.0 < self.size || *is_connected;
        if is_ours && !(self.is_closing_to(peer) || self.is_leaving || *may_exit) {
            let job = if peer.0 < self.size { "" } else { " of a connected job" };
            let host = if host.is_empty() { String::new() } else { format!(" on {host}") };
            let text = format!("{what} rank {}{job}{host} over TCP: {cause}", identity.rank);
            self.events.push_back(Event::Failed { peer: Some(peer), cause: text.into() });
        }
    }

    /// Closes a connection.
    pub(super) fn retire(&mut self, id: usize) {
        let mut stream = self.streams.remove(id);
        self.blocked -= usize::from(stream.is_blocked);
        self.current.take_if(|current| *current == id);
        self.latest.take_if(|latest| *latest == id);
        // The engine may be looking at a payload in there.
        self.spare_buffers.push(stream.decoder.take_buffer());
        let route = self.routes.get_mut(&stream.peer).expect("every stream has its route");
        route.streams.retain(|&other| other != id);
        if route.streams.is_empty() {
            route.puts.clear();
            self.manager.forget(route.identity);
            self.puts.retain(|_, put| {
                if put.peer == stream.peer {
                    self.events.push_back(Event::Transferred { token: put.transfer.token, succeeded: false });
                }
                put.peer != stream.peer
            });
        }
    }

    /// Makes the clock tick while there is anything to time.
    pub(super) fn arm_clock(&mut self) {
        let tick = if self.manager.is_busy() { CALL_TICK } else { WATCH_TICK };
        if (self.manager.is_busy() || !self.watched.is_empty())
            && self.tick.is_none_or(|running| tick < running)
        {
            self.tick = Some(tick);
            self.clock.set(tick);
        }
    }

    /// Times calls, and finds links that were cut with output on its way. Keepalive finds the others.
    pub(super) fn handle_time(&mut self) {
        self.clock.acknowledge();
        self.tick = None;
        self.manager.handle_time(Instant::now());
        for id in std::mem::take(&mut self.watched) {
            let Some(stream) = self.streams.get_mut(id) else { continue };
            match stream.socket.delivery(self.settings.timeout) {
                Delivery::Acknowledged => stream.is_watched = false,
                Delivery::Pending => self.watched.push(id),
                Delivery::CutOff(silence) => self.lose(
                    id,
                    &format!(
                        "its host has not answered for {} s: the link is cut, or the host is down",
                        silence.as_secs()
                    ),
                ),
            }
        }
    }
}
