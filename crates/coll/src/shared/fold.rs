//! Combines many operands that are all within reach, in the order of the [`Tree`].

use dunlin_datatype::Reduction;

use super::board::{Board, MAX_POST};
use crate::tree::Tree;

/// Operands are combined this many bytes at a time, so that partial results stay in the first-level cache.
/// No element may be longer.
pub(super) const TILE: usize = 4 << 10;

/// The private memory of a board of `size` ranks: room for a post, then two tiles for each level.
pub(super) fn spare_len(size: usize) -> usize {
    MAX_POST + 2 * TILE * size.ilog2() as usize
}

/// Stores the combination of `count` operands of `len` bytes in `out`.
///
/// # Safety
/// The operands are readable and `out` is writable for `len` bytes. `out` equals or does not overlap each
/// operand. The caller holds the board's turn.
#[inline(always)]
pub(super) unsafe fn fold(
    board: &Board,
    op: &Reduction,
    count: usize,
    operand: impl Fn(usize) -> *const u8,
    out: *mut u8,
    len: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        match count {
            _ if len == 0 => {}
            1 if operand(0) == out.cast_const() => {}
            1 => dunlin_sys::copy(out, operand(0), len),
            2 => op.apply(out, operand(0), operand(1), len),
            _ => by_tiles(board, op, count, &operand, out, len),
        }
    }
}

/// # Safety
/// As for [`fold`].
unsafe fn by_tiles(
    board: &Board,
    op: &Reduction,
    count: usize,
    operand: &dyn Fn(usize) -> *const u8,
    out: *mut u8,
    len: usize,
) {
    let tree = Tree::new(count);
    let tile = if len <= TILE { len } else { TILE - TILE % op.unit() };
    for offset in (0..len).step_by(tile) {
        let pass = Pass { op, tree, operand, offset, len: tile.min(len - offset) };
        // SAFETY: the caller's promise; the spare memory has two tiles for each level of the tree.
        unsafe { pass.subtree(0, tree.leaves, out.add(offset), board.spare().add(MAX_POST)) };
    }
}

/// One tile's way up the tree.
struct Pass<'a> {
    op: &'a Reduction,
    tree: Tree,
    operand: &'a dyn Fn(usize) -> *const u8,
    offset: usize,
    len: usize,
}

impl Pass<'_> {
    /// The result of `width` leaves from `leaf` on: in `out`, unless it is a single operand.
    ///
    /// # Safety
    /// As for [`fold`], and `spare` has two tiles for each level below.
    unsafe fn subtree(&self, leaf: usize, width: usize, out: *mut u8, spare: *mut u8) -> *const u8 {
        let ranks = self.tree.subtree(leaf, width);
        // SAFETY: the caller's promise. The left result stays in the first tile while the right is made.
        unsafe {
            let operand = |rank| (self.operand)(rank).add(self.offset);
            let (left, right) = match ranks.len() {
                1 => return operand(ranks.start),
                2 => (operand(ranks.start), operand(ranks.start + 1)),
                _ => (
                    self.subtree(leaf, width / 2, spare, spare.add(TILE)),
                    self.subtree(leaf + width / 2, width / 2, spare.add(TILE), spare.add(2 * TILE)),
                ),
            };
            self.op.apply(out, left, right, self.len);
        }
        out
    }
}
