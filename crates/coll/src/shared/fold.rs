//! Combines many operands that are all within reach.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

use dunlin_datatype::Reduction;

use super::access::{Access, observe};
use crate::grain::UNCUT;
use crate::order::{Merge, Then};

/// Operands are combined this many bytes at a time, so that partial results stay in the first-level cache.
/// No item may be longer.
pub(super) const TILE: usize = UNCUT;
/// The deepest that the stack of a [`Merge`] of one node's ranks gets.
const DEPTH: usize = 16;

/// Private memory for partial results.
pub(super) struct Tiles(Box<[Tile]>);

#[repr(align(64))]
struct Tile(UnsafeCell<MaybeUninit<[u8; TILE]>>);

/// Where the outputs of a fold go: one after another, each of `len` bytes.
#[derive(Clone, Copy)]
pub(super) struct Outputs {
    pub start: *mut u8,
    pub stride: usize,
    pub len: usize,
}

impl Outputs {
    #[inline(always)]
    pub fn at(start: *mut u8, len: usize) -> Self {
        Self { start, stride: len, len }
    }
}

/// `out = left op right`.
///
/// # Safety
/// As for [`Reduction::apply`].
#[inline(always)]
pub(super) unsafe fn combine(op: &Reduction, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
    [left, right].into_iter().for_each(|operand| observe(Access::Read, operand, len));
    observe(Access::Write, out, len);
    // SAFETY: the caller's promise.
    unsafe { op.apply(out, left, right, len) }
}

/// Copies a partial result, unless it is there already.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and they are equal or do not overlap.
#[inline(always)]
pub(super) unsafe fn pass_on(to: *mut u8, from: *const u8, len: usize) {
    if from != to {
        observe(Access::Read, from, len);
        observe(Access::Write, to, len);
        // SAFETY: the caller's promise.
        unsafe { dunlin_sys::copy(to, from, len) }
    }
}

impl Tiles {
    /// Enough for a reduction over `size` ranks.
    pub fn new(size: usize) -> Self {
        let tiles = Box::<[Tile]>::new_uninit_slice(size.ilog2() as usize + 3);
        // SAFETY: a tile may be uninitialised.
        Self(unsafe { tiles.assume_init() })
    }

    /// Runs `merge`. `operand` gives the address of a fragment from its part and its index there.
    ///
    /// # Safety
    /// As for [`fold`](Self::fold).
    #[inline]
    pub unsafe fn merge(
        &self,
        op: &Reduction,
        merge: &Merge,
        operand: impl Fn(usize, usize) -> *const u8,
        outputs: Outputs,
    ) {
        let input = |index: usize| {
            let input = merge.inputs[index];
            (operand(input.part as usize, input.index as usize), input.then)
        };
        // SAFETY: the caller's promise.
        unsafe { self.fold(op, merge.inputs.len(), input, outputs) }
    }

    /// Pushes `count` operands on a stack, and after each does what `input` says.
    ///
    /// # Safety
    /// The operands are readable and the outputs writable for their length, which is whole items of at most a tile.
    /// An output overlaps no operand, except that it may equal one of those that it is made from.
    #[inline(never)]
    pub unsafe fn fold(
        &self,
        op: &Reduction,
        count: usize,
        input: impl Fn(usize) -> (*const u8, Then),
        outputs: Outputs,
    ) {
        let tile = if outputs.len <= TILE { outputs.len } else { TILE - TILE % op.unit() };
        let mut offset = 0;
        while offset < outputs.len {
            let (len, mut out) = (tile.min(outputs.len - offset), outputs.start.wrapping_add(offset));
            // Each value comes with the bit of the tile that it occupies, or 0.
            let (mut stack, mut depth, mut occupied) = ([(std::ptr::null(), 0u32); DEPTH], 0, 0u32);
            for (operand, Then { combines, emits }) in (0..count).map(&input) {
                let (mut right, mut held) = (operand.wrapping_add(offset), 0u32);
                for remaining in (0..combines).rev() {
                    depth -= 1;
                    let (left, left_held) = stack[depth];
                    // The result replaces its right operand, which is how a user's function works.
                    if held == 0 {
                        held = 1 << occupied.trailing_ones();
                    }
                    let own = self.0[held.trailing_zeros() as usize].0.get().cast();
                    let result = if emits && remaining == 0 { out } else { own };
                    // SAFETY: the caller's promise, and a tile holds `len` bytes and one value at a time.
                    unsafe { combine(op, result, left, right, len) };
                    (right, occupied) = (result, occupied & !left_held | held);
                }
                if emits {
                    // SAFETY: as above.
                    unsafe { pass_on(out, right, len) };
                    (out, occupied) = (out.wrapping_add(outputs.stride), 0);
                } else {
                    stack[depth] = (right, held);
                    depth += 1;
                }
            }
            offset += len;
        }
    }
}
