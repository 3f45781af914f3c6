//! The arguments of a reduction in shared memory.

use std::ops::Range;

use dunlin_datatype::{Buffer, Reduction};
use dunlin_sys::CopyKernel;

use super::segment::copy_out;

/// Both buffers are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub send: &'a Buffer,
    pub recv: &'a Buffer,
    pub op: &'a Reduction,
}

/// Who gets the result.
#[derive(Clone, Copy)]
pub(super) enum Target {
    Root(usize),
    /// Every rank gets as much as it has room for, this one from `offset` on.
    All {
        offset: usize,
    },
}

impl Operands<'_> {
    /// This rank's operand from `offset` on.
    #[inline(always)]
    pub fn own(self, offset: usize) -> *const u8 {
        self.send.base().wrapping_add(offset)
    }

    /// Stores whatever this rank gets of the bytes of the result in `range`.
    ///
    /// # Safety
    /// `from` holds those bytes.
    pub unsafe fn deliver(self, kernel: CopyKernel, target: Target, range: Range<usize>, from: *const u8) {
        let offset = if let Target::All { offset } = target { offset } else { 0 };
        let (start, end) = (range.start.max(offset), range.end.min(offset + self.recv.len()));
        if start < end {
            // SAFETY: the caller's promise, for a part of the range.
            unsafe {
                copy_out(kernel, self.recv, start - offset..end - offset, from.add(start - range.start))
            }
        }
    }
}
