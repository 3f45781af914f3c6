//! A cost model of a large node, under the real shared-memory code.
//!
//! It follows the writer and the readers of each cache line, and keeps a clock for each rank. A line comes from the
//! reader's own last-level cache if a rank there has it, and else from the writer's, over the links in between. A link
//! carries so many bytes in each moment, whoever asks. Private memory is taken to be in the cache, and waiting is free.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::future::poll_fn;
use std::pin::pin;

use hashbrown::{HashMap, HashSet};

use crate::shared::Domains;
use crate::shared::access::{Access, OBSERVER};

const LINE: usize = 64;
const PAGE: usize = 4096;
/// How many short copies a core runs ahead through while their lines are missing.
const WINDOW: f64 = 4.;
/// The nanoseconds in which the load of a link is added up.
const MOMENT: f64 = 100.;

/// A made-up node with two packages.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub name: &'static str,
    pub cores_per_cache: u32,
    pub caches_per_package: u32,
    /// In the order of [`Cost`].
    pub costs: [f64; 9],
}

#[derive(Clone, Copy)]
pub enum Cost {
    /// Nanoseconds for a line from a core that shares the cache, from one in the package, and from the other package.
    Near,
    Mid,
    Far,
    /// Nanoseconds of instructions for each flag and each copy.
    Overhead,
    /// Nanoseconds for each line that a core moves within its own cache.
    Copy,
    /// How many lines a core has on their way at once.
    Parallel,
    /// Bytes a nanosecond out of a cache, into one, and between the packages in each direction.
    CacheOut,
    CacheIn,
    Socket,
}

/// `Near` and `Mid` are what a flag takes between two CPUs of a Zen virtual machine that do and do not share a cache.
/// The other figures are assumed.
pub const EPYC: Machine = Machine {
    name: "EPYC",
    cores_per_cache: 8,
    caches_per_package: 8,
    costs: [41., 170., 280., 5., 1., 24., 30., 55., 100.],
};
pub const EPYC_192: Machine = Machine { caches_per_package: 12, ..EPYC };
pub const XEON: Machine = Machine {
    name: "Xeon",
    cores_per_cache: 64,
    caches_per_package: 1,
    costs: [70., 70., 180., 5., 1.5, 16., 400., 400., 90.],
};
#[cfg(feature = "long")]
pub const GRACE: Machine = Machine {
    name: "Grace",
    cores_per_cache: 72,
    caches_per_package: 1,
    costs: [60., 60., 300., 5., 1., 24., 800., 800., 300.],
};

/// What the ranks have done since the counts were last [taken](take_counts).
#[derive(Clone, Debug, Default)]
pub struct Counts {
    /// Nanoseconds until the last rank had finished.
    pub time: f64,
    /// The longest chain of flags, each of which was set after the one before had been seen.
    pub hops: u32,
    /// The most other ranks that one has read.
    pub partners: usize,
    /// The most ranks that have read a line between two writes.
    pub readers: u32,
    pub bytes_across_sockets: usize,
}

struct Model {
    machine: Machine,
    domains: Vec<Domains>,
    ranks: Vec<Core>,
    /// The rank whose future is being polled.
    current: Option<usize>,
    /// The pages of shared memory, and the state of each line there that has been written.
    pages: HashSet<usize>,
    lines: HashMap<usize, Line>,
    /// The bytes that each link carries in each moment, by its [`Cost`] and the number of its cache or package.
    links: HashMap<(usize, u32), Vec<f64>>,
    start: f64,
    counts: Counts,
}

#[derive(Clone, Default)]
struct Core {
    clock: f64,
    /// When the flags that it has asked for will have arrived. Those of one wait travel side by side.
    flags_due: f64,
    /// Likewise for payloads, which must have come before it sets a flag.
    loads_due: f64,
    /// When it finished each step.
    finished: Vec<(u64, f64)>,
    hops: u32,
    partners: BTreeSet<usize>,
}

#[derive(Clone, Copy, Default)]
struct Line {
    writer: usize,
    written: f64,
    hops: u32,
    /// Bits for the ranks, and for the caches, that hold it.
    readers: [u64; 3],
    caches: u32,
}

thread_local!(static MODEL: RefCell<Option<Model>> = const { RefCell::new(None) });

impl Machine {
    pub fn cores(self) -> usize {
        (2 * self.cores_per_cache * self.caches_per_package) as usize
    }

    /// The same with one cost halved or doubled, for each cost.
    #[cfg(feature = "long")]
    pub fn variations(self) -> impl Iterator<Item = Self> {
        (0..self.costs.len()).flat_map(|cost| [(cost, 0.5), (cost, 2.)]).map(move |(cost, factor)| {
            let mut changed = self;
            changed.costs[cost] *= factor;
            changed
        })
    }

    /// Where the rank on `core` runs.
    pub fn domains(self, core: usize) -> Domains {
        let cache = core as u32 / self.cores_per_cache;
        [cache, cache / self.caches_per_package, cache / self.caches_per_package]
    }

    /// Starts to follow the ranks of this thread, which run in `domains`.
    pub fn install(self, domains: &[Domains]) {
        MODEL.set(Some(Model {
            machine: self,
            domains: domains.to_vec(),
            ranks: vec![Core::default(); domains.len()],
            current: None,
            pages: HashSet::new(),
            lines: HashMap::new(),
            links: HashMap::new(),
            start: 0.,
            counts: Counts::default(),
        }));
        OBSERVER.set(Some(|access, start, len| with(|model| model.observe(access, start, len))));
    }
}

/// Tells the model, if one is installed, of `len` bytes of shared memory.
pub fn share(start: *const u8, len: usize) {
    MODEL.with_borrow_mut(|model| {
        model
            .iter_mut()
            .for_each(|model| model.pages.extend(start.addr() / PAGE..(start.addr() + len) / PAGE))
    });
}

/// Charges `rank` for what `future` does to shared memory.
pub async fn charge<T>(rank: usize, future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|context| {
        with(|model| model.current = Some(rank));
        let poll = future.as_mut().poll(context);
        with(|model| model.current = None);
        poll
    })
    .await
}

/// Ends a measurement, and starts the next with all ranks at the same time.
pub fn take_counts() -> Counts {
    with(|model| {
        let end = model
            .ranks
            .iter()
            .map(|core| core.clock.max(core.flags_due).max(core.loads_due))
            .fold(0., f64::max);
        let counts = Counts {
            time: end - model.start,
            hops: model.ranks.iter().map(|core| core.hops).max().unwrap_or(0),
            partners: model.ranks.iter().map(|core| core.partners.len()).max().unwrap_or(0),
            ..std::mem::take(&mut model.counts)
        };
        model.ranks.fill(Core { clock: end, ..Core::default() });
        model.lines.values_mut().for_each(|line| line.hops = 0);
        model.links.clear();
        model.start = end;
        counts
    })
}

fn with<R>(action: impl FnOnce(&mut Model) -> R) -> R {
    MODEL.with_borrow_mut(|model| action(model.as_mut().expect("a machine is installed")))
}

impl Model {
    fn cost(&self, cost: Cost) -> f64 {
        self.machine.costs[cost as usize]
    }

    fn observe(&mut self, access: Access, start: usize, len: usize) {
        let Some(rank) = self.current.filter(|_| len > 0) else { return };
        let (lines, overhead) = (start / LINE..(start + len).div_ceil(LINE), self.cost(Cost::Overhead));
        let Core { clock, flags_due, loads_due, .. } = self.ranks[rank];
        let mut clock = clock.max(flags_due);
        match access {
            Access::Acquire => return self.acquire(rank, lines.start, None),
            Access::Reclaim(step) => return self.acquire(rank, lines.start, Some(step)),
            // An operator's call counts once, with its write.
            Access::Read => {}
            Access::Write => clock += overhead,
            Access::Release => clock = clock.max(loads_due) + overhead,
            Access::Finish(step) => self.ranks[rank].finished.push((step, clock.max(loads_due))),
        }
        if !self.pages.contains(&(start / PAGE)) {
            self.ranks[rank].clock = clock + lines.len() as f64 * self.cost(Cost::Copy);
            return;
        }
        let mut slowest: f64 = 0.;
        for line in lines {
            let latency = match access {
                Access::Read => self.fetch(rank, line, &mut clock),
                _ => self.take_over(rank, line, clock),
            };
            clock += self.cost(Cost::Copy).max(latency / self.cost(Cost::Parallel));
            slowest = slowest.max(latency);
        }
        // A store waits in a buffer, and holds nothing up.
        let missing = if access == Access::Read { slowest } else { 0. };
        let core = &mut self.ranks[rank];
        (core.clock, core.loads_due) = (clock + missing / WINDOW, loads_due.max(clock + missing));
    }

    /// Reads a stamp, or a flag that says that its writer has `finished` a step.
    fn acquire(&mut self, rank: usize, line: usize, finished: Option<u64>) {
        let unknown = Line { writer: rank, ..Line::default() };
        let Line { mut written, mut hops, writer, .. } = self.lines.get(&line).copied().unwrap_or(unknown);
        if let Some(step) = finished {
            // The simulator may have run the writer further ahead than its clock allows.
            let history = &self.ranks[writer].finished;
            let is_earlier = history.first().is_none_or(|&(first, _)| step < first);
            let time = history.iter().find(|&&(finished, _)| finished >= step).filter(|_| !is_earlier);
            (written, hops) = (time.map_or(0., |&(_, time)| time), 0);
        }
        let asked = self.ranks[rank].clock + self.cost(Cost::Overhead);
        let mut time = asked.max(written);
        let latency = self.fetch(rank, line, &mut time);
        let core = &mut self.ranks[rank];
        core.flags_due = core.flags_due.max(time + latency);
        core.clock = asked;
        core.hops = core.hops.max(hops + u32::from(writer != rank));
    }

    /// Brings a line to `rank`, and returns its latency. `time` advances to when the links have room for it.
    fn fetch(&mut self, rank: usize, line: usize, time: &mut f64) -> f64 {
        let Some(state) =
            self.lines.get_mut(&line).filter(|line| line.readers[rank / 64] >> (rank % 64) & 1 == 0)
        else {
            return 0.;
        };
        let ([cache, _, package], [source, _, source_package]) =
            (self.domains[rank], self.domains[state.writer]);
        let is_near = state.caches >> cache & 1 == 1;
        state.readers[rank / 64] |= 1 << (rank % 64);
        state.caches |= 1 << cache;
        self.counts.readers =
            self.counts.readers.max(state.readers.iter().map(|bits| bits.count_ones()).sum::<u32>() - 1);
        self.ranks[rank].partners.insert(state.writer);
        if is_near {
            return self.cost(Cost::Near);
        }
        self.cross(Cost::CacheOut, source, time);
        self.cross(Cost::CacheIn, cache, time);
        if package == source_package {
            return self.cost(Cost::Mid);
        }
        self.cross(Cost::Socket, package, time);
        self.counts.bytes_across_sockets += LINE;
        self.cost(Cost::Far)
    }

    /// Gives `rank` a line to write, and returns the time that it takes to reach the farthest reader.
    fn take_over(&mut self, rank: usize, line: usize, time: f64) -> f64 {
        let ([cache, _, package], per_package) = (self.domains[rank], self.machine.caches_per_package);
        let mut new = Line {
            writer: rank,
            written: time,
            hops: self.ranks[rank].hops,
            readers: [0; 3],
            caches: 1 << cache,
        };
        new.readers[rank / 64] = 1 << (rank % 64);
        let old = self.lines.insert(line, new).unwrap_or(new);
        match old.caches & !new.caches {
            _ if old.readers == new.readers => 0.,
            0 => self.cost(Cost::Near),
            others if others & !(((1 << per_package) - 1) << (package * per_package)) == 0 => {
                self.cost(Cost::Mid)
            }
            _ => self.cost(Cost::Far),
        }
    }

    /// Puts a line on a link in the first moment from `time` on that has room.
    fn cross(&mut self, link: Cost, number: u32, time: &mut f64) {
        let (capacity, first) = (self.cost(link) * MOMENT, ((*time - self.start) / MOMENT) as usize);
        let loads = self.links.entry((link as usize, number)).or_default();
        let moment =
            (first..).find(|&moment| loads.get(moment).is_none_or(|&load| load < capacity)).unwrap_or(first);
        loads.resize(loads.len().max(moment + 1), 0.);
        *time = time.max(self.start + (moment as f64 + loads[moment] / capacity) * MOMENT);
        loads[moment] += LINE as f64;
    }
}
