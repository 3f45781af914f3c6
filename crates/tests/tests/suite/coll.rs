//! Collectives and topologies. The algorithms themselves are tested on the simulator, in `dunlin-coll`.

use dunlin_tests::{Job, Program, mpi};

fn behaviour(case: &str, ranks: usize) -> Job {
    Program::new("coll/behaviour.c").flag("-pthread").on(ranks).arg(case)
}

#[test]
fn every_call_works_in_every_form() {
    for ranks in [1, 2, 5] {
        mpi("coll/calls.c", ranks).run();
    }
}

#[test]
fn every_large_count_call_works() {
    Program::new("coll/calls.c").flag("-DLARGE").on(3).set("coll_shared_after", 0).run();
    Program::new("coll/topology.c").flag("-DLARGE").on(6).run();
}

#[test]
fn every_call_works_with_messages_alone_and_passes_all_checks() {
    mpi("coll/calls.c", 4).set("coll_shared_teams", 0).set("coll_check", true).run();
}

#[test]
fn every_call_works_on_the_caches_of_a_large_node() {
    mpi("coll/calls.c", 5).set("topology", "package:2 l3:2 core:2").run();
    Program::new("shmem/collectives.c").wrapper("oshcc").on(5).set("topology", "package:2 l3:2 core:2").run();
    for case in ["ordered_operator_with_gaps", "overlapping"] {
        behaviour(case, 19).set("topology", "package:2 numa:2 l3:2 core:3").run();
    }
}

#[test]
fn every_way_to_copy_long_payloads_gives_the_same_bytes() {
    for (ranks, kernel) in [(2, "auto"), (2, "straight"), (2, "streaming"), (3, "string"), (3, "auto")] {
        let job = behaviour("long_payloads", ranks).set("topology", "package:2 core:2");
        job.set("shm_write", kernel).set("shm_read", kernel).run();
    }
}

#[test]
fn mixed_types_one_base_address_and_spare_room_work() {
    for ranks in [2, 3] {
        mpi("coll/habits.c", ranks).run();
    }
    mpi("coll/habits.c", 9).set("coll_shared_teams", 0).run();
}

#[test]
#[cfg(feature = "full")]
fn late_arrivals_at_a_barrier_wake_nobody() {
    mpi("coll/late_arrivals.c", 128).run();
    mpi("coll/late_arrivals.c", 128).set("topology", "package:2 numa:2 l3:4 core:8").run();
}

#[test]
#[cfg(feature = "full")]
fn every_call_works_across_hosts() {
    let hosts = dunlin_tests::Hosts::new(3, 1);
    for program in ["coll/calls.c", "coll/habits.c"] {
        hosts.mpiexec(3).arg(Program::new(program).build()).run();
    }
}

#[test]
fn topologies_and_their_collectives_work() {
    mpi("coll/topology.c", 6).run();
}

#[test]
fn a_float_sum_has_the_same_bits_on_every_rank_and_in_every_run() {
    for ranks in [3, 5, 8] {
        let runs = [32, 0].map(|teams| behaviour("float_bits", ranks).set("coll_shared_teams", teams).run());
        let mut lines: Vec<_> = runs.iter().flat_map(|run| run.stdout.lines()).collect();
        assert_eq!(lines.len(), 2 * ranks);
        lines.dedup();
        assert_eq!(lines.len(), 1, "{lines:#?}");
    }
}

#[test]
fn a_float_sum_has_the_same_bits_on_any_topology() {
    let topologies = ["package:1 core:2", "package:2 l3:3 core:3", "package:3 l3:2 core:5"];
    let runs = topologies.map(|topology| behaviour("float_bits", 18).set("topology", topology).run());
    let mut lines: Vec<_> = runs.iter().flat_map(|run| run.stdout.lines()).collect();
    assert_eq!(lines.len(), 3 * 18);
    lines.dedup();
    assert_eq!(lines.len(), 1, "{lines:#?}");
}

#[test]
fn nonblocking_calls_overlap_and_progress_inside_other_calls() {
    behaviour("overlapping", 3).run();
    behaviour("progress_elsewhere", 3).run();
}

#[test]
fn persistent_calls_start_in_any_order() {
    behaviour("persistent_in_any_order", 4).run();
}

#[test]
fn communicators_beyond_the_supply_of_shared_memory_work() {
    behaviour("many_communicators", 3).run();
}

#[test]
fn a_fast_root_is_held_back_by_a_slow_rank() {
    behaviour("fast_root", 3).run();
    behaviour("fast_root", 3).set("coll_shared_teams", 0).set("unexpected_budget", "1m").run();
}

#[test]
fn threads_run_collectives_on_their_own_communicators() {
    behaviour("threads", 2).run();
}

#[test]
fn an_operator_sees_ranks_in_order_and_gaps_stay_untouched() {
    behaviour("ordered_operator_with_gaps", 5).run();
}

#[test]
fn bad_arguments_have_their_error_classes() {
    behaviour("bad_arguments", 2).run();
}

/// Runs `case` on a fresh communicator and on one with shared memory. Either rank may be first to notice.
fn assert_reported(case: &str, ranks: usize, check: bool, phrases: &[&str]) {
    for arguments in [&[case][..], &[case, "used"]] {
        let outcome = mpi("coll/disagree.c", ranks).set("coll_check", check).args(arguments).outcome();
        for phrase in phrases {
            outcome.assert_failed_with(phrase);
        }
    }
}

#[test]
fn disagreement_is_reported_with_both_ranks() {
    assert_reported("kind", 2, false, &["rank 0 is in an allreduce", "rank 1 is in a barrier"]);
    assert_reported("length", 2, false, &["disagree on the length", "rank 0 has 8", "rank 1 has 16"]);
    assert_reported("bcast_length", 2, false, &["rank 1 has 16 bytes where rank 0 has 8"]);
}

#[test]
fn a_setting_finds_disagreement_that_no_message_shows() {
    assert_reported("two_roots", 2, true, &["disagree on the root", "rank 0 passes 0", "rank 1 passes 1"]);
    assert_reported("root", 3, true, &["disagree on the root", "rank 1 passes 2"]);
    assert_reported("operator", 2, true, &["different operators"]);
}
