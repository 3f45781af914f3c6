//! Flow control, and jobs that stand still.

use dunlin_tests::{Job, Program, mpi, scratch, tool};

const MIB_IN_KIB: u64 = 1024;

fn flood(case: &str, ranks: usize, messages: u64) -> Job {
    mpi("flow/flood.c", ranks).args([case, &messages.to_string()])
}

/// How much rank 0's peak memory grows.
fn growth_kib(job: Job) -> u64 {
    job.run().assert_no_stderr().stdout.trim().parse().unwrap()
}

fn stall(case: &str, ranks: usize) -> Job {
    Program::new("flow/stall.c").flag("-g").on(ranks).arg(case)
}

/// As [`stall`], with ranks that count as blocked after next to no time.
fn hasty(case: &str, ranks: usize) -> Job {
    stall(case, ranks).set("stall_time", "10ms")
}

#[test]
fn point_to_point_works_with_every_limit_at_its_minimum() {
    let minimums = [
        ("unexpected_inline", 0),
        ("send_pipeline_depth", 1),
        ("recv_pipeline_depth", 1),
        ("rdma_put_retries", 0),
        ("free_list_num", 0),
        ("free_list_inc", 1),
        ("free_list_max", 1),
        ("shm_fragment_size", 64),
        ("shm_slots", 8),
        ("shm_channel_size", 1024),
        ("shm_rings", 1),
        ("shm_ring_threshold", 1),
        ("shm_ring_idle", 1),
    ];
    for (limit, value) in [("eager_limit", 0), ("unexpected_budget", 0), ("shm_rings", 0)] {
        for program in ["p2p/sizes.c", "p2p/order.c", "p2p/modes.c", "p2p/threads.c"] {
            let job = minimums.iter().fold(mpi(program, 3), |job, (name, value)| job.set(name, value));
            job.set(limit, value).set("stall_time", "50ms").run();
        }
    }
}

#[test]
fn small_sends_and_broadcasts_at_a_slow_rank_stay_within_the_budget() {
    let messages = if cfg!(feature = "full") { 2_000_000 } else { 200_000 };
    for case in ["small", "broadcasts"] {
        let grown = growth_kib(flood(case, 3, messages).set("unexpected_budget", "4M"));
        assert!(grown < 8 * MIB_IN_KIB, "{case}: {grown} KiB");
    }
}

#[test]
#[cfg(feature = "full")]
fn three_ranks_flooding_a_fourth_with_10_gib_stay_within_the_default_budget() {
    let grown = growth_kib(flood("large", 4, (10 << 30) / 3 / (32 << 10) + 1));
    assert!((32 * MIB_IN_KIB..(128 + 32) * MIB_IN_KIB).contains(&grown), "{grown} KiB");
}

#[test]
fn the_last_of_100_000_sends_can_be_received_first_with_a_budget_for_100() {
    flood("last_first", 2, 100_000).set("unexpected_budget", 100 * 256).run().assert_no_stderr();
}

#[test]
fn a_program_that_leans_on_buffering_has_its_budget_raised_and_is_told_once() {
    for case in ["lean_waiting", "lean_polling"] {
        let outcome = flood(case, 3, 10_000).set("unexpected_budget", "16K").set("stall_time", "50ms").run();
        assert_eq!(outcome.stderr.matches("the budget is raised").count(), 1, "{outcome}");
    }
}

#[test]
fn sends_head_to_head_are_reported_as_a_cycle() {
    stall("head_to_head", 2)
        .outcome()
        .assert_failed_with("Rank 0 waits for rank 1, which waits for rank 0.")
        .assert_failed_with("rank 0: in MPI_Send on MPI_COMM_WORLD, called from ")
        .assert_failed_with("64 MiB to rank 1 with tag 5 on MPI_COMM_WORLD");
}

#[test]
fn a_receive_against_a_barrier_is_reported_with_its_caller_and_its_near_miss() {
    hasty("wrong_tag", 6)
        .outcome()
        .assert_failed_with("Rank 0 waits for rank 1, which waits for rank 0.")
        .assert_failed_with("ranks 0,2-5: in MPI_Barrier")
        .assert_failed_with("rank 1: in MPI_Recv on MPI_COMM_WORLD, called from wrong_tag (stall.c:23)")
        .assert_failed_with("rank 1 holds a message from rank 0 with tag 7; the receive wants tag 8");
}

#[test]
fn waiting_for_a_rank_that_has_finalized_is_a_deadlock() {
    hasty("finalized", 3)
        .outcome()
        .assert_failed_with("ranks 0,2: in MPI_Finalize")
        .assert_failed_with("4 bytes from rank 0 with tag 3 on backwards");
}

#[test]
fn strict_mode_exposes_a_program_that_leans_on_buffering() {
    hasty("small_head_to_head", 5).run().assert_no_stderr();
    hasty("small_head_to_head", 5).set("strict", true).outcome().assert_failed_with("ranks 0-4: in MPI_Send");
}

#[test]
fn a_deadlocked_job_can_be_kept_for_a_debugger() {
    let mut job = hasty("wrong_tag", 2).set("deadlock", "keep").spawn();
    job.wait_for("kept for a debugger: rank 0 is process", 1);
    let state = tool("dunlin").args(["dump", &job.id().to_string()]).run();
    state.assert_prints("rank 1: in MPI_Recv");
}

#[test]
fn slow_ranks_are_never_taken_for_a_deadlock() {
    let seconds = if cfg!(feature = "full") { "61" } else { "1" };
    hasty("computes", 3).arg(seconds).run().assert_no_stderr();
    hasty("turns", 5).run().assert_no_stderr();
}

#[test]
fn a_job_that_another_thread_could_free_is_only_called_stuck() {
    hasty("thread_sends", 2).arg("1").run().assert_no_stderr();
    let outcome = hasty("thread_sends", 2).arg("8").set("stuck_time", "1s").run();
    assert_eq!(outcome.stderr.matches("this job may be stuck").count(), 1, "{outcome}");
}

#[test]
fn a_dump_shows_the_queues_of_a_rank_that_computes() {
    let mut job = stall("on_show", 2).spawn();
    job.wait_for("ready", 1);
    let dump = || tool("dunlin").args(["dump", &job.id().to_string()]);
    dump()
        .run()
        .assert_prints("rank 0: computing\n      waits to receive up to 4 bytes from rank 1 with tag 11")
        .assert_prints("holds an unreceived message of 4 bytes from rank 1 with tag 12")
        .assert_prints("rank 1: in MPI_Ssend");
    dump().arg("--json").run().assert_prints("\"unexpected_bytes\"");
}

fn bystander(case: &str, stall_time: &str) -> dunlin_tests::Outcome {
    let job = mpi("flow/bystander.c", 4).set("unexpected_budget", "16K").set("stall_time", stall_time);
    let folder = scratch();
    job.arg(case).arg(folder.path().join("received")).run()
}

#[test]
fn the_budget_is_raised_although_a_rank_stays_outside_the_library() {
    for case in ["waits_for_the_sender", "waits_through_another", "probes_slowly"] {
        let outcome = bystander(case, "20ms");
        assert_eq!(outcome.stderr.matches("the budget is raised").count(), 1, "{outcome}");
    }
}

#[test]
fn the_budget_is_not_raised_for_a_short_wait_on_a_third_rank() {
    bystander("waits_for_a_slow_rank", "400ms").assert_no_stderr();
}

#[test]
fn a_generalized_request_may_be_completed_by_a_signal_handler() {
    bystander("waits_for_a_signal", "10ms").assert_no_stderr();
}

/// A case of `leaving.c` on shared memory and on TCP.
fn leaving(case: &str, ranks: usize) -> [Job; 2] {
    ["shm", "tcp"].map(|transport| {
        mpi("flow/leaving.c", ranks)
            .set("transports", transport)
            .set("tcp_interfaces", "lo")
            .limit(30)
            .arg(case)
    })
}

#[test]
fn nothing_waits_for_a_rank_that_has_ended_its_session() {
    for job in ["dealer_exits", "dealer_lives_on"].into_iter().flat_map(|case| leaving(case, 6)) {
        let folder = scratch();
        job.arg(folder.path().join("ended"))
            .set("shm_slots", 8)
            .set("unexpected_budget", "1300K")
            .run()
            .assert_no_stderr();
    }
}

#[test]
fn finalize_ends_with_transfers_that_nobody_waited_for() {
    // How far each transfer has come varies from run to run.
    for kind in (0..6).cycle().take(30) {
        leaving("finalize_pending", 2).into_iter().for_each(|job| _ = job.arg(kind.to_string()).run());
    }
}

#[test]
fn a_deadlock_is_reported_after_ranks_have_exited() {
    for job in leaving("deadlock_after_exits", 4) {
        let outcome = job.set("stall_time", "10ms").outcome();
        outcome.assert_failed_with("Rank 2 waits for rank 3").assert_failed_with("ranks 0-1: exited");
    }
}

#[test]
fn a_job_is_suspended_after_ranks_have_ended_their_sessions() {
    for job in leaving("talk_after_exits", 4) {
        let folder = scratch();
        let stop = folder.path().join("stop");
        let mut job = job.arg(&stop).spawn();
        job.wait_for("ready", 3);
        for order in ["suspend", "resume"] {
            tool("dunlin").args([order, &job.id().to_string()]).limit(20).run();
        }
        std::fs::write(stop, "").unwrap();
        let outcome = job.wait();
        assert!(outcome.status.success(), "{outcome}");
    }
}

#[test]
fn a_freed_receive_that_is_truncated_ends_the_job() {
    let job = mpi("flow/leaving.c", 1).arg("freed_receive_is_truncated");
    job.outcome().assert_failed_with("tag 6 has 8 bytes, but the buffer holds only 4");
}
