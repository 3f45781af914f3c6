//! Cutting, copying and combining buffers.

use std::ops::Range;

use dunlin_datatype::{Buffer, Reduction, UserFunction};

pub(crate) trait Cut {
    fn part(&self, range: Range<usize>) -> Buffer;
}

impl Cut for Buffer {
    fn part(&self, range: Range<usize>) -> Buffer {
        self.slice(range.start, range.len())
    }
}

/// Copies all of `from` to the start of `to`, unless it is there already.
pub(crate) fn copy(to: &Buffer, from: &Buffer) {
    if to.contiguous().is_none_or(|start| Some(start) != from.contiguous()) {
        to.copy_from(from, from.len());
    }
}

/// Stores `left` op `right` in `out`. All three are contiguous and equally long.
pub(crate) fn combine(op: &Reduction, out: &Buffer, left: &Buffer, right: &Buffer) {
    let len = out.len();
    assert!([out, left, right].iter().all(|operand| operand.len() == len && operand.contiguous().is_some()));
    if len > 0 {
        // SAFETY: each buffer was lent its memory, and the algorithms overlap them wholly or not at all.
        unsafe { op.apply(out.base(), left.base(), right.base(), len) }
    }
}

/// Like [`combine`], for this rank's operand and one from ranks that are `lower` or not.
pub(crate) fn merge(op: &Reduction, out: &Buffer, ours: &Buffer, theirs: &Buffer, lower: bool) {
    if lower { combine(op, out, theirs, ours) } else { combine(op, out, ours, theirs) }
}

/// A function of two words, as an operator.
pub(crate) struct Words(pub fn(u64, u64) -> u64);

impl UserFunction for Words {
    unsafe fn apply(&self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        for at in (0..len).step_by(size_of::<u64>()) {
            // SAFETY: the word lies within `len`, and both operands are read before it is written.
            unsafe {
                let [left, right] = [left, right].map(|words| words.add(at).cast::<u64>().read_unaligned());
                out.add(at).cast::<u64>().write_unaligned(self.0(left, right));
            }
        }
    }
}
