//! Dividing CPUs among ranks. Consecutive ranks stay neighbours, and all packages and caches get their part.

use super::{DOMAINS, Level, Topology};
use crate::CpuSet;

impl Topology {
    /// One of `cpus` for each of `ranks` to start on: every core before any second thread.
    ///
    /// Where there is a choice, `seed` makes it, so that jobs with different seeds start apart.
    pub fn spread(&self, cpus: &CpuSet, ranks: usize, seed: usize) -> Vec<usize> {
        let distinct = self.spread_over(&DOMAINS, cpus, ranks.min(cpus.len()), seed);
        distinct.into_iter().cycle().take(ranks).collect()
    }

    /// An equal share of `cpus` for each of `ranks`, of whole cores if there are enough. A share crosses the
    /// edge of a package, NUMA node or cache only where it could not otherwise have its size.
    pub fn shares(&self, cpus: &CpuSet, ranks: usize) -> Vec<CpuSet> {
        match self.groups(Level::Core, cpus).count().checked_div(ranks) {
            Some(width @ 1..) => self.share_out(&DOMAINS, cpus, ranks, width),
            _ => self.spread(cpus, ranks, 0).into_iter().map(|cpu| CpuSet::from_iter([cpu])).collect(),
        }
    }

    /// Divides `cpus` by `level` in the order of the tree, which hwloc's logical numbers follow. The kernel's
    /// numbers need not: they may alternate between packages, and put second threads last.
    pub fn in_order(&self, level: Level, cpus: &CpuSet) -> Vec<CpuSet> {
        let mut left = cpus.clone();
        let group_of = |cpu| {
            let group = left.contains(cpu).then(|| self.near(cpu, level, &left))?;
            left = left.difference(&group);
            Some(group)
        };
        self.cores_in_order(&DOMAINS, cpus).iter().flat_map(CpuSet::iter).filter_map(group_of).collect()
    }

    /// The CPUs of `among` that have the package, NUMA node and last-level cache of `cpu`.
    pub fn cache_domain(&self, cpu: usize, among: &CpuSet) -> CpuSet {
        DOMAINS.iter().fold(among.clone(), |domain, level| self.near(cpu, *level, &domain))
    }

    fn spread_over(&self, levels: &[Level], cpus: &CpuSet, ranks: usize, seed: usize) -> Vec<usize> {
        if ranks <= 1 {
            return cpus.iter().skip(seed % cpus.len().max(1)).take(ranks).collect();
        }
        let Some((level, narrower)) = levels.split_first() else {
            let start = if ranks < cpus.len() { seed % cpus.len() } else { 0 };
            let cores: Vec<_> = self.groups_from(start, Level::Core, cpus).take(ranks).collect();
            let counts = apportion(ranks, &cores.iter().map(CpuSet::len).collect::<Vec<_>>(), 0);
            return cores.iter().zip(counts).flat_map(|(core, count)| core.iter().take(count)).collect();
        };
        let groups: Vec<_> = self.groups(*level, cpus).collect();
        let rooms: Vec<_> = groups.iter().map(CpuSet::len).collect();
        let counts = apportion(ranks, &rooms, seed / rooms[0]);
        groups
            .iter()
            .zip(counts)
            .flat_map(|(group, count)| self.spread_over(narrower, group, count, seed))
            .collect()
    }

    fn share_out(&self, levels: &[Level], cpus: &CpuSet, ranks: usize, width: usize) -> Vec<CpuSet> {
        if let Some((level, narrower)) = levels.split_first() {
            let groups: Vec<_> = self.groups(*level, cpus).collect();
            let rooms: Vec<_> =
                groups.iter().map(|group| self.groups(Level::Core, group).count() / width).collect();
            if rooms.iter().sum::<usize>() >= ranks {
                let parts = groups.iter().zip(apportion(ranks, &rooms, 0));
                return parts
                    .flat_map(|(group, count)| self.share_out(narrower, group, count, width))
                    .collect();
            }
        }
        let cores = self.cores_in_order(levels, cpus);
        (0..ranks).map(|rank| CpuSet::union(&cores[rank * cores.len() / ranks..][..width])).collect()
    }

    fn cores_in_order(&self, levels: &[Level], cpus: &CpuSet) -> Vec<CpuSet> {
        match levels.split_first() {
            Some((level, narrower)) => {
                self.groups(*level, cpus).flat_map(|group| self.cores_in_order(narrower, &group)).collect()
            }
            None => self.groups(Level::Core, cpus).collect(),
        }
    }
}

/// Deals `ranks` to groups with these rooms, each to the least full. Ties go round from the group `first`.
fn apportion(ranks: usize, rooms: &[usize], first: usize) -> Vec<usize> {
    let mut counts = vec![0; rooms.len()];
    for _ in 0..ranks {
        let turns = (0..rooms.len()).map(|step| (first % rooms.len() + step) % rooms.len());
        let open = turns.filter(|&group| counts[group] < rooms[group]);
        let emptiest = open.min_by(|&a, &b| (counts[a] * rooms[b]).cmp(&(counts[b] * rooms[a])));
        counts[emptiest.expect("the groups have room for all")] += 1;
    }
    counts
}
