//! Simulated ranks on simulated nodes.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use dunlin_boot::NodeMap;
use dunlin_engine::sim::{Rank, Sim, Simulation, Weather};
use dunlin_engine::{Context, Engine, Host, Peer};
use dunlin_params::settings::coll::Coll;
use dunlin_params::settings::shm::Shm;
use dunlin_runtime::memory::Extent;

use crate::network::Network;
use crate::shared::{Domains, Memory, Node, NotAtAll, Pool};
use crate::{Call, Members, Result, Team};

pub struct Cluster {
    /// The node of each rank.
    pub nodes: Vec<u32>,
    /// Where each rank runs within its node; if empty, all share a cache.
    pub domains: Vec<Domains>,
    pub settings: Coll,
    pub weather: Weather,
    pub is_oversubscribed: bool,
    /// Whether the ranks count as asleep, so that they are told whenever a sleeper would be woken.
    pub sleeps: bool,
    /// A rank that can map no other's memory.
    pub isolated: Option<usize>,
}

/// One rank, as a test's program sees it.
#[derive(Clone, Copy)]
pub struct Process {
    pub rank: Rank<'static>,
    index: usize,
    job: &'static Job,
}

struct Job {
    simulation: Simulation,
    cluster: Cluster,
    shm: Shm,
    map: NodeMap,
    pools: Vec<Pool>,
    wake_ups: Vec<Cell<usize>>,
    blocks: RefCell<Vec<Weak<Pages>>>,
}

// SAFETY: a simulation never leaves its thread.
unsafe impl Sync for Process {}

impl Cluster {
    pub fn new(nodes: impl IntoIterator<Item = usize>) -> Self {
        let nodes = nodes.into_iter().map(|node| node as u32).collect();
        Self {
            nodes,
            domains: Vec::new(),
            settings: Coll::default(),
            weather: Weather::CALM,
            is_oversubscribed: false,
            sleeps: false,
            isolated: None,
        }
    }

    pub fn with(mut self, change: impl FnOnce(&mut Coll)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Runs `program` on every rank, with the team of all.
    pub fn run<T>(self, program: impl AsyncFn(Process, Team) -> T) -> Vec<T> {
        let size = self.nodes.len();
        let mut simulation = Simulation::new(size, self.weather, &Default::default(), size as u64);
        // The engines cannot see ranks move on in shared memory.
        simulation.stall_ticks = 5000;
        let (map, pools) = (NodeMap::from_hosts(&self.nodes), (0..size).map(|_| Pool::default()).collect());
        let job = Job {
            simulation,
            cluster: self,
            shm: Shm::default(),
            map,
            pools,
            wake_ups: vec![Cell::new(0); size],
            blocks: RefCell::default(),
        };
        // SAFETY: here and below, the references reach only the programs, which end before this function.
        let job = unsafe { &*std::ptr::from_ref(&job) };
        let processes: Vec<_> =
            (0..size).map(|index| Process { rank: job.simulation.rank(index), index, job }).collect();
        let start = |rank: Rank<'_>| {
            // SAFETY: as above.
            let process = unsafe { &*std::ptr::from_ref(&processes[rank.peer().index()]) };
            program(
                *process,
                Team::on(
                    (process, process),
                    Members::range(Peer(0), size),
                    None,
                    process.index,
                    Context::predefined(0),
                ),
            )
        };
        job.simulation.run(start).expect("no deadlock")
    }
}

impl Process {
    pub async fn perform(self, team: &Team, call: &Call) -> Result {
        let ticket = team.ticket(call);
        let result = match team.attempt(&ticket, call, NotAtAll) {
            Some(result) => result,
            None => team.perform(ticket, call).await,
        };
        self.rank.until(|| Some(())).await;
        result
    }

    /// How often this rank would have been woken, had it slept.
    pub fn wake_ups(self) -> usize {
        self.job.wake_ups[self.index].get()
    }

    pub fn now(self) -> u64 {
        self.job.simulation.world().now()
    }

    /// How many blocks of shared memory the whole job has ever had.
    pub fn blocks(self) -> usize {
        self.job.blocks.borrow().len()
    }
}

impl Host for Process {
    type Transport = Sim;

    fn with<R>(self, action: impl FnOnce(&mut Engine<Sim>) -> R) -> R {
        self.rank.with(action)
    }
}

impl Network for Process {
    fn settings(&self) -> &Coll {
        &self.job.cluster.settings
    }

    fn nodes(&self) -> Option<&NodeMap> {
        Some(self.hosts())
    }

    fn hosts(&self) -> &NodeMap {
        &self.job.map
    }
}

impl Node for Process {
    fn domains_of(&self, peer: Peer) -> Domains {
        self.job.cluster.domains.get(peer.index()).copied().unwrap_or_default()
    }

    fn is_oversubscribed(&self) -> bool {
        self.job.cluster.is_oversubscribed
    }

    fn has_bounce_buffers(&self) -> bool {
        false
    }

    fn shm_settings(&self) -> &Shm {
        &self.job.shm
    }

    fn has_sleepers(&self) -> bool {
        self.job.cluster.sleeps
    }

    fn wake(&self, peer: Peer) {
        self.job.wake_ups[peer.index()].update(|count| count + 1);
    }

    fn pool(&self) -> &Pool {
        &self.job.pools[self.index]
    }

    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)> {
        let layout = Layout::from_size_align(len, 4096).unwrap();
        // SAFETY: no ring is empty.
        let pages = Rc::new(Pages { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout });
        super::machine::share(pages.start.as_ptr(), len);
        let mut blocks = self.job.blocks.borrow_mut();
        let extent = Extent { offset: blocks.len() as u64, len: len as u64 };
        blocks.push(Rc::downgrade(&pages));
        Some((Box::new(pages), extent))
    }

    /// Attaching keeps nothing alive, so that a ring which is freed too early shows.
    fn attach(&self, extent: Extent) -> Option<Box<dyn Memory>> {
        let block = self.job.blocks.borrow()[extent.offset as usize].clone();
        (self.job.cluster.isolated != Some(self.index)).then(|| Box::new(block) as _)
    }
}

struct Pages {
    start: NonNull<u8>,
    layout: Layout,
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: `allocate` got the pages with this layout.
        unsafe {
            self.start.write_bytes(0xdd, self.layout.size());
            dealloc(self.start.as_ptr(), self.layout);
        }
    }
}

// SAFETY: `allocate` gets zeroed pages.
unsafe impl Memory for Rc<Pages> {
    fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

// SAFETY: they are the same pages.
unsafe impl Memory for Weak<Pages> {
    fn start(&self) -> *mut u8 {
        self.upgrade().expect("the ring is still there").start.as_ptr()
    }
}
