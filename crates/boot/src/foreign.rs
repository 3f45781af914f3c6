//! Joining a job that another launcher started: all that PMI-1 and PMIx have in common.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Locality, Topology};
use parking_lot::Mutex;

use crate::protocol::Naming;
use crate::{Boot, Error, Job, Launcher, NodeMap, Result, handover, pmi, pmix, process, services, wire};

/// Another launcher's process manager.
pub(crate) trait Manager: Send {
    /// Stores a value under a key that this rank has not used before.
    fn put(&mut self, key: &str, value: &[u8]) -> Result<()>;
    fn fence(&mut self) -> Result<()>;
    fn get(&mut self, rank: u32, key: &str) -> Result<Option<Vec<u8>>>;
    fn name(&mut self, request: Naming) -> Result<Option<String>>;
    fn abort(&mut self, status: u8);
    /// Closes the connection, for good.
    fn finalize(&mut self);
}

/// What a process manager says of the job.
pub(crate) struct JobInfo {
    pub rank: u32,
    pub size: u32,
    pub appnum: Option<u32>,
    pub universe: Option<u32>,
    pub nodes: Option<NodeMap>,
}

struct Foreign(Mutex<State>);

struct State {
    manager: Box<dyn Manager>,
    /// The keys that this rank has published since the last fence. Managers do not all let a value be replaced, so
    /// each is stored with the number of the fence that follows it.
    fresh: HashSet<String>,
    fences: u32,
    finalized: bool,
    exiting: bool,
}

/// A manager's connection cannot be opened twice, and the library may start again after it has
/// stopped: so it is closed only at exit.
static AT_EXIT: OnceLock<Arc<Foreign>> = OnceLock::new();
/// The process that joined. A fork of it must leave the connection alone.
static OWNER: AtomicU32 = AtomicU32::new(0);

/// Joins through PMI-1 or PMIx, if either is offered. Our launcher withholds both from its ranks, so
/// an offer comes from a launcher nearer to this process.
pub(crate) fn connect() -> Result<Option<Boot>> {
    let (manager, info) = if !pmi::is_offered() && !pmix::is_offered() {
        return Ok(None);
    } else if !pmi::is_inherited() && has_rank_for_ancestor() {
        return crate::alone::boot().map(Some);
    } else if pmi::is_offered() {
        pmi::connect()?
    } else {
        pmix::connect()?
    };
    // The name marks this process as the rank for as long as it lives. It is only a hint to descendants.
    std::mem::forget(handover::listen(&mark(std::process::id())));
    let state = State { manager, fresh: HashSet::new(), fences: 0, finalized: false, exiting: false };
    let launcher = AT_EXIT.get_or_init(|| Arc::new(Foreign(Mutex::new(state)))).clone();
    OWNER.store(std::process::id(), Relaxed);
    // SAFETY: the handler is a plain function, which the C library also runs before unloading this code.
    unsafe { libc::atexit(at_exit) };
    process::buffer_output_by_line();
    let (job, locality, memory) = launcher.exchange_job_info(info)?;
    Ok(Some(Boot { job, locality, memory, launcher, control: None }))
}

impl Foreign {
    /// Agrees on what our launcher would have supplied: the job's id and secret, and each node's
    /// locality and memory.
    fn exchange_job_info(&self, info: JobInfo) -> Result<(Job, Locality, OwnedFd)> {
        let JobInfo { rank, size, appnum, universe, nodes } = info;
        if rank >= size {
            return Err(Error::Launcher(format!("the launcher calls this process rank {rank} of {size}")));
        }
        let nodes = nodes.map_or_else(|| self.compare_hosts(rank, size), Ok)?;
        let universe = universe.unwrap_or(0).max(size);
        let mut job = Job { rank, appnum: appnum.unwrap_or(0), universe, ..Job::new(nodes) };
        if rank == 0 {
            self.publish("job", &[&job.id.to_le_bytes()[..], &job.secret].concat())?;
        }
        let leader = job.nodes.rank_at(job.node(), 0);
        let name = format!("memory/{}", hex::encode(dunlin_sys::random::<8>()));
        let listener = (rank == leader).then(|| handover::listen(&name)).transpose()?;
        if listener.is_some() {
            self.publish("memory", name.as_bytes())?;
        }
        self.fence()?;

        let identity = self.require(0, "job")?;
        let parts = identity.split_first_chunk().and_then(|(id, secret)| Some((id, secret.try_into().ok()?)));
        let (id, secret) =
            parts.ok_or_else(|| Error::Launcher("rank 0 runs another release of Dunlin".into()))?;
        (job.id, job.secret) = (u64::from_le_bytes(*id), secret);
        let (locality, memory) = match listener {
            Some(listener) => hand_out_memory(&listener, job.nodes.size_of(job.node()) as usize)?,
            None => {
                let name = self.require(leader, "memory")?;
                fetch_memory(&String::from_utf8_lossy(&name), leader, job.nodes.local_index(rank))?
            }
        };
        Ok((job, locality, memory))
    }

    /// Only rank 0 reads every rank's host name, and the others take the map from it.
    fn compare_hosts(&self, rank: u32, size: u32) -> Result<NodeMap> {
        self.offer("host", dunlin_sys::host_name().as_bytes())?;
        if rank == 0 {
            let hosts: Result<Vec<_>> = (0..size).map(|rank| self.require(rank, "host")).collect();
            self.publish("nodes", &wire::encode(&NodeMap::from_hosts(hosts?)))?;
        }
        self.fence()?;
        let nodes = wire::decode(&self.require(0, "nodes")?)?.map(|(nodes, _)| nodes);
        nodes.ok_or_else(|| Error::Launcher("the launcher has cut the map of the nodes short".into()))
    }

    fn require(&self, rank: u32, key: &str) -> Result<Vec<u8>> {
        self.lookup(rank, key)?.ok_or_else(|| Error::NotPublished { rank, key: key.into() })
    }
}

impl Launcher for Foreign {
    fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        let state = &mut *self.0.lock();
        if !state.fresh.insert(key.into()) {
            return Err(Error::Launcher(format!("{key:?} is published twice with no fence between")));
        }
        state.manager.put(&format!("{key}.{}", state.fences), value)
    }

    /// PMI-1 shows a value to other ranks only after a barrier.
    fn offer(&self, key: &str, value: &[u8]) -> Result<()> {
        self.publish(key, value).and_then(|()| self.fence())
    }

    fn fence(&self) -> Result<()> {
        let state = &mut *self.0.lock();
        state.fresh.clear();
        state.fences += 1;
        state.manager.fence()
    }

    fn lookup(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        let state = &mut *self.0.lock();
        let mut newest_first = (0..state.fences).rev();
        newest_first
            .find_map(|fence| state.manager.get(rank, &format!("{key}.{fence}")).transpose())
            .transpose()
    }

    fn set_finalized(&self, finalized: bool) {
        services::set_finalized(finalized);
        self.0.lock().update(|state| state.finalized = finalized);
    }

    fn abort(&self, code: i32, message: &str) {
        process::say(message);
        // If another thread is waiting for the manager, it learns of the failure when this process exits.
        if let Some(mut state) = self.0.try_lock() {
            state.manager.abort(process::exit_status(code));
        }
    }

    fn name(&self, request: Naming) -> Result<Option<String>> {
        self.0.lock().manager.name(request)
    }
}

impl State {
    /// Applies a change, and closes the connection if that leaves the process both finalized and exiting.
    /// The two come in either order, since a program may finalize in an exit handler of its own.
    fn update(&mut self, change: impl FnOnce(&mut Self)) {
        let was_over = self.finalized && self.exiting;
        change(self);
        if self.finalized && self.exiting && !was_over {
            self.manager.finalize();
        }
    }
}

extern "C" fn at_exit() {
    if OWNER.load(Relaxed) == std::process::id()
        && let Some(mut state) = AT_EXIT.get().and_then(|foreign| foreign.0.try_lock())
    {
        state.update(|state| state.exiting = true);
    }
}

/// Hears the affinity mask of each other rank of the node, and gives all of them the locality and the memory.
fn hand_out_memory(listener: &UnixListener, ranks: usize) -> Result<(Locality, OwnedFd)> {
    let (mut masks, mut others) = (vec![CpuSet::allowed(); ranks], Vec::new());
    while others.len() + 1 < ranks {
        let Some(other) = handover::accept(listener)? else { continue };
        let ((index, mask), _) = wire::receive::<(u32, CpuSet)>(&other)?;
        let disagreement = || Error::Launcher("the ranks disagree on which of them share a node".into());
        *masks.get_mut(index as usize).ok_or_else(disagreement)? = mask;
        others.push(other);
    }
    let locality = Locality::new(Topology::host(), &masks, dunlin_sys::cpu::current_cpu());
    let memory = process::new_node_memory()?;
    others.iter().try_for_each(|other| wire::send(other, &locality, &[memory.as_fd()]))?;
    Ok((locality, memory))
}

fn fetch_memory(name: &str, leader: u32, index: u32) -> Result<(Locality, OwnedFd)> {
    let fetch = || -> std::io::Result<_> {
        let socket = handover::connect(name)?;
        wire::send(&socket, &(index, CpuSet::allowed()), &[])?;
        let (locality, mut fds) = wire::receive(&socket)?;
        Ok((locality, fds.pop().ok_or(std::io::Error::other("it sent none"))?))
    };
    fetch().map_err(|cause| {
        Error::Launcher(format!(
            "cannot get the node's memory from rank {leader}: {cause}. \
             The ranks of a node must have one user and one network namespace"
        ))
    })
}

/// Whether this process only inherited its launcher's variables, from the process that is the rank.
fn has_rank_for_ancestor() -> bool {
    let parent = |pid: &u32| {
        let status = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        String::from_utf8_lossy(&status).rsplit_once(')')?.1.split_whitespace().nth(1)?.parse().ok()
    };
    let mut ancestors = std::iter::successors(Some(std::os::unix::process::parent_id()), parent);
    ancestors.any(|pid| handover::connect(&mark(pid)).is_ok())
}

/// The name that `pid` holds if it is the rank that this process's variables describe.
fn mark(pid: u32) -> String {
    let identity = ["PMI_RANK", "PMI_PORT", "PMI_ID", "PMIX_NAMESPACE", "PMIX_RANK"].map(std::env::var_os);
    format!("rank/{pid}.{:x}", BuildHasherDefault::<DefaultHasher>::new().hash_one(identity))
}
