//! Other people's programs, built for other MPIs and run unmodified.

use std::path::Path;

use dunlin_tests::{Abi, Job, mpiexec, packages, prefix_with, root};

pub const MPI4PY: &str = "mpi4py==4.1.2";

/// A job whose ranks run Python, with the extension of mpi4py's wheel that is made for `abi`.
fn python(venv: &Path, abi: Abi, ranks: usize) -> Job {
    prefix_with(abi);
    let job = mpiexec().args(["-n", &ranks.to_string()]).arg(venv.join("bin/python"));
    if abi == Abi::OpenMpi { job.env("MPI4PY_MPIABI", "openmpi") } else { job }
}

#[test]
fn mpi4pys_wheel_passes_messages() {
    for abi in [Abi::Mpich, Abi::OpenMpi] {
        let job = python(&packages::venv(&[MPI4PY]), abi, 3);
        job.arg(root().join("crates/tests/c/programs/messages.py")).run().assert_prints("Dunlin 3 3");
    }
}

/// Messages of up to 2^`largest` bytes.
fn intel_benchmarks(ranks: usize, largest: u32) {
    let program = packages::venv(&["impi-rt==2021.18.1"]).join("bin/IMB-MPI1");
    let job = mpiexec().args(["-n", &ranks.to_string()]).arg(program).set("verbose", true);
    let outcome = job.args(["-iter", "2", "-msglog", &largest.to_string()]).run();
    outcome.assert_prints("# Benchmarking Barrier").assert_prints("All processes entering MPI_Finalize");
    assert!(outcome.stderr.starts_with("dunlin:") && outcome.stderr.lines().count() == 1, "{outcome}");
}

#[test]
fn intels_benchmarks_run_to_the_end() {
    intel_benchmarks(2, 17);
    intel_benchmarks(4, 12);
}

#[cfg(feature = "full")]
mod full {
    use super::*;

    #[test]
    fn intels_benchmarks_run_at_all_their_sizes() {
        intel_benchmarks(2, 22);
        intel_benchmarks(4, 22);
    }

    /// mpi4py's own suite. A whole run takes minutes, most of them Python's, so it must be asked for.
    mod mpi4py_suite {
        use super::*;

        const PACKAGES: [&str; 6] = [MPI4PY, "numpy", "setuptools", "cffi", "dill", "pyyaml"];
        const WITHOUT_LONGEST_LOOPS: [&str; 3] =
            ["--no-numpy", "-e", "test_(pack|util_dtlib|util_pool|datatype|io|msgspec|cco_.*ngh_buf).py"];

        /// Runs all of it, and returns the most tests that a rank skipped.
        #[cfg(feature = "long")]
        fn run(job: Job, ranks: usize) -> usize {
            run_with(job, ranks, &[], 2100)
        }

        /// With these `options`, each rank must still run more than `least` tests.
        fn run_with(job: Job, ranks: usize, options: &[&str], least: usize) -> usize {
            let outcome = suite(job, options).run();
            let numbers = |before: &str| -> Vec<usize> {
                let number = |rest: &str| rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok();
                outcome.stderr.split(before).skip(1).filter_map(number).collect()
            };
            assert_eq!(numbers("Ran ").iter().filter(|&&tests| tests > least).count(), ranks, "{outcome}");
            numbers("skipped=").into_iter().max().unwrap_or(0)
        }

        fn suite(job: Job, options: &[&str]) -> Job {
            // The wheel was built without some optional Fortran types, and this test fails with MPICH too.
            let job =
                job.args(["-B", "main.py", "--no-builddir", "-q", "-x", "testGetFortranInfo"]).args(options);
            job.dir(packages::sdist(MPI4PY).join("test")).set("tcp_interfaces", "lo").limit(1800)
        }

        fn wheel(abi: Abi, ranks: usize) -> Job {
            python(&packages::venv(&PACKAGES), abi, ranks)
        }

        #[test]
        fn passes_without_its_longest_loops() {
            run_with(wheel(Abi::Mpich, 2), 2, &WITHOUT_LONGEST_LOOPS, 1600);
        }

        /// The suite makes three mistakes. It leans on buffering, two ranks put to the same bytes in one epoch, and it
        /// takes locks between fences.
        #[test]
        #[cfg(feature = "long")]
        fn draws_no_false_report() {
            let job = wheel(Abi::Mpich, 2).set("check", true).set("strict", false);
            let outcome = suite(job, &WITHOUT_LONGEST_LOOPS).outcome();
            assert_eq!(outcome.stderr.matches("OK (skipped=").count(), 2, "{outcome}");
            let is_true = |report: &str| {
                let first_side = report.lines().nth(1).unwrap();
                report.starts_with("two ranks' accesses")
                    && first_side.contains("MPI_Put_c in testPutGet (test_rma.py")
                    || report.starts_with("an epoch of another kind")
                        && first_side.contains("(test_rma_nb.py")
            };
            assert!(outcome.stderr.split(": check: ").skip(1).all(is_true), "{outcome}");
        }

        /// Only its extension for Open MPI makes the calls. That for MPICH imitates them.
        #[test]
        fn passes_its_tests_of_ulfm() {
            let job = wheel(Abi::OpenMpi, 3).set("fault_tolerance", true);
            assert_eq!(run_with(job, 3, &["-i", "test_ulfm"], 20), 0);
        }

        #[test]
        #[cfg(feature = "long")]
        fn passes_on_two_ranks_with_no_more_skips_than_mpich() {
            let skipped = run(wheel(Abi::Mpich, 2), 2);
            assert!(skipped <= 73, "{skipped} tests were skipped");
        }

        #[test]
        #[cfg(feature = "long")]
        fn passes_on_one_three_and_five_ranks() {
            for ranks in [1, 3, 5] {
                run(wheel(Abi::Mpich, ranks), ranks);
            }
        }

        #[test]
        #[cfg(feature = "long")]
        fn passes_over_tcp() {
            run(wheel(Abi::Mpich, 2).set("transports", "tcp"), 2);
        }

        #[test]
        #[cfg(feature = "long")]
        fn passes_through_the_open_mpi_extension() {
            // Open MPI's header has no `MPI_COMM_TYPE_RESOURCE_GUIDED`, so the extension passes `MPI_UNDEFINED`.
            run_with(wheel(Abi::OpenMpi, 2), 2, &["-x", "testSplitTypeResourceGuided"], 2100);
        }

        #[test]
        #[cfg(feature = "long")]
        fn passes_when_built_for_the_standard_abi() {
            let (venv, built) = (packages::venv(&["pip", "numpy", "setuptools"]), dunlin_tests::scratch());
            let mpicc = format!("{} -mpi-abi", prefix_with(Abi::Standard).join("bin/mpicc").display());
            Job::new(venv.join("bin/pip"))
                .args(["install", "--quiet", "--no-cache-dir", "--no-binary", "mpi4py", MPI4PY, "--target"])
                .arg(built.path())
                .env("MPICC", mpicc)
                .env("CFLAGS", "-O0 -g0")
                .limit(1800)
                .run();
            run(python(&venv, Abi::Standard, 2).env("PYTHONPATH", built.path()), 2);
        }
    }
}
