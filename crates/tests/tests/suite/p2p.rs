//! Point-to-point messages and requests.

use dunlin_tests::{Abi, Program, mpi, scratch};

#[test]
fn messages_around_every_threshold_arrive_intact() {
    mpi("p2p/sizes.c", 2).run().assert_no_stderr();
}

#[test]
fn messages_to_oneself_arrive_intact() {
    mpi("p2p/sizes.c", 1).run();
}

#[test]
fn parcels_may_be_few_or_absent() {
    for (ranks, parcels) in [(2, 0), (2, 1), (3, 2)] {
        mpi("p2p/sizes.c", ranks).arg("mixed").set("shm_parcels", parcels).run();
    }
}

#[test]
fn every_way_to_move_long_payloads_gives_the_same_bytes() {
    let repeated = || mpi("p2p/sizes.c", 2).arg("repeated").set("shm_ring_threshold", 1);
    repeated().run();
    for (kernel, piece) in [("braided", "8k"), ("straight", "16k"), ("string", "32k"), ("streaming", "8k")] {
        let job = repeated().set("shm_write", kernel).set("shm_read", kernel);
        job.set("shm_piece", piece).set("shm_copies", "two").run();
    }
    repeated().set("shm_copies", "one").run();
    let folder = scratch();
    let job = repeated().set("shm_copies", "halves").set("shm_write", "string").set("shm_read", "straight");
    let profile = job.set("shm_piece", "8k").set("profile", true).dir(folder.path()).run().stderr;
    let is_shown =
        |line: &str| line.split_whitespace().skip(2).eq(["halves", "string", "straight", "8k", "2"]);
    assert!(profile.lines().any(is_shown), "{profile}");
}

#[test]
fn operations_end_for_the_others_while_a_rank_stays_outside_the_library() {
    for (ranks, name, value) in
        [(3, "shm_kernel_copy", "true"), (2, "shm_kernel_copy", "false"), (3, "transports", "tcp")]
    {
        let folder = scratch();
        mpi("p2p/absent.c", ranks).arg(folder.path()).set(name, value).run();
    }
}

#[test]
fn messages_keep_their_order() {
    mpi("p2p/order.c", 3).run();
}

#[test]
fn every_mode_probe_and_exchange_works() {
    for ranks in [1, 3] {
        mpi("p2p/modes.c", ranks).run().assert_no_stderr();
    }
}

#[test]
fn requests_complete_in_every_way() {
    for &abi in Abi::ALL {
        Program::new("p2p/requests.c").abi(abi).on(2).run().assert_no_stderr();
    }
}

#[test]
fn a_send_to_oneself_is_cancelled_at_once() {
    mpi("p2p/requests.c", 2).arg("a_send_to_oneself_is_cancelled_at_once").run();
}

#[test]
fn errors_have_the_standards_classes() {
    mpi("p2p/errors.c", 2).run().assert_no_stderr();
}

#[test]
fn a_fatal_error_names_the_rank_the_call_and_the_argument() {
    let outcome = mpi("p2p/errors.c", 2).arg("fatal").outcome();
    for text in ["rank 1", "MPI_Send", "dest is 7", "MPI_COMM_WORLD has ranks 0 to 1"] {
        outcome.assert_failed_with(text);
    }
}

#[test]
fn partitions_arrive_however_the_sides_cut_them() {
    for ranks in [1, 3] {
        mpi("p2p/partitioned.c", ranks).run();
    }
}

#[test]
fn eight_threads_a_rank_share_the_library() {
    mpi("p2p/threads.c", 2).run();
    mpi("p2p/threads.c", 2).arg("long_messages_arrive_in_any_thread").set("shm_copies", "one").run();
}

/// Runs the programs that pass most kinds of message under other settings.
fn under(settings: &[(&str, &str)]) {
    for (program, arguments) in [
        ("sizes", &["thresholds", "70000"][..]),
        ("sizes", &["layouts", "70000"]),
        ("order", &["tags_in_reverse"]),
        ("requests", &[]),
    ] {
        let job = mpi(&format!("p2p/{program}.c"), 3).args(arguments);
        settings.iter().fold(job, |job, (name, value)| job.set(name, value)).run().assert_no_stderr();
    }
}

#[test]
fn tiny_pools_lose_nothing() {
    under(&[
        ("shm_slots", "8"),
        ("shm_channel_size", "2k"),
        ("shm_rings", "1"),
        ("eager_limit", "600"),
        ("unexpected_budget", "4k"),
        ("free_list_num", "0"),
        ("free_list_inc", "1"),
        ("free_list_max", "1"),
    ]);
}

#[test]
fn messages_need_no_room_at_the_receiver() {
    under(&[("unexpected_budget", "0"), ("eager_limit", "0"), ("shm_kernel_copy", "false")]);
}

#[test]
fn correct_programs_run_with_strict_sends() {
    under(&[("strict", "true")]);
}

#[cfg(feature = "full")]
mod full {
    use super::*;

    #[test]
    fn messages_up_to_64_mib_arrive_intact() {
        mpi("p2p/sizes.c", 2).args(["thresholds", &(64 << 20).to_string()]).run();
    }

    #[test]
    fn messages_over_2_and_4_gib_arrive_whole() {
        mpi("p2p/huge.c", 2).run();
    }

    #[test]
    fn two_hundred_thousand_outstanding_sends_keep_their_order() {
        mpi("p2p/order.c", 2).args(["alternating_sizes", "200000", "1000"]).set("eager_limit", "2k").run();
    }
}
