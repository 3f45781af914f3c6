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

fn apart(ranks: usize, role: &str) -> Job {
    on_loopback(mpi("comm/apart.c", ranks)).arg(role)
}

#[test]
fn a_job_that_has_disconnected_outlives_the_others_failure() {
    let singleton = |role| on_loopback(Job::new(Program::new("comm/apart.c").build())).arg(role);
    let jobs = [
        (apart(2, "child_fails"), "finalize", 2),
        (apart(2, "child_fails"), "exit", 2),
        (apart(2, "parent_fails"), "abort", 2),
        (singleton("child_fails"), "abort", 1),
    ];
    let folder = scratch();
    let file = folder.path().join("go");
    let mut jobs = jobs.map(|(job, how, survivors)| (job.arg(how).arg(&file).spawn(), survivors));
    jobs.iter_mut().for_each(|(job, _)| job.wait_for(": rank ", 1));
    std::fs::write(file, "").unwrap();
    for (job, survivors) in jobs {
        let outcome = job.wait();
        assert_eq!(outcome.sorted_lines(), vec!["survived"; survivors], "{outcome}");
        assert_eq!(outcome.code(), if survivors == 1 { 0 } else { 3 }, "{outcome}");
    }
}

#[test]
fn a_deadlock_is_reported_once_spawned_children_have_disconnected() {
    let outcome = apart(2, "deadlock").args(["", ""]).set("stall_time", "50ms").outcome();
    outcome.assert_failed_with("deadlock").assert_failed_with("MPI_Recv");
}

#[test]
fn spawn_obeys_its_keys_for_the_count_the_appnum_and_the_binding() {
    apart(1, "keys").run().assert_no_stderr();
}

#[test]
fn a_connected_childs_failure_ends_its_parents() {
    apart(2, "connected_child_fails").args(["abort", ""]).outcome().assert_failed_with("MPI_Abort");
}

#[test]
fn spawning_processes_that_do_not_all_initialize_is_an_error() {
    apart(2, "spawns_no_mpi").run().assert_no_stderr();
}

#[test]
fn clients_that_give_up_harm_no_server_and_a_stale_port_harms_no_client() {
    let folder = scratch();
    let [port, go] = ["port", "go"].map(|name| folder.path().join(name));
    let mut server = apart(1, "server").args([&port, &go]).spawn();
    server.wait_for("ready", 1);
    let mut killed = apart(1, "client").arg(&port).spawn();
    killed.wait_for("calling", 1);
    apart(1, "refused").arg(&port).arg("0.3").run();
    drop(killed);
    std::fs::write(go, "").unwrap();
    apart(1, "client").arg(&port).run();
    let server = server.wait();
    assert!(server.status.success(), "{server}");
    apart(1, "refused").arg(&port).arg("0").run().assert_no_stderr();
}

#[test]
fn a_connect_that_nobody_accepts_times_out_and_is_no_deadlock() {
    let folder = scratch();
    apart(2, "nobody_accepts").arg(folder.path().join("port")).set("stall_time", "50ms").run();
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
