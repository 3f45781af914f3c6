//! The `v` and `w` forms of gather, scatter and all-to-all, whose lengths only the two ends know.
//!
//! Any blocks. A post has a cell of fixed size for each reader, with the length of its block and, if it fits,
//! the block. Both ends know which blocks do not fit, and send those as messages afterwards. A rank whose blocks are
//! all short makes its cells small, and puts them in its slot, where they arrive with the stamp.
//! One wait.

use std::cell::Cell;
use std::ops::Range;
use std::task::{Poll, ready};

use dunlin_datatype::Buffer;

use super::board::{Board, MAX_POST, Post, Step};
use super::lane::INLINE;
use super::moves::place;
use super::stream::{Attempt, Stream};
use crate::{Blocks, Call, Difference, Error, Result};

/// The length comes first.
const HEAD: usize = size_of::<usize>();
/// In a slot's own bytes, after the word that names a parcel: the size of the small cells or 0, and then those.
const SMALL_SIZE: usize = HEAD;
const SMALL_CELLS: usize = 2 * HEAD;

impl Board {
    /// The longest block that a cell holds in `call`, if that uses cells.
    #[inline(always)]
    pub(super) fn cell_limit(&self, call: &Call) -> Option<usize> {
        match call {
            Call::Gather { recv: Blocks::Uneven(_), .. } => Some(self.cell(1) - HEAD),
            Call::Scatter { send: Blocks::Uneven(_), .. }
            | Call::Alltoall { recv: Blocks::Uneven(_), .. } => Some(self.cell(self.size - 1) - HEAD),
            _ => None,
        }
    }

    /// Beyond a few KiB a message is as quick, unless each of its waits costs a pass over the ranks.
    #[inline(always)]
    fn cell(&self, width: usize) -> usize {
        (MAX_POST >> width.next_power_of_two().ilog2()).min(if self.crowded {
            MAX_POST / 2
        } else {
            MAX_POST / 8
        })
    }
}

/// Whether this rank has a block in `call` that is longer than `limit`.
#[inline(always)]
pub(super) fn overflows(call: &Call, limit: usize) -> bool {
    let longest = match call {
        Call::Gather { send: own, recv: blocks, .. } | Call::Scatter { send: blocks, recv: own, .. } => {
            blocks.longest().max(own.as_ref().map_or(0, Buffer::len))
        }
        Call::Alltoall { send, recv } => recv.longest().max(send.as_ref().map_or(0, Blocks::longest)),
        _ => 0,
    };
    longest > limit
}

/// Moves the blocks of `call` that fit in a cell, and compares the lengths of all.
#[inline(never)]
pub(super) fn exchange(attempt: Attempt<'_>, call: &Call) -> Poll<Result> {
    let (me, width) = (attempt.board.rank, attempt.board.size - 1);
    let none = Cells { width, outgoing: &[], incoming: &[], first: 0, own: None };
    let cells = match call {
        Call::Gather { send, recv: Blocks::Uneven(incoming), root } if root.rank() == me => {
            Cells { width: 1, incoming, own: send.as_ref().zip(incoming.get(me)), ..none }
        }
        Call::Gather { send, .. } => Cells { width: 1, outgoing: send.as_slice(), ..none },
        Call::Scatter { send: Blocks::Uneven(outgoing), recv, root } if root.rank() == me => {
            Cells { outgoing, own: outgoing.get(me).zip(recv.as_ref()), ..none }
        }
        Call::Scatter { recv, root, .. } => Cells { incoming: recv.as_slice(), first: root.rank(), ..none },
        Call::Alltoall { send: Some(Blocks::Uneven(outgoing)), recv: Blocks::Uneven(incoming) } => {
            Cells { outgoing, incoming, own: Some((&outgoing[me], &incoming[me])), ..none }
        }
        Call::Alltoall { send: None, recv: Blocks::Uneven(blocks) } => {
            Cells { outgoing: blocks, incoming: blocks, ..none }
        }
        _ => unreachable!("only uneven blocks use cells"),
    };
    cells.advance(attempt)
}

/// What one rank puts into cells and takes out of them.
struct Cells<'a> {
    /// The cells in a post.
    width: usize,
    /// None, one for the only reader, or one for each rank.
    outgoing: &'a [Buffer],
    /// One for each rank from `first` on.
    incoming: &'a [Buffer],
    first: usize,
    /// What this rank sends to itself, and where to.
    own: Option<(&'a Buffer, &'a Buffer)>,
}

impl Cells<'_> {
    fn advance(&self, attempt: Attempt<'_>) -> Poll<Result> {
        let (board, cell) = (attempt.board, attempt.board.cell(self.width));
        let (posts, sources) = (!self.outgoing.is_empty(), self.first..self.first + self.incoming.len());
        let stream =
            Stream { len: cell, width: self.width, unit: 1, mutual: false, posts, sources: sources.clone() };
        let outcome = Cell::new(Ok(()));
        let drain = |_, step| outcome.set(self.drain(board, cell, sources.clone(), step));
        let longest = self.others(board).map(Buffer::len).max().unwrap_or(0);
        let small = Some((HEAD + longest).next_multiple_of(HEAD))
            .filter(|small| SMALL_CELLS + small * self.width <= INLINE);
        let fill = |_, post| {
            let slot = board.slot(board.rank, board.step(cell * self.width)).inline.get().cast::<u8>();
            // SAFETY: the slot is vacant and aligned, and has room for the small cells if there are any.
            unsafe { slot.add(SMALL_SIZE).cast::<usize>().write(small.unwrap_or(0)) };
            match small {
                Some(small) => {
                    self.fill(board, small, Post { start: slot.wrapping_add(SMALL_CELLS), past_cache: false })
                }
                None => self.fill(board, cell, post),
            }
        };
        ready!(stream.at_once(Attempt { wraps: small.is_none(), ..attempt }, fill, drain))?;
        if let Some((from, to)) = self.own.filter(|(from, _)| from.len() <= cell - HEAD) {
            to.copy_from(from, from.len());
        }
        Poll::Ready(outcome.into_inner())
    }

    /// The blocks for other ranks.
    fn others(&self, board: &Board) -> impl Iterator<Item = &Buffer> {
        let own = (self.outgoing.len() > 1).then_some(board.rank);
        self.outgoing.iter().enumerate().filter(move |&(rank, _)| Some(rank) != own).map(|(_, block)| block)
    }

    fn fill(&self, board: &Board, cell: usize, post: Post) {
        for (index, block) in self.others(board).enumerate() {
            // SAFETY: the post has an aligned cell for each of these blocks.
            unsafe {
                post.start.add(index * cell).cast::<usize>().write(block.len());
                if block.len() <= cell - HEAD {
                    post.write(index * cell + HEAD, block, 0..block.len());
                }
            }
        }
    }

    fn drain(&self, board: &Board, cell: usize, sources: Range<usize>, step: Step) -> Result {
        for (rank, block) in sources.zip(self.incoming).filter(|&(rank, _)| rank != board.rank) {
            let index = if self.width == 1 { 0 } else { place(board.rank, rank) };
            // SAFETY: that rank has posted a cell for this one, with the block in it if it fits.
            unsafe {
                let slot = board.slot(rank, step).inline.get().cast::<u8>().cast_const();
                let start = match slot.add(SMALL_SIZE).cast::<usize>().read() {
                    0 => board.payload(rank, step).add(index * cell),
                    small => slot.add(SMALL_CELLS + index * small),
                };
                let len = start.cast::<usize>().read();
                if len != block.len() {
                    let ranks = [board.rank, rank].map(|rank| board.team_rank(rank));
                    return Err(Error::new(ranks, Difference::Length([block.len(), len])));
                }
                if len <= cell - HEAD {
                    block.unpack_from(0, start.add(HEAD), len);
                }
            }
        }
        Ok(())
    }
}
