//! The modelled times on all cores of a [`Machine`], against the algorithms of Dunlin's first release.

use dunlin_params::settings::coll::SharedReduce;

use super::large_nodes::{Code, filled, measure_with};
use super::machine::{Cost, EPYC, Machine};
use crate::Kind::{self, Allreduce, Barrier, Bcast, Scan};

/// The nanoseconds of a call.
fn time(machine: Machine, (forced, code): (SharedReduce, Code), kind: Kind, len: usize) -> f64 {
    // Much of a broadcast is taking the root's lines back from their readers, which begins with its ring's second lap.
    let lap = if kind == Bcast { (128usize << 10).div_ceil(len.max(8 << 10)) } else { 0 };
    let cluster = filled(machine, machine.cores()).with(|settings| settings.shared_reduce = forced);
    let calls = vec![(kind, len); if len < 256 << 10 { (2 * lap).max(1) } else { 1 }];
    let counted = measure_with(machine, cluster, code, &calls).split_off(calls.len() / 2);
    counted.iter().map(|(counts, _)| counts.time).sum::<f64>() / counted.len() as f64
}

/// How the first release performed a call on more than 16 ranks that each have a CPU.
fn released(kind: Kind, len: usize) -> (SharedReduce, Code) {
    match kind {
        Barrier | Allreduce if len <= 2 << 10 => (SharedReduce::Grouped, Code::Present),
        Kind::Reduce if len <= 64 => (SharedReduce::Flat, Code::Present),
        Kind::Reduce | Allreduce => (SharedReduce::Flat, Code::OneLevel),
        _ => (SharedReduce::Flat, Code::Present),
    }
}

/// Prints the times of each call, and returns the present one with the released one's ratio to it.
fn leads(machine: Machine, calls: &[(Kind, usize)]) -> Vec<(f64, f64)> {
    let lead = |&(kind, len): &(Kind, usize)| {
        let ours = time(machine, (SharedReduce::Auto, Code::Present), kind, len);
        let lead = time(machine, released(kind, len), kind, len) / ours;
        println!(
            "{} {:?}: {kind:?} of {len} bytes takes {ours:.0} ns, a lead of {lead:.2}",
            machine.name, machine.costs
        );
        (ours, lead)
    };
    calls.iter().map(lead).collect()
}

#[test]
fn following_the_topology_pays_on_128_cores() {
    let calls =
        [(Barrier, 0), (Allreduce, 8), (Allreduce, 512), (Scan, 8), (Allreduce, 4 << 10), (Bcast, 16 << 10)];
    let (times, leads): (Vec<_>, Vec<_>) = leads(EPYC, &calls).into_iter().unzip();
    assert!(
        leads[..4].iter().all(|&lead| lead >= 1.) && leads[4..].iter().all(|&lead| lead >= 2.),
        "{leads:?}"
    );
    // No tree does with less than one flag within a cache and one across the packages.
    let least = EPYC.costs[Cost::Near as usize] + EPYC.costs[Cost::Far as usize];
    assert!(times[0] <= 1.5 * least && times[1] <= 1.5 * times[0], "{times:?}");
}

#[cfg(feature = "long")]
mod long {
    use super::super::machine::{EPYC_192, GRACE, XEON};
    use super::*;

    /// Runs all calls, and then fails for those whose lead is below the one that `least` gives.
    fn assert_leads(
        machines: impl Iterator<Item = Machine>,
        calls: &[(Kind, usize)],
        least: fn(&str, Kind, usize) -> f64,
    ) {
        let mut short = Vec::new();
        for machine in machines {
            let all = calls.iter().zip(leads(machine, calls));
            let is_short = |(&(kind, len), (_, lead)): (&(Kind, usize), (f64, f64))| {
                (lead < least(machine.name, kind, len)).then_some((machine, kind, len, lead))
            };
            short.extend(all.filter_map(is_short));
        }
        assert!(short.is_empty(), "{short:?}");
    }

    #[test]
    fn following_the_topology_pays_up_to_16_mib() {
        let lengths = [8, 4 << 10, 16 << 10, 256 << 10, 1 << 20, 16 << 20];
        let calls: Vec<_> =
            [Allreduce, Bcast].into_iter().flat_map(|kind| lengths.map(|len| (kind, len))).collect();
        assert_leads([EPYC, XEON, GRACE].into_iter(), &calls, |machine, kind, len| {
            match (machine, kind, len) {
                (_, Allreduce, 4096..) | ("EPYC", Bcast, 16_384..) | ("Grace", Bcast, 1_048_576..) => 2.,
                ("Xeon", Bcast, 1_048_576..) => 1.7,
                _ => 0.97,
            }
        });
    }

    #[test]
    fn following_the_topology_pays_in_other_calls_and_on_192_cores() {
        let sums = [Kind::Reduce, Kind::ReduceScatter]
            .into_iter()
            .flat_map(|kind| [(kind, 2 << 10), (kind, 64 << 10)]);
        let calls: Vec<_> =
            sums.chain([(Barrier, 0), (Kind::Reduce, 8), (Scan, 256), (Allreduce, 64 << 10)]).collect();
        assert_leads([EPYC, EPYC_192, XEON, GRACE].into_iter(), &calls, |_, _, _| 0.97);
    }

    #[test]
    fn following_the_topology_pays_from_the_shortest_sliced_broadcast() {
        for (caches_per_package, len) in [(3, 11 << 10), (4, 8 << 10), (6, 5504), (12, 2752)] {
            assert_leads([Machine { caches_per_package, ..EPYC }].into_iter(), &[(Bcast, len)], |_, _, _| 1.);
        }
    }

    #[test]
    fn following_the_topology_pays_with_any_cost_halved_or_doubled() {
        let sums =
            [(Barrier, 0), (Allreduce, 8), (Allreduce, 512), (Allreduce, 4 << 10), (Allreduce, 64 << 10)];
        for (machine, bcast) in [(EPYC, 4 << 10), (EPYC, 16 << 10), (XEON, 1 << 20), (GRACE, 1 << 20)] {
            let calls = [&sums[..], &[(Bcast, bcast)]].concat();
            // Where a cache's own cores are nearly as far as the other package's, the tree's third wait does not pay.
            assert_leads(machine.variations(), &calls, |_, _, len| if len > 8 { 1. } else { 0.85 });
        }
    }
}
