//! What the kernel says of CPUs and devices.

use std::fs;
use std::path::Path;

use super::Level;
use crate::CpuSet;

/// The CPUs that share `level` with `cpu`.
pub(super) fn sharing(root: &Path, cpu: usize, level: Level) -> Option<CpuSet> {
    let folder = root.join(format!("devices/system/cpu/cpu{cpu}"));
    let list = |file: &str| read_list(&folder.join(file));
    match level {
        Level::Thread => Some(CpuSet::from_iter([cpu])),
        Level::Core => list("topology/thread_siblings_list"),
        Level::Cache(wanted) => {
            let is_wanted = |index: &u8| {
                let level = fs::read_to_string(folder.join(format!("cache/index{index}/level")));
                level.is_ok_and(|level| level.trim().parse() == Ok(wanted))
            };
            // The first level usually has two caches, which gives each of the others its level as its index.
            let index = (wanted > 1).then_some(wanted).into_iter().chain(0..5).find(is_wanted)?;
            list(&format!("cache/index{index}/shared_cpu_list"))
        }
        Level::Numa => {
            let mut names =
                fs::read_dir(&folder).ok()?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
            list(&format!("{}/cpulist", names.find(|name| name.starts_with("node"))?))
        }
        Level::Package => list("topology/core_siblings_list"),
        Level::Node => list("../online"),
    }
}

/// The CPUs of the NUMA node that a device is attached to; all of them if it has none.
pub(super) fn near_device(root: &Path, name: &str) -> Option<CpuSet> {
    let classes = ["class/net", "class/infiniband", "class/cxi", "bus/pci/devices"];
    let device = classes.iter().find_map(|class| root.join(class).join(name).canonicalize().ok())?;
    // The PCI function that the device belongs to has the list.
    device.ancestors().find_map(|folder| read_list(&folder.join("local_cpulist")))
}

fn read_list(path: &Path) -> Option<CpuSet> {
    CpuSet::parse(&fs::read_to_string(path).ok()?).filter(|cpus| !cpus.is_empty())
}
