//! The algorithms across nodes: their results, and the messages that they send.

use dunlin_engine::Host;

use super::case::{Case, Op};
use super::cluster::Cluster;
use super::{ANY_BRACKETS, EXACT, compare};
use crate::Kind;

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
        process.perform(&team, &crate::Call::Barrier).await.unwrap();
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
