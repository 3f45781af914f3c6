//! Where each rank of a node is.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::{DOMAINS, Synthetic, Topology};
use crate::CpuSet;
use crate::cpu::cpu_quota;

/// The places of a node's ranks. One process works it out and gives it to all, so that they agree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Locality {
    places: Vec<Place>,
    /// The distinct affinity masks, and each rank's index in them.
    masks: Vec<CpuSet>,
    mask_of: Vec<usize>,
    oversubscribed: bool,
    synthetic: Option<Synthetic>,
}

/// Where a rank starts.
///
/// Packages, NUMA nodes and caches are each numbered across the node, from 0, in the order of their lowest
/// ranks. They nest: ranks with the same `cache` have the same `numa`, and so the same `package`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub package: u32,
    pub numa: u32,
    /// The last-level cache.
    pub cache: u32,
    pub cpu: usize,
}

impl Place {
    /// The cache, the NUMA node and the package.
    pub fn domains(self) -> [u32; 3] {
        [self.cache, self.numa, self.package]
    }
}

impl Locality {
    /// Places ranks that have these affinity masks. Ranks with the same mask are [spread](Topology::spread)
    /// over it.
    pub fn new(topology: &Topology, masks_by_rank: &[CpuSet], seed: usize) -> Self {
        let (mut numbers, mut masks, mut loads) = (HashMap::new(), Vec::new(), Vec::new());
        let mut mask_of = Vec::new();
        for mask in masks_by_rank {
            let number = *numbers.entry(mask).or_insert_with(|| {
                masks.push(mask.clone());
                loads.push(0);
                masks.len() - 1
            });
            loads[number] += 1;
            mask_of.push(number);
        }
        let groups = || masks.iter().zip(loads.iter().copied());
        let mut starts: Vec<_> =
            groups().map(|(mask, load)| topology.spread(mask, load, seed).into_iter()).collect();
        let cpus: Vec<usize> = mask_of.iter().map(|mask| starts[*mask].next().unwrap_or(0)).collect();

        let (ranks, all) = (cpus.len(), CpuSet::union(&masks));
        let oversubscribed = ranks > all.len()
            || groups().any(|(mask, load)| load > mask.len())
            || ranks > 1 && topology.synthetic().is_none() && cpu_quota().is_some_and(|quota| ranks > quota);
        let places = places(topology, &cpus);
        Self { places, masks, mask_of, oversubscribed, synthetic: topology.synthetic().cloned() }
    }

    /// By the ranks' order on the node.
    #[inline]
    pub fn places(&self) -> &[Place] {
        &self.places
    }

    /// The CPUs that the node's `index`-th rank was given.
    pub fn mask(&self, index: usize) -> &CpuSet {
        &self.masks[self.mask_of[index]]
    }

    /// Whether ranks outnumber the hardware threads that they may use, or the cgroup's quota of them.
    #[inline]
    pub fn is_oversubscribed(&self) -> bool {
        self.oversubscribed
    }

    /// The description that the places refer to, unless they are real.
    pub fn synthetic(&self) -> Option<&Synthetic> {
        self.synthetic.as_ref()
    }
}

fn places(topology: &Topology, cpus: &[usize]) -> Vec<Place> {
    let occupied = CpuSet::from_iter(cpus.iter().copied());
    let mut domains: [Vec<CpuSet>; 3] = Default::default();
    let place = |&cpu: &usize| {
        let mut within = occupied.clone();
        let [package, numa, cache] = std::array::from_fn(|depth| {
            let known = &mut domains[depth];
            let number = known.iter().position(|domain| domain.contains(cpu)).unwrap_or_else(|| {
                // A rank that is alone in a domain needs no file read.
                known.push(if within.len() > 1 {
                    topology.near(cpu, DOMAINS[depth], &within)
                } else {
                    within.clone()
                });
                known.len() - 1
            });
            within.clone_from(&known[number]);
            number as u32
        });
        Place { package, numa, cache, cpu }
    };
    cpus.iter().map(place).collect()
}
