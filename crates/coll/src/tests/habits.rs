//! Ranks that describe the same data differently, and receivers with more room than data.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Reduction, UserFunction};
use dunlin_params::settings::coll::{Allreduce, Gather, SharedReduce};

use super::cluster::Cluster;
use super::{on_caches, one_node};
use crate::{Blocks, Call, Kind, Root, Shares};

/// # Safety
/// `data` outlasts the buffer.
unsafe fn buffer_of(data: &mut [u8]) -> Buffer {
    // SAFETY: the caller's promise.
    unsafe { Buffer::bytes(data.as_mut_ptr(), data.len()) }
}

/// Adds bytes, and insists on whole items.
struct ItemSum(usize);

impl UserFunction for ItemSum {
    unsafe fn apply(&self, out: *mut u8, a: *const u8, b: *const u8, len: usize) {
        assert!(len.is_multiple_of(self.0), "{len} bytes are not whole items of {}", self.0);
        // SAFETY: the caller's promise.
        (0..len).for_each(|at| unsafe { *out.add(at) = (*a.add(at)).wrapping_add(*b.add(at)) });
    }
}

#[test]
fn ranks_may_give_an_operator_items_of_different_sizes() {
    const UNITS: [usize; 3] = [8, 24, 20];
    let clusters = [
        one_node(2),
        one_node(3),
        one_node(4).with(|settings| settings.shared_reduce = SharedReduce::Sliced),
        one_node(5).with(|settings| settings.shared_teams = 0),
        one_node(3).with(|settings| settings.allreduce = Allreduce::Ring),
        on_caches(18, |rank| [rank / 4, 0, rank / 12]),
        Cluster::new([0, 0, 1, 1, 1]).with(|settings| settings.shared_after = 0),
    ];
    for cluster in clusters {
        let size = cluster.nodes.len();
        cluster.run(async |process, team| {
            let (me, unit) = (team.rank(), UNITS[team.rank() % 3]);
            let op = || Reduction::User { function: Arc::new(ItemSum(unit)), unit, commutes: true };
            for share in [120, 1200, 120 * (1100 / size / size.div_ceil(6))] {
                let len = share * size;
                let sum = |ranks: usize, at: usize| {
                    (0..ranks).fold(0u8, |sum, rank| sum.wrapping_add((at / 7 + rank) as u8))
                };
                for kind in [Kind::Allreduce, Kind::Reduce, Kind::ReduceScatter, Kind::Scan] {
                    let (mut mine, mut result) =
                        ((0..len).map(|at| (at / 7 + me) as u8).collect::<Vec<_>>(), vec![0; len]);
                    // SAFETY: the vectors outlast the call.
                    let (send, recv, op) = unsafe { (buffer_of(&mut mine), buffer_of(&mut result), op()) };
                    let (call, ranks, range) = match kind {
                        Kind::Allreduce => (Call::Allreduce { send, recv, op }, size, 0..len),
                        Kind::Reduce => (
                            Call::Reduce { send, recv, op, root: Root::Rank(1) },
                            size,
                            0..len * usize::from(me == 1),
                        ),
                        Kind::Scan => (Call::Scan { send, recv, op, inclusive: true }, me + 1, 0..len),
                        _ => {
                            let (recv, shares) = (recv.prefix(share), Shares::Even(share));
                            (
                                Call::ReduceScatter { send, recv, op, shares },
                                size,
                                me * share..(me + 1) * share,
                            )
                        }
                    };
                    process.perform(&team, &call).await.unwrap();
                    let wrong = range.zip(&result).position(|(at, &byte)| byte != sum(ranks, at));
                    assert_eq!(wrong, None, "{kind} of {len} bytes at rank {me} of {size}");
                }
            }
        });
    }
}

#[test]
fn a_receiver_may_have_more_room_than_data() {
    const UNSET: u8 = 0xff;
    let clusters = [
        one_node(2),
        one_node(3),
        one_node(12),
        one_node(3).with(|settings| settings.shared_teams = 0),
        one_node(5).with(|settings| settings.gather = Gather::Binomial),
        Cluster::new((0..12).map(|rank| rank / 3)),
    ];
    let kinds = [
        Kind::Gather,
        Kind::Gatherv,
        Kind::Scatter,
        Kind::Scatterv,
        Kind::Allgather,
        Kind::Alltoall,
        Kind::Neighbors,
    ];
    for cluster in clusters {
        cluster.run(async |process, team| {
            let (me, size, root) = (team.rank(), team.size(), Root::Rank(1));
            let lengths = [(0, 8), (3, 64), (3, 70_000), (66_000, 70_000)];
            for (kind, (len, room)) in
                kinds.into_iter().flat_map(|kind| lengths.map(|lengths| (kind, lengths)))
            {
                if len == 0 && kind == Kind::Alltoall || room > 64 && size > 5 && !kind.is_rooted() {
                    continue;
                }
                let (mut mine, mut all) = (vec![me as u8; len * size], vec![UNSET; room * size]);
                // SAFETY: the vectors outlast the call.
                let (send, recv) = unsafe { (buffer_of(&mut mine), buffer_of(&mut all)) };
                let blocks = |all: &Buffer, each| match kind {
                    Kind::Gatherv | Kind::Scatterv => {
                        Blocks::Uneven((0..size).map(|rank| all.slice(rank * each, each)).collect())
                    }
                    _ => Blocks::Even { all: all.clone(), each },
                };
                let (block, own_room, before) = (send.prefix(len), recv.prefix(room), (me + size - 1) % size);
                let (call, sources) = match kind {
                    Kind::Gather | Kind::Gatherv => (
                        Call::Gather { send: Some(block), recv: blocks(&recv, room), root },
                        0..size * usize::from(me == 1),
                    ),
                    Kind::Scatter | Kind::Scatterv => {
                        (Call::Scatter { send: blocks(&send, len), recv: Some(own_room), root }, 1..2)
                    }
                    Kind::Allgather => {
                        (Call::Allgather { send: Some(block), recv: blocks(&recv, room) }, 0..size)
                    }
                    Kind::Alltoall => (
                        Call::Alltoall { send: Some(blocks(&send, len)), recv: blocks(&recv, room) },
                        0..size,
                    ),
                    _ => (
                        Call::Neighbors {
                            sends: vec![((me + 1) % size, block)],
                            recvs: vec![(before, own_room)],
                        },
                        before..before + 1,
                    ),
                };
                process.perform(&team, &call).await.unwrap();
                for (source, got) in sources.zip(all.chunks(room)) {
                    let is_right =
                        got[..len] == vec![source as u8; len] && got[len..] == vec![UNSET; room - len];
                    assert!(
                        is_right,
                        "{kind} of {len} bytes into {room}, from rank {source} to rank {me} of {size}"
                    );
                }
            }
        });
    }
}
