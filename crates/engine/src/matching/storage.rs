//! Memory for unexpected data, in size classes, and what a message costs its receiver.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use dunlin_datatype::Buffer;

/// The most data that a message's descriptor can hold.
pub(super) const INLINE: usize = 40;
/// Covers a descriptor, its entries in the indexes, and inline data.
const OVERHEAD: usize = 256;
/// The most memory that is kept for later messages.
const SPARE_LIMIT: usize = 4 << 20;

/// What an unexpected message of `len` bytes takes of the budget.
#[inline(always)]
pub(crate) fn charge(len: usize) -> usize {
    if len <= INLINE { OVERHEAD } else { OVERHEAD + len.next_power_of_two() }
}

#[derive(Default)]
pub(super) struct Storage {
    /// By the logarithm of their size.
    spare: [Vec<Block>; 32],
    spare_bytes: usize,
}

pub(crate) struct Block {
    base: NonNull<u8>,
    layout: Layout,
}

// SAFETY: a block owns its memory.
unsafe impl Send for Block {}

impl Storage {
    pub fn allocate(&mut self, len: usize) -> Block {
        let size = len.next_power_of_two().max(16);
        if let Some(block) = self.spare[size.ilog2() as usize].pop() {
            self.spare_bytes -= size;
            return block;
        }
        let layout = Layout::from_size_align(size, 16).expect("no eager limit is near isize::MAX");
        // SAFETY: the size is not zero.
        let base = NonNull::new(unsafe { alloc::alloc(layout) })
            .unwrap_or_else(|| alloc::handle_alloc_error(layout));
        Block { base, layout }
    }

    pub fn recycle(&mut self, block: Block) {
        let size = block.layout.size();
        if self.spare_bytes + size <= SPARE_LIMIT {
            self.spare_bytes += size;
            self.spare[size.ilog2() as usize].push(block);
        }
    }
}

impl Block {
    /// The first `len` bytes.
    ///
    /// # Safety
    /// The result is not used once the block is dropped or recycled.
    #[inline]
    pub unsafe fn buffer(&self, len: usize) -> Buffer {
        assert!(len <= self.layout.size());
        // SAFETY: the block owns these bytes, and they do not move with it.
        unsafe { Buffer::bytes(self.base.as_ptr(), len) }
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: `allocate` got the memory with this layout.
        unsafe { alloc::dealloc(self.base.as_ptr(), self.layout) }
    }
}
