//! The library as a guest: in the user's process, on a crowded machine, under a strict kernel.

use dunlin_tests::{Job, Program, mpi, prefix};

fn guest(case: &str, ranks: usize) -> Job {
    mpi("runtime/guest.c", ranks).arg(case)
}

fn numbers(job: Job) -> Vec<f64> {
    job.run().stdout.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn large_messages_arrive_in_silence_where_the_kernel_refuses_to_copy() {
    for case in ["refused_from_the_start", "refused_mid_run"] {
        guest(case, 2).run().assert_no_stderr();
    }
}

#[test]
fn the_lock_works_where_the_kernel_refuses_membarrier() {
    guest("forks", 2).arg("no_membarrier").run().assert_no_stderr();
}

#[test]
fn a_fork_with_transfers_pending_leaves_the_parent_unharmed() {
    guest("forks", 2).run().assert_no_stderr();
}

#[test]
fn messages_arrive_while_their_sender_computes() {
    guest("overlaps", 2).run().assert_no_stderr();
}

#[test]
fn the_programs_signal_handlers_and_masks_are_untouched() {
    let program = Program::new("runtime/loaded.c").flag("-Wl,--as-needed");
    program.on(2).arg(prefix().join("lib/libmpi.so.12")).run().assert_no_stderr();
}

#[test]
fn more_ranks_than_cpus_take_turns() {
    guest("crowded", 8).run();
}

#[test]
fn waiting_ranks_use_under_two_percent_of_a_cpu() {
    let percentages = numbers(guest("idles", 5).arg(if cfg!(feature = "full") { "10" } else { "3" }));
    assert!(percentages.len() == 5 && percentages.iter().all(|&used| used < 2.0), "{percentages:?}");
}

#[test]
#[cfg(feature = "full")]
fn each_of_128_ranks_takes_under_1_mib_idle_and_4_mib_after_an_all_to_all() {
    let kib = numbers(mpi("runtime/footprint.c", 128));
    assert!(kib[0] < 1024.0 && kib[1] < 4096.0, "{kib:?}");
}
