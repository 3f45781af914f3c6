//! Rounds and bytes on the simulator, among them the table in the manual.

use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_engine::Host;

use super::cluster::Cluster;
use crate::{Blocks, Call, Kind, Root};

const MANUAL: &str = include_str!("../../../../docs/collectives.md");
const SHORT: [(Kind, usize); 2] = [(Kind::Allreduce, 8), (Kind::Bcast, 8)];
const LONG: [(Kind, usize); 3] = [(Kind::Allreduce, 64 << 10), (Kind::Bcast, 64 << 10), (Kind::Alltoall, 1)];

#[test]
fn the_manual_has_the_costs_of_small_jobs() {
    check_rows(&SHORT, &[128]);
    check_rows(&LONG, &[128]);
}

#[test]
#[cfg(feature = "long")]
fn the_manual_has_the_costs_of_short_calls_in_large_jobs() {
    check_rows(&SHORT, &[1000, 4096, 16384]);
}

#[test]
#[cfg(feature = "long")]
fn the_manual_has_the_costs_of_long_calls_in_large_jobs() {
    check_rows(&LONG, &[1000, 4096, 16384]);
}

#[test]
fn a_scan_sends_no_total_that_nobody_needs() {
    let sent = Cluster::new(0..8).run(async |process, team| {
        let mut memory = [0u8];
        // SAFETY: the array outlasts the call.
        let all = unsafe { Buffer::bytes(memory.as_mut_ptr(), 1) };
        let op = Reduction::Kernel(Kernel::new(Operator::Sum, Element::U8).unwrap());
        let call = Call::Scan { send: all.clone(), recv: all, op, inclusive: true };
        process.perform(&team, &call).await.unwrap();
        process.with(|engine| engine.counters().bytes_sent)
    });
    assert_eq!(sent, [3, 3, 3, 3, 2, 2, 1, 0]);
}

fn check_rows(cases: &[(Kind, usize)], sizes: &[usize]) {
    let rows = cases.iter().flat_map(|&(kind, len)| sizes.iter().map(move |&ranks| row(kind, len, ranks)));
    let missing = rows.inspect(|row| println!("{row}")).filter(|row| !MANUAL.contains(row)).count();
    assert_eq!(missing, 0, "the manual lacks some of these rows");
}

/// One rank a node. Every message takes one tick, so ticks count rounds; bytes are those of the busiest rank.
fn row(kind: Kind, len: usize, ranks: usize) -> String {
    let cluster = Cluster::new(0..ranks);
    let costs = cluster.run(async |process, team| {
        let mut memory = vec![0u8; if kind == Kind::Alltoall { len * ranks } else { len }];
        // SAFETY: the vector outlasts the call.
        let all = unsafe { Buffer::bytes(memory.as_mut_ptr(), memory.len()) };
        let op = Reduction::Kernel(Kernel::new(Operator::Sum, Element::U8).unwrap());
        let call = match kind {
            Kind::Allreduce => Call::Allreduce { send: all.clone(), recv: all, op },
            Kind::Bcast => Call::Bcast { buffer: all, root: Root::Rank(0) },
            _ => Call::Alltoall { send: None, recv: Blocks::Even { all, each: len } },
        };
        process.perform(&team, &call).await.unwrap();
        (process.now(), process.with(|engine| engine.counters().bytes_sent))
    });
    let (rounds, bytes) =
        costs.into_iter().fold((0, 0), |(rounds, bytes), cost| (cost.0.max(rounds), cost.1.max(bytes)));
    let least_bytes = match kind {
        Kind::Allreduce => (2 * len * (ranks - 1)).div_ceil(ranks),
        Kind::Bcast => len,
        _ => len * (ranks - 1),
    };
    let (name, least_rounds) = (format!("{kind:?}").to_lowercase(), ranks.next_power_of_two().ilog2());
    format!("| {name} | {len} | {ranks} | {rounds} | {least_rounds} | {bytes} | {least_bytes} |")
}
