//! Rings: in each round, every rank passes one block to the next.
//!
//! Any number of ranks; the allreduce needs an operator that commutes.
//! `p - 1` rounds and `n (p - 1) / p` bytes for an allgather, and twice both for an allreduce.

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::{Blocks, Shares};
use crate::buffers::{Cut, combine, copy};
use crate::error::Result;
use crate::subgroup::Subgroup;

/// Completes `blocks`, of which this rank has its own.
pub(super) async fn allgather(group: Subgroup<'_>, blocks: &Blocks) -> Result {
    for round in 1..group.size {
        let (send, recv) = (blocks.get(group.before(round - 1)), blocks.get(group.before(round)));
        group.sendrecv(group.after(1), &send, group.before(1), &recv).await?;
    }
    Ok(())
}

/// Each block goes once around, gathering operands, and ends at its own rank.
pub(super) async fn allreduce(group: Subgroup<'_>, send: &Buffer, recv: &Buffer, op: &Reduction) -> Result {
    let shares = Shares::balanced(send.len(), group.grain, group.size);
    let scratch = group.scratch(shares.longest());
    let mut partial = send.part(shares.of(group.before(1)));
    for round in 1..group.size {
        let block = shares.of(group.before(round + 1));
        let incoming = scratch.slice(0, block.len());
        group.sendrecv(group.after(1), &partial, group.before(1), &incoming).await?;
        partial = recv.part(block.clone());
        combine(op, &partial, &incoming, &send.part(block));
    }
    let blocks = shares.divide(recv, group.size);
    copy(&blocks.get(group.rank), &partial);
    allgather(group, &blocks).await
}
