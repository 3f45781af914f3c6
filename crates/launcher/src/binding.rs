//! Which CPUs each rank of a host is bound to.

use std::collections::HashMap;
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Level, Locality, Synthetic, Topology};
use serde::{Deserialize, Serialize};

use crate::hosts::numbers;
use crate::openmp::OpenMp;

/// What the user asked for.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Binding {
    /// What to bind to. `Node` is an explicit "none".
    pub to: Option<Level>,
    /// Ranks are dealt round the groups of this level, so many at a time.
    pub across: Option<(Level, u32)>,
    /// How many of `to` each rank gets.
    pub width: Option<u32>,
    /// Whether a hardware thread counts as a core.
    pub threads: bool,
    /// If not empty, the only cores to use.
    pub cores: Vec<u32>,
    /// From a rank file.
    pub by_rank: Vec<CpuList>,
    /// From Hydra's `user:`, repeated as needed.
    pub by_local_index: Vec<CpuList>,
    pub openmp: OpenMp,
    /// Stands in for every host's hardware.
    pub synthetic: Option<Synthetic>,
    pub report: bool,
}

/// CPUs named outright.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CpuList {
    /// By the kernel's numbers.
    Cpus(Vec<u32>),
    /// By place among the usable cores of a package, or of the host; no list means all of them.
    Cores(Vec<(Option<u32>, Option<Vec<u32>>)>),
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

    /// Gives CPUs to the `ranks` of this host.
    pub(crate) fn assign(&self, ranks: &[u32]) -> Result<Assignment> {
        self.with_topology(|topology| {
            let usable = topology.usable();
            let masks = if ranks.is_empty() { None } else { self.masks(ranks, topology, &usable)? };
            let is_bound = masks.is_some();
            // The scheduler has put each launcher on a CPU of its own, so two jobs get different seeds.
            let here = usable.iter().position(|cpu| cpu == dunlin_sys::cpu::current_cpu());
            let seed = here.filter(|_| self.synthetic.is_none()).map_or(0, |here| here + 1);
            let masks = masks.unwrap_or_else(|| vec![usable; ranks.len()]);
            Ok(Assignment { locality: Locality::new(topology, &masks, seed), is_bound })
        })
    }

    fn with_topology<R>(&self, action: impl FnOnce(&Topology) -> R) -> R {
        action(self.synthetic.clone().map(Topology::from).as_ref().unwrap_or(Topology::host()))
    }

    /// Each rank's CPUs, or nothing if the ranks are left unbound.
    fn masks(&self, ranks: &[u32], topology: &Topology, usable: &CpuSet) -> Result<Option<Vec<CpuSet>>> {
        if !self.by_rank.is_empty() || !self.by_local_index.is_empty() {
            let mut local = self.by_local_index.iter().cycle();
            let lists =
                ranks.iter().filter_map(|rank| self.by_rank.get(*rank as usize).or_else(|| local.next()));
            return lists.map(|list| self.resolve(list, topology, usable)).collect::<Result<_>>().map(Some);
        }
        let cpus = match self.cores.as_slice() {
            [] => usable.clone(),
            cores => pick(&topology.groups(self.unit(), usable).collect::<Vec<_>>(), cores, "core")?,
        };
        let level = match (self.to, self.width, self.across) {
            (Some(level), ..) | (None, None, Some((level, _))) => level,
            (None, Some(_), _) => self.unit(),
            (None, None, None) => Level::Node,
        };
        let mut masks = match level {
            Level::Node => vec![cpus.clone(); ranks.len()],
            _ => self.deal(ranks.len(), level, topology, &cpus)?,
        };
        if self.to.is_none() && self.openmp.pins_threads {
            separate(&mut masks, topology);
        } else if self.to.is_none() && level == Level::Node {
            masks = self.caches_if_full(ranks.len(), topology, &cpus).unwrap_or(masks);
        }
        Ok((level != Level::Node || masks.iter().any(|mask| mask != usable)).then_some(masks))
    }

    /// Gives each rank `width` objects of `level`.
    fn deal(&self, ranks: usize, level: Level, topology: &Topology, cpus: &CpuSet) -> Result<Vec<CpuSet>> {
        let targets: Vec<_> = topology.groups(level, cpus).collect();
        let width = self.width.unwrap_or(1) as usize;
        ensure!(
            width <= targets.len(),
            "a rank wants {width} CPUs of its own, and the host has {}",
            targets.len()
        );
        let (across, hand) = self.across.unwrap_or((Level::Node, 1));
        let within = |domain: &CpuSet| -> Vec<&CpuSet> {
            targets.iter().filter(|target| !target.intersection(domain).is_empty()).collect()
        };
        let mut domains: Vec<_> = topology.groups(across, cpus).map(|domain| within(&domain)).collect();
        if domains.iter().any(|domain| domain.len() < width) {
            domains = vec![within(cpus)];
        }
        let (hand, round) = (hand as usize, hand as usize * domains.len());
        let cpus_of = |index: usize| {
            let turn = index / round * hand + index % hand;
            let domain = &domains[index % round / hand];
            CpuSet::union((0..width).map(|step| domain[(turn * width + step) % domain.len()]))
        };
        Ok((0..ranks).map(cpus_of).collect())
    }

    /// The caches of each rank's share, if the ranks' threads take every core and no CPU twice. A smaller
    /// job may have neighbours, and a larger one needs the scheduler to balance it.
    fn caches_if_full(&self, ranks: usize, topology: &Topology, cpus: &CpuSet) -> Option<Vec<CpuSet>> {
        /// The most hardware threads that a core has. It spares a small job from counting cores.
        const WIDEST_CORE: usize = 8;
        let threads = ranks.saturating_mul(self.openmp.threads.max(1) as usize);
        let may_fill = (cpus.len().div_ceil(WIDEST_CORE)..=cpus.len()).contains(&threads);
        if !may_fill
            || topology.cache_domain(cpus.first()?, cpus) == *cpus
            || topology.groups(Level::Core, cpus).nth(threads).is_some()
        {
            return None;
        }
        let caches_of = |share: &CpuSet| {
            CpuSet::union(&share.iter().map(|cpu| topology.cache_domain(cpu, cpus)).collect::<Vec<_>>())
        };
        Some(topology.shares(cpus, ranks).iter().map(caches_of).collect())
    }

    fn resolve(&self, list: &CpuList, topology: &Topology, usable: &CpuSet) -> Result<CpuSet> {
        let parts = match list {
            CpuList::Cpus(cpus) => {
                let checked = |&cpu: &u32| {
                    ensure!(usable.contains(cpu as usize), "CPU {cpu} is not one that this job may use");
                    Ok(cpu as usize)
                };
                return cpus.iter().map(checked).collect();
            }
            CpuList::Cores(parts) => parts,
        };
        let part = |(package, wanted): &(Option<u32>, Option<Vec<u32>>)| {
            let package = match package {
                Some(package) => pick(
                    &topology.groups(Level::Package, usable).collect::<Vec<_>>(),
                    &[*package],
                    "package",
                )?,
                None => usable.clone(),
            };
            let Some(wanted) = wanted else { return Ok(package) };
            pick(&topology.groups(self.unit(), &package).collect::<Vec<_>>(), wanted, "core")
        };
        Ok(CpuSet::union(&parts.iter().map(part).collect::<Result<Vec<_>>>()?))
    }
}

impl FromStr for CpuList {
    type Err = anyhow::Error;

    /// Reads a rank file's `0-3`, `1:0-2`, `0:*` or `0:0;1:0`.
    fn from_str(text: &str) -> Result<Self> {
        let part = |part: &str| {
            let (package, cores) = match part.split_once(':') {
                Some((package, cores)) => {
                    (Some(package.parse().context("expected a package's number")?), cores)
                }
                None => (None, part),
            };
            Ok((package, (cores != "*").then(|| numbers(cores)).transpose()?))
        };
        ensure!(text.matches(';').count() < 64, "more than 64 packages");
        text.split(';').map(part).collect::<Result<_>>().map(Self::Cores)
    }
}

/// Divides each mask among the ranks that have it.
fn separate(masks: &mut [CpuSet], topology: &Topology) {
    let mut holders = HashMap::<CpuSet, Vec<&mut CpuSet>>::new();
    masks.iter_mut().for_each(|mask| holders.entry(mask.clone()).or_default().push(mask));
    for (mask, holders) in holders {
        let shares = topology.shares(&mask, holders.len());
        holders.into_iter().zip(shares).for_each(|(mask, share)| *mask = share);
    }
}

fn pick(groups: &[CpuSet], places: &[u32], kind: &str) -> Result<CpuSet> {
    let group = |place: &u32| {
        groups
            .get(*place as usize)
            .with_context(|| format!("there is no {kind} {place} among the {} usable", groups.len()))
    };
    Ok(CpuSet::union(places.iter().map(group).collect::<Result<Vec<_>>>()?))
}

#[cfg(test)]
mod tests {
    use crate::options::{Invocation, Parser};

    /// On two packages of two caches of two cores, whose threads are CPUs `2n` and `2n + 1`.
    fn bound(flags: &str, ranks: u32) -> String {
        let words = flags.split_whitespace().chain(["program"]).map(Into::into);
        let environment = vec![("DUNLIN_TOPOLOGY".into(), "package:2 l3:2 core:2 pu:2".into())];
        let Ok(Invocation::Job(options)) = Parser::new(environment).unwrap().parse(words) else {
            panic!("{flags}")
        };
        match options.binding.assign(&(0..ranks).collect::<Vec<_>>()) {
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
