//! Simulated ranks on simulated nodes.

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::cell::RefCell;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};

use dunlin_engine::sim::{Rank, Sim, Simulation, Weather};
use dunlin_engine::{Context, Engine, Host, Peer};
use dunlin_params::settings::coll::Coll;
use dunlin_runtime::memory::Extent;

use crate::network::{Memory, Network};
use crate::shared::Supply;
use crate::{Call, Members, Result, Team};

pub struct Cluster {
    /// The node of each rank.
    pub nodes: Vec<u32>,
    pub settings: Coll,
    pub weather: Weather,
    pub crowded: bool,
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
    supplies: Vec<Supply>,
    blocks: RefCell<Vec<Weak<Pages>>>,
}

// SAFETY: a simulation never leaves its thread.
unsafe impl Sync for Process {}

impl Cluster {
    pub fn new(nodes: impl IntoIterator<Item = usize>) -> Self {
        let nodes = nodes.into_iter().map(|node| node as u32).collect();
        Self { nodes, settings: Coll::default(), weather: Weather::CALM, crowded: false, isolated: None }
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
        let supplies = (0..size).map(|_| Supply::default()).collect();
        let job = Job { simulation, cluster: self, supplies, blocks: RefCell::default() };
        // SAFETY: here and below, the references reach only the programs, which end before this function.
        let job = unsafe { &*std::ptr::from_ref(&job) };
        let processes: Vec<_> =
            (0..size).map(|index| Process { rank: job.simulation.rank(index), index, job }).collect();
        let start = |rank: Rank<'_>| {
            // SAFETY: as above.
            let process = unsafe { &*std::ptr::from_ref(&processes[rank.peer().index()]) };
            program(
                *process,
                Team::on(process, Members::range(Peer(0), size), None, process.index, Context::predefined(0)),
            )
        };
        job.simulation.run(start).expect("no deadlock")
    }
}

impl Process {
    pub async fn perform(self, team: &Team, call: &Call) -> Result {
        let ticket = team.ticket(call);
        let result = match team.try_perform(&ticket, call) {
            Some(result) => result,
            None => team.perform(ticket, call).await,
        };
        self.rank.until(|| Some(())).await;
        result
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

    fn node_of(&self, peer: Peer) -> Option<u32> {
        Some(self.job.cluster.nodes[peer.index()])
    }

    fn is_oversubscribed(&self) -> bool {
        self.job.cluster.crowded
    }

    fn is_real(&self) -> bool {
        false
    }

    fn may_write_past_cache(&self) -> bool {
        false
    }

    fn supply(&self) -> &Supply {
        &self.job.supplies[self.index]
    }

    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)> {
        let layout = Layout::from_size_align(len, 4096).unwrap();
        // SAFETY: no lane is empty.
        let pages = Rc::new(Pages { start: NonNull::new(unsafe { alloc_zeroed(layout) })?, layout });
        let mut blocks = self.job.blocks.borrow_mut();
        let extent = Extent { offset: blocks.len() as u64, len: len as u64 };
        blocks.push(Rc::downgrade(&pages));
        Some((Box::new(pages), extent))
    }

    /// Attaching keeps nothing alive, so that a lane which is freed too early shows.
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

impl Memory for Rc<Pages> {
    fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Memory for Weak<Pages> {
    fn start(&self) -> *mut u8 {
        self.upgrade().expect("the lane is still there").start.as_ptr()
    }
}
