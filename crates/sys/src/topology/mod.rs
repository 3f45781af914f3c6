//! How a host's CPUs share cores, caches, NUMA nodes and packages, and which of them a NIC is near.
//!
//! A [`Topology`] reads sysfs only as far as it is asked, and each group once. A [`Synthetic`] description
//! replaces sysfs, so that a small machine can run the code of a large one.

mod locality;
mod spread;
mod synthetic;
mod sysfs;

use std::collections::HashMap;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::{LazyLock, Mutex, PoisonError};

use serde::{Deserialize, Serialize};

pub use self::locality::{Locality, Place};
pub use self::synthetic::Synthetic;
use crate::CpuSet;

/// A kind of group of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Level {
    /// A hardware thread, which is one CPU.
    Thread,
    /// The threads of a core.
    Core,
    /// The CPUs that share a cache of this level.
    Cache(u8),
    /// The CPUs that are nearest to the same memory.
    Numa,
    /// The CPUs in one socket.
    Package,
    /// All of the host's CPUs.
    Node,
}

/// The levels by which ranks are spread and grouped, the widest first. Each is taken within the one before,
/// since a cache may span NUMA nodes, and a NUMA node packages.
const DOMAINS: [Level; 3] = [Level::Package, Level::Numa, Level::Cache(3)];

/// A word that names no [`Level`].
#[derive(Debug, thiserror::Error)]
#[error("expected hwthread, core, l1cache, l2cache, l3cache, numa, package or node, not {0:?}")]
pub struct UnknownLevel(String);

/// Takes the names that launchers use, and hwloc's.
impl FromStr for Level {
    type Err = UnknownLevel;

    fn from_str(name: &str) -> Result<Self, UnknownLevel> {
        Ok(match name.to_lowercase().as_str() {
            "hwthread" | "thread" | "pu" => Self::Thread,
            "core" => Self::Core,
            "l1cache" | "l1" | "l1dcache" | "l1d" | "l1icache" | "l1ucache" | "l1u" => Self::Cache(1),
            "l2cache" | "l2" | "l2dcache" | "l2d" | "l2ucache" | "l2u" => Self::Cache(2),
            "l3cache" | "l3" | "l3dcache" | "l3d" | "l3ucache" | "l3u" => Self::Cache(3),
            "numa" | "numanode" => Self::Numa,
            "package" | "pack" | "socket" => Self::Package,
            "node" | "machine" => Self::Node,
            _ => return Err(UnknownLevel(name.into())),
        })
    }
}

/// The hardware of one host.
pub struct Topology(Source);

enum Source {
    Sysfs { root: PathBuf, known: Mutex<HashMap<Level, Vec<CpuSet>>> },
    Synthetic(Synthetic),
}

impl Topology {
    /// The real hardware, whatever the parameter `topology` says.
    pub fn host() -> &'static Self {
        static HOST: LazyLock<Topology> = LazyLock::new(|| Topology::under("/sys".into()));
        &HOST
    }

    fn under(root: PathBuf) -> Self {
        Self(Source::Sysfs { root, known: Mutex::default() })
    }

    /// The description that stands in for the hardware, if one does.
    pub fn synthetic(&self) -> Option<&Synthetic> {
        match &self.0 {
            Source::Synthetic(synthetic) => Some(synthetic),
            Source::Sysfs { .. } => None,
        }
    }

    /// The CPUs that the calling thread may use: its affinity mask, or all synthetic ones.
    pub fn usable(&self) -> CpuSet {
        self.synthetic().map_or_else(CpuSet::allowed, |synthetic| synthetic.sharing(0, Level::Node))
    }

    /// All CPUs that share `level` with `cpu`, usable or not. Nothing if sysfs is hidden or has no such level.
    pub fn sharing(&self, cpu: usize, level: Level) -> Option<CpuSet> {
        let (root, known) = match &self.0 {
            Source::Synthetic(synthetic) => return Some(synthetic.sharing(cpu, level)),
            Source::Sysfs { root, known } => (root, known),
        };
        let mut known = known.lock().unwrap_or_else(PoisonError::into_inner);
        let groups = known.entry(level).or_default();
        if let Some(group) = groups.iter().find(|group| group.contains(cpu)) {
            return Some(group.clone());
        }
        let group = sysfs::sharing(root, cpu, level).filter(|group| group.contains(cpu))?;
        groups.push(group.clone());
        Some(group)
    }

    /// The CPUs of `among` that share `level` with `cpu`.
    ///
    /// Where sysfs does not tell, each CPU is a core, and the host has one of everything larger.
    pub fn near(&self, cpu: usize, level: Level, among: &CpuSet) -> CpuSet {
        match (self.sharing(cpu, level), level) {
            (Some(group), _) => group.intersection(among),
            (None, Level::Thread | Level::Core | Level::Cache(..3)) => {
                CpuSet::from_iter([cpu]).intersection(among)
            }
            (None, _) => among.clone(),
        }
    }

    /// Divides `cpus` by `level`, in the order of each group's first CPU.
    pub fn groups(&self, level: Level, cpus: &CpuSet) -> impl Iterator<Item = CpuSet> {
        self.groups_from(0, level, cpus)
    }

    /// The narrowest of `Numa`, `Package` and `Node` that holds both `cpu` and a device.
    ///
    /// `device` is the name of a network interface or an RDMA device, or a PCI address such as
    /// `0000:3b:00.0`. In a synthetic topology, the number that ends the name picks the NUMA node.
    pub fn nearness(&self, cpu: usize, device: &str) -> Level {
        let local = match &self.0 {
            Source::Sysfs { root, .. } => sysfs::near_device(root, device),
            Source::Synthetic(synthetic) => Some(synthetic.near_device(device)),
        };
        let holds_device = |level: &Level| {
            let group = self.sharing(cpu, *level);
            local.as_ref().zip(group).is_some_and(|(local, group)| local.is_subset(&group))
        };
        [Level::Numa, Level::Package].into_iter().find(holds_device).unwrap_or(Level::Node)
    }

    /// As [`groups`](Self::groups), but begins at the `start`-th CPU and wraps round.
    fn groups_from(&self, start: usize, level: Level, cpus: &CpuSet) -> impl Iterator<Item = CpuSet> {
        let mut left = cpus.clone();
        cpus.iter().skip(start).chain(cpus.iter().take(start)).filter_map(move |cpu| {
            let group = left.contains(cpu).then(|| self.near(cpu, level, &left))?;
            left = left.difference(&group);
            Some(group)
        })
    }
}

impl From<Synthetic> for Topology {
    fn from(synthetic: Synthetic) -> Self {
        Self(Source::Synthetic(synthetic))
    }
}

#[cfg(test)]
mod tests;
