//! This node's hardware, and where its ranks are.

use std::sync::OnceLock;

use dunlin_sys::CpuSet;
pub use dunlin_sys::topology::{Level, Locality, Place, Topology};

use crate::life::node;
use crate::{Peer, boot, job, memory, rank};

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

/// The cache, NUMA node and package of a process in this node's memory. All processes there get the same answer.
pub fn domains_of(peer: Peer) -> [u32; 3] {
    let place = memory::local(peer).expect("the peer is on this node");
    match job().as_guest.is_none() && peer.0 < job().size {
        true => locality().places()[usize::from(place.0)].domains(),
        false => node().control_block(place).domains(),
    }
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
