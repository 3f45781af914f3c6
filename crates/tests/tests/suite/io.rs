//! MPI-IO.

use dunlin_tests::{Abi, Job, Outcome, Program, TempDir, mpi, scratch};

fn in_scratch(job: Job) -> Outcome {
    let folder = scratch();
    job.dir(folder.path()).run()
}

#[test]
fn random_views_are_written_and_read_in_every_form() {
    for ranks in [1, 4] {
        in_scratch(mpi("io/views.c", ranks));
    }
}

#[test]
fn aggregators_with_tiny_buffers_keep_holes_with_and_without_mapping() {
    for (sieve, aggregators) in [("always", 2), ("never", 3)] {
        let job = mpi("io/views.c", 3).set("io_aggregate", "always").set("io_buffer_size", 1001);
        in_scratch(job.set("io_sieve_writes", sieve).set("io_aggregators", aggregators));
    }
}

#[test]
fn ranks_that_map_the_same_range_lose_nothing() {
    let job = mpi("io/views.c", 4).set("io_aggregate", "never").set("io_sieve_writes", "always");
    in_scratch(job.set("io_buffer_size", 500));
}

#[test]
fn the_methods_for_remote_file_systems_work() {
    for job in [mpi("io/views.c", 3), mpi("io/clients.c", 2).args([".", "."])] {
        let in_memory = TempDir::new_in("/dev/shm").unwrap();
        job.set("io_consistency", "flush").dir(in_memory.path()).run();
    }
}

#[test]
fn no_failure_is_lost_or_kept_from_other_ranks() {
    in_scratch(mpi("io/failures.c", 3));
    let outcome = mpi("io/failures.c", 1).arg("never_closed").outcome();
    outcome.assert_failed_with("MPI_Finalize: MPI_File_iwrite_at failed").assert_failed_with("No space left");
}

#[test]
fn a_deadlock_is_reported_while_the_thread_of_a_file_exists() {
    let folder = scratch();
    let job = mpi("io/failures.c", 2).arg("deadlock").dir(folder.path()).limit(30);
    job.outcome().assert_failed_with("Rank 0 waits for rank 1");
}

#[test]
fn pointers_atomicity_representations_and_errors_work_in_every_abi() {
    for &abi in Abi::ALL {
        in_scratch(Program::new("io/calls.c").abi(abi).on(3));
    }
}

#[test]
fn files_work_over_tcp() {
    for program in ["io/calls.c", "io/views.c"] {
        in_scratch(mpi(program, 2).set("transports", "tcp").set("tcp_interfaces", "lo"));
    }
}

#[cfg(feature = "full")]
#[test]
fn a_disk_that_fills_under_a_mapped_write_is_an_error() {
    let script = r#"mkdir small; mount -t tmpfs -o size=64k none small; exec "$@""#;
    let job = mpi("io/failures.c", 1).arg("full_under_a_mapping");
    in_scratch(job.under(["unshare", "--mount", "sh", "-ec", script, "sh"]));
}

#[cfg(feature = "full")]
#[test]
fn prebuilt_parallel_h5py_writes_collectively_and_reads_back() {
    use dunlin_tests::{mpiexec, packages, prefix_with_fortran, root};
    prefix_with_fortran(Abi::Mpich);
    let python = packages::conda(&["h5py=*=mpi_mpich*", "mpi4py"]).join("bin/python");
    let job = mpiexec().args(["-n", "3"]).arg(python).arg(root().join("crates/tests/c/io/hdf5.py"));
    assert_eq!(in_scratch(job).sorted_lines(), ["read back"; 3]);
}

#[cfg(feature = "full")]
mod guest {
    use dunlin_tests::{Guest, Program};

    #[test]
    fn two_nfs_clients_lose_nothing_and_read_nothing_stale() {
        let mut guest = Guest::new();
        guest.script("mount", "nfs; mkdir /mnt/1/auto /mnt/1/flush; ls /mnt/2");
        for method in ["auto", "flush"] {
            let job =
                Guest::two_nodes().arg(Program::new("io/clients.c").build()).set("io_consistency", method);
            let folders = [1, 2].map(|client| format!("/mnt/{client}/{method}"));
            guest.job(method, job.set("tcp_interfaces", "lo").args(folders));
        }
        guest.run();
    }
}
