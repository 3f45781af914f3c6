//! Pairwise exchange: at step `k`, every rank sends its block to the rank `k` places after it.
//!
//! Any number of ranks and any blocks. Empty blocks of the `v` and `w` forms cost no message, unless
//! `coll_check` is set.
//! `p - 1` messages and `b (p - 1)` bytes, with a window of steps under way at once.

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::{Blocks, Shares};
use crate::buffers::{combine, copy};
use crate::error::Result;
use crate::order::Tree;
use crate::subgroup::Subgroup;

/// Enough steps to keep a network busy, and few enough that no rank is flooded.
const WINDOW: usize = 32;

pub(crate) async fn alltoall(group: Subgroup<'_>, send: &Blocks, recv: &Blocks) -> Result {
    copy(&recv.get(group.rank), &send.get(group.rank));
    steps(group, 1, group.size, send, recv).await
}

/// Every rank collects all operands of its own share, and combines them.
pub(super) async fn reduce_scatter(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    shares: &Shares,
) -> Result {
    let each = shares.of(group.rank).len();
    let scratch = group.scratch(group.size * each);
    let operand = |rank| scratch.slice(rank * each, each);
    // Both ends must agree whether an empty block takes a message.
    let operands = match shares {
        Shares::Even(_) => Blocks::Even { all: Buffer::clone(&scratch), each },
        Shares::Uneven(_) => Blocks::Uneven((0..group.size).map(operand).collect()),
    };
    alltoall(group, &shares.divide(send, group.size), &operands).await?;
    let mut joins = Tree::new(group.size).joins().peekable();
    while let Some((left, right)) = joins.next() {
        if joins.peek().is_none() {
            combine(op, &recv.slice(0, each), &operand(left), &operand(right));
            return Ok(());
        }
        combine(op, &operand(left), &operand(left), &operand(right));
    }
    // A rank that is alone.
    copy(recv, &operand(0));
    Ok(())
}

/// Between two groups, the smaller of which is taken to have absent ranks at its end.
pub(crate) async fn across(remote: Subgroup<'_>, send: &Blocks, recv: &Blocks) -> Result {
    steps(remote, 0, remote.size.max(remote.roster.members.len()), send, recv).await
}

async fn steps(group: Subgroup<'_>, first: usize, ring: usize, send: &Blocks, recv: &Blocks) -> Result {
    for start in (first..ring).step_by(WINDOW) {
        let window = start..ring.min(start + WINDOW);
        let mut batch = group.batch();
        for from in window.clone().map(|step| (group.rank + ring - step) % ring) {
            if let Some(block) = travelling(group, recv, from) {
                batch.recv(from, &block);
            }
        }
        for to in window.map(|step| (group.rank + step) % ring) {
            if let Some(block) = travelling(group, send, to) {
                batch.send(to, &block);
            }
        }
        batch.finish().await?;
    }
    Ok(())
}

/// Swaps blocks with one rank at a time, so that only one needs a copy: at step `k`, ranks that add up to `k`.
pub(crate) async fn in_place(group: Subgroup<'_>, blocks: &Blocks) -> Result {
    let scratch = group.scratch(blocks.longest());
    for other in (0..group.size).map(|step| (step + group.size - group.rank) % group.size) {
        if let Some(block) = travelling(group, blocks, other).filter(|_| other != group.rank) {
            copy(&scratch, &block);
            group.sendrecv(other, &scratch.slice(0, block.len()), other, &block).await?;
        }
    }
    Ok(())
}

/// The block of `rank`, if it takes a message.
fn travelling(group: Subgroup<'_>, blocks: &Blocks, rank: usize) -> Option<Buffer> {
    let travels = || blocks.len_of(rank) > 0 || blocks.each().is_some() || group.settings().check;
    (rank < group.size && travels()).then(|| blocks.get(rank))
}
