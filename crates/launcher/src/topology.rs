//! How this host's CPUs are grouped, read from sysfs only as far as it is asked about.

use std::collections::BTreeSet;

use dunlin_boot::hardware;
pub(crate) use dunlin_boot::hardware::Level;
use rustix::thread::sched_getcpu;

/// Gives the CPUs that share a level with a CPU, if that is known.
type Sharing = fn(u32, Level) -> Option<Vec<u32>>;

/// The CPUs that the launcher may use.
pub(crate) struct Topology {
    pub cpus: Vec<u32>,
    pub sharing: Sharing,
}

impl Topology {
    pub(crate) fn here() -> Self {
        Self { cpus: hardware::allowed_cpus(), sharing: hardware::sharing }
    }

    /// The groups at `level`, each with its usable CPUs, in the order of their first.
    pub(crate) fn groups(&self, level: Level) -> Vec<Vec<u32>> {
        self.groups_from(0, level).collect()
    }

    pub(crate) fn count(&self, level: Level) -> u32 {
        self.groups_from(0, level).count() as u32
    }

    /// A CPU for each of `ranks` ranks to start on, every core before any second thread. Beginning where
    /// the scheduler has put us, which was idle, keeps two jobs from starting on the same ones.
    pub(crate) fn spread(&self, ranks: usize) -> Vec<u32> {
        let here = self.cpus.iter().position(|cpu| *cpu as usize == sched_getcpu()).unwrap_or(0);
        let level = if ranks < self.cpus.len() { Level::Core } else { Level::Thread };
        let cores: Vec<_> = self.groups_from(here + 1, level).take(ranks).collect();
        let depth = cores.iter().map(Vec::len).max().unwrap_or(0);
        let order =
            (0..depth).flat_map(|thread| cores.iter().filter_map(move |core| core.get(thread).copied()));
        order.cycle().take(ranks).collect()
    }

    fn groups_from(&self, start: usize, level: Level) -> impl Iterator<Item = Vec<u32>> {
        let mut left: BTreeSet<u32> = self.cpus.iter().copied().collect();
        self.cpus.iter().cycle().skip(start).take(self.cpus.len()).filter_map(move |&cpu| {
            if !left.contains(&cpu) {
                return None;
            }
            // Where sysfs is hidden, each CPU is a core and the host has one of everything larger.
            let known = (level != Level::Thread && level != Level::Node).then(|| (self.sharing)(cpu, level));
            let mut group = known.flatten().unwrap_or_else(|| match level {
                Level::Thread | Level::Core | Level::Cache(1 | 2) => vec![cpu],
                _ => self.cpus.clone(),
            });
            group.retain(|cpu| left.remove(cpu));
            Some(group).filter(|group| !group.is_empty())
        })
    }
}
