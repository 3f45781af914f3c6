//! Recursive doubling: in round `k`, ranks whose numbers differ in bit `k` exchange whole vectors.
//!
//! Any number of ranks and any operator.
//! `log p` rounds of `n` bytes; an allreduce takes one more unless `p` is a power of two. With a radix `k`, an
//! allreduce takes `log p / log k` rounds of `k - 1` messages.

use dunlin_datatype::{Buffer, Reduction};

use crate::buffers::{combine, copy, merge};
use crate::error::Result;
use crate::order::{Tree, powers};
use crate::subgroup::Subgroup;

/// Climbs the [`Tree`] on every leaf at once. The second rank of a leaf sits out. A round joins `radix` subtrees,
/// which is a power of two.
pub(super) async fn allreduce(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    radix: usize,
) -> Result {
    let (tree, len) = (Tree::new(group.size), send.len());
    let (twin, leaf) = (tree.twin(group.rank), tree.leaf_of(group.rank));
    if let Some(twin) = twin.filter(|&twin| twin < group.rank) {
        group.send(twin, send).await?;
        return group.recv(twin, recv).await;
    }
    let scratch = group.scratch((radix - 1) * len);
    // From the subtree whose number differs from that of this rank's in `bits`.
    let incoming = |bits: usize| scratch.slice((bits - 1) * len, len);
    let mut partial = send;
    if let Some(twin) = twin {
        group.recv(twin, &incoming(1)).await?;
        combine(op, recv, send, &incoming(1));
        partial = recv;
    }
    for width in powers(tree.leaves).step_by(radix.ilog2() as usize) {
        let subtrees = radix.min(tree.leaves / width);
        let mut batch = group.batch();
        for (bits, other) in (1..subtrees).map(|bits| (bits, tree.first(leaf ^ (bits * width)))) {
            batch.send(other, partial).recv(other, &incoming(bits));
        }
        batch.finish().await?;
        for bit in powers(subtrees) {
            let lower = leaf & (bit * width) != 0;
            merge(op, recv, partial, &incoming(bit), lower);
            for bits in (2 * bit..subtrees).step_by(2 * bit) {
                merge(op, &incoming(bits), &incoming(bits), &incoming(bits + bit), lower);
            }
            partial = recv;
        }
    }
    copy(recv, partial);
    match twin {
        Some(twin) => group.send(twin, recv).await,
        None => Ok(()),
    }
}

/// Each rank keeps the total of its aligned run of ranks, and puts each lower run before its result.
pub(super) async fn scan(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    inclusive: bool,
) -> Result {
    let (merged, incoming) = (group.scratch(send.len()), group.scratch(send.len()));
    let (mut total, mut result) = (send, inclusive.then_some(send));
    for bit in powers(group.size).filter(|bit| group.rank ^ bit < group.size) {
        let other = group.rank ^ bit;
        // A run that reaches the last rank comes before no other, so nobody needs its total.
        if group.rank | (2 * bit - 1) < group.size - 1 {
            group.sendrecv(other, total, other, &incoming).await?;
            merge(op, &merged, total, &incoming, other < group.rank);
            total = &merged;
        } else if other < group.rank {
            group.recv(other, &incoming).await?;
        } else {
            group.send(other, total).await?;
        }
        if other < group.rank {
            match result.replace(recv) {
                Some(later) => combine(op, recv, &incoming, later),
                None => copy(recv, &incoming),
            }
        }
    }
    result.inspect(|result| copy(recv, result));
    Ok(())
}
