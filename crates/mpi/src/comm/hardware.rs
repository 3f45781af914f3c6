//! Splitting a communicator by what its processes share (MPI 5.0, sections 7.4.2 and 9.1.2).
//!
//! A process uses an instance of a resource, such as one cache, if all the CPUs that it may run on belong to that.

use std::sync::Arc;

use dunlin_runtime::topology::{Level, own_cpus, topology};

use crate::{Comm, Info, Result};

const CALL: &str = "MPI_Comm_split_type";
const RESOURCE_KEY: &str = "mpi_hw_resource_type";
/// Resources are named as hwloc names them, like those of other libraries.
const SCHEME: &str = "hwloc://";
/// The kinds of resources, the largest first.
const RESOURCES: [&str; 8] =
    ["Machine", "Package", "NUMANode", "L3Cache", "L2Cache", "L1Cache", "Core", "PU"];

/// How `MPI_Comm_split_type` groups processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitType {
    Shared,
    HardwareGuided,
    HardwareUnguided,
    ResourceGuided,
    /// By the resource of this name. A process that uses no single instance is alone in its communicator.
    Named(&'static str),
}

/// For each resource, whether this process uses a single instance of it.
pub fn hardware_info() -> Info {
    RESOURCES.into_iter().map(|name| (format!("{SCHEME}{name}"), first_cpu(name).is_some())).collect()
}

impl Comm {
    /// The members that share memory with this process, in their order.
    pub fn split_shared(&self) -> Result<Arc<Comm>> {
        self.require_intra()?;
        Ok(self.split_by(CALL, Some(node()), 0)?.expect("a process with a colour gets a communicator"))
    }

    /// An unguided split tells in `info` which resource it chose.
    pub fn split_type(
        &self,
        kind: Option<SplitType>,
        key: i32,
        info: &mut Info,
    ) -> Result<Option<Arc<Comm>>> {
        let named = || info.get(RESOURCE_KEY).and_then(instance);
        let color = match (kind, info.get("mpi_pset_name")) {
            (None, _) => None,
            (Some(SplitType::Shared), _) => Some(node()),
            (Some(SplitType::Named(name)), _) => instance(name).or(Some(!u64::from(crate::me().0))),
            (Some(SplitType::ResourceGuided), Some(name)) => crate::session::pset_color(name),
            (Some(SplitType::HardwareGuided | SplitType::ResourceGuided), _) => named(),
            (Some(SplitType::HardwareUnguided), _) => Some(UNGUIDED),
        };
        match self.split_by(CALL, color, key)? {
            Some(willing) if color == Some(UNGUIDED) => willing.split_unguided(info),
            part => Ok(part),
        }
    }

    /// Splits by the largest resource of which the members do not all use the same instance.
    fn split_unguided(&self, info: &mut Info) -> Result<Option<Arc<Comm>>> {
        let instances = RESOURCES.map(instance);
        let mut extremes = instances.map(|color| [color.unwrap_or(0), !color.unwrap_or(0)]);
        self.everyone().allreduce(CALL, extremes.as_flattened_mut(), u64::max)?;
        let Some(index) = extremes.iter().position(|&[most, least]| most != !least) else { return Ok(None) };
        let part = self.split_by(CALL, instances[index], 0)?;
        info.extend(part.is_some().then(|| (RESOURCE_KEY, format!("{SCHEME}{}", RESOURCES[index]))));
        Ok(part)
    }
}

/// The colour by which the processes that ask for an unguided split first part from those that pass `MPI_UNDEFINED`.
const UNGUIDED: u64 = 0;

/// A colour for the instance of the resource `name` that this process uses, if there is just one.
fn instance(name: &str) -> Option<u64> {
    first_cpu(name).map(|cpu| node().wrapping_add(u64::from(cpu) << 32))
}

/// The first CPU of the instance of the resource `name` that this process uses, if there is just one.
fn first_cpu(name: &str) -> Option<u32> {
    let level = match name.trim() {
        "mpi_shared_memory" => Level::Node,
        name => name.strip_prefix(SCHEME).unwrap_or(name).parse().ok()?,
    };
    if level == Level::Node {
        return Some(0);
    }
    let own = own_cpus();
    let group = topology().sharing(own.first()?, level)?;
    group.first().filter(|_| own.is_subset(&group)).map(|cpu| cpu as u32)
}

/// A number that only the processes in this node's memory share.
fn node() -> u64 {
    dunlin_runtime::job().tenancy().memory
}
