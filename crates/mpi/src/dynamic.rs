//! Dynamic processes: ports, spawning and the name service (MPI 5.0, sections 11.8 to 11.10).
//!
//! A port's name is its process's contact and a number. A client's leader knocks with an active message that
//! names a context to talk in. The server's leader answers there, and the two [bridge](Comm::bridge) their
//! groups.

use std::collections::{BTreeMap, VecDeque};
use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub use dunlin_boot::Program;
use dunlin_boot::{Boot, Spawn};
use dunlin_datatype::Buffer;
use dunlin_engine::{Active, Context, Envelope, Mode, Peer};
use dunlin_runtime::{self as runtime, Blocked, network};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

use crate::comm::Link;
use crate::world::require_running;
use crate::{Comm, Result, World, contexts};

/// The open ports, each with the clients that wait at it. It is locked under the engine's lock.
static PORTS: Mutex<BTreeMap<u64, VecDeque<(Peer, Context)>>> = Mutex::new(BTreeMap::new());
static PARENT: Mutex<Option<Arc<Comm>>> = Mutex::new(None);

/// The number of the active message's handler.
const KNOCK: u8 = 7;
/// The server's answer. A refusal is empty.
const WELCOME: &[u8] = b"welcome";

pub fn open_port() -> Result<String> {
    static OPENED: AtomicU64 = AtomicU64::new(0);
    let (contact, number) = (contact()?, OPENED.fetch_add(1, Relaxed));
    runtime::set_handler(KNOCK, answer_knock);
    PORTS.lock().insert(number, VecDeque::new());
    Ok(format!("{contact};{number}"))
}

/// Clients that still wait are refused.
pub fn close_port(name: &str) -> Result<()> {
    let number = own_port(name)?;
    let waiting = PORTS.lock().remove(&number).ok_or_else(|| not_open(name))?;
    for (peer, context) in waiting {
        refuse(&mut runtime::enter(), peer, context);
    }
    Ok(())
}

pub fn publish_name(service: &str, port: &str) -> Result<()> {
    let published = boot()?.publish_name(service, port).map_err(|cause| error!(Other, "{cause}"))?;
    ensure!(published, Service, "the service name {service:?} is taken");
    Ok(())
}

pub fn unpublish_name(service: &str) -> Result<()> {
    let withdrawn = boot()?.unpublish_name(service).map_err(|cause| error!(Other, "{cause}"))?;
    ensure!(withdrawn, Service, "the service name {service:?} is not published");
    Ok(())
}

pub fn lookup_name(service: &str) -> Result<String> {
    let port = boot()?.lookup_name(service).map_err(|cause| error!(Other, "{cause}"))?;
    port.ok_or_else(|| error!(Name, "no service is named {service:?}"))
}

/// The intercommunicator to the processes that spawned this job, until it is freed.
pub fn parent() -> Option<Arc<Comm>> {
    PARENT.lock().clone()
}

/// Meets the process at the other end of a connected stream socket, which is left as it was.
pub fn join(socket: BorrowedFd<'_>) -> Result<Arc<Comm>> {
    const CALL: &str = "MPI_Comm_join";
    World::get()?.this.bridge(CALL, 0, || {
        let context = contexts::fresh();
        let theirs = swap_over(socket, &[&context.0.to_le_bytes()[..], &contact_card()?].concat())?;
        let (proposed, card) = theirs.split_first_chunk().expect("as many bytes came as went");
        Ok(link(CALL, introduce(card)?, Context(u64::from_le_bytes(*proposed).min(context.0))))
    })
}

impl Comm {
    /// `port` is asked at the root only.
    pub fn accept(&self, root: usize, port: impl FnOnce() -> Result<String>) -> Result<Arc<Comm>> {
        self.require_intra()?;
        self.bridge("MPI_Comm_accept", root, || await_knock("MPI_Comm_accept", &port()?))
    }

    /// Waits for as long as the port is open. `port` is asked at the root only.
    pub fn connect(&self, root: usize, port: impl FnOnce() -> Result<String>) -> Result<Arc<Comm>> {
        self.require_intra()?;
        self.bridge("MPI_Comm_connect", root, || knock("MPI_Comm_connect", &port()?))
    }

    /// Starts all of the processes or none. `programs` is asked at the root only. Also returns how many
    /// processes those are, or 0 if that is not known.
    pub fn spawn_job(
        &self,
        root: usize,
        programs: impl FnOnce() -> Result<Vec<Program>>,
    ) -> (usize, Result<Arc<Comm>>) {
        const CALL: &str = "MPI_Comm_spawn";
        let mut wanted = Vec::new();
        let count = self.require_intra().and_then(|()| {
            self.announce(CALL, root, || {
                wanted = programs()?;
                let count: usize = wanted.iter().map(|program| program.count as usize).sum();
                ensure!(count > 0, Arg, "no process is asked for");
                Ok(count.to_ne_bytes().into())
            })
        });
        let start = || {
            let port = open_port()?;
            let started = runtime::boot().spawn(Spawn { programs: wanted, parent_port: port.clone() });
            let link =
                started.map_err(|cause| error!(Spawn, "{cause}")).and_then(|()| await_knock(CALL, &port));
            close_port(&port).and(link)
        };
        match count {
            Ok(count) => (bytemuck::pod_read_unaligned(&count), self.bridge(CALL, root, start)),
            Err(error) => (0, Err(error)),
        }
    }

    /// Like [`free`](Self::free), but collective. Afterwards the end of a process of another job no longer
    /// concerns this one, unless they share a further communicator.
    pub fn disconnect(&self) -> Result<()> {
        self.free()?;
        self.everyone().barrier("MPI_Comm_disconnect")?;
        let mut strangers: Vec<_> =
            self.everyone().members().iter().filter(|&peer| !crate::in_job(peer)).collect();
        if strangers.is_empty() {
            return Ok(());
        }
        for other in Comm::all().iter().filter(|other| other.context() != self.context()) {
            strangers.retain(|&peer| other.everyone().members().rank_of(peer).is_none());
        }
        strangers.into_iter().for_each(network::disown);
        Ok(())
    }
}

/// Connects a spawned job to its parents.
pub(crate) fn meet_parent(world: &Comm) -> Result<()> {
    let Some(port) = &runtime::job().parent_port else { return Ok(()) };
    let parent = world.bridge("MPI_Init", 0, || knock("MPI_Init", port))?;
    parent.identity().set_name("MPI_COMM_PARENT");
    *PARENT.lock() = Some(parent);
    Ok(())
}

pub(crate) fn forget_parent(freed: &Comm) {
    let parent = PARENT.lock().take_if(|parent| parent.context() == freed.context());
    drop(parent);
}

/// The length of a [`contact_card`].
pub(crate) const CONTACT_BYTES: usize = 256;

/// How to reach this process, padded with spaces.
pub(crate) fn contact_card() -> Result<Vec<u8>> {
    Ok(format!("{:CONTACT_BYTES$}", contact()?).into())
}

/// The process whose card this is.
pub(crate) fn introduce(card: &[u8]) -> Result<Peer> {
    require_running()?;
    network::add_peer(String::from_utf8_lossy(card).trim()).map_err(|cause| error!(Port, "{cause}"))
}

fn boot() -> Result<&'static Boot> {
    require_running().map(|()| runtime::boot())
}

fn contact() -> Result<String> {
    require_running()?;
    network::contact().map_err(|cause| error!(Other, "{cause}"))
}

fn knock(call: &'static str, name: &str) -> Result<Link> {
    let (peer, number) = parse_port(name)?;
    let context = contexts::fresh();
    runtime::enter().post_active(peer, KNOCK, [number, context.0], &[]);
    let link = link(call, peer, context);
    if link.recv() == WELCOME { Ok(link) } else { Err(not_open(name)) }
}

fn answer_knock(engine: &mut runtime::Engine, Active { peer, words: [number, context], .. }: Active<'_>) {
    match PORTS.lock().get_mut(&number) {
        Some(waiting) => waiting.push_back((peer, Context(context))),
        None => refuse(engine, peer, Context(context)),
    }
}

fn await_knock(call: &'static str, name: &str) -> Result<Link> {
    let number = own_port(name)?;
    let _outside = runtime::expect_outside();
    let next = || PORTS.lock().get_mut(&number).map_or(Some(None), |waiting| waiting.pop_front().map(Some));
    let knock = runtime::wait(|| Blocked::new(call, "for another job"), next);
    let (peer, context) = knock.ok_or_else(|| not_open(name))?;
    let link = link(call, peer, context);
    link.send(WELCOME);
    Ok(link)
}

fn refuse(engine: &mut runtime::Engine, peer: Peer, context: Context) {
    let id = engine.isend(
        peer,
        Envelope { context, source: 0, tag: 0, signature: 0 },
        &Buffer::EMPTY,
        Mode::Standard,
    );
    engine.detach(id);
}

fn link(call: &'static str, peer: Peer, context: Context) -> Link {
    Link { call, peer, context, tag: 0, sources: [0; 2] }
}

/// White space around a name is ignored, since names are passed through files and terminals.
fn parse_port(name: &str) -> Result<(Peer, u64)> {
    let parts =
        name.trim().split_once(';').and_then(|(contact, number)| Some((contact, number.parse().ok()?)));
    let (contact, number) = parts.ok_or_else(|| error!(Port, "{name:?} is not the name of a port"))?;
    Ok((introduce(contact.as_bytes())?, number))
}

fn own_port(name: &str) -> Result<u64> {
    let (peer, number) = parse_port(name)?;
    ensure!(peer == crate::me(), Port, "the port was opened by another process");
    Ok(number)
}

/// The rest of a name lets its holder in, so messages leave it out.
fn not_open(name: &str) -> crate::Error {
    error!(Port, "port number {} is not open", name.trim().rsplit(';').next().unwrap_or_default())
}

/// Writes `mine` and reads as many bytes, making progress meanwhile.
fn swap_over(socket: BorrowedFd<'_>, mine: &[u8]) -> Result<Vec<u8>> {
    let (mut theirs, mut sent, mut received) = (vec![0; mine.len()], 0, 0);
    let mut step = || {
        while sent < mine.len() {
            sent += rustix::net::send(socket, &mine[sent..], SendFlags::DONTWAIT | SendFlags::NOSIGNAL)?;
        }
        while received < mine.len() {
            match rustix::net::recv(socket, &mut theirs[received..], RecvFlags::DONTWAIT)? {
                (0, _) => return Err(Errno::CONNRESET),
                (count, _) => received += count,
            }
        }
        Ok(())
    };
    let _outside = runtime::expect_outside();
    let over = || Some(step()).filter(|result| !matches!(*result, Err(Errno::AGAIN | Errno::INTR)));
    let swapped = runtime::wait(|| Blocked::new("MPI_Comm_join", "for the other end"), over);
    swapped.map_err(|cause| error!(Other, "the socket cannot be used: {cause}"))?;
    Ok(theirs)
}
