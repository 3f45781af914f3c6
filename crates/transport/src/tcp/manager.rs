//! The connection manager: it listens, tries a peer's addresses in turn, and authenticates. A call is a connection
//! that is still being set up.
//!
//! Two processes may call each other at once, on several paths. So after every handshake the one with the
//! lower identity decides, in one byte, what the connection is for, and both ends come to the same set.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use dunlin_params::settings::tcp::Tcp as Settings;
use hashbrown::{HashMap, HashSet};
use rustix::io::Errno;
use slab::Slab;

use super::Reach;
use super::card::{Address, Card, Identity};
use super::handshake::{Credentials, Handshake, PeerInfo, Secret};
use super::paths::{Interface, Interfaces, stack_id};
use super::socket::{Delivery, Poller, Socket, Token, explain};

/// How long an address has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(250);
/// After this long a connect starts afresh, since the kernel's own retries grow too far apart.
const LONGEST_CONNECT: Duration = Duration::from_secs(4);
/// How many connections may wait without having greeted. One more displaces the oldest.
const MAX_UNAUTHENTICATED: usize = 128;
/// How often to call again when the listener hangs up, as it does if we were too slow to greet.
const REDIALS: u8 = 3;

pub(super) struct ConnectionManager {
    pub credentials: Credentials,
    pub card: Card,
    settings: Settings,
    poller: Poller,
    interfaces: Interfaces,
    listeners: Slab<(Socket, Address)>,
    calls: Slab<Call>,
    /// The incoming calls that have not greeted, oldest first.
    unauthenticated: VecDeque<usize>,
    /// Of the greetings accepted so far.
    nonces: HashSet<[u8; 16]>,
    searches: HashMap<Identity, Search>,
    /// Our interface and the peer's, for each connection in use.
    adopted: HashMap<Identity, Vec<[u32; 2]>>,
    outcomes: VecDeque<Outcome>,
}

pub(super) enum Outcome {
    Connected {
        socket: Socket,
        remote: PeerInfo,
        role: Role,
    },
    /// Every address failed; the text lists them.
    Unreachable {
        remote: PeerInfo,
        attempts: String,
        /// A host answered that nothing listens on the port.
        was_refused: bool,
    },
    /// A call cannot be accepted.
    CannotAccept(Errno),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The first connection, which carries all packets.
    Main = 1,
    /// A further way for large messages.
    Rail = 2,
    /// A duplicate of a connection that is in use.
    Surplus = 3,
}

/// A connection that is not yet in use.
struct Call {
    socket: Socket,
    started: Instant,
    /// `None` until the kernel has connected.
    handshake: Option<Handshake>,
    /// `None` if the call came in.
    target: Option<Target>,
}

#[derive(Clone)]
struct Target {
    remote: PeerInfo,
    address: SocketAddr,
    key: Secret,
    redials: u8,
}

/// The search for a first connection to a peer. It tries all addresses in rounds, until an outage has had its time.
struct Search {
    targets: Vec<Target>,
    untried: VecDeque<Target>,
    open: usize,
    started: Instant,
    is_last_round: bool,
    last_call: Instant,
    /// Of this round, after those of the `skipped` addresses that are never tried.
    failures: Vec<String>,
    skipped: usize,
    was_refused: bool,
    /// Some address of this round failed in a way that may be temporary.
    may_be_outage: bool,
}

impl Search {
    fn note(&mut self, address: SocketAddr, error: Errno) {
        self.was_refused |= error == Errno::CONNREFUSED;
        self.may_be_outage |= matches!(error, Errno::HOSTUNREACH | Errno::NETUNREACH | Errno::TIMEDOUT);
        self.failures.push(format!("{address}: {}", explain(error)));
    }

    /// Returns false if the search has failed for good.
    fn start_round(&mut self, timeout: Duration) -> bool {
        if !std::mem::take(&mut self.may_be_outage) || self.was_refused || self.is_last_round {
            return false;
        }
        self.failures.truncate(self.skipped);
        self.untried.extend(self.targets.iter().cloned());
        (self.is_last_round, self.last_call) = (self.started.elapsed() > timeout, Instant::now());
        true
    }
}

/// Why a call has ended.
enum Failure {
    Io(Errno),
    Silence,
    Other(String),
}

impl ConnectionManager {
    pub fn new(credentials: Credentials, settings: Settings, poller: Poller) -> Self {
        let (identity, host) = (credentials.identity, credentials.host.clone());
        Self {
            card: Card { identity, stack: stack_id(&host), host, addresses: Vec::new() },
            credentials,
            settings,
            poller,
            interfaces: Interfaces::default(),
            listeners: Slab::new(),
            calls: Slab::new(),
            unauthenticated: VecDeque::new(),
            nonces: HashSet::new(),
            searches: HashMap::new(),
            adopted: HashMap::new(),
            outcomes: VecDeque::new(),
        }
    }

    /// Listens on each address within `reach` that has no listener yet.
    pub fn listen(&mut self, reach: Reach) -> Result<(), String> {
        let interfaces = Interfaces::find(&self.settings)?;
        self.retain_listeners(|address| interfaces.index_of(address.socket.ip()).is_some());
        self.interfaces = interfaces;
        let outward = self.interfaces.outward.iter().filter(|_| reach == Reach::Everywhere);
        for interface in self.interfaces.loopback.iter().chain(outward) {
            if self.card.addresses.iter().any(|address| address.socket.ip() == interface.net.addr()) {
                continue;
            }
            match self.bind(interface) {
                Ok((listener, socket)) => {
                    let address = Address { socket, interface: interface.index };
                    self.listeners.insert((listener, address));
                    self.card.addresses.push(address);
                }
                // An IPv6 address is listed before it is usable.
                Err(Errno::ADDRNOTAVAIL) => {}
                Err(Errno::ADDRINUSE) => {
                    let name = &interface.name;
                    return Err(format!(
                        "no port is free on {name}: see DUNLIN_TCP_FIRST_PORT and DUNLIN_TCP_PORT_COUNT"
                    ));
                }
                Err(error) => {
                    return Err(format!("cannot listen on {}: {}", interface.net.addr(), explain(error)));
                }
            }
        }
        if self.listeners.is_empty() { Err("no interface to listen on is up".into()) } else { Ok(()) }
    }

    fn bind(&self, interface: &Interface) -> Result<(Socket, SocketAddr), Errno> {
        let first = self.settings.first_port;
        let count = if first == 0 { 1 } else { self.settings.port_count.min(65536 - first) };
        // Each rank starts at another port, so that a host's ranks seldom collide.
        let ports = (0..count).map(|step| first + (self.card.identity.rank as usize + step) % count);
        let token = Token::Listener(self.listeners.vacant_key());
        let mut tries =
            ports.map(|port| Socket::listen(&self.poller, token, (interface.net.addr(), port as u16).into()));
        let listener =
            tries.find(|tried| !matches!(tried, Err(Errno::ADDRINUSE))).ok_or(Errno::ADDRINUSE)??;
        let address = listener.local_address()?;
        Ok((listener, address))
    }

    /// Ends every call, and perhaps closes the listeners.
    pub fn close_calls(&mut self, keep_listening: bool) {
        self.calls.clear();
        self.unauthenticated.clear();
        self.searches.clear();
        self.retain_listeners(|_| keep_listening);
    }

    fn retain_listeners(&mut self, keep: impl Fn(&Address) -> bool) {
        self.listeners.retain(|_, (_, address)| keep(address));
        self.card.addresses.retain(keep);
    }

    /// Notes that the connections to `identity` are gone.
    pub fn forget(&mut self, identity: Identity) {
        self.adopted.remove(&identity);
    }

    /// The name of the interface that a connection leaves by.
    pub fn interface_name(&self, socket: &Socket) -> String {
        let interface =
            self.interfaces.all.iter().find(|interface| Some(interface.net.addr()) == socket.local_ip());
        interface.map(|interface| interface.name.clone()).unwrap_or_default()
    }

    /// Whether a peer could be reached by more than one connection.
    pub fn may_have_rails(&self) -> bool {
        let mut outward = self.card.addresses.iter().filter(|address| !address.socket.ip().is_loopback());
        let first = outward.next();
        self.settings.connections > 1
            || outward.any(|other| Some(other.interface) != first.map(|it| it.interface))
    }

    /// Whether [`Self::handle_time`] has anything to watch.
    pub fn is_busy(&self) -> bool {
        !self.calls.is_empty() || !self.searches.is_empty()
    }

    pub fn poll_outcome(&mut self) -> Option<Outcome> {
        self.outcomes.pop_front()
    }

    /// Starts to look for a first connection.
    pub fn dial(&mut self, card: &Card, key: Secret) {
        let (paths, failures) = self.interfaces.paths(&self.card, card);
        let targets: Vec<_> = paths.into_iter().map(|address| Target::new(card, address, key)).collect();
        let search = Search {
            untried: targets.iter().cloned().collect(),
            targets,
            open: 0,
            started: Instant::now(),
            is_last_round: false,
            last_call: Instant::now(),
            skipped: failures.len(),
            failures,
            was_refused: false,
            may_be_outage: false,
        };
        self.searches.insert(card.identity, search);
        self.try_next(&PeerInfo { identity: card.identity, host: card.host.clone(), interface: 0 });
    }

    /// Calls each of a connected peer's interfaces that could carry more. Those that fail are skipped.
    pub fn dial_rails(&mut self, card: &Card, key: Secret) {
        for address in self.interfaces.paths(&self.card, card).0 {
            let adopted = self.adopted.get(&card.identity).into_iter().flatten();
            for _ in
                adopted.filter(|[_, theirs]| *theirs == address.interface).count()..self.settings.connections
            {
                let _ = self.place(Target::new(card, address, key));
            }
        }
    }

    fn try_next(&mut self, remote: &PeerInfo) {
        let Some(mut search) = self.searches.remove(&remote.identity) else { return };
        while let Some(target) = search.untried.pop_front() {
            let address = target.address;
            match self.place(target) {
                Ok(()) => {
                    search.open += 1;
                    search.last_call = Instant::now();
                    break;
                }
                Err(error) => search.note(address, error),
            }
        }
        if search.open > 0 || search.start_round(self.settings.timeout) {
            self.searches.insert(remote.identity, search);
        } else {
            self.outcomes.push_back(Outcome::Unreachable {
                remote: remote.clone(),
                attempts: search.failures.join("\n  "),
                was_refused: search.was_refused,
            });
        }
    }

    fn place(&mut self, target: Target) -> Result<(), Errno> {
        let socket = Socket::connect(&self.poller, Token::Call(self.calls.vacant_key()), target.address)?;
        self.calls.insert(Call { socket, started: Instant::now(), handshake: None, target: Some(target) });
        Ok(())
    }

    /// Accepts one call, so that a flood of them starves nothing else.
    pub fn handle_listener(&mut self, index: usize) {
        let Some((listener, _)) = self.listeners.get(index) else { return };
        let id = self.calls.vacant_key();
        match listener.accept(Token::Call(id)) {
            Ok(socket) => {
                self.calls.insert(Call {
                    socket,
                    started: Instant::now(),
                    handshake: Some(Handshake::listen()),
                    target: None,
                });
                self.unauthenticated.push_back(id);
                self.handle_call(id);
                if self.unauthenticated.len() > MAX_UNAUTHENTICATED {
                    self.remove(self.unauthenticated[0]);
                }
            }
            Err(error @ (Errno::MFILE | Errno::NFILE)) => match self.unauthenticated.front() {
                Some(&oldest) => drop(self.remove(oldest)),
                None => self.outcomes.push_back(Outcome::CannotAccept(error)),
            },
            // Other errors concern only the incoming connection, which may have been reset already.
            Err(_) => {}
        }
    }

    pub fn handle_call(&mut self, id: usize) {
        if !self.calls.contains(id) {
            return;
        }
        match self.advance(id) {
            Ok(None) => {}
            Ok(Some(role)) => self.adopt(id, role),
            Err(failure) => self.fail(id, failure),
        }
    }

    /// Drops silent unauthenticated calls and dead addresses, and tries further ones.
    ///
    /// A connected peer may take as long as it likes: it may be stopped.
    pub fn handle_time(&mut self, now: Instant) {
        let timeout = self.settings.timeout;
        let is_overdue = |call: &Call| {
            let age = now.saturating_duration_since(call.started);
            match &call.handshake {
                None => age > timeout.min(LONGEST_CONNECT),
                Some(handshake) if handshake.nonce().is_none() => age > timeout,
                Some(_) => matches!(call.socket.delivery(timeout), Delivery::CutOff(_)),
            }
        };
        for id in self.calls.iter().filter(|(_, call)| is_overdue(call)).map(|(id, _)| id).collect::<Vec<_>>()
        {
            // The answer may have come while this process was stopped.
            self.handle_call(id);
            if self.calls.get(id).is_some_and(is_overdue) {
                self.fail(id, Failure::Silence);
            }
        }
        let due = self
            .searches
            .values()
            .filter(|search| now.saturating_duration_since(search.last_call) >= HEAD_START);
        for remote in
            due.filter_map(|search| Some(search.untried.front()?.remote.clone())).collect::<Vec<_>>()
        {
            self.try_next(&remote);
        }
    }

    /// Takes a call as far as its input allows, and returns its role once that is known.
    fn advance(&mut self, id: usize) -> Result<Option<Role>, Failure> {
        let call = &mut self.calls[id];
        if let (None, Some(target)) = (&call.handshake, &call.target) {
            let interface = own_interface(&self.interfaces, &call.socket);
            let (handshake, greeting) =
                Handshake::call(&self.credentials, interface, target.remote.identity, target.key);
            // A new socket takes all of a handshake's message, or none if it is still connecting.
            if call.socket.write([&greeting, &[]])? == 0 {
                return Ok(None);
            }
            call.socket.configure(self.settings.timeout)?;
            call.socket.watch(Token::Call(id), false)?;
            call.handshake = Some(handshake);
        }
        let handshake = call.handshake.as_mut().expect("set above or on acceptance");
        while handshake.wanted() > 0 {
            let mut input = vec![0; handshake.wanted()];
            let len = call.socket.read([&mut input, &mut []])?;
            if len == 0 {
                return Ok(None);
            }
            let was_unauthenticated = handshake.nonce().is_none();
            let output = handshake.handle(&self.credentials, &input[..len]).map_err(|rejection| {
                let _ = call.socket.write([&rejection.reply, &[]]);
                Failure::Other(rejection.reason)
            })?;
            if was_unauthenticated && let Some(nonce) = handshake.nonce() {
                if !self.nonces.insert(nonce) {
                    return Err(Failure::Other("a replayed greeting".into()));
                }
                self.unauthenticated.retain(|&other| other != id);
                call.socket.configure(self.settings.timeout)?;
            }
            if !output.is_empty() {
                call.socket.write([&output, &[]])?;
            }
        }
        self.agree_on_role(&self.calls[id])
    }

    fn agree_on_role(&self, call: &Call) -> Result<Option<Role>, Failure> {
        let remote = call.remote();
        if self.card.identity > remote.identity {
            let mut decision = [0];
            if call.socket.read([&mut decision, &mut []])? == 0 {
                return Ok(None);
            }
            let role =
                [Role::Main, Role::Rail, Role::Surplus].into_iter().find(|&role| [role as u8] == decision);
            return role.map(Some).ok_or_else(|| Failure::Other("it sent nonsense".into()));
        }
        let ours = own_interface(&self.interfaces, &call.socket);
        let shares_an_interface = |used: &&[u32; 2]| used[0] == ours || used[1] == remote.interface;
        let role = match self.adopted.get(&remote.identity) {
            None => Role::Main,
            Some(used) if used.iter().filter(shares_an_interface).count() < self.settings.connections => {
                Role::Rail
            }
            Some(_) => Role::Surplus,
        };
        call.socket.write([&[role as u8], &[]])?;
        Ok(Some(role))
    }

    fn adopt(&mut self, id: usize, role: Role) {
        let call = self.remove(id);
        let remote = call.remote();
        // Whatever the role, the main connection is made or on its way.
        self.searches.remove(&remote.identity);
        if role != Role::Surplus {
            let interfaces = [own_interface(&self.interfaces, &call.socket), remote.interface];
            self.adopted.entry(remote.identity).or_default().push(interfaces);
            self.outcomes.push_back(Outcome::Connected { socket: call.socket, remote, role });
        }
    }

    fn fail(&mut self, id: usize, failure: Failure) {
        let Some(target) = self.remove(id).target else { return };
        let Some(search) = self.searches.get_mut(&target.remote.identity) else { return };
        let (remote, address) = (target.remote.clone(), target.address);
        search.open = search.open.saturating_sub(1);
        match failure {
            Failure::Io(Errno::PIPE | Errno::CONNRESET) if target.redials > 0 => {
                search.untried.push_front(Target { redials: target.redials - 1, ..target });
            }
            Failure::Io(error) => search.note(address, error),
            Failure::Silence => {
                search.may_be_outage = true;
                search.failures.push(format!("{address}: no answer in {:?}", self.settings.timeout));
            }
            Failure::Other(reason) => search.failures.push(format!("{address}: {reason}")),
        }
        self.try_next(&remote);
    }

    fn remove(&mut self, id: usize) -> Call {
        self.unauthenticated.retain(|&other| other != id);
        self.calls.remove(id)
    }
}

impl Call {
    /// The other end, once the handshake is done.
    fn remote(&self) -> PeerInfo {
        match (&self.target, &self.handshake) {
            (Some(target), _) => target.remote.clone(),
            (None, handshake) => handshake.as_ref().expect("set on acceptance").caller(),
        }
    }
}

impl Target {
    fn new(card: &Card, address: Address, key: Secret) -> Self {
        let remote =
            PeerInfo { identity: card.identity, host: card.host.clone(), interface: address.interface };
        Self { remote, address: address.socket, key, redials: REDIALS }
    }
}

impl From<Errno> for Failure {
    fn from(error: Errno) -> Self {
        Self::Io(error)
    }
}

fn own_interface(interfaces: &Interfaces, socket: &Socket) -> u32 {
    socket.local_ip().and_then(|ip| interfaces.index_of(ip)).unwrap_or(0)
}
