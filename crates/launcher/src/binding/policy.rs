//! A rule for binding ranks, and the masks that it gives on a host.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use dunlin_sys::CpuSet;
use dunlin_sys::topology::{Level, Topology};
use serde::{Deserialize, Serialize};

use crate::openmp::OpenMp;

/// How to bind the ranks of one program. Objects count in the order of the tree, as in hwloc.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Policy {
    /// What to bind to. `Node` is an explicit "none".
    pub to: Option<Level>,
    /// How many of `to` each rank gets.
    pub width: Option<u32>,
    /// Whether a host that has fewer than `width` gives what it has.
    pub narrows: bool,
    pub across: Option<Across>,
    pub ranking: Option<Ranking>,
    /// Whether objects count in the order of the kernel's CPU numbers instead.
    pub by_number: bool,
    /// If not empty, the only cores to use.
    pub cores: Vec<u32>,
    /// Whether ranks take one of `cores` each, in the order given.
    pub ordered: bool,
    /// CPUs to leave free, by the kernel's numbers.
    pub excluded: Vec<u32>,
    /// The CPUs of a host's ranks, repeated as needed.
    pub listed: Vec<CpuList>,
    /// Whether each rank gets an equal share.
    pub equal_shares: bool,
}

/// Ranks are dealt round domains of `objects` objects of `level` each, `hand` ranks at a time.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct Across {
    pub level: Level,
    pub objects: u32,
    pub hand: u32,
}

/// How a host's masks are handed to its ranks, if not in the order in which they were dealt.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Ranking {
    /// One domain after another.
    Fill,
    /// The objects of this level take turns.
    Turns(Level),
}

/// CPUs named outright.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum CpuList {
    /// By the kernel's numbers.
    Cpus(Vec<u32>),
    /// By place among the usable cores of a package, or of the host; no list means all of them.
    Cores(Vec<(Option<u32>, Option<Vec<u32>>)>),
}

/// What a policy is applied to.
pub(super) struct Host<'a> {
    pub topology: &'a Topology,
    pub usable: CpuSet,
    /// What counts as a core.
    pub unit: Level,
    pub openmp: &'a OpenMp,
}

impl From<Level> for Across {
    fn from(level: Level) -> Self {
        Self { level, objects: 1, hand: 1 }
    }
}

impl Policy {
    /// What each rank is bound to.
    pub(super) fn level(&self, unit: Level) -> Level {
        match (self.to, self.width, self.across) {
            (Some(level), ..) | (None, None, Some(Across { level, .. })) => level,
            (None, Some(_), _) => unit,
            (None, None, None) => Level::Node,
        }
    }

    /// The masks of `ranks` ranks. They avoid the CPUs that other programs have `taken`, where there is room.
    pub(super) fn masks(
        &self,
        ranks: usize,
        host: &Host<'_>,
        taken: &CpuSet,
        is_alone: bool,
    ) -> Result<Vec<CpuSet>> {
        let Host { topology, unit, .. } = *host;
        if !self.listed.is_empty() {
            let widened = |list| {
                let mask = host.resolve(list, false)?;
                Ok(if self.to == Some(Level::Core) { host.cores_of(&mask) } else { mask })
            };
            return self.listed.iter().cycle().take(ranks).map(widened).collect();
        }
        let mut cpus = host.usable.difference(&self.excluded.iter().map(|cpu| *cpu as usize).collect());
        ensure!(!cpus.is_empty(), "every usable CPU is excluded");
        if !self.cores.is_empty() {
            let cores = topology.in_order(unit, &cpus);
            if self.ordered {
                return self
                    .cores
                    .iter()
                    .cycle()
                    .take(ranks)
                    .map(|core| pick(&cores, &[*core], "core"))
                    .collect();
            }
            cpus = pick(&cores, &self.cores, "core")?;
        }
        let level = self.level(unit);
        let mut masks = vec![cpus.clone(); ranks];
        if level != Level::Node {
            let free = cpus.difference(taken);
            let needed = ranks * self.width.unwrap_or(1) as usize;
            let has_room = !taken.is_empty() && topology.groups(level, &free).count() >= needed;
            masks = self.deal(ranks, level, topology, if has_room { &free } else { &cpus })?;
        }
        if self.equal_shares || self.to.is_none() && host.openmp.pins_threads {
            separate(&mut masks, topology);
        } else if self.to.is_none() && level == Level::Node && self.cores.is_empty() && is_alone {
            masks = host.caches_if_full(ranks, &cpus).unwrap_or(masks);
        }
        Ok(masks)
    }

    /// Gives each rank `width` objects of `level`.
    fn deal(&self, ranks: usize, level: Level, topology: &Topology, cpus: &CpuSet) -> Result<Vec<CpuSet>> {
        let objects = |level| match self.by_number {
            true => topology.groups(level, cpus).collect(),
            false => topology.in_order(level, cpus),
        };
        let targets: Vec<CpuSet> = objects(level);
        let wanted = self.width.unwrap_or(1) as usize;
        let width = wanted.min(targets.len());
        ensure!(
            width == wanted || self.narrows,
            "a rank wants {wanted} CPUs of its own, and the host has {width}"
        );

        let across = self.across.unwrap_or(Level::Node.into());
        let within = |objects: &[CpuSet]| -> Vec<&CpuSet> {
            let domain = CpuSet::union(objects);
            targets.iter().filter(|target| !target.intersection(&domain).is_empty()).collect()
        };
        let mut domains: Vec<_> = objects(across.level).chunks(across.objects as usize).map(within).collect();
        // The domains are given up if they are too narrow, or would make ranks share what the host need not.
        let rooms = || domains.iter().map(|domain| domain.len() / width);
        let share = ranks.div_ceil(across.hand as usize * domains.len()) * across.hand as usize;
        let would_share = width > 1 && rooms().all(|room| room < share) && ranks * width <= targets.len();
        if rooms().any(|room| room == 0) || would_share && ranks > rooms().sum() {
            domains = vec![targets.iter().collect()];
        }
        let (hand, round) = (across.hand as usize, across.hand as usize * domains.len());
        let mask_of = |index: usize| {
            let (turn, number) = (index / round * hand + index % hand, index % round / hand);
            let domain = &domains[number];
            (number, CpuSet::union((0..width).map(|step| domain[(turn * width + step) % domain.len()])))
        };
        let mut dealt: Vec<_> = (0..ranks).map(mask_of).collect();
        if let Some(Ranking::Turns(level)) = self.ranking {
            let (objects, mut turns) = (objects(level), HashMap::<_, usize>::new());
            for (key, mask) in &mut dealt {
                let object =
                    objects.iter().position(|object| !object.intersection(mask).is_empty()).unwrap_or(0);
                let turn = turns.entry(object).and_modify(|turn| *turn += 1).or_default();
                *key = *turn * objects.len() + object;
            }
        }
        if self.ranking.is_some() {
            dealt.sort_by_key(|(key, _)| *key);
        }
        Ok(dealt.into_iter().map(|(_, mask)| mask).collect())
    }
}

impl Host<'_> {
    /// With `physical`, a number in a list of cores is the kernel's number of one of the core's CPUs.
    pub(super) fn resolve(&self, list: &CpuList, physical: bool) -> Result<CpuSet> {
        let parts = match list {
            CpuList::Cpus(cpus) => return self.checked(cpus),
            CpuList::Cores(parts) => parts,
        };
        let part = |(package, wanted): &(Option<u32>, Option<Vec<u32>>)| {
            let package = match package {
                Some(package) => {
                    pick(&self.topology.in_order(Level::Package, &self.usable), &[*package], "package")?
                }
                None => self.usable.clone(),
            };
            match wanted {
                None => Ok(package),
                Some(cpus) if physical => Ok(self.cores_of(&self.checked(cpus)?)),
                Some(cores) => pick(&self.topology.in_order(self.unit, &package), cores, "core"),
            }
        };
        Ok(CpuSet::union(&parts.iter().map(part).collect::<Result<Vec<_>>>()?))
    }

    fn checked(&self, cpus: &[u32]) -> Result<CpuSet> {
        let checked = |&cpu: &u32| {
            ensure!(self.usable.contains(cpu as usize), "CPU {cpu} is not one that this job may use");
            Ok(cpu as usize)
        };
        cpus.iter().map(checked).collect()
    }

    fn cores_of(&self, cpus: &CpuSet) -> CpuSet {
        CpuSet::union(
            &cpus.iter().map(|cpu| self.topology.near(cpu, self.unit, &self.usable)).collect::<Vec<_>>(),
        )
    }

    /// The caches of each rank's share, if the ranks' threads take every core and no CPU twice. A smaller
    /// job may have neighbours, and a larger one needs the scheduler to balance it.
    fn caches_if_full(&self, ranks: usize, cpus: &CpuSet) -> Option<Vec<CpuSet>> {
        /// The most hardware threads that a core has. It spares a small job from counting cores.
        const WIDEST_CORE: usize = 8;
        let (topology, threads) = (self.topology, ranks.saturating_mul(self.openmp.threads.max(1) as usize));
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
