//! The algorithms on the simulator.

mod case;
mod cluster;
mod costs;
mod habits;
mod large_nodes;
mod loom;
mod machine;
mod many_nodes;
mod protocol;
mod targets;

use dunlin_engine::sim::Weather;
use dunlin_params::settings::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Coll, Gather, Reduce, ReduceScatter, SharedReduce,
};

use self::case::{Case, Op};
use self::cluster::Cluster;
use crate::Kind::{self, *};
use crate::shared::Domains;

const MOVES: [Kind; 10] = [
    Kind::Barrier,
    Kind::Bcast,
    Kind::Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Kind::Allgather,
    Allgatherv,
    Kind::Alltoall,
    Alltoallv,
];
const REDUCTIONS: [Kind; 5] = [Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter, Scan, Exscan];
/// Operators whose result depends on the order of the operands, and on the brackets.
const EXACT: [Op; 2] = [Op::Compose, Op::FloatSum];
/// Across nodes, only the order of an operator that does not commute is fixed.
const ANY_BRACKETS: [Op; 2] = [Op::Compose, Op::Sum];

fn sizes() -> impl Iterator<Item = usize> {
    (1..=17).chain([64, 257])
}

/// Compares `kinds` with the model, for blocks of `counts` words, in place and not, with varying roots.
fn compare(cluster: Cluster, kinds: &[Kind], counts: &[usize], ops: [Op; 2]) {
    let size = cluster.nodes.len();
    let mut cases = Vec::new();
    for (&kind, &count) in kinds.iter().flat_map(|kind| counts.iter().map(move |count| (kind, count))) {
        // Large jobs take one of the four variants for each count, and others for the next.
        for _ in 0..if size > 17 || count > 1000 { 1 } else { 4 } {
            let n = cases.len() + size;
            let (root, op) = (n * 5 / 3 % size, ops[n / 2 % 2]);
            cases.push(Case { kind, count, root, in_place: n % 2 == 1, gaps: n.is_multiple_of(3), op });
        }
    }
    cluster.run(async |process, team| {
        for (index, case) in cases.iter().enumerate() {
            let trial = case.at(&team);
            if (index + team.rank()) % 7 == 0 {
                process.rank.compute(3).await;
            }
            process.perform(&team, &trial.call).await.unwrap();
            trial.verify();
        }
    });
}

/// Compares on each size, with messages on one node and on a rough network.
fn forced(kinds: &[Kind], ops: [Op; 2], force: impl Fn(&mut Coll)) {
    for size in sizes() {
        let mut cluster = Cluster::new(vec![0; size]).with(&force).with(|settings| settings.shared_teams = 0);
        if size <= 17 {
            cluster.weather = Weather::rough(size as u64);
        }
        // The longest block has more words than there are ranks, unless that squares the work.
        let longest = if kinds.iter().all(|kind| matches!(kind, Kind::Bcast | Kind::Reduce | Kind::Allreduce))
        {
            size + 3
        } else {
            3
        };
        compare(cluster, kinds, &[0, 1, longest][usize::from(size > 17) * 2..], ops);
    }
}

#[test]
fn each_barrier_holds_all_ranks_until_the_last_arrives() {
    let layouts = |size: usize| [vec![0; size], (0..size).map(|rank| rank / 3).collect()];
    let choices = Barrier::ALL.iter().map(|&barrier| (barrier, SharedReduce::Flat));
    for (barrier, shared) in choices.chain([(Barrier::Auto, SharedReduce::Grouped)]) {
        for nodes in sizes().flat_map(layouts) {
            let cluster = Cluster { is_oversubscribed: nodes.len() % 2 == 1, ..Cluster::new(nodes) }
                .with(|s| (s.barrier, s.shared_reduce, s.shared_after) = (barrier, shared, 1));
            let times = cluster.run(async |process, team| {
                let mut times = Vec::new();
                for late in [0, team.size() - 1, team.size() / 2] {
                    process.rank.compute(if team.rank() == late { 40 } else { 0 }).await;
                    let entered = process.now();
                    process.perform(&team, &crate::Call::Barrier).await.unwrap();
                    times.push((entered, process.now()));
                }
                times
            });
            for round in 0..3 {
                let (entered, left): (Vec<_>, Vec<_>) = times.iter().map(|times| times[round]).unzip();
                assert!(entered.iter().max() <= left.iter().min(), "{barrier:?} on {} ranks", times.len());
            }
        }
    }
}

#[test]
fn each_broadcast_matches_the_model() {
    Bcast::ALL[1..].iter().for_each(|&choice| forced(&[Kind::Bcast], EXACT, |s| s.bcast = choice));
}

#[test]
fn each_gather_and_scatter_matches_the_model() {
    Gather::ALL[1..]
        .iter()
        .for_each(|&choice| forced(&[Kind::Gather, Scatter], EXACT, |s| s.gather = choice));
    forced(&[Gatherv, Scatterv], EXACT, |_| ());
}

#[test]
fn each_allgather_matches_the_model() {
    for &choice in &Allgather::ALL[1..] {
        forced(&[Kind::Allgather, Allgatherv], EXACT, |s| s.allgather = choice);
    }
}

#[test]
fn each_alltoall_matches_the_model() {
    forced(&[Kind::Alltoall], EXACT, |s| s.alltoall = Alltoall::Bruck);
    forced(&[Kind::Alltoall, Alltoallv], EXACT, |s| s.alltoall = Alltoall::Pairwise);
}

#[test]
fn each_reduction_matches_the_model_bit_for_bit() {
    Reduce::ALL[1..].iter().for_each(|&choice| forced(&[Kind::Reduce], EXACT, |s| s.reduce = choice));
    for &choice in &Allreduce::ALL[1..] {
        let ops = if choice == Allreduce::Ring { [Op::Sum; 2] } else { EXACT };
        forced(&[Kind::Allreduce], ops, |s| s.allreduce = choice);
    }
    for &choice in &ReduceScatter::ALL[1..] {
        forced(&[Kind::ReduceScatter], EXACT, |s| s.reduce_scatter = choice);
    }
}

#[test]
fn messages_on_an_oversubscribed_host_match_the_model_bit_for_bit() {
    for size in sizes() {
        let cluster = Cluster { is_oversubscribed: true, ..one_node(size) }.with(|s| s.shared_teams = 0);
        compare(cluster, &[Kind::Bcast, Kind::Allreduce, Kind::ReduceScatter], &[1, 7], EXACT);
    }
}

#[test]
fn scans_match_the_model() {
    forced(&[Scan, Exscan], ANY_BRACKETS, |_| ());
}

#[test]
fn empty_collectives_wait_for_no_message() {
    let kinds = [Kind::Bcast, Kind::Allgather, Kind::Alltoall, Kind::Reduce, Kind::Allreduce, Scan];
    let times = Cluster::new(0..5).run(async |process, team| {
        process.rank.compute(if team.rank() == 0 { 40 } else { 0 }).await;
        let entered = process.now();
        for kind in kinds.repeat(3) {
            let case = Case { kind, count: 0, root: 0, in_place: false, gaps: false, op: Op::Sum };
            process.perform(&team, &case.at(&team).call).await.unwrap();
        }
        (entered, process.now())
    });
    assert!(times[1..].iter().all(|(_, left)| *left < times[0].0), "{times:?}");
}

fn one_node(size: usize) -> Cluster {
    let cluster = Cluster::new(vec![0; size]).with(|settings| settings.shared_after = 0);
    Cluster { is_oversubscribed: size % 2 == 1, ..cluster }
}

/// One node whose ranks each have a CPU, in the given cache, NUMA node and package.
fn on_caches(size: usize, domains: impl Fn(u32) -> Domains) -> Cluster {
    Cluster { domains: (0..size as u32).map(domains).collect(), is_oversubscribed: false, ..one_node(size) }
}

#[test]
fn shared_memory_moves_match_the_model() {
    for size in sizes() {
        // The longest blocks take several pieces, and wrap around the rings.
        let counts = if size <= 5 { &[0, 5, 131, 1500, 17011][..] } else { &[1, 40 - size / 8] };
        compare(one_node(size), &MOVES, counts, EXACT);
    }
}

#[test]
fn shared_memory_reductions_match_the_model_bit_for_bit() {
    for size in sizes() {
        let counts = if size <= 5 { &[0, 1, 131, 1100, 17011][..] } else { &[1, 11] };
        for &choice in &SharedReduce::ALL[1..] {
            compare(one_node(size).with(|s| s.shared_reduce = choice), &REDUCTIONS[..2], counts, EXACT);
        }
        compare(one_node(size), &[Kind::ReduceScatter], counts, EXACT);
        compare(one_node(size), &[Scan, Exscan], counts, ANY_BRACKETS);
    }
}

#[test]
fn even_and_uneven_nodes_match_the_model() {
    let layouts: [fn(usize) -> usize; 3] =
        [|rank| rank / 4, |rank| rank % 3, |rank| (rank * rank + 3).isqrt().isqrt()];
    let tiered = [Kind::Bcast, Kind::Allgather, Allgatherv, Kind::Reduce, Kind::Allreduce];
    for (size, (index, layout)) in sizes().flat_map(|size| layouts.iter().enumerate().map(move |l| (size, l)))
    {
        let after = [0, 8, 1 << 20][(index + size) % 3];
        let cluster = Cluster::new((0..size).map(layout)).with(|settings| settings.shared_after = after);
        compare(cluster, &tiered, if size > 17 { &[2, 3] } else { &[0, 5] }, ANY_BRACKETS);
    }
}

#[test]
fn the_choice_by_size_matches_the_model() {
    for nodes in [vec![0; 6], (0..5).collect(), vec![0, 0, 1, 2, 2, 2, 3, 4, 4]] {
        compare(Cluster::new(nodes.clone()), &MOVES, &[7, 9000], ANY_BRACKETS);
        compare(Cluster::new(nodes).with(|s| s.check = true), &REDUCTIONS, &[7, 2500, 21000], ANY_BRACKETS);
    }
}
