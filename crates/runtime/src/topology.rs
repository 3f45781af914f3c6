//! This node's hardware, and where its ranks are.

use std::sync::OnceLock;

use dunlin_sys::CpuSet;
pub use dunlin_sys::topology::{Level, Locality, Place, Topology};

use crate::{boot, job, rank};

/// The places of this node's ranks, the same on each of them. It never communicates.
///
/// They refer to the parameter `topology` if that is set. A rank that waits must go by the real CPUs instead.
pub fn locality() -> &'static Locality {
    static OWN: OnceLock<Locality> = OnceLock::new();
    let given = boot().locality();
    match topology().synthetic() {
        // The launcher has not seen the parameter. Every rank comes to the same places by itself.
        Some(synthetic) if given.synthetic() != Some(synthetic) => {
            OWN.get_or_init(|| Locality::new(topology(), &vec![topology().usable(); given.places().len()], 0))
        }
        _ => given,
    }
}

/// The place of a rank of the job that is on this node.
pub fn place_of(rank: u32) -> Place {
    locality().places()[job().nodes.local_index(rank) as usize]
}

/// The hardware, or what the parameter `topology` puts in its place once the process has joined its job.
pub fn topology() -> &'static Topology {
    static SYNTHETIC: OnceLock<Topology> = OnceLock::new();
    let synthetic = |_| dunlin_params::get().runtime.topology.as_ref().or(boot().locality().synthetic());
    match rank().and_then(synthetic) {
        Some(synthetic) => SYNTHETIC.get_or_init(|| synthetic.clone().into()),
        None => Topology::host(),
    }
}

/// The CPUs of [`topology`] that the calling thread may run on.
pub fn own_cpus() -> CpuSet {
    match topology().synthetic() {
        Some(_) => locality().mask(job().nodes.local_index(job().rank) as usize).clone(),
        None => CpuSet::allowed(),
    }
}
