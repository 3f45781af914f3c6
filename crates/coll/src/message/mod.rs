//! Algorithms over point-to-point messages, and the choice among them.
//!
//! In each file's costs, `p` is the number of ranks, `n` the length of the whole vector and `b` that of one
//! block. Logarithms are to base 2 and rounded up.

pub(crate) mod binomial;
mod bruck;
mod bundle;
mod doubling;
mod halving;
mod knomial;
pub(crate) mod linear;
pub(crate) mod pairwise;
mod ring;

use bytemuck::Pod;
use dunlin_datatype::{Buffer, Reduction};
use dunlin_params::settings::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Gather, Reduce, ReduceScatter,
};

use crate::blocks::{Blocks, Shares};
use crate::buffers::{Cut, copy};
use crate::call::Call;
use crate::error::Result;
use crate::network::Boxed;
use crate::order::is_exact;
use crate::subgroup::Subgroup;

/// About as many bytes as move in the time that one more message takes.
const ROUND: usize = 8 << 10;
/// About as many short messages as a rank sends in that time.
const WIDEST: usize = 8;

/// Performs `call` among the ranks of `group`. The choice depends only on what all of them know.
pub(crate) fn perform<'a>(group: Subgroup<'a>, call: &'a Call) -> Boxed<'a> {
    match call {
        Call::Barrier => match group.settings().barrier {
            Barrier::Auto if saves_messages(group) => Box::pin(binomial::barrier(group, WIDEST)),
            Barrier::Auto => Box::pin(bruck::barrier(group, mutual_radix(group, 0))),
            Barrier::Dissemination => Box::pin(bruck::barrier(group, 2)),
            Barrier::Binomial => Box::pin(binomial::barrier(group, 2)),
        },
        Call::Bcast { buffer, root } => bcast(group, buffer, root.rank()),
        Call::Gather { send, recv, root } => match bundle_radix(group) {
            Some(radix) => Box::pin(bundle::gather(group, send.as_ref(), recv, root.rank(), radix)),
            None => Box::pin(linear::gather(group, send.as_ref(), recv, root.rank())),
        },
        Call::Scatter { send, recv, root } => match bundle_radix(group) {
            Some(radix) => Box::pin(bundle::scatter(group, send, recv.as_ref(), root.rank(), radix)),
            None => Box::pin(linear::scatter(group, send, recv.as_ref(), root.rank())),
        },
        Call::Allgather { send, recv } => {
            if let Some(send) = send {
                copy(&recv.get(group.rank), send);
            }
            allgather(group, recv)
        }
        Call::Alltoall { send, recv } => alltoall(group, send.as_ref(), recv),
        Call::Reduce { send, recv, op, root } => match group.settings().reduce {
            Reduce::Auto if halves(group, send) => {
                Box::pin(halving::reduce(group, send, recv, op, root.rank()))
            }
            Reduce::Halving => Box::pin(halving::reduce(group, send, recv, op, root.rank())),
            Reduce::Auto | Reduce::Binomial => Box::pin(binomial::reduce(group, send, recv, op, root.rank())),
        },
        Call::Allreduce { send, recv, op } => allreduce(group, send, recv, op),
        Call::ReduceScatter { send, recv, op, shares } => reduce_scatter(group, send, recv, op, shares),
        Call::Scan { send, recv, op, inclusive } => {
            Box::pin(doubling::scan(group, send, recv, op, *inclusive))
        }
        Call::Neighbors { sends, recvs } => Box::pin(linear::neighbors(group, sends, recvs)),
    }
}

/// Every rank's `value`.
pub(crate) async fn share<T: Pod>(group: Subgroup<'_>, value: T) -> Result<Vec<T>> {
    let mut values = vec![value; group.size];
    // SAFETY: the vector outlasts the allgather, which sends only copies, and any bytes are a `T`.
    let all = unsafe { Buffer::bytes(values.as_mut_ptr().cast(), size_of_val(&values[..])) };
    bruck::allgather(group, &Blocks::Even { all, each: size_of::<T>() }).await?;
    Ok(values)
}

fn bcast<'a>(group: Subgroup<'a>, buffer: &'a Buffer, root: usize) -> Boxed<'a> {
    let scatters = match group.settings().bcast {
        Bcast::Auto => group.size > 4 && buffer.len() >= 8 * ROUND && !group.is_oversubscribed,
        forced => forced == Bcast::ScatterAllgather,
    };
    if !scatters {
        let radix = if group.settings().bcast == Bcast::Binomial { 2 } else { radix(group, buffer.len()) };
        return Box::pin(binomial::bcast(group, buffer, root, radix));
    }
    Box::pin(async move {
        // Seen from the root as rank 0, each rank's piece follows that of the rank before.
        let pieces = Shares::balanced(buffer.len(), 1, group.size);
        let scratch = buffer.layout().map(|_| group.scratch(buffer.len()));
        let packed = scratch.as_deref().unwrap_or(buffer);
        if group.rank == root {
            copy(packed, buffer);
        }
        binomial::spread(group, packed, &pieces, root).await?;
        bruck::fill(group, packed, &pieces, group.before(root)).await?;
        if group.rank != root {
            copy(buffer, packed);
        }
        Ok(())
    })
}

/// The radix of the tree of a gather or scatter, if it takes one. That cannot depend on lengths, which only the two
/// ends of a block know.
fn bundle_radix(group: Subgroup<'_>) -> Option<usize> {
    match group.settings().gather {
        Gather::Auto => (group.size > WIDEST).then_some(WIDEST),
        Gather::Binomial => Some(2),
        Gather::Linear => None,
    }
}

/// The radix for a rank that sends `len` bytes to each partner of a round: as high as leaves the cost of sending
/// below the time that the round takes anyway.
fn radix(group: Subgroup<'_>, len: usize) -> usize {
    let sends =
        if group.is_across_nodes || group.is_oversubscribed { ROUND / (len + ROUND / WIDEST) } else { 1 };
    1 << (sends + 1).max(2).ilog2()
}

/// The radix where a rank also receives from each partner.
fn mutual_radix(group: Subgroup<'_>, len: usize) -> usize {
    if group.is_oversubscribed { 2 } else { (radix(group, len) / 2).max(2) }
}

/// Whether to go up a tree and down again. That takes twice the rounds of an exchange, but only `2 (p - 1)` messages.
fn saves_messages(group: Subgroup<'_>) -> bool {
    group.is_oversubscribed && group.size > 2
}

/// Completes `blocks`, of which this rank has its own.
fn allgather<'a>(group: Subgroup<'a>, blocks: &'a Blocks) -> Boxed<'a> {
    let rings = match group.settings().allgather {
        Allgather::Auto => group.size <= 3 || blocks.total() / group.size >= 4 * ROUND,
        forced => forced == Allgather::Ring,
    };
    if rings { Box::pin(ring::allgather(group, blocks)) } else { Box::pin(bruck::allgather(group, blocks)) }
}

fn alltoall<'a>(group: Subgroup<'a>, send: Option<&'a Blocks>, recv: &'a Blocks) -> Boxed<'a> {
    let few = if group.is_oversubscribed { 4 } else { WIDEST };
    let forwards = |each: usize| match group.settings().alltoall {
        // Bruck's algorithm saves nearly every message, and moves each block log p / 2 times.
        Alltoall::Auto => group.size > few && each * group.size.ilog2() as usize <= ROUND / 2,
        forced => forced == Alltoall::Bruck,
    };
    match (send, recv.each()) {
        (_, Some(each)) if forwards(each) => {
            Box::pin(bruck::alltoall(group, send.unwrap_or(recv), recv, each))
        }
        (Some(send), _) => Box::pin(pairwise::alltoall(group, send, recv)),
        (None, _) => Box::pin(pairwise::in_place(group, recv)),
    }
}

/// Whether a reduction is long enough to pay for twice the rounds.
fn halves(group: Subgroup<'_>, vector: &Buffer) -> bool {
    group.size >= 4 && vector.len() >= 2 * ROUND
}

fn allreduce<'a>(group: Subgroup<'a>, send: &'a Buffer, recv: &'a Buffer, op: &'a Reduction) -> Boxed<'a> {
    // Halving sends the whole vector twice more unless the ranks are a power of two. The ring does not, but it
    // brackets the operands in its own way.
    let may_ring = group.is_across_nodes && (is_exact(op) || !group.settings().reproducible);
    let rings = || may_ring && !group.size.is_power_of_two() && send.len() / group.size >= 4 * ROUND;
    match group.settings().allreduce {
        Allreduce::Ring if op.commutes() => Box::pin(ring::allreduce(group, send, recv, op)),
        Allreduce::Auto if op.commutes() && rings() => Box::pin(ring::allreduce(group, send, recv, op)),
        Allreduce::Auto if halves(group, send) => Box::pin(halving::allreduce(group, send, recv, op)),
        Allreduce::Halving | Allreduce::Ring => Box::pin(halving::allreduce(group, send, recv, op)),
        Allreduce::Auto => short_allreduce(group, send, recv, op),
        Allreduce::Doubling => Box::pin(doubling::allreduce(group, send, recv, op, 2)),
    }
}

/// An allreduce in which whole vectors travel.
fn short_allreduce<'a>(
    group: Subgroup<'a>,
    send: &'a Buffer,
    recv: &'a Buffer,
    op: &'a Reduction,
) -> Boxed<'a> {
    if !saves_messages(group) {
        return Box::pin(doubling::allreduce(group, send, recv, op, mutual_radix(group, send.len())));
    }
    Box::pin(async move {
        binomial::reduce(group, send, recv, op, 0).await?;
        binomial::bcast(group, recv, 0, radix(group, recv.len())).await
    })
}

fn reduce_scatter<'a>(
    group: Subgroup<'a>,
    send: &'a Buffer,
    recv: &'a Buffer,
    op: &'a Reduction,
    shares: &'a Shares,
) -> Boxed<'a> {
    // One round takes `p - 1` messages, and leaves most of the work to a rank that has most of the result.
    let is_balanced = || shares.longest() * group.size <= 2 * send.len();
    let algorithm = match group.settings().reduce_scatter {
        ReduceScatter::Auto if group.size <= 3 => ReduceScatter::Pairwise,
        ReduceScatter::Auto if send.len() < ROUND => ReduceScatter::Doubling,
        ReduceScatter::Auto if send.len() / group.size >= ROUND && is_balanced() => ReduceScatter::Pairwise,
        choice => choice,
    };
    match algorithm {
        ReduceScatter::Pairwise => Box::pin(pairwise::reduce_scatter(group, send, recv, op, shares)),
        ReduceScatter::Auto | ReduceScatter::Halving => {
            Box::pin(halving::reduce_scatter(group, send, recv, op, shares))
        }
        ReduceScatter::Doubling => Box::pin(async move {
            let whole = group.scratch(send.len());
            short_allreduce(group, send, &whole, op).await?;
            copy(recv, &whole.part(shares.of(group.rank)));
            Ok(())
        }),
    }
}
