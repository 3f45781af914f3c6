//! MPI windows, and the routes that they and OpenSHMEM are tested on.

use dunlin_tests::{Abi, Job, Program, mpi, mpiexec};

/// How one-sided operations reach their targets.
#[derive(Clone, Copy, Debug)]
pub enum Route {
    Mapped,
    /// Messages in shared memory, with every limit forced low.
    Cramped,
    Tcp,
    /// Nodes of two ranks: mapped within each, and TCP between them.
    Mixed,
    /// Mapped, on a made-up node whose caches and packages hold unequal numbers of ranks.
    Uneven(&'static str),
    #[cfg(feature = "full")]
    Fabric,
    /// The same, with puts and gets as the fabric's own.
    #[cfg(feature = "full")]
    Rdma,
}

impl Route {
    pub const QUICK: [Self; 3] = [Self::Mapped, Self::Cramped, Self::Tcp];
    /// Each with its number of ranks. The last has enough for the trees of a large node.
    pub const UNEVEN: [(Self, usize); 3] = [
        (Self::Uneven("package:2 numa:2 core:2"), 5),
        (Self::Uneven("package:3 l3:2 core:3"), 7),
        (Self::Uneven("package:2 numa:2 l3:2 core:3"), 19),
    ];

    /// The launcher, which still needs its program.
    pub fn launcher(self, ranks: usize) -> Job {
        let job = mpiexec().arg("-n").arg(ranks.to_string()).set("tcp_interfaces", "lo");
        match self {
            Self::Mapped => job,
            Self::Cramped => job
                .set("rma_map", false)
                .set("rma_bounce_buffers", 2)
                .set("rma_max_active", 3)
                .set("rma_allgather_ranks", 0)
                .set("rma_bulk_size", 3000)
                .set("shm_fragment_size", 500)
                .set("shm_slots", 8),
            Self::Uneven(topology) => job.set("topology", topology).set("coll_shared_after", 0),
            Self::Tcp => job.set("transports", "tcp"),
            Self::Mixed => job.set("launcher", "fork").args(["-H", "a:2,b:2"]),
            #[cfg(feature = "full")]
            Self::Fabric => {
                dunlin_tests::packages::apt(&["libfabric1"]);
                job.set("transports", "ofi").set("ofi_provider", "tcp").env("FI_TCP_IFACE", "lo")
            }
            #[cfg(feature = "full")]
            Self::Rdma => Self::Fabric.launcher(ranks).set("ofi_rdma", "always"),
        }
    }

    pub fn run(self, program: &Program, ranks: usize) -> Job {
        self.launcher(ranks).arg(program.build())
    }
}

fn epochs(route: Route, ranks: usize, case: &str) -> Job {
    route.run(&Program::new("rma/epochs.c"), ranks).arg(case)
}

#[test]
fn operations_move_and_combine_the_right_bytes() {
    for route in Route::QUICK {
        route.run(&Program::new("rma/data.c"), 2).run().assert_no_stderr();
    }
}

#[test]
fn epochs_keep_accesses_apart() {
    for case in ["post_start_complete_wait", "operations_before_the_post", "locks"] {
        for (route, ranks) in [(Route::Mapped, 1), (Route::Mapped, 3), (Route::Cramped, 3), (Route::Mixed, 4)]
        {
            epochs(route, ranks, case).run();
        }
    }
}

#[test]
fn windows_work_on_uneven_topologies() {
    let [small, medium, large] = Route::UNEVEN;
    small.0.run(&Program::new("rma/data.c"), small.1).run().assert_no_stderr();
    medium.0.run(&Program::new("rma/memory.c"), medium.1).run();
    large.0.run(&Program::new("rma/memory.c"), large.1).arg("shared_parts").run();
    for case in ["post_start_complete_wait", "locks", "contended_atomics"] {
        epochs(small.0, small.1, case).run();
    }
    epochs(large.0, large.1, "operations_before_the_post").run();
}

#[test]
fn a_lock_neither_starves_a_writer_nor_blocks_readers_behind_it() {
    for case in ["writer_among_readers", "readers_pass_a_writer"] {
        for route in [Route::Mapped, Route::Tcp, Route::Mixed] {
            epochs(route, 4, case).arg("allocate").set("stall_time", "10ms").run();
        }
    }
}

#[test]
fn a_cycle_of_locks_is_reported_as_a_deadlock() {
    for route in [Route::Mapped, Route::Mixed] {
        let outcome = epochs(route, 4, "cycle_of_locks").set("stall_time", "50ms").outcome();
        outcome.assert_failed_with("deadlock").assert_failed_with("MPI_Win_lock for rank 2 of the window");
    }
}

#[test]
fn a_put_stores_each_word_once() {
    for flavor in ["allocate", "create"] {
        epochs(Route::Mapped, 2, "stored_once").arg(flavor).run();
    }
}

#[test]
fn contended_accumulations_give_exact_totals_across_transports() {
    epochs(Route::Mapped, 3, "contended_atomics").run();
    epochs(Route::Mixed, 4, "contended_atomics").run();
}

#[test]
fn operations_complete_while_the_target_makes_no_call() {
    for route in Route::QUICK {
        epochs(route, 2, "sleeping_target").run();
    }
}

#[test]
fn bad_calls_are_refused_and_write_nothing() {
    for route in Route::QUICK {
        epochs(route, 2, "errors").run();
    }
}

#[test]
fn an_access_outside_a_window_names_the_address_and_the_range() {
    let outcome = |flavor| epochs(Route::Mapped, 2, "fatal_range").arg(flavor).outcome();
    outcome("allocate")
        .assert_failed_with("bytes 1048576..1048584 is outside the target's exposed bytes 0..1048576");
    outcome("dynamic").assert_failed_with("is outside the target's attached memory; the nearest is 0x");
}

#[test]
fn each_abi_allows_the_habits_of_its_library() {
    for abi in [Abi::Mpich, Abi::OpenMpi] {
        let which = format!("-DIS_OPEN_MPI={}", u8::from(abi == Abi::OpenMpi));
        Program::new("rma/habits.c").abi(abi).flag(which).on(2).run();
    }
}

#[test]
fn windows_tell_of_their_memory() {
    mpi("rma/memory.c", 3).run();
    mpi("rma/memory.c", 3).arg("shared_parts").set("rma_allgather_ranks", 2).run();
    mpi("rma/memory.c", 3).arg("one_rank_fails").set("rma_allgather_ranks", 2).run();
}

#[cfg(feature = "full")]
mod full {
    use dunlin_tests::packages;

    use super::*;

    #[test]
    fn windows_work_on_libfabric() {
        for route in [Route::Fabric, Route::Rdma] {
            route.run(&Program::new("rma/data.c"), 2).run();
            for case in ["locks", "contended_atomics", "sleeping_target", "errors"] {
                epochs(route, 2, case).run();
            }
        }
    }

    #[test]
    fn every_origin_uses_the_fabrics_atomics_or_none_does() {
        let on_fabric =
            |job: Job| job.set("ofi_provider", "tcp").env("FI_TCP_IFACE", "lo").set("ofi_rdma", "always");
        let counters =
            |job: Job| job.arg(Program::new("rma/epochs.c").build()).args(["counters", "allocate"]);
        let transfers = |job: Job| counters(job).run().stdout.trim().parse::<u64>().unwrap();
        let two_nodes = || on_fabric(Route::Mixed.launcher(4)).set("ofi_atomics", "always");
        assert!(transfers(two_nodes()) >= 100);
        assert!(transfers(two_nodes().set("rma_allgather_ranks", 0)) >= 100);
        let script = r#"[ "$PMI_RANK" = 3 ] && export DUNLIN_OFI_DOMAINS=lo,lo; exec "$@""#;
        assert_eq!(transfers(two_nodes().args(["sh", "-c", script, "sh"])), 0);
        let data = Route::Rdma.run(&Program::new("rma/data.c").flag("-DINTS=12"), 2);
        data.set("ofi_atomics", "always").run();
    }

    mod guest {
        use dunlin_tests::Guest;

        use super::*;

        #[test]
        fn puts_and_gets_on_verbs_complete_while_the_target_is_stopped() {
            let on_verbs =
                |program: Program| Guest::two_nodes().set("transports", "ofi").arg(program.build());
            let mut guest = Guest::new();
            guest.script("device", "nic 0");
            for flavor in ["create", "allocate"] {
                guest.job(flavor, on_verbs(Program::new("rma/epochs.c")).args(["stopped_target", flavor]));
            }
            let counters = on_verbs(Program::new("rma/epochs.c")).args(["counters", "create"]);
            guest.job("atomics", counters.set("ofi_atomics", "always"));
            guest.job(
                "shmem",
                on_verbs(Program::new("shmem/scenarios.c").wrapper("oshcc")).arg("stopped_target"),
            );
            guest.run();
        }
    }

    #[test]
    fn intels_prebuilt_benchmarks_run_to_the_end() {
        dunlin_tests::prefix_with_fortran(Abi::Mpich);
        let programs = packages::venv(&["impi-rt==2021.18.1"]).join("bin");
        for (name, route) in [("IMB-RMA", Route::Mapped), ("IMB-RMA", Route::Tcp), ("IMB-NBC", Route::Mapped)]
        {
            let job = route.launcher(2).arg(programs.join(name)).args(["-iter", "3", "-msglog", "15:17"]);
            job.limit(180).run().assert_prints("All processes entering MPI_Finalize");
        }
    }
}
