//! Memory for segments: allocating it where the node's ranks can map it, and mapping theirs.

mod attach;
mod fork;
mod pool;

use bytemuck::{Pod, Zeroable};
use dunlin_runtime::memory::Extent;

pub(crate) use self::attach::attach;
pub use self::fork::CopyOnFork;
pub use self::pool::Allocation;

/// Where some memory lies in the node's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Location {
    /// The block that holds it.
    pub extent: Extent,
    /// From the start of the block.
    pub offset: usize,
}

impl Location {
    /// Where the `len` bytes at `base` lie, if they are within one of this process's shared blocks.
    pub fn of(base: *const u8, len: usize) -> Option<Self> {
        dunlin_runtime::memory::locate(base, len).map(|(extent, offset)| Self { extent, offset })
    }
}
