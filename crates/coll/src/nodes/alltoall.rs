//! An all-to-all that first aggregates within each node.
//!
//! The ranks of the team, node after node, are dealt round the ranks of a node. Each of those collects all that its
//! node has for the ranks that it was dealt, and sends each one message.
//!
//! Even blocks.
//! An all-to-all within each node, and then one message from each node to each rank. So a rank has as many partners
//! on the network as there are nodes, and every rank of a node does an equal share of the work.

use std::ops::Range;

use dunlin_datatype::Buffer;

use super::directory::Nodes;
use super::stages::Stages;
use crate::blocks::Blocks;
use crate::buffers::{Cut, copy};
use crate::call::Call;
use crate::error::Result;

/// Up to this length, the messages saved cost more than copying a block three more times.
const SHORT: usize = 2 << 10;
/// Beyond this many ranks, a connection between every two costs more than that at any length.
const MANY: usize = 256;
/// Blocks travel in pieces that make up about this much for each rank, which bounds the temporary memory.
const AT_ONCE: usize = 4 << 20;

pub(super) fn pays(size: usize, each: usize) -> bool {
    each <= SHORT || size > MANY
}

/// `send` may be `recv`.
pub(super) async fn perform(stages: &Stages<'_>, send: &Blocks, recv: &Blocks) -> Result {
    let (each, piece) = (recv.len_of(0), (AT_ONCE / stages.all.size).max(64));
    for start in (0..each.max(1)).step_by(piece) {
        exchange(stages, send, recv, start..each.min(start + piece)).await?;
    }
    Ok(())
}

/// Exchanges `range` of every block.
async fn exchange(stages: &Stages<'_>, send: &Blocks, recv: &Blocks, range: Range<usize>) -> Result {
    let (Nodes { directory, here, index, .. }, all, len) = (stages.nodes, stages.all, range.len());
    // How many ranks each one here is dealt, at most.
    let hand = all.size.div_ceil(here.len());
    let [first, second] = [(); 2].map(|()| all.scratch(here.len() * hand * len));
    for (place, rank) in directory.ranks().enumerate() {
        let (buffer, block) = send.locate(rank);
        first.copy_range(
            (place % here.len() * hand + place / here.len()) * len,
            buffer,
            block.start + range.start,
            len,
        );
    }
    let by_rank = |all: &Buffer| Blocks::Even { all: all.clone(), each: hand * len };
    stages.on_node(Call::Alltoall { send: Some(by_rank(&first)), recv: by_rank(&second) }).await?;
    for (source, dealt) in (0..here.len()).flat_map(|source| (0..hand).map(move |dealt| (source, dealt))) {
        first.copy_range((dealt * here.len() + source) * len, &second, (source * hand + dealt) * len, len);
    }

    let outgoing = Blocks::Even { all: first.clone(), each: here.len() * len };
    if stages.nodes.is_even(all.size) {
        let recv = Blocks::Even { all: second.clone(), each: here.len() * len };
        stages
            .across(&directory.one_of_each(|_| *index), &Call::Alltoall { send: Some(outgoing), recv })
            .await?;
    } else {
        between_uneven_nodes(stages, &outgoing, &second, len).await?;
    }
    for (place, rank) in directory.ranks().enumerate() {
        let (buffer, block) = recv.locate(rank);
        buffer.copy_range(block.start + range.start, &second, place * len, len);
    }
    Ok(())
}

/// Sends each rank that this one was dealt its block of `outgoing`. `incoming` gets `len` bytes of each rank, node
/// after node.
async fn between_uneven_nodes(
    stages: &Stages<'_>,
    outgoing: &Blocks,
    incoming: &Buffer,
    len: usize,
) -> Result {
    let (Nodes { directory, node, here, index, .. }, all) = (stages.nodes, stages.all);
    let own_place = directory.span(*node).start + index;
    let from = |node| incoming.slice(directory.span(node).start * len, directory.span(node).len() * len);
    let mut batch = all.batch();
    for (node, source) in directory.one_of_each(|ranks| own_place % ranks).into_iter().enumerate() {
        if source as usize != all.rank {
            batch.recv(source as usize, &from(node));
        }
    }
    for (dealt, rank) in directory.ranks().skip(*index).step_by(here.len()).enumerate() {
        if rank == all.rank {
            copy(&from(*node), &outgoing.get(dealt));
        } else {
            batch.send(rank, &outgoing.get(dealt));
        }
    }
    batch.finish().await
}
