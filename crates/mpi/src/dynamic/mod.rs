//! Dynamic processes: ports, spawning and the name service (MPI 5.0, sections 11.8 to 11.10).
//!
//! The leaders of two groups meet at a [port](port), and then [bridge](Comm::bridge) their groups. Processes of
//! different jobs are *connected* from then until they disconnect: only meanwhile does one's failure end the other.

mod port;
mod soft;

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::time::Duration;

pub use dunlin_boot::Program;
use dunlin_boot::{Boot, Spawn};
use dunlin_engine::{Context, Peer, Transport};
use dunlin_runtime::{self as runtime, Blocked, network};
use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags};

pub use self::port::{close_port, open_port};
use crate::comm::Link;
use crate::world::require_running;
use crate::{Comm, Group, Info, Result, World, contexts};

static PARENT: Mutex<Option<Arc<Comm>>> = Mutex::new(None);
/// The processes that spawned this job, until this one has disconnected from all of them.
static CONNECTED_PARENTS: Mutex<Option<Group>> = Mutex::new(None);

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
        let theirs = exchange_over(socket, &[&context.0.to_le_bytes()[..], &contact_card()?].concat())?;
        let (proposed, card) = theirs.split_first_chunk().expect("as many bytes came as went");
        Ok(Link::direct(CALL, connect_to(card)?, Context(u64::from_le_bytes(*proposed).min(context.0))))
    })
}

impl Comm {
    /// `port` is asked at the root only.
    pub fn accept(&self, root: usize, port: impl FnOnce() -> Result<String>) -> Result<Arc<Comm>> {
        self.require_intra()?;
        self.bridge("MPI_Comm_accept", root, || port::accept("MPI_Comm_accept", &port()?, || None))
    }

    /// `port` gives the port's name and the hints, and is asked at the root only.
    pub fn connect(&self, root: usize, port: impl FnOnce() -> Result<(String, Info)>) -> Result<Arc<Comm>> {
        self.require_intra()?;
        self.bridge("MPI_Comm_connect", root, || {
            let (name, info) = port()?;
            port::connect("MPI_Comm_connect", &name, connect_timeout(&info)?)
        })
    }

    /// Starts all of the processes or none. `programs` is asked at the root only. Also returns, for each process that
    /// was asked for, whether the key `soft` has kept it. That list is empty if the arguments are bad.
    pub fn spawn_job(
        &self,
        root: usize,
        programs: impl FnOnce() -> Result<Vec<Program>>,
    ) -> (Vec<bool>, Result<Arc<Comm>>) {
        const CALL: &str = "MPI_Comm_spawn";
        let mut wanted = Vec::new();
        let kept = self.require_intra().and_then(|()| {
            self.bcast_result(CALL, root, || {
                wanted = programs()?;
                let mut kept = Vec::new();
                for program in &mut wanted {
                    let (most, soft) = (program.count, program.info.iter().find(|(key, _)| key == "soft"));
                    program.count = soft.map_or(Ok(most), |(_, list)| soft::largest_allowed(list, most))?;
                    kept.extend((0..most).map(|index| u8::from(index < program.count)));
                }
                ensure!(kept.contains(&1), Arg, "no process is asked for");
                Ok(kept)
            })
        });
        let start = || {
            let port = open_port()?;
            let tenancy = runtime::invite(wanted.iter().map(|program| program.count).sum());
            let started =
                runtime::boot().spawn(Spawn { programs: wanted, parent_port: port.clone(), tenancy });
            let link = started.map_err(|cause| error!(Spawn, "{cause}")).and_then(|job| {
                port::accept(CALL, &port, || job.failure().map(|cause| error!(Spawn, "{cause}")))
            });
            close_port(&port).and(link)
        };
        match kept {
            Ok(kept) => (kept.into_iter().map(|kept| kept != 0).collect(), self.bridge(CALL, root, start)),
            Err(error) => (Vec::new(), Err(error)),
        }
    }

    /// Like [`free`](Self::free), but collective. Afterwards the end of a process of another job no longer
    /// concerns this one, unless they share a further communicator.
    pub fn disconnect(&self) -> Result<()> {
        const CALL: &str = "MPI_Comm_disconnect";
        if crate::world::is_predefined(self) {
            crate::tolerate("disconnecting a predefined communicator");
            return self.everyone().barrier(CALL).map_err(Into::into);
        }
        self.free()?;
        self.everyone().barrier(CALL)?;
        let mut leaving: Vec<_> =
            self.everyone().members().iter().filter(|&peer| !crate::in_job(peer)).collect();
        if leaving.is_empty() {
            return Ok(());
        }
        for other in Comm::all().iter().filter(|other| other.context() != self.context()) {
            leaving.retain(|&peer| other.everyone().members().rank_of(peer).is_none());
        }
        leaving.into_iter().for_each(network::disconnect);
        let are_gone = |parents: &mut Group| !parents.members().iter().any(network::is_connected);
        if CONNECTED_PARENTS.lock().take_if(are_gone).is_some() {
            runtime::boot().detach_from_parent();
        }
        // No process may return, and so perhaps fail, before all others have disconnected from it.
        self.everyone().barrier(CALL)?;
        runtime::wait(|| self.blocked(CALL), || runtime::enter().transport().flush().then_some(()));
        Ok(())
    }
}

/// Connects a spawned job to its parents.
pub(crate) fn meet_parent(world: &Comm) -> Result<()> {
    let Some(port) = &runtime::job().parent_port else { return Ok(()) };
    // While the parents have not heard from this job, a rank that fails is only their call's error.
    world.team().barrier("MPI_Init")?;
    let parent = world.bridge("MPI_Init", 0, || port::connect("MPI_Init", port, None))?;
    parent.identity().set_name("MPI_COMM_PARENT");
    *CONNECTED_PARENTS.lock() = parent.remote_group().cloned();
    *PARENT.lock() = Some(parent);
    Ok(())
}

pub(crate) fn forget_parent(freed: &Comm) {
    let parent = PARENT.lock().take_if(|parent| parent.context() == freed.context());
    drop(parent);
}

/// The length of a [`contact_card`], which is the same for all so that they can be gathered.
pub(crate) const CONTACT_BYTES: usize = 256;

/// How to reach this process, padded with spaces.
pub(crate) fn contact_card() -> Result<Vec<u8>> {
    Ok(format!("{:CONTACT_BYTES$}", contact()?).into())
}

/// Connects this process to the one whose card this is.
pub(crate) fn connect_to(card: &[u8]) -> Result<Peer> {
    let peer = peer_of(card)?;
    ensure!(network::connect(peer), Port, "a process of the other group has ended");
    Ok(peer)
}

fn peer_of(card: &[u8]) -> Result<Peer> {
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

/// MPICH's info key `timeout`, in seconds, or else the parameter. Zero means none.
fn connect_timeout(info: &Info) -> Result<Option<Duration>> {
    let seconds =
        |text: &str| text.trim().parse().ok().and_then(|number| Duration::try_from_secs_f64(number).ok());
    let timeout = match info.get("timeout") {
        Some(text) => seconds(text).ok_or_else(|| error!(InfoValue, "timeout is {text:?}: give seconds"))?,
        None => dunlin_params::get().runtime.connect_timeout,
    };
    Ok(Some(timeout).filter(|timeout| !timeout.is_zero()))
}

/// Writes `mine` and reads as many bytes, making progress meanwhile.
fn exchange_over(socket: BorrowedFd<'_>, mine: &[u8]) -> Result<Vec<u8>> {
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
