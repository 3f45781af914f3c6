//! An all-to-all that first aggregates within each node.
//!
//! The ranks of the team, node after node, are dealt round the ranks of a node. Each of those collects all that its
//! node has for the ranks that it was dealt, and sends each one message.
//!
//! Blocks that are uneven are padded to one length, and those that exceed it go straight to their rank afterwards.
//! An all-to-all within each node, and then one message from each node to each rank. So a rank has as many partners
//! on the network as there are nodes, and every rank of a node does an equal share of the work.

use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};

use super::directory::Nodes;
use super::stages::Stages;
use crate::blocks::Blocks;
use crate::buffers::copy;
use crate::call::Call;
use crate::error::Result;
use crate::message::pairwise;

/// Up to this length, the messages saved cost more than copying a block three more times.
const SHORT: usize = 2 << 10;
/// Beyond this many ranks, a connection between every two costs more than that at any length.
const MANY: usize = 256;
/// Blocks travel in pieces that make up about this much for each rank, which bounds the temporary memory.
const AT_ONCE: usize = 4 << 20;
/// Up to this many ranks, all messages of an uneven all-to-all are under way at once, and nothing is gained by counting.
const FEW: usize = 32;
/// A piece of an uneven block follows the whole block's length.
const PREFIX: usize = size_of::<u64>();

/// Whether blocks of length `each`, if they are even, may gain from aggregation.
pub(super) fn pays(size: usize, each: Option<usize>) -> bool {
    each.map_or(size > FEW, |each| each <= SHORT || size > MANY)
}

/// `None` for `send` works in place.
pub(super) async fn perform(stages: &Stages<'_>, send: Option<&Blocks>, recv: &Blocks) -> Result {
    let (all, source) = (stages.all, send.unwrap_or(recv));
    let pairwise = async |send: Option<&Blocks>, recv: &Blocks| match send {
        Some(send) => pairwise::alltoall(all.across_nodes(), send, recv).await,
        None => pairwise::in_place(all.across_nodes(), recv).await,
    };
    if let Some(each) = recv.each() {
        return in_pieces(stages, source, recv, each).await?.outcome;
    }
    let Some(padded) = agree_on_padding(stages, source).await? else { return pairwise(send, recv).await };
    let Arrivals { long, outcome } = in_pieces(stages, source, recv, padded).await?;
    let only = |blocks: &Blocks, is_kept: &dyn Fn(usize) -> bool| {
        Blocks::Uneven(
            (0..all.size).map(|rank| if is_kept(rank) { blocks.get(rank) } else { Buffer::EMPTY }).collect(),
        )
    };
    let send = send.map(|send| only(send, &|rank| send.len_of(rank) > padded));
    pairwise(send.as_ref(), &only(recv, &|rank| long.binary_search(&rank).is_ok())).await.and(outcome)
}

/// The length to pad the blocks to, unless so many are empty or long that the messages saved would not pay for it.
async fn agree_on_padding(stages: &Stages<'_>, send: &Blocks) -> Result<Option<usize>> {
    let size = stages.all.size;
    let blocks = (0..size).filter(|&rank| send.len_of(rank) > 0).count();
    let [blocks, bytes] = allreduce(stages, Operator::Sum, [blocks, send.total()]).await?;
    let mean = bytes / blocks.max(1);
    let waste = |padded: usize| (size * size).saturating_mul(PREFIX + padded).saturating_sub(bytes);
    let is_worth = |padded| waste(padded) <= bytes + blocks * SHORT;
    if blocks <= size * stages.nodes.leaders.len() || !pays(size, Some(mean)) || !is_worth(mean) {
        return Ok(None);
    }
    let [longest] = allreduce(stages, Operator::Max, [send.longest()]).await?;
    // At most half of the blocks can be longer than twice the mean.
    Ok([longest, 2 * mean, mean].into_iter().find(|&padded| padded <= longest && is_worth(padded)))
}

async fn allreduce<const N: usize>(
    stages: &Stages<'_>,
    operator: Operator,
    own: [usize; N],
) -> Result<[usize; N]> {
    let (words, mut result) = (stages.all.scratch(size_of_val(&own)), own);
    words.unpack(0, bytemuck::cast_slice(&own));
    let op = Reduction::Kernel(Kernel::new(operator, Element::U64).expect("integers have every operator"));
    stages.allreduce(&words, &words, &op).await?;
    words.pack(0, bytemuck::cast_slice_mut(&mut result));
    Ok(result)
}

/// What a rank learns of the uneven blocks that are meant for it.
struct Arrivals {
    /// The ranks whose blocks are too long to have come, in order.
    long: Vec<usize>,
    /// Whether every block fits its room.
    outcome: Result,
}

/// Exchanges the blocks of up to `each` bytes. `send` may be `recv`.
async fn in_pieces(stages: &Stages<'_>, send: &Blocks, recv: &Blocks, each: usize) -> Result<Arrivals> {
    let (piece, prefix) =
        ((AT_ONCE / stages.all.size).max(64), if recv.each().is_some() { 0 } else { PREFIX });
    let mut arrivals = Arrivals { long: Vec::new(), outcome: Ok(()) };
    for start in (0..each.max(1)).step_by(piece) {
        let len = piece.min(each - start);
        // How much of a block of this length travels now.
        let share = |block: usize| if block > each { 0 } else { block.saturating_sub(start).min(len) };
        let load = |rank, slots: &Buffer, at: usize| {
            let (buffer, block) = send.locate(rank);
            slots.unpack(at, &block.len().to_le_bytes()[..prefix]);
            slots.copy_range(at + prefix, buffer, block.end.min(block.start + start), share(block.len()));
        };
        let store = |rank, slots: &Buffer, at: usize| {
            let ((buffer, room), mut sent) = (recv.locate(rank), each.to_le_bytes());
            slots.pack(at, &mut sent[..prefix]);
            let sent = usize::from_le_bytes(sent);
            arrivals.long.extend((sent > each && start == 0).then_some(rank));
            if let Err(error) = stages.all.check_room(rank, sent, room.len()) {
                arrivals.outcome = Err(error);
            } else if share(sent) > 0 {
                buffer.copy_range(room.start + start, slots, at + prefix, share(sent));
            }
        };
        exchange(stages, prefix + len, load, store).await?;
    }
    arrivals.long.sort_unstable();
    Ok(arrivals)
}

/// Sends each rank `len` bytes. `load` and `store` get a rank, and the buffer and offset of its bytes.
async fn exchange(
    stages: &Stages<'_>,
    len: usize,
    load: impl Fn(usize, &Buffer, usize),
    mut store: impl FnMut(usize, &Buffer, usize),
) -> Result {
    let (Nodes { directory, here, index, .. }, all) = (stages.nodes, stages.all);
    // How many ranks each one here is dealt, at most.
    let hand = all.size.div_ceil(here.len());
    let [first, second] = [(); 2].map(|()| all.scratch(here.len() * hand * len));
    // SAFETY: scratch memory has no gaps. Padding must not carry old contents of the heap to other hosts.
    unsafe { first.base().write_bytes(0, first.len()) };
    for (place, rank) in directory.ranks().enumerate() {
        load(rank, &first, (place % here.len() * hand + place / here.len()) * len);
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
        store(rank, &second, place * len);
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
