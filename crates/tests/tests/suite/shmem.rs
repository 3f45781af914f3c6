//! OpenSHMEM.

use std::collections::HashSet;
use std::path::Path;

use dunlin_tests::{Job, Program, prefix, root, tool};

use crate::rma::Route;

/// Together they call every routine.
const PROGRAMS: [&str; 5] = ["access", "atomics", "collectives", "objects", "watch"];

fn program(name: &str) -> Program {
    Program::new(format!("shmem/{name}.c")).wrapper("oshcc")
}

fn scenario(case: &str) -> Job {
    tool("oshrun").args(["-np", "2"]).arg(program("scenarios").build()).arg(case)
}

fn symbols(file: &Path, which: &str) -> HashSet<String> {
    let listing = Job::new("nm").args(["--dynamic", "--format=just-symbols", which]).arg(file).run().stdout;
    listing.lines().map(str::to_owned).collect()
}

#[test]
fn every_routine_is_exported_with_its_twin_and_is_tested() {
    let exported = symbols(&prefix().join("lib/libmpi.so.12"), "--defined-only");
    let programs = PROGRAMS.iter().chain(&["contention", "scenarios"]);
    let called: HashSet<_> =
        programs.flat_map(|name| symbols(&program(name).build(), "--undefined-only")).collect();
    for name in dunlin_shmem_gen::routine_names() {
        assert!(exported.contains(&name) && exported.contains(&format!("p{name}")), "{name} is not exported");
        assert!(called.contains(&name), "no test calls {name}");
    }
}

#[test]
fn every_routine_works_on_shared_memory() {
    for name in PROGRAMS {
        Route::Mapped.run(&program(name), 3).run().assert_no_stderr();
    }
    Route::Mapped.run(&program("objects"), 1).run();
}

#[test]
fn routines_work_on_uneven_topologies() {
    let [small, medium, large] = Route::UNEVEN;
    let mut jobs = vec![
        (small, "access"),
        (small, "atomics"),
        (small, "watch"),
        (medium, "objects"),
        (medium, "collectives"),
    ];
    if cfg!(feature = "full") {
        jobs.extend(PROGRAMS.map(|name| (large, name)));
    }
    for ((route, ranks), name) in jobs {
        route.run(&program(name), ranks).run().assert_no_stderr();
    }
    large.0.run(&program("contention"), large.1).arg("20").run();
}

#[test]
fn every_routine_works_on_tcp() {
    for name in PROGRAMS {
        Route::Tcp.run(&program(name), 2).run().assert_no_stderr();
    }
    Route::Mixed.run(&program("objects"), 4).run();
}

#[test]
fn operations_wait_for_bounce_buffers() {
    Route::Cramped.run(&program("access"), 2).run();
    Route::Cramped.run(&program("atomics"), 2).set("rma_bounce_wait", 0).run();
}

#[test]
fn generic_names_work_in_c11_and_in_cpp() {
    program("generics").flag("-std=c11").flag("-pedantic-errors").on(2).run();
    program("generics").wrapper("oshc++").on(2).run();
}

#[test]
fn contended_atomics_and_locks_give_exact_totals_across_transports() {
    let contention = program("contention");
    Route::Mapped.run(&contention, 3).arg("500").run();
    Route::Mapped.run(&contention, 3).args(["100", "unmapped"]).run();
    Route::Mixed.run(&contention, 4).arg("50").run();
}

#[test]
fn operations_complete_while_the_target_makes_no_call() {
    for route in Route::QUICK {
        route.run(&program("scenarios"), 2).arg("busy_target").run();
    }
}

#[test]
fn global_variables_are_symmetric_however_the_program_is_linked() {
    for flags in [["-fPIE", "-pie"], ["-fno-PIE", "-no-pie"], ["-mcmodel=large", "-Wl,-z,norelro"]] {
        let linked = program("scenarios").flag(flags[0]).flag(flags[1]);
        let told = linked.on(2).arg("globals").env("SHMEM_DEBUG", "").run().stderr;
        assert!(told.contains("others reach by shared memory"), "{told}");
    }
}

#[test]
fn different_programs_share_only_the_heap() {
    let other = program("scenarios").flag("-DOTHER").build();
    let both = |case| program("scenarios").on(1).args([case, ":", "-n", "1"]).arg(&other).arg(case);
    both("heap_only").run();
    both("globals").outcome().assert_failed_with("runs another program, whose variables have another layout");
}

#[test]
fn a_forked_child_has_its_own_variables_and_heap() {
    scenario("forks").run();
}

#[test]
fn the_heap_needs_no_size_but_obeys_one() {
    assert_eq!(scenario("gibibyte").run().assert_no_stderr().sorted_lines(), ["allocated"; 2]);
    for variable in ["SHMEM_SYMMETRIC_SIZE", "SMA_SYMMETRIC_SIZE"] {
        let limited = scenario("gibibyte").env(variable, "1.0M").run();
        assert_eq!(limited.sorted_lines(), ["NULL"; 2]);
        assert_eq!(limited.stderr.lines().count(), 1, "{}", limited.stderr);
        assert!(limited.stderr.contains(&format!("{variable}=1.0M")), "{}", limited.stderr);
    }
    assert!(scenario("too_much").run().stderr.contains("a PE's share of the node's memory"));
    scenario("heap_only").env("SHMEM_SYMMETRIC_SIZE", "lots").outcome().assert_failed_with("is not a size");
}

#[test]
fn the_heap_fits_a_limit_on_address_space() {
    let script = "ulimit -v 2000000 && exec \"$0\" heap_only";
    Route::Mapped.launcher(2).args(["sh", "-c", script]).arg(program("scenarios").build()).run();
}

#[test]
fn variables_print_the_version_and_help_once() {
    let printed = scenario("globals").env("SHMEM_VERSION", "").env("SHMEM_INFO", "1").run().stdout;
    assert_eq!(printed.matches("OpenSHMEM 1.6").count(), 1);
    assert_eq!(printed.matches("SHMEM_SYMMETRIC_SIZE").count(), 1);
}

#[test]
fn a_job_may_end_without_finalize_or_by_global_exit() {
    Route::Tcp.run(&program("scenarios"), 2).arg("no_finalize").run().assert_no_stderr();
    scenario("no_finalize").run().assert_no_stderr();
    for (case, code) in [("exit_5", 5), ("exit_0", 0)] {
        let outcome = scenario(case).outcome();
        assert_eq!((outcome.code(), outcome.stdout.trim_end()), (code, "leaving"));
    }
}

#[test]
fn a_global_exit_flushes_every_pe() {
    for route in [Route::Mapped, Route::Mixed] {
        let outcome = route.run(&program("scenarios"), 4).arg("exit_with_output").outcome();
        assert_eq!((outcome.code(), outcome.sorted_lines()), (3, vec!["PE 0", "PE 1", "PE 2", "PE 3"]));
    }
}

#[test]
fn a_put_stores_each_word_once() {
    for route in [Route::Mapped, Route::Tcp] {
        route.run(&program("scenarios"), 2).arg("stored_once").run();
    }
}

#[test]
fn mpi_works_in_the_same_program() {
    scenario("with_mpi").run();
}

#[test]
fn mistakes_end_the_job_with_their_cause() {
    for (case, cause) in [
        ("past_the_heap", "are not symmetric: the symmetric heap is 0x"),
        ("on_the_stack", "shmem_put: the 8 bytes at 0x"),
        ("stride_too_long", "shmem_iput: the 8388616 bytes at 0x"),
        ("no_such_pe", "there is no PE 2"),
        ("misaligned", "is not aligned"),
        ("unequal_sizes", "sizes range from 8 to 9 bytes"),
        ("bad_free", "is not an allocation"),
        ("relock", "this PE holds the lock"),
        ("after_finalize", "after shmem_finalize"),
        ("deadlock", "to be >= 3; it is 0"),
    ] {
        scenario(case).set("stall_time", "50ms").outcome().assert_failed_with(cause);
    }
}

#[test]
fn the_examples_check_their_answers() {
    for name in ["gups.c", "stencil.c"] {
        let example = Program::new(root().join("examples").join(name)).wrapper("oshcc");
        Route::Mixed.run(&example, 4).arg("12").run().assert_prints("correct");
    }
}

#[cfg(feature = "full")]
mod full {
    use dunlin_tests::{packages, scratch};

    use super::*;

    #[test]
    fn every_routine_works_on_libfabric() {
        for route in [Route::Fabric, Route::Rdma] {
            for name in PROGRAMS {
                route.run(&program(name), 2).limit(180).run();
            }
            route.run(&program("contention"), 3).arg("50").run();
            route.run(&program("scenarios"), 2).arg("busy_target").run();
        }
    }

    #[test]
    fn shmem4pys_own_suite_passes() {
        let python =
            packages::venv(&["cffi==1.17.1", "numpy==1.26.4", "setuptools==69.5.1", "wheel==0.43.0"])
                .join("bin/python");
        let (folder, sources) = (scratch(), packages::sdist("shmem4py==1.0.0"));
        let (copy, site) = (folder.path().join("sources"), folder.path().join("site"));
        Job::new("cp").arg("-r").arg(&sources).arg(&copy).run();
        Job::new(&python)
            .args([
                "-m",
                "pip",
                "install",
                "--no-build-isolation",
                "--no-deps",
                "--no-index",
                "--no-cache-dir",
                "--target",
            ])
            .args([&site, &copy])
            .env("OSHCC", prefix().join("bin/oshcc"))
            .env("CFLAGS", "-O0 -g0")
            .limit(300)
            .run();
        let slow = [(Route::Mapped, 1), (Route::Mapped, 2), (Route::Tcp, 1), (Route::Tcp, 4)];
        let slow = slow.into_iter().filter(|_| cfg!(feature = "long"));
        for (route, pes) in [(Route::Mapped, 4), (Route::Tcp, 2)].into_iter().chain(slow) {
            let job = route
                .launcher(pes)
                .arg(&python)
                .args(["-m", "unittest", "discover", "-s"])
                .arg(sources.join("test"));
            let outcome = job.env("PYTHONPATH", &site).limit(300).run();
            assert_eq!(outcome.stderr.matches("\nOK").count(), pes, "{outcome}");
        }
    }
}
