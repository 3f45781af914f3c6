//! Algorithms in the shared memory of one node, and the choice among them.
//!
//! `agree` sets up a `board` of `lane`s. `flat`, `moves` and `cells` are the flat algorithms, which share the
//! pipeline in `stream`; they are plain functions that resume where they stopped, so that a short call needs
//! no future; `express` has them for the shortest. `grouped` and `sliced` are the reductions for many ranks and
//! for long vectors. `pair` and `crowd` have savings for two ranks, and for more ranks than CPUs.
//!
//! In each file's costs, `p` is the number of ranks and `n` the length of the vector.

mod agree;
mod board;
mod cells;
mod crowd;
mod express;
mod flat;
mod fold;
mod grouped;
mod lane;
mod moves;
mod pair;
mod sliced;
mod stream;

use std::future::poll_fn;
use std::task::Poll;

use dunlin_datatype::Reduction;
use dunlin_params::settings::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Coll, Gather, Reduce, ReduceScatter, SharedReduce,
};

pub(crate) use self::board::Board;
use self::board::{MAX_POST, Signature};
use self::flat::Operands;
pub(crate) use self::lane::Supply;
use self::stream::Attempt;
use crate::note::Note;
use crate::party::Party;
use crate::{Blocks, Call, Result, message};

/// Up to this many ranks, reading every flag is quicker than waiting twice.
const FEW: usize = 16;
/// A scatter's longer blocks go as messages, which all ranks fetch at once, while a root would post one by one.
const FETCHED: usize = 128 << 10;

impl Board {
    /// Whether the board can perform `call`, and no setting asks for messages. All its ranks answer alike.
    #[inline(always)]
    pub fn serves(&self, call: &Call) -> bool {
        let settings = self.settings;
        let fits = |op: &Reduction| op.unit() <= fold::TILE && op.unit() * self.size <= MAX_POST;
        match call {
            Call::Barrier => settings.barrier == Barrier::Auto,
            Call::Bcast { .. } => settings.bcast == Bcast::Auto,
            Call::Scatter { send: Blocks::Even { .. }, .. } if self.size > 2 && call.len() > FETCHED => false,
            Call::Gather { .. } | Call::Scatter { .. } => settings.gather == Gather::Auto,
            Call::Allgather { .. } => settings.allgather == Allgather::Auto,
            Call::Alltoall { .. } => settings.alltoall == Alltoall::Auto,
            Call::Reduce { op, .. } => fits(op) && settings.reduce == Reduce::Auto,
            Call::Allreduce { op, .. } => fits(op) && settings.allreduce == Allreduce::Auto,
            Call::ReduceScatter { op, .. } => fits(op) && settings.reduce_scatter == ReduceScatter::Auto,
            // The last rank reads every vector, where doubling has it read log p of them.
            Call::Scan { send, op, .. } => fits(op) && (self.size <= FEW || send.len() <= 256),
            Call::Neighbors { .. } => false,
        }
    }

    #[inline(always)]
    fn barrier(&self) -> SharedReduce {
        match self.reduction(0, true) {
            SharedReduce::Sliced => SharedReduce::Flat,
            algorithm => algorithm,
        }
    }

    /// The algorithm for a reduction of `len` bytes to one rank or to `all`.
    #[inline(always)]
    fn reduction(&self, len: usize, all: bool) -> SharedReduce {
        let groups = all && len <= MAX_POST;
        match self.settings.shared_reduce {
            SharedReduce::Auto => {
                // Slices save each rank this much reading, at the price of a second wait.
                let saved = len * (self.size - 2);
                if self.size > FEW && !self.crowded && all && len <= 2 << 10 {
                    SharedReduce::Grouped
                } else if saved <= if self.crowded { 64 << 10 } else { 8 << 10 } {
                    SharedReduce::Flat
                } else {
                    SharedReduce::Sliced
                }
            }
            SharedReduce::Grouped if !groups => SharedReduce::Sliced,
            forced => forced,
        }
    }
}

/// Whether a setting keeps any call that has an express form off the board.
fn is_overruled(settings: &Coll) -> bool {
    let Coll { barrier, bcast, reduce, allreduce, allgather, alltoall, .. } = *settings;
    (barrier, bcast, reduce, allreduce, allgather, alltoall)
        != (Barrier::Auto, Bcast::Auto, Reduce::Auto, Allreduce::Auto, Allgather::Auto, Alltoall::Auto)
}

/// Brings `call` as near its end as it can come now, if a flat algorithm serves it as it stands. `note`
/// describes the collective that it is part of, if that is another.
///
/// This is the whole path of a short collective: each arm knows its kind of call, so the checks cost little.
#[inline(always)]
pub(crate) fn advance(board: &Board, call: &Call, note: Option<Note>, spins: u32) -> Option<Poll<Result>> {
    macro_rules! attempt {
        ($($reduces:expr)?) => {{
            let is_plain = board.serves(call) && !call.needs_packing() && call.own_mismatch(board.rank).is_none();
            if !is_plain $(|| $reduces != SharedReduce::Flat)? {
                return None;
            }
            let note = match note {
                Some(note) => note,
                None => call.note(),
            };
            Attempt::new(board, Signature::of(call, note), spins)
        }};
    }
    Some(match call {
        Call::Gather { recv: Blocks::Uneven(_), .. }
        | Call::Scatter { send: Blocks::Uneven(_), .. }
        | Call::Alltoall { recv: Blocks::Uneven(_), .. } => {
            if cells::overflows(call, board.cell_limit(call)?) {
                return None;
            }
            cells::exchange(attempt!(), call)
        }
        Call::Barrier => flat::barrier(attempt!(board.barrier())),
        Call::Bcast { buffer, root } => moves::bcast(attempt!(), buffer, root.rank()),
        Call::Gather { send, recv, root } => {
            moves::gather(attempt!(), send.as_ref(), recv, Some(root.rank()), call.len())
        }
        Call::Scatter { send, recv, root } => {
            moves::scatter(attempt!(), send, recv.as_ref(), root.rank(), call.len())
        }
        Call::Allgather { send, recv } => {
            moves::gather(attempt!(), send.as_ref(), recv, None, recv.longest())
        }
        Call::Alltoall { send, recv } => moves::alltoall(attempt!(), send.as_ref(), recv, call.len()),
        Call::Reduce { send, recv, op, root } => flat::reduce(
            attempt!(board.reduction(send.len(), false)),
            Operands { send, recv, op },
            Some(root.rank()),
        ),
        Call::Allreduce { send, recv, op } => {
            flat::reduce(attempt!(board.reduction(send.len(), true)), Operands { send, recv, op }, None)
        }
        Call::ReduceScatter { send, recv, op, shares } => {
            flat::reduce_scatter(attempt!(), Operands { send, recv, op }, shares)
        }
        Call::Scan { send, recv, op, inclusive } => {
            flat::scan(attempt!(), Operands { send, recv, op }, *inclusive)
        }
        Call::Neighbors { .. } => return None,
    })
}

/// Performs a call that the board serves, among the ranks of `party`.
pub(crate) async fn perform(party: Party<'_>, board: &Board, call: &Call) -> Result {
    let note = party.note;
    let flat =
        poll_fn(|_| advance(board, call, Some(note), 0).map_or(Poll::Ready(None), |poll| poll.map(Some)));
    if let Some(result) = flat.await {
        return result;
    }
    let signature = Signature::of(call, note);
    if let Some(limit) = board.cell_limit(call) {
        poll_fn(|_| cells::exchange(Attempt::new(board, signature, 0), call)).await?;
        return message::perform(party.for_blocks_over(limit), call).await;
    }
    let operands = call.operands().map(|(send, recv, op)| Operands { send, recv, op });
    match (call, operands) {
        (Call::Reduce { root, .. }, Some(operands)) => {
            sliced::reduce(board, signature, operands, Some(root.rank())).await
        }
        (_, Some(operands)) if board.reduction(call.len(), true) == SharedReduce::Sliced => {
            sliced::reduce(board, signature, operands, None).await
        }
        _ => grouped::allreduce(board, signature, operands).await,
    }
}
