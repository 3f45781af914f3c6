//! The algorithms for nodes with many caches: their results, and their costs on the [`Machine`]s.

use std::cell::{Cell, RefCell};

use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};

use super::case::Op;
use super::cluster::Cluster;
use super::machine::{Counts, EPYC, EPYC_192, Machine, XEON, charge, take_counts};
use super::{ANY_BRACKETS, EXACT, MOVES, compare, on_caches};
use crate::network::until;
use crate::shared::{Domains, Shared};
use crate::subgroup::Subgroup;
use crate::{Blocks, Call, Kind, Root, Shares};

const SUMS: [Kind; 3] = [Kind::Reduce, Kind::Allreduce, Kind::ReduceScatter];

#[test]
fn consecutive_ranks_on_any_shape_match_the_model_bit_for_bit() {
    type Shape = fn(u32) -> Domains;
    let shapes: [(usize, Shape); 6] = [
        (7, |rank| [rank / 2, rank / 4, rank / 4]),
        (17, |rank| [rank / 16, 0, 0]),
        (19, |rank| [rank / 3, rank / 9, rank / 9]),
        (24, |rank| [rank.isqrt(), 0, rank / 16]),
        (30, |_| [0; 3]),
        (45, |rank| [rank / 3, rank / 15, 0]),
    ];
    for (size, shape) in shapes {
        let counts = if size < 20 { &[0, 1, 150, 8300][..] } else { &[2, 300] };
        compare(on_caches(size, shape), &SUMS[..2], counts, EXACT);
        compare(on_caches(size, shape), &SUMS[2..], &[1, 40], EXACT);
        compare(
            on_caches(size, shape),
            &[Kind::Scan, Kind::Exscan],
            &[1, 2100][..counts.len() / 2],
            ANY_BRACKETS,
        );
        compare(on_caches(size, shape), &[Kind::Bcast], &[1, 1500, 9000, 1501], EXACT);
        compare(on_caches(size, shape), &MOVES, &[3], EXACT);
    }
}

#[test]
fn relays_broadcast_to_unequal_and_scattered_caches() {
    compare(on_caches(37, |rank| [rank / 21, 0, rank / 21]), &[Kind::Bcast], &[131_111], EXACT);
    if cfg!(feature = "long") {
        compare(on_caches(50, |rank| [rank % 3; 3]), &[Kind::Bcast], &[131_072, 140_001, 1, 131_073], EXACT);
    }
}

#[test]
fn only_relays_carry_a_long_broadcast_between_two_large_caches() {
    let (machine, len) = (Machine { cores_per_cache: 16, ..XEON }, 1 << 20);
    let (counts, _) = measure(machine, filled(machine, 32), &[(Kind::Bcast, len)]).remove(0);
    assert!(
        counts.bytes_across_sockets < len + len / 16 && counts.partners <= 18 && counts.readers <= 16,
        "{counts:?}"
    );
}

#[test]
fn scattered_ranks_keep_their_order_and_on_request_their_brackets() {
    let dealt = |rank| [rank % 6, rank % 2, rank % 2];
    compare(on_caches(22, dealt), &SUMS, &[1, 200], [Op::Compose, Op::Sum]);
    compare(on_caches(22, dealt), &SUMS[..2], &[1], EXACT);
    compare(
        on_caches(22, dealt).with(|settings| settings.reproducible = true),
        &SUMS[..2],
        &[100, 8300],
        EXACT,
    );
}

#[derive(Clone, Copy, PartialEq)]
pub enum Code {
    Present,
    /// [`Shared::reduce_in_one_level`].
    OneLevel,
}

fn measure(machine: Machine, cluster: Cluster, calls: &[(Kind, usize)]) -> Vec<(Counts, usize)> {
    measure_with(machine, cluster, Code::Present, calls)
}

/// The counts of each call on `machine`, and the most wake-ups of a rank.
///
/// Each call comes twice, and only the second is counted. In an all-to-all, each rank has data for two neighbours.
pub fn measure_with(
    machine: Machine,
    cluster: Cluster,
    code: Code,
    calls: &[(Kind, usize)],
) -> Vec<(Counts, usize)> {
    let size = cluster.nodes.len();
    machine.install(&cluster.domains);
    let (arrivals, results) = (Cell::new(0), RefCell::new(Vec::new()));
    // All ranks use the same zeros, since the model does not follow private memory.
    let mut zeros = vec![0u8; 2 * calls.iter().map(|&(_, len)| len).max().unwrap_or(0)];
    let memory = zeros.as_mut_ptr();
    let wake_ups = cluster.run(async |process, team| {
        let group = Subgroup::new(&team.router.roster, 1 << 20, Call::Barrier.signature());
        let own = if code == Code::OneLevel {
            Shared::agree(group, team.router.node, 0).await.unwrap()
        } else {
            None
        };
        let mut wake_ups = Vec::new();
        let twice = calls.iter().flat_map(|&call| [call; 2]);
        for (index, (kind, len)) in [(Kind::Barrier, 0)].into_iter().chain(twice).enumerate() {
            // SAFETY: the vector outlasts the call, and has room for both.
            let [send, recv] = [0, len].map(|at| unsafe { Buffer::bytes(memory.add(at), len) });
            // The first only has to leave the rings as a lap does.
            let [send, recv] =
                [send, recv].map(|all| all.prefix(if index % 2 == 1 { len.min(1 << 20) } else { len }));
            let (call, before) = (call(kind, send, recv, team.rank(), size), process.wake_ups());
            match own.as_ref().filter(|_| kind != Kind::Barrier) {
                Some(shared) => charge(team.rank(), shared.reduce_in_one_level(&call)).await.unwrap(),
                None => charge(team.rank(), process.perform(&team, &call)).await.unwrap(),
            }
            arrivals.set(arrivals.get() + 1);
            if arrivals.get() == (index + 1) * size {
                results.borrow_mut().push(take_counts());
            }
            until(|| (results.borrow().len() > index).then_some(())).await;
            wake_ups.push(process.wake_ups() - before);
            // No rank goes on before all have read their counts.
            process.rank.compute(2).await;
        }
        wake_ups
    });
    let most = |index: usize| wake_ups.iter().map(|counts| counts[index]).max().unwrap_or(0);
    results
        .take()
        .into_iter()
        .enumerate()
        .skip(2)
        .step_by(2)
        .map(|(index, counts)| (counts, most(index)))
        .collect()
}

/// `size` ranks that fill `machine` from its first core on.
pub fn filled(machine: Machine, size: usize) -> Cluster {
    on_caches(size, |rank| machine.domains(rank as usize))
}

fn call(kind: Kind, send: Buffer, recv: Buffer, rank: usize, size: usize) -> Call {
    let (op, root) =
        (Reduction::Kernel(Kernel::new(Operator::Sum, Element::F64).unwrap()), Root::Rank(size / 3));
    let beside = |all: &Buffer| {
        let neighbours = [(rank + 1) % size, (rank + size - 1) % size];
        let block = |other| {
            neighbours
                .iter()
                .position(|&n| n == other)
                .map(|half| all.slice(half * all.len() / 2, all.len() / 2))
        };
        Blocks::Uneven((0..size).map(|other| block(other).unwrap_or(Buffer::EMPTY)).collect())
    };
    match kind {
        Kind::Bcast => Call::Bcast { buffer: recv, root },
        Kind::Reduce => Call::Reduce { send, recv, op, root },
        Kind::Allreduce => Call::Allreduce { send, recv, op },
        Kind::ReduceScatter => {
            let each = send.len() / size / 8 * 8;
            Call::ReduceScatter {
                send: send.prefix(each * size),
                recv: recv.prefix(each),
                op,
                shares: Shares::Even(each),
            }
        }
        Kind::Scan => Call::Scan { send, recv, op, inclusive: true },
        Kind::Alltoallv => Call::Alltoall { send: Some(beside(&send)), recv: beside(&recv) },
        _ => Call::Barrier,
    }
}

#[test]
fn a_rank_reads_few_others_in_few_steps() {
    let calls = [
        (Kind::Barrier, 0),
        (Kind::Allreduce, 8),
        (Kind::Reduce, 72),
        (Kind::Allreduce, 2056),
        (Kind::ReduceScatter, 2048),
        (Kind::Scan, 8),
        (Kind::Alltoallv, 16),
    ];
    for (machine, size) in [(EPYC, 2), (EPYC, 16), (EPYC, 17), (EPYC, 100), (XEON, 128), (EPYC_192, 192)] {
        for call in calls {
            // Each call has new rings. Once a lap, a writer also looks how far the readers of earlier calls have come.
            let (counts, _) = measure(machine, filled(machine, size), &[call]).remove(0);
            // Where caches hold unequal numbers of ranks, a long slice overlaps two of each other cache.
            let partners = if size % 8 != 0 && call.1 > 256 { 26 } else { 16 + 4 * usize::from(size > 128) };
            let (partners, hops) = match call.0 {
                Kind::Alltoallv => (2, 1),
                Kind::Scan => (partners, size.next_power_of_two().ilog2()),
                _ => (partners, if call.1 > 256 { 6 } else { 4 }),
            };
            let is_within = counts.partners <= partners && counts.readers <= 26 && counts.hops <= hops;
            assert!(is_within, "{call:?} on {size} ranks: {counts:?}");
        }
    }
}

#[test]
fn a_long_vector_crosses_the_sockets_twice_at_most() {
    // Each rank also reads two stamps from the other package.
    let (len, stamps) = (32 << 10, 32 * 2 * 64);
    let machine = Machine { caches_per_package: 4, cores_per_cache: 4, ..EPYC };
    let counts = measure(machine, filled(machine, 32), &[(Kind::Allreduce, len), (Kind::Bcast, len)]);
    for (counts, _) in counts {
        assert!(counts.bytes_across_sockets <= 2 * len + stamps && counts.partners <= 7, "{counts:?}");
    }
}

#[test]
fn only_the_last_arrival_wakes_a_sleeper() {
    let calls = [(Kind::Barrier, 0), (Kind::Allreduce, 8), (Kind::Reduce, 8)];
    for (is_oversubscribed, waits) in [(true, 1), (false, 2)] {
        let cluster = Cluster { sleeps: true, is_oversubscribed, ..filled(EPYC, 40) };
        for (call, (_, wake_ups)) in calls.iter().zip(measure(EPYC, cluster, &calls)) {
            assert!((1..=waits).contains(&wake_ups), "{wake_ups} wake-ups in {call:?}");
        }
    }
}
