//! The algorithms across nodes: their results, and the messages that they send.

use dunlin_datatype::Buffer;
use dunlin_engine::Host;

use super::case::{Case, Op};
use super::cluster::Cluster;
use super::{ANY_BRACKETS, EXACT, compare};
use crate::{Blocks, Call, Kind};

const CASE: Case =
    Case { kind: Kind::Allreduce, count: 1, root: 0, in_place: false, gaps: false, op: Op::Sum };

fn in_memory(nodes: impl IntoIterator<Item = usize>) -> Cluster {
    Cluster::new(nodes).with(|settings| settings.shared_after = 0)
}

#[test]
fn an_aggregated_alltoall_matches_the_model() {
    let layouts: [&[usize]; 5] =
        [&[0, 0, 1, 1], &[0, 1, 2, 0, 1, 2], &[0, 0, 0, 0, 1, 2, 2], &[0, 1, 1, 0, 1], &[0, 1, 2, 3, 3]];
    for nodes in layouts {
        compare(in_memory(nodes.iter().copied()), &[Kind::Alltoall], &[0, 1, 250], EXACT);
        compare(Cluster::new(nodes.iter().copied()), &[Kind::Alltoall], &[3], EXACT);
    }
    compare(in_memory((0..40).map(|rank| rank / 4)), &[Kind::Alltoall], &[2], EXACT);
}

#[test]
fn an_allreduce_over_several_leaders_matches_the_model() {
    compare(in_memory([0, 0, 1, 1, 1, 2, 2]), &[Kind::Allreduce], &[16_400, 41_000], [Op::Sum; 2]);
    compare(Cluster::new([0, 1, 1]), &[Kind::Allreduce], &[17_000], [Op::Sum; 2]);
}

#[test]
fn a_gather_tree_carries_short_and_long_blocks() {
    let kinds = [Kind::Gather, Kind::Gatherv, Kind::Scatter, Kind::Scatterv];
    compare(Cluster::new(0..19), &kinds, &[0, 400, 700], EXACT);
}

#[test]
fn a_high_radix_keeps_the_brackets() {
    for size in (2..=18).chain([37, 64]) {
        compare(
            Cluster::new(0..size),
            &[Kind::Barrier, Kind::Bcast, Kind::Allreduce, Kind::ReduceScatter],
            &[2],
            EXACT,
        );
    }
}

#[test]
fn a_reproducible_sum_has_the_same_bits_however_the_ranks_are_placed() {
    let layouts: [fn(usize) -> usize; 4] = [|rank| rank / 4, |rank| rank % 3, |rank| rank / 5, |rank| rank];
    for (size, layout) in [11, 16].into_iter().flat_map(|size| layouts.map(|layout| (size, layout))) {
        let cluster = in_memory((0..size).map(layout)).with(|settings| settings.reproducible = true);
        compare(cluster, &[Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter], &[3], [Op::FloatSum; 2]);
    }
    let cluster = Cluster::new(0..3).with(|settings| settings.reproducible = true);
    compare(cluster, &[Kind::Allreduce], &[13_000], [Op::FloatSum; 2]);
    compare(in_memory((0..16).map(|rank| rank / 4)), &[Kind::Allreduce], &[3, 17_000], [Op::FloatSum; 2]);
    compare(in_memory((0..6).map(|rank| rank / 3)), &[Kind::Scan], &[3], ANY_BRACKETS);
}

/// The packets and bytes that each rank sends, and the packets that it receives, once the team has its shared memory.
fn traffic(cluster: Cluster, case: Case) -> Vec<[u64; 3]> {
    cluster.run(async |process, team| {
        let counts = || {
            process.with(|engine| {
                let counters = engine.counters();
                [counters.packets_sent, counters.bytes_sent, counters.packets_received]
            })
        };
        process.perform(&team, &Call::Barrier).await.unwrap();
        process.rank.compute(50).await;
        let (before, trial) = (counts(), case.at(&team));
        process.perform(&team, &trial.call).await.unwrap();
        trial.verify();
        std::array::from_fn(|index| counts()[index] - before[index])
    })
}

#[test]
fn in_an_alltoall_a_rank_sends_one_message_to_each_other_node() {
    let counts =
        traffic(in_memory((0..48).map(|rank| rank / 8)), Case { kind: Kind::Alltoall, count: 16, ..CASE });
    assert!(counts.iter().all(|&[sent, bytes, _]| (sent, bytes) == (5, 40 * 128)), "{counts:?}");
}

/// Performs and verifies an alltoallv of 36 ranks. `len` takes the sender and the receiver, and `spare` is added to every
/// room. Gives the packets that each rank sent, unless it failed.
fn alltoallv(
    node: fn(usize) -> usize,
    in_place: bool,
    len: fn(usize, usize) -> usize,
    spare: isize,
) -> Vec<Option<u64>> {
    let block = |from, to| (0..len(from, to)).map(|at| (at + 7 * from + 3 * to) as u8).collect::<Vec<_>>();
    // SAFETY: the vectors outlast the call.
    let lend = |block: &mut Vec<u8>| unsafe { Buffer::bytes(block.as_mut_ptr(), block.len()) };
    in_memory((0..36).map(node)).run(async |process, team| {
        let (me, packets) = (team.rank(), || process.with(|engine| engine.counters().packets_sent));
        let mut sent: Vec<_> = (0..36).map(|to| block(me, to)).collect();
        let room = |from| vec![0; len(from, me).saturating_add_signed(if from == me { 0 } else { spare })];
        let mut got: Vec<_> = if in_place { sent.clone() } else { (0..36).map(room).collect() };
        let [send, recv] =
            [&mut sent, &mut got].map(|all| Blocks::Uneven(all.iter_mut().map(lend).collect()));
        process.perform(&team, &Call::Barrier).await.unwrap();
        process.rank.compute(50).await;
        let before = packets();
        process.perform(&team, &Call::Alltoall { send: (!in_place).then_some(send), recv }).await.ok()?;
        for (from, got) in got.iter().enumerate() {
            let (data, rest) = got.split_at(len(from, me));
            assert!(data == block(from, me) && rest.iter().all(|&byte| byte == 0), "{from} to {me}");
        }
        Some(packets() - before)
    })
}

#[test]
fn a_dense_alltoallv_is_aggregated_and_a_sparse_one_is_not() {
    let node = |rank| rank / 12;
    let dense = alltoallv(node, false, |from, to| (from + 5 * to) % 90, 3);
    let sparse = alltoallv(node, false, |from, to| usize::from(to == (from + 1) % 36) * 100, 0);
    // The leaders also send the packets of the allreduces.
    for rank in 0..36 {
        let counts = [dense[rank].unwrap(), sparse[rank].unwrap()];
        assert!(
            if rank % 12 == 0 { counts <= [6, 3] } else { counts[0] == 2 && counts[1] <= 1 },
            "{rank}: {counts:?}"
        );
    }
}

#[test]
fn an_aggregated_alltoallv_carries_long_blocks_and_refuses_truncation() {
    let skewed = |from, to| if (from + to) % 36 == 5 { 9000 } else { (from + to) % 11 };
    for in_place in [false, true] {
        let counts = alltoallv(|rank| rank % 5 / 2, in_place, skewed, 0);
        assert!(counts.iter().all(|sent| sent.unwrap() < 20), "{counts:?}");
    }
    assert_eq!(alltoallv(|rank| rank / 12, false, |_, _| 8, -1), [None; 36]);
}

#[test]
fn several_leaders_share_the_traffic_of_a_long_allreduce() {
    let len = 256 << 10;
    let counts = traffic(in_memory((0..8).map(|rank| rank / 4)), Case { count: len / 8, ..CASE });
    assert!(counts.iter().all(|&[_, bytes, _]| bytes as usize == len / 4), "{counts:?}");
}

#[test]
fn the_root_of_a_gatherv_receives_a_few_messages() {
    let counts = traffic(Cluster::new(0..128), Case { kind: Kind::Gatherv, count: 2, ..CASE });
    assert!(counts.iter().all(|&[sent, ..]| sent <= 1), "{counts:?}");
    assert!(counts[0][2] <= 15, "{:?}", counts[0]);
}
