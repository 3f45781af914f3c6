//! What the algorithms in shared memory need from their node, be it real or simulated.

use std::sync::LazyLock;

use dunlin_params::settings::shm::Shm;
use dunlin_runtime::memory::{self, Block, Extent, Mapping};
use dunlin_runtime::{Peer, Process};

use super::hierarchy::Domains;
use super::pool::{Memory, Pool};

pub(crate) trait Node: Sync {
    /// Where a process of this node runs. All of them get the same answer.
    fn domains_of(&self, peer: Peer) -> Domains;

    /// Whether the node has more ranks than CPUs, going by their numbers alone.
    fn is_oversubscribed(&self) -> bool;

    fn has_bounce_buffers(&self) -> bool;

    /// They say how long payloads may be copied.
    fn shm_settings(&self) -> &Shm;

    fn has_sleepers(&self) -> bool;

    fn wake(&self, peer: Peer);

    fn pool(&self) -> &Pool;

    /// Zeroed pages that the other ranks of the node can attach.
    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)>;

    fn attach(&self, extent: Extent) -> Option<Box<dyn Memory>>;
}

/// [`Node::has_sleepers`] with no indirect call, since every step asks.
#[inline(always)]
pub(super) fn has_sleepers(node: &dyn Node) -> bool {
    if cfg!(test) { node.has_sleepers() } else { Process.has_sleepers() }
}

impl Node for Process {
    fn domains_of(&self, peer: Peer) -> Domains {
        dunlin_runtime::topology::domains_of(peer)
    }

    fn is_oversubscribed(&self) -> bool {
        dunlin_runtime::topology::locality().is_oversubscribed()
    }

    fn has_bounce_buffers(&self) -> bool {
        true
    }

    fn shm_settings(&self) -> &Shm {
        &dunlin_params::get().shm
    }

    #[inline(always)]
    fn has_sleepers(&self) -> bool {
        dunlin_runtime::has_sleepers()
    }

    fn wake(&self, peer: Peer) {
        dunlin_runtime::wake(peer);
    }

    fn pool(&self) -> &Pool {
        static POOL: LazyLock<Pool> = LazyLock::new(Pool::default);
        &POOL
    }

    fn allocate(&self, len: usize) -> Option<(Box<dyn Memory>, Extent)> {
        let block = memory::allocate_sparse(len).ok()?;
        block.reserve(0, len).ok()?;
        let extent = block.extent();
        Some((Box::new(block), extent))
    }

    fn attach(&self, extent: Extent) -> Option<Box<dyn Memory>> {
        Some(Box::new(memory::attach(extent).ok()?))
    }
}

// SAFETY: a block is whole, zeroed pages.
unsafe impl Memory for Block {
    fn start(&self) -> *mut u8 {
        self.as_ptr()
    }
}

// SAFETY: it maps the whole of another rank's block.
unsafe impl Memory for Mapping {
    fn start(&self) -> *mut u8 {
        self.as_ptr()
    }
}
