//! The flat algorithms, compiled for short contiguous data on a board that is neither crowded nor overruled.
//!
//! Each function performs its collective if that takes next to no waiting and nothing goes wrong. If not, it may have
//! begun, and the team's next [`run`](Team::run) must be of the same call. They are inlined whole and build no
//! [`Call`](crate::Call), so that all that the caller knows shapes the code.

use std::task::Poll;

use dunlin_datatype::{Buffer, Kernel, Reduction};
use dunlin_params::settings::coll::SharedReduce;

use super::board::{Board, Signature};
use super::flat::{self, Operands};
use super::lane::INLINE;
use super::moves;
use super::stream::Attempt;
use crate::note::{Kind, Note};
use crate::team::SPINS;
use crate::{Blocks, Result, Team};

impl Team {
    #[inline(always)]
    pub fn barrier_express(&self) -> Option<()> {
        let (board, turn) =
            self.express_board(0).filter(|(board, _)| board.barrier() == SharedReduce::Flat)?;
        self.end_express(board, turn, 0, flat::barrier(attempt(board, Kind::Barrier, None, 0)))
    }

    /// # Safety
    /// `data` is valid for `len` bytes.
    #[inline(always)]
    pub unsafe fn bcast_express(&self, data: *mut u8, len: usize, root: usize) -> Option<()> {
        let (board, turn) = self.express_board(len).filter(|(board, _)| root < board.size)?;
        // SAFETY: the caller's promise.
        let buffer = unsafe { Buffer::bytes(data, len) };
        self.end_express(
            board,
            turn,
            len,
            moves::bcast(attempt(board, Kind::Bcast, Some(root), len), &buffer, root),
        )
    }

    /// A reduction to `root`, or to every rank.
    ///
    /// # Safety
    /// `send` is valid for `len` bytes, and so is `recv` where there is a result. They are equal or do not overlap.
    #[inline(always)]
    pub unsafe fn reduce_express(
        &self,
        (send, recv): (*mut u8, *mut u8),
        len: usize,
        kernel: Kernel,
        root: Option<usize>,
    ) -> Option<()> {
        let (board, turn) = self.express_board(len)?;
        if root.is_some_and(|root| root >= board.size)
            || board.reduction(len, root.is_none()) != SharedReduce::Flat
        {
            return None;
        }
        let kind = if root.is_some() { Kind::Reduce } else { Kind::Allreduce };
        // SAFETY: the caller's promise.
        let (send, recv) = unsafe { (Buffer::bytes(send, len), Buffer::bytes(recv, len)) };
        let operands = Operands { send: &send, recv: &recv, op: &Reduction::Kernel(kernel) };
        self.end_express(board, turn, len, flat::reduce(attempt(board, kind, root, len), operands, root))
    }

    /// # Safety
    /// `send` is valid for `each` bytes, and `recv` for as many from every rank.
    #[inline(always)]
    pub unsafe fn allgather_express(&self, (send, recv): (*mut u8, *mut u8), each: usize) -> Option<()> {
        let (board, turn) = self.express_board(each)?;
        // SAFETY: the caller's promise.
        let (send, recv) = unsafe { (Buffer::bytes(send, each), blocks(board, recv, each)) };
        let attempt = attempt(board, Kind::Allgather, None, each);
        self.end_express(board, turn, each, moves::gather(attempt, Some(&send), &recv, None, each))
    }

    /// # Safety
    /// Both are valid for `each` bytes for every rank.
    #[inline(always)]
    pub unsafe fn alltoall_express(&self, (send, recv): (*mut u8, *mut u8), each: usize) -> Option<()> {
        let (board, turn) = self.express_board(each.saturating_mul(self.size() - 1))?;
        // SAFETY: the caller's promise.
        let (send, recv) = unsafe { (blocks(board, send, each), blocks(board, recv, each)) };
        let attempt = attempt(board, Kind::Alltoall, None, each);
        self.end_express(board, turn, each, moves::alltoall(attempt, Some(&send), &recv, each))
    }

    /// The board and the next call's turn on it, if that posts `room` bytes beside its flag.
    #[inline(always)]
    fn express_board(&self, room: usize) -> Option<(&Board, u64)> {
        let (board, turn) = (self.board.get()?.as_deref()?, self.next_turn());
        (room <= INLINE && board.is_plain && board.is_turn(turn)).then_some((board, turn))
    }

    /// An attempt that spins leaves any error to a later one.
    #[inline(always)]
    fn end_express(&self, board: &Board, turn: u64, len: usize, outcome: Poll<Result>) -> Option<()> {
        outcome.is_ready().then(|| {
            board.pass_turn(turn);
            self.count_call();
            self.record(|| len);
        })
    }
}

#[inline(always)]
fn attempt(board: &Board, kind: Kind, root: Option<usize>, len: usize) -> Attempt<'_> {
    let signature = Signature::new(Note::new(kind, root.unwrap_or(len)), len);
    Attempt { crowded: false, is_short: true, ..Attempt::new(board, signature, SPINS) }
}

/// # Safety
/// `start` is valid for `each` bytes for every rank.
#[inline(always)]
unsafe fn blocks(board: &Board, start: *mut u8, each: usize) -> Blocks {
    // SAFETY: the caller's promise.
    Blocks::Even { all: unsafe { Buffer::bytes(start, each * board.size) }, each }
}
