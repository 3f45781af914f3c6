//! Binomial trees: each round doubles the ranks that have the data, or halves those that still give it.
//!
//! Any number of ranks and any operator.
//! `log p` rounds, and the root moves `n log p` bytes. A barrier or broadcast may have a radix `k` above 2: it then takes
//! `log p / log k` rounds, in each of which the root sends `k - 1` messages.

use std::ops::Range;

use dunlin_datatype::{Buffer, Reduction};

use super::knomial::Position;
use crate::blocks::Shares;
use crate::buffers::{Cut, copy, merge};
use crate::error::Result;
use crate::order::Tree;
use crate::subgroup::Subgroup;

pub(super) async fn barrier(group: Subgroup<'_>, radix: usize) -> Result {
    let position = Position::new(group, 0, radix);
    let mut batch = group.batch();
    for (child, _) in position.children() {
        batch.recv(child, &Buffer::EMPTY);
    }
    batch.finish().await?;
    if let Some(parent) = position.parent() {
        group.send(parent, &Buffer::EMPTY).await?;
    }
    down(group, position, |_| Buffer::EMPTY).await
}

pub(super) async fn bcast(group: Subgroup<'_>, buffer: &Buffer, root: usize, radix: usize) -> Result {
    down(group, Position::new(group, root, radix), |_| buffer.clone()).await
}

/// Gives each rank its piece of the root's `buffer`, in place. The root has the first piece.
pub(super) async fn spread(group: Subgroup<'_>, buffer: &Buffer, pieces: &Shares, root: usize) -> Result {
    let of = |places: Range<usize>| buffer.part(pieces.of(places.start).start..pieces.of(places.end - 1).end);
    down(group, Position::new(group, root, 2), of).await
}

/// Passes data down; `of` gives the data of a subtree.
async fn down(group: Subgroup<'_>, position: Position, of: impl Fn(Range<usize>) -> Buffer) -> Result {
    if let Some(parent) = position.parent() {
        group.recv(parent, &of(position.subtree())).await?;
    }
    let mut batch = group.batch();
    for (child, subtree) in position.children().rev() {
        batch.send(child, &of(subtree));
    }
    batch.finish().await
}

/// Climbs the [`Tree`]. Each subtree's result is held by its first rank, or by the root if that is in it.
pub(super) async fn reduce(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: usize,
) -> Result {
    let holder = |ranks: &Range<usize>| if ranks.contains(&root) { root } else { ranks.start };
    let mut scratch = None;
    let mut partial = send.clone();
    for (ours, theirs) in Tree::new(group.size).path(group.rank) {
        let (other, lower) = (holder(&theirs), theirs.start < ours.start);
        if group.rank != root && (other == root || lower) {
            return group.send(other, &partial).await;
        }
        let len = send.len();
        let scratch =
            scratch.get_or_insert_with(|| group.scratch(if group.rank == root { len } else { 2 * len }));
        let incoming = scratch.slice(0, len);
        let result = if group.rank == root { recv.clone() } else { scratch.slice(len, len) };
        group.recv(other, &incoming).await?;
        merge(op, &result, &partial, &incoming, lower);
        partial = result;
    }
    copy(recv, &partial);
    Ok(())
}
