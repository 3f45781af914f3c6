//! Which of this host's CPUs share a core, a cache or memory, as sysfs tells it.

use std::fs;
use std::str::FromStr;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

/// A kind of group of CPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    /// A hardware thread, which is one CPU.
    Thread,
    /// The threads of a core.
    Core,
    /// Those that share a cache of this level.
    Cache(u8),
    /// Those that are nearest to the same memory.
    Numa,
    /// Those in one socket.
    Package,
    /// All of the host's.
    Node,
}

/// A word that names no [`Level`].
#[derive(Debug, thiserror::Error)]
#[error("expected hwthread, core, l1cache, l2cache, l3cache, numa, package or node, not {0:?}")]
pub struct UnknownLevel(String);

/// It takes the names that launchers use, and hwloc's.
impl FromStr for Level {
    type Err = UnknownLevel;

    fn from_str(name: &str) -> Result<Self, UnknownLevel> {
        Ok(match name.to_lowercase().as_str() {
            "hwthread" | "thread" | "pu" => Self::Thread,
            "core" => Self::Core,
            "l1cache" | "l1" => Self::Cache(1),
            "l2cache" | "l2" => Self::Cache(2),
            "l3cache" | "l3" => Self::Cache(3),
            "numa" | "numanode" => Self::Numa,
            "package" | "socket" => Self::Package,
            "node" | "machine" => Self::Node,
            _ => return Err(UnknownLevel(name.into())),
        })
    }
}

/// The CPUs that the calling thread may run on, in order.
pub fn allowed_cpus() -> Vec<u32> {
    let allowed = sched_getaffinity(None).ok();
    let cpus = (0..CpuSet::MAX_CPU).filter(|cpu| allowed.map_or(*cpu == 0, |allowed| allowed.is_set(*cpu)));
    cpus.map(|cpu| cpu as u32).collect()
}

/// The CPUs in the group of `cpu`, in order, if sysfs tells.
pub fn sharing(cpu: u32, level: Level) -> Option<Vec<u32>> {
    let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
    let read = |file: &str| read_list(&format!("{folder}/{file}"));
    match level {
        Level::Thread => Some(vec![cpu]),
        Level::Core => read("topology/thread_siblings_list"),
        Level::Cache(wanted) => {
            let index = (0..8)
                .find(|index| read(&format!("cache/index{index}/level")) == Some(vec![wanted.into()]))?;
            read(&format!("cache/index{index}/shared_cpu_list"))
        }
        Level::Numa => {
            let mut names =
                fs::read_dir(&folder).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
            read(&format!("{}/cpulist", names.find(|name| name.starts_with("node"))?))
        }
        Level::Package => read("topology/core_siblings_list"),
        Level::Node => read("../online"),
    }
}

/// Reads a file of the kernel's that holds numbers such as `0-3,8`.
fn read_list(path: &str) -> Option<Vec<u32>> {
    let mut numbers = Vec::new();
    for run in fs::read_to_string(path).ok()?.trim().split(',') {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        numbers.extend(first.parse::<u32>().ok()?..=last.parse().ok()?);
    }
    Some(numbers)
}
