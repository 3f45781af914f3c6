//! The job's ranks, arranged by host.

use dunlin::op::Min;
use dunlin::{Comm, Result};

pub(crate) struct Ranks {
    pub world: &'static Comm,
    /// The ranks of this host. The first is its leader.
    pub node: Comm,
    /// The ranks that have the same place on their hosts, in the order of the hosts.
    pub column: Comm,
    /// All ranks, host by host, so that most neighbours share a host.
    pub packed: Comm,
    /// All ranks, dealt from the hosts in turn, so that neighbours are on different hosts where that can be.
    pub spread: Comm,
}

impl Ranks {
    pub fn meet(world: &'static Comm) -> Result<Self> {
        let node = world.split_by_node()?;
        let packed = world.split(0, node.all_reduce(world.rank(), Min)? as i32)?;
        let (column, spread) = (packed.split(node.rank(), 0)?, packed.split(0, node.rank() as i32)?);
        Ok(Self { world, node, column, packed, spread })
    }

    /// Between them, their neighbours make every rank use shared memory and its own rails.
    pub fn rings(&self) -> [&Comm; 2] {
        [&self.packed, &self.spread]
    }

    /// How messages name this rank.
    pub fn name(&self) -> String {
        format!("rank {} on {}", self.world.rank(), host_name())
    }
}

/// The ranks before and after this one in a ring.
pub(crate) fn neighbours(ring: &Comm) -> (usize, usize) {
    ((ring.rank() + ring.size() - 1) % ring.size(), (ring.rank() + 1) % ring.size())
}

pub(crate) fn host_name() -> String {
    dunlin_sys::host_name().to_string()
}
