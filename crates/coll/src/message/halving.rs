//! Recursive halving: in each round a rank gives half of its part of the vector to a partner, and combines
//! the other half. The pieces of the result are then gathered; for an allreduce that is Rabenseifner's algorithm.
//!
//! Any number of ranks and any operator.
//! `log p` rounds and `n` bytes to reduce, and the same to gather. Unless `p` is a power of two, each of the
//! two takes one more round of `n` bytes.

use std::ops::Range;

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::Shares;
use crate::buffers::{Cut, combine, copy, merge};
use crate::error::Result;
use crate::order::{Tree, powers};
use crate::subgroup::Subgroup;

/// Which leaf of the [`Tree`] holds which bytes.
#[derive(Clone, Copy)]
struct Division {
    tree: Tree,
    len: usize,
    grain: usize,
}

impl Division {
    fn new(group: Subgroup<'_>, vector: &Buffer) -> Self {
        Self { tree: Tree::new(group.size), len: vector.len(), grain: group.grain }
    }

    /// The bytes of `leaf` once subtrees are `width` leaves wide.
    fn held(self, leaf: usize, width: usize) -> Range<usize> {
        powers(width).fold(0..self.len, |Range { start, end }, bit| {
            let middle = start + (end - start).div_ceil(self.grain) / 2 * self.grain;
            if leaf & bit == 0 { start..middle } else { middle..end }
        })
    }

    /// The bytes of the result that `rank` ends up with, if it takes part.
    fn result_of(self, rank: usize) -> Option<Range<usize>> {
        let leaf = self.tree.leaf_of(rank);
        (self.tree.first(leaf) == rank).then(|| self.held(leaf, self.tree.leaves))
    }

    /// Leaves this rank's piece of the result at its place in `work`, which may be `send`.
    async fn reduce(self, group: Subgroup<'_>, send: &Buffer, work: &Buffer, op: &Reduction) -> Result {
        let twin = self.tree.twin(group.rank);
        if let Some(twin) = twin.filter(|&twin| twin < group.rank) {
            return group.send(twin, send).await;
        }
        let scratch = group.scratch(if twin.is_some() { self.len } else { self.len / 2 + self.grain });
        let mut partial = send;
        if let Some(twin) = twin {
            group.recv(twin, &scratch).await?;
            combine(op, work, send, &scratch);
            partial = work;
        }
        let leaf = self.tree.leaf_of(group.rank);
        for bit in powers(self.tree.leaves) {
            let (kept, given) = (self.held(leaf, 2 * bit), self.held(leaf ^ bit, 2 * bit));
            let (other, incoming) = (self.tree.first(leaf ^ bit), scratch.slice(0, kept.len()));
            group.sendrecv(other, &partial.part(given), other, &incoming).await?;
            merge(op, &work.part(kept.clone()), &partial.part(kept), &incoming, other < group.rank);
            partial = work;
        }
        copy(work, partial);
        Ok(())
    }

    /// Sends the pieces in `work` to the ranks that want them; this rank's share goes to `recv`.
    async fn deliver(
        self,
        group: Subgroup<'_>,
        work: &Buffer,
        recv: &Buffer,
        share_of: impl Fn(usize) -> Range<usize>,
    ) -> Result {
        let overlap = |share: &Range<usize>, piece: Option<Range<usize>>| {
            piece
                .map(|piece| share.start.max(piece.start)..share.end.min(piece.end))
                .filter(|r| !r.is_empty())
        };
        let (share, piece) = (share_of(group.rank), self.result_of(group.rank));
        let mut batch = group.batch();
        for rank in 0..group.size {
            if let Some(bytes) = overlap(&share, self.result_of(rank)) {
                let place = recv.slice(bytes.start - share.start, bytes.len());
                if rank == group.rank {
                    copy(&place, &work.part(bytes));
                } else {
                    batch.recv(rank, &place);
                }
            }
            if let Some(bytes) = overlap(&share_of(rank), piece.clone()).filter(|_| rank != group.rank) {
                batch.send(rank, &work.part(bytes));
            }
        }
        batch.finish().await
    }
}

pub(super) async fn allreduce(group: Subgroup<'_>, send: &Buffer, recv: &Buffer, op: &Reduction) -> Result {
    let division = Division::new(group, send);
    division.reduce(group, send, recv, op).await?;
    let tree = division.tree;
    let twin = tree.twin(group.rank);
    if let Some(twin) = twin.filter(|&twin| twin < group.rank) {
        return group.recv(twin, recv).await;
    }
    let leaf = tree.leaf_of(group.rank);
    for bit in powers(tree.leaves).rev() {
        let [ours, theirs] = [leaf, leaf ^ bit].map(|leaf| recv.part(division.held(leaf, 2 * bit)));
        group.sendrecv(tree.first(leaf ^ bit), &ours, tree.first(leaf ^ bit), &theirs).await?;
    }
    match twin {
        Some(twin) => group.send(twin, recv).await,
        None => Ok(()),
    }
}

pub(super) async fn reduce(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    root: usize,
) -> Result {
    let division = Division::new(group, send);
    let scratch = group.scratch(if group.rank == root { 0 } else { send.len() });
    let work = if group.rank == root { recv } else { &*scratch };
    division.reduce(group, send, work, op).await?;
    division.deliver(group, work, recv, |rank| 0..if rank == root { send.len() } else { 0 }).await
}

pub(super) async fn reduce_scatter(
    group: Subgroup<'_>,
    send: &Buffer,
    recv: &Buffer,
    op: &Reduction,
    shares: &Shares,
) -> Result {
    let division = Division::new(group, send);
    let work = group.scratch(send.len());
    division.reduce(group, send, &work, op).await?;
    division.deliver(group, &work, recv, |rank| shares.of(rank)).await
}
