//! Groups, communicators, sessions and dynamic processes.

use dunlin_tests::{Abi, Job, Program, mpi, scratch};

#[test]
fn every_constructor_gives_a_working_communicator() {
    for ranks in [1, 2, 5] {
        mpi("comm/create.c", ranks).run().assert_no_stderr();
    }
}

#[test]
fn communicators_split_by_the_hardware_that_ranks_are_bound_to() {
    for abi in [Abi::Mpich, Abi::OpenMpi] {
        Program::new("comm/hardware.c").abi(abi).on(3).run().assert_no_stderr();
    }
}

#[test]
fn a_hundred_thousand_communicators_live_at_once() {
    mpi("comm/create.c", 3).args(["many_freed_unevenly", "100000"]).run();
}

#[test]
fn sessions_work_alone_and_beside_the_world_model() {
    for ranks in [1, 3] {
        mpi("comm/sessions.c", ranks).run().assert_no_stderr();
    }
}

#[test]
fn a_port_needs_a_session_or_the_world() {
    let outcome = on_loopback(mpi("comm/sessions.c", 1)).arg("a_port_needs_a_session").outcome();
    outcome.assert_prints("closed").assert_failed_with("MPI_Open_port: MPI is not initialized");
}

fn on_loopback(job: Job) -> Job {
    job.set("tcp_interfaces", "lo")
}

fn dynamic(ranks: usize) -> Job {
    on_loopback(mpi("comm/dynamic.c", ranks))
}

fn dynamic_singleton() -> Job {
    on_loopback(Job::new(Program::new("comm/dynamic.c").build()))
}

#[test]
fn a_job_spawns_others() {
    dynamic(2).arg("spawn").run();
}

#[test]
fn a_singleton_spawns_jobs() {
    dynamic_singleton().arg("spawn").run();
}

#[test]
fn ranks_find_a_port_by_name_and_a_closed_one_refuses() {
    dynamic(3).arg("ports_and_names").run().assert_no_stderr();
}

#[test]
fn separate_jobs_connect_through_a_port() {
    let folder = scratch();
    let file = folder.path().join("port");
    let mut server = dynamic(2).arg("server").arg(&file).spawn();
    server.wait_for("ready", 1);
    dynamic(3).arg("client").arg(&file).run().assert_no_stderr();
    let server = server.wait();
    assert!(server.status.success(), "{server}");
}

#[test]
fn two_singletons_join_over_a_socket() {
    dynamic_singleton().arg("join").run().assert_no_stderr();
}

#[test]
#[cfg(feature = "full")]
fn jobs_spawn_and_connect_across_hosts() {
    let (hosts, program) = (dunlin_tests::Hosts::new(2, 1), Program::new("comm/dynamic.c").build());
    hosts.mpiexec(1).arg(&program).run().assert_no_stderr();
    let alone = |host, role| hosts.job(host, &program).arg(role).arg(hosts.folder().join("port"));
    let mut server = alone(0, "server").spawn();
    server.wait_for("ready", 1);
    alone(1, "client").run().assert_no_stderr();
    let server = server.wait();
    assert!(server.status.success(), "{server}");
}
