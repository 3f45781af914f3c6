//! Which CPUs each rank of a host is bound to.

pub(crate) mod intel;
mod policy;
mod syntax;

use anyhow::{Context, Result};
use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Level, Locality, Synthetic, Topology};
use serde::{Deserialize, Serialize};

use self::policy::Host;
pub(crate) use self::policy::{Across, CpuList, Policy, Ranking};
pub(crate) use self::syntax::{complete, level};
use crate::openmp::OpenMp;
use crate::placement::Placement;

/// What the user asked for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// By program. A program that has none gets the default.
    pub policies: Vec<Policy>,
    /// Whether a hardware thread counts as a core.
    pub threads: bool,
    /// From a rank file.
    pub by_rank: Vec<CpuList>,
    /// Whether the rank file's numbers are the kernel's numbers of CPUs, each standing for its core.
    pub physical: bool,
    pub openmp: OpenMp,
    /// Stands in for every host's hardware.
    pub synthetic: Option<Synthetic>,
    pub report: bool,
    /// For each program, the rank after its last.
    ends: Vec<u32>,
    /// The policies from a host file, each with its host's first rank.
    by_host: Vec<(u32, Policy)>,
}

/// The CPUs of one host's ranks.
pub(crate) struct Assignment {
    pub locality: Locality,
    is_bound: bool,
}

impl Assignment {
    /// The affinity mask to start the host's `index`-th rank with. Synthetic CPUs restrict nothing.
    pub(crate) fn mask(&self, index: usize) -> Option<&CpuSet> {
        (self.is_bound && self.locality.synthetic().is_none()).then(|| self.locality.mask(index))
    }

    pub(crate) fn describe(&self, index: usize) -> String {
        if self.is_bound {
            format!("bound to CPUs {}", self.locality.mask(index))
        } else {
            "not bound".into()
        }
    }
}

impl Binding {
    /// The level that slots and core numbers count.
    pub(crate) fn unit(&self) -> Level {
        if self.threads { Level::Thread } else { Level::Core }
    }

    /// How many usable objects of `level` this host has.
    pub(crate) fn count(&self, level: Level) -> u32 {
        self.with_topology(|topology| match level {
            Level::Node => 1,
            Level::Thread => topology.usable().len(),
            _ => topology.groups(level, &topology.usable()).count(),
        }) as u32
    }

    pub(crate) fn count_cores(&self) -> u32 {
        self.count(self.unit())
    }

    /// How many ranks of the first program this host has room for, if each needs a `unit`.
    pub(crate) fn slots(&self, unit: Level) -> u32 {
        let policy = self.policies.first();
        let listed = policy.map(|policy| policy.cores.len() as u32).filter(|count| *count > 0);
        let width = policy.and_then(|policy| policy.width).unwrap_or(1);
        (listed.unwrap_or_else(|| self.count(unit)) / width).max(1)
    }

    /// This binding, completed with the ranks of each program and host, and the threads that they run.
    pub(crate) fn placed(&self, placement: &Placement, openmp: OpenMp) -> Result<Self> {
        let ends = placement.counts.iter().scan(0, |end, count| {
            *end += count;
            Some(*end)
        });
        let mut unseen: Vec<_> = placement.hosts.iter().map(|host| host.binding.as_deref()).collect();
        let mut by_host = Vec::new();
        for (rank, host) in (0..).zip(&placement.ranks) {
            if let Some(text) = unseen[*host].take() {
                let mut policy = Policy::default();
                policy.bind_to(text).context("the host file's binding")?;
                by_host.push((rank, policy));
            }
        }
        Ok(Self { ends: ends.collect(), by_host, openmp, ..self.clone() })
    }

    /// Gives CPUs to the `ranks` of this host.
    pub(crate) fn assign(&self, ranks: &[u32]) -> Result<Assignment> {
        self.with_topology(|topology| {
            let host = Host { topology, usable: topology.usable(), unit: self.unit(), openmp: &self.openmp };
            let (masks, is_asked_for) = self.masks(ranks, &host)?;
            let is_bound = is_asked_for || masks.iter().any(|mask| *mask != host.usable);
            // The scheduler has put each launcher on a CPU of its own, so two jobs get different seeds.
            let here = host.usable.iter().position(|cpu| cpu == dunlin_sys::cpu::current_cpu());
            let seed = here.filter(|_| self.synthetic.is_none()).map_or(0, |here| here + 1);
            Ok(Assignment { locality: Locality::new(topology, &masks, seed), is_bound })
        })
    }

    fn with_topology<R>(&self, action: impl FnOnce(&Topology) -> R) -> R {
        action(self.synthetic.clone().map(Topology::from).as_ref().unwrap_or(Topology::host()))
    }

    /// Each rank's CPUs, and whether the user asked for a binding.
    fn masks(&self, ranks: &[u32], host: &Host<'_>) -> Result<(Vec<CpuSet>, bool)> {
        if !self.by_rank.is_empty() {
            let mask = |rank: &u32| host.resolve(&self.by_rank[*rank as usize], self.physical);
            return Ok((ranks.iter().map(mask).collect::<Result<_>>()?, true));
        }
        let default = Policy::default();
        let of_host = self.by_host.iter().find(|(first, _)| Some(first) == ranks.first());
        let policy_of = |rank: u32| match of_host {
            Some((_, policy)) => policy,
            None => self.policies.get(self.ends.partition_point(|end| *end <= rank)).unwrap_or(&default),
        };
        let (mut masks, mut taken) = (Vec::new(), CpuSet::default());
        for group in ranks.chunk_by(|a, b| policy_of(*a) == policy_of(*b)) {
            let policy = policy_of(group[0]);
            let theirs = policy.masks(group.len(), host, &taken, group.len() == ranks.len())?;
            taken = CpuSet::union(theirs.iter().filter(|mask| **mask != host.usable).chain([&taken]));
            masks.extend(theirs);
        }
        Ok((masks, ranks.iter().any(|rank| policy_of(*rank).level(host.unit) != Level::Node)))
    }
}

#[cfg(test)]
mod tests {
    use crate::options::{Invocation, Parser};

    /// On two packages of two caches of two cores, whose threads are CPUs `2n` and `2n + 1`.
    fn bound(flags: &str, ranks: u32) -> String {
        let words = flags.split_whitespace().chain(["program"]).map(Into::into);
        let environment = vec![("DUNLIN_TOPOLOGY".into(), "package:2 l3:2 core:2 pu:2".into())];
        let Ok(Invocation::Job(options)) = Parser::new(environment).parse(words) else { panic!("{flags}") };
        let binding = super::Binding { openmp: options.openmp(), ..options.binding };
        match binding.assign(&(0..ranks).collect::<Vec<_>>()) {
            Ok(assignment) => {
                let masks = (0..ranks as usize).map(|index| assignment.locality.mask(index).to_string());
                masks.filter(|_| assignment.is_bound).collect::<Vec<_>>().join(" | ")
            }
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn a_small_or_oversubscribed_job_is_not_bound() {
        for flags in ["", "--map-by node", "--map-by ppr:2:node", "--map-by socket --bind-to none"] {
            assert_eq!([2, 7, 17].map(|ranks| bound(flags, ranks)), ["", "", ""], "{flags}");
        }
    }

    #[test]
    fn a_job_that_fills_the_node_stays_in_its_caches() {
        assert_eq!(bound("", 8), "0-3 | 0-3 | 4-7 | 4-7 | 8-11 | 8-11 | 12-15 | 12-15");
        assert_eq!(bound("", 16).matches("4-7").count(), 4);
        assert_eq!(bound("-x OMP_NUM_THREADS=4", 2), "0-7 | 8-15");
        assert_eq!(bound("-x OMP_NUM_THREADS=8", 8), "");
        assert_eq!(bound("--bind-to none", 8), "");
    }

    #[test]
    fn ranks_whose_threads_will_be_pinned_get_a_share_each() {
        for variable in
            ["OMP_PROC_BIND=true", "OMP_PLACES=cores", "KMP_AFFINITY=compact", "GOMP_CPU_AFFINITY=0-15"]
        {
            assert_eq!(bound(&format!("-x {variable}"), 4), "0-3 | 4-7 | 8-11 | 12-15");
        }
        assert_eq!(bound("-env OMP_PROC_BIND spread --map-by socket", 4), "0-3 | 8-11 | 4-7 | 12-15");
        assert_eq!(bound("-x OMP_PROC_BIND=close --cpu-list 2-3", 2), "4-5 | 6-7");
        assert_eq!(bound("-x OMP_PROC_BIND=close --bind-to none", 2), "");
        assert_eq!(bound("-env OMP_PLACES {9} first : -env OMP_PLACES {0}", 2), "");
        assert_eq!(bound("-x OMP_PROC_BIND=FALSE -x KMP_AFFINITY=verbose,disabled", 2), "");
    }

    #[test]
    fn each_policy_gives_its_cpus() {
        assert_eq!(bound("--bind-to core", 3), "0-1 | 2-3 | 4-5");
        assert_eq!(bound("--bind-to socket", 3), "0-7 | 8-15 | 0-7");
        assert_eq!(bound("--map-by socket --bind-to core", 3), "0-1 | 8-9 | 2-3");
        assert_eq!(bound("--map-by ppr:2:socket:PE=2", 4), "0-3 | 4-7 | 8-11 | 12-15");
        assert_eq!(bound("--map-by core:PE=2", 2), "0-3 | 4-7");
        assert_eq!(bound("-bind-to core:4", 2), "0-7 | 8-15");
        assert_eq!(bound("-bind-to user:3,0+5", 3), "3 | 0,5 | 3");
        assert_eq!(bound("--cpu-list 2,5", 1), "4-5,10-11");
        assert_eq!(bound("--cpu-list 2,5 --bind-to core", 2), "4-5 | 10-11");
        assert_eq!(bound("--cpu-list 9", 1), "there is no core 9 among the 8 usable");
    }
}
