//! Flat reductions: every rank posts its operand, and whoever needs a result combines them all.
//!
//! Any operator.
//! One wait for each piece, so one pass over the ranks in a crowd. A rank that gets `m` bytes reads `m (p - 1)`.

use std::task::Poll;

use dunlin_datatype::{Buffer, Reduction};

use super::board::{Board, Step};
use super::fold::fold;
use super::moves::place;
use super::stream::{Attempt, Stream, within};
use crate::tree::powers;
use crate::{Result, Shares};

/// The arguments of a reduction. Both buffers are contiguous.
#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub send: &'a Buffer,
    pub recv: &'a Buffer,
    pub op: &'a Reduction,
}

impl Operands<'_> {
    /// The operand of `rank`: this rank's from `offset` in its own memory, another's at `place` in its post.
    #[inline(always)]
    pub fn of(self, board: &Board, rank: usize, offset: usize, step: Step, place: usize) -> *const u8 {
        if rank == board.rank {
            self.send.base().wrapping_add(offset)
        } else {
            board.payload(rank, step).wrapping_add(place)
        }
    }
}

#[inline(always)]
pub(super) fn barrier(attempt: Attempt<'_>) -> Poll<Result> {
    let stream =
        Stream { len: 0, width: 1, unit: 1, mutual: false, posts: true, sources: 0..attempt.board.size };
    stream.at_once(attempt, |_, _| (), |_, _| ())
}

/// A reduction to `root`, or to every rank.
#[inline(always)]
pub(super) fn reduce(attempt: Attempt<'_>, operands: Operands<'_>, root: Option<usize>) -> Poll<Result> {
    let board = attempt.board;
    let Operands { send, recv, op } = operands;
    let reads = root.is_none_or(|root| root == board.rank);
    // In a crowd, ranks come by one after another, and the first can do the work for the rest.
    let shares = attempt.crowded && root.is_none() && board.size > 3 && send.len() * board.size > 4 << 10;
    assert!(!reads || recv.len() == send.len());
    let sources = 0..if reads { board.size } else { 0 };
    Stream {
        len: send.len(),
        width: 1 + usize::from(shares),
        unit: op.unit(),
        mutual: root.is_none(),
        posts: root != Some(board.rank),
        sources,
    }
    .advance(
        attempt,
        // SAFETY: the post has room for the range.
        #[inline(always)]
        move |range, post| unsafe { post.write(0, send, range) },
        #[inline(always)]
        move |range, step| {
            if reads {
                let operand = |rank| operands.of(board, rank, range.start, step, 0);
                let (out, len) = (recv.base().wrapping_add(range.start), range.len());
                // SAFETY: all have posted the range, which lies within both buffers; with room for two pieces, if
                // they share results.
                unsafe {
                    if !(shares && board.copy_result(step, len, (out, len))) {
                        fold(board, op, board.size, operand, out, len);
                        if shares {
                            board.share_result(step, len, (out, len));
                        }
                    }
                }
            }
        },
    )
}

pub(super) fn reduce_scatter(
    attempt: Attempt<'_>,
    Operands { send, recv, op }: Operands<'_>,
    shares: &Shares,
) -> Poll<Result> {
    let board = attempt.board;
    let me = board.rank;
    // In place, the result may cover part of this rank's own operand, so that is posted too.
    let in_place = send.base() == recv.base();
    let index = move |reader, writer| if reader == writer { board.size - 1 } else { place(reader, writer) };
    Stream {
        len: shares.longest(),
        width: board.size,
        unit: op.unit(),
        mutual: true,
        posts: true,
        sources: 0..board.size,
    }
    .advance(
        Attempt { wraps: !in_place, ..attempt },
        move |range, post| {
            for rank in (0..board.size).filter(|&rank| rank != me || in_place) {
                // SAFETY: the post has room for a piece for each rank.
                unsafe { post.write(index(rank, me) * range.len(), send, within(shares.of(rank), &range)) }
            }
        },
        move |range, step| {
            let (piece, range) = (range.len(), within(0..recv.len(), &range));
            let operand = |rank| match rank == me && !in_place {
                true => send.base().wrapping_add(shares.of(me).start + range.start).cast_const(),
                false => board.payload(rank, step).wrapping_add(index(me, rank) * piece),
            };
            // SAFETY: all have posted a piece for this rank, which lies within its share.
            unsafe { fold(board, op, board.size, operand, recv.base().add(range.start), range.len()) }
        },
    )
}

/// Puts each aligned run of lower ranks before the result, the nearest first, as recursive doubling does.
pub(super) fn scan(
    attempt: Attempt<'_>,
    Operands { send, recv, op }: Operands<'_>,
    inclusive: bool,
) -> Poll<Result> {
    let board = attempt.board;
    let me = board.rank;
    Stream {
        len: send.len(),
        width: 1,
        unit: op.unit(),
        mutual: false,
        posts: me + 1 < board.size,
        sources: 0..me,
    }
    .advance(
        attempt,
        // SAFETY: the post has room for the range.
        move |range, post| unsafe { post.write(0, send, range) },
        move |range, step| {
            let (out, len) = (recv.base().wrapping_add(range.start), range.len());
            let mut result = inclusive.then(|| send.base().wrapping_add(range.start).cast_const());
            // SAFETY: the lower ranks have posted the range, which lies within both buffers. The spare memory
            // begins with room for a post, which `fold` leaves alone.
            unsafe {
                for bit in powers(board.size).filter(|bit| me & bit != 0) {
                    let operand = |index| board.payload((me & !(2 * bit - 1)) + index, step);
                    match result {
                        None => fold(board, op, bit, operand, out, len),
                        Some(later) if bit == 1 => fold(board, op, 2, |i| [operand(0), later][i], out, len),
                        Some(later) => {
                            fold(board, op, bit, operand, board.spare(), len);
                            fold(board, op, 2, |i| [board.spare().cast_const(), later][i], out, len);
                        }
                    }
                    result = Some(out);
                }
                if let Some(result) = result {
                    fold(board, op, 1, |_| result, out, len);
                }
            }
        },
    )
}
