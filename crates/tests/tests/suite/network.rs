//! Jobs over TCP and libfabric.

#[cfg(feature = "full")]
mod fabric;
#[cfg(feature = "full")]
#[path = "../../../transport/tests/suite/fabrics.rs"]
pub mod fabrics;
#[cfg(feature = "full")]
mod guest;
#[cfg(feature = "full")]
mod hosts;

use std::path::Path;

use dunlin_tests::{Job, Program, Running, mpi, mpiexec, scratch, tool};

const TRAFFIC: &str = "network/traffic.c";
const POINT_TO_POINT: [&str; 3] = ["p2p/sizes.c", "p2p/order.c", "p2p/modes.c"];

fn over_tcp(job: Job) -> Job {
    job.set("transports", "tcp").set("tcp_interfaces", "lo")
}

/// Three ranks whose sessions start and end one after another. They leave marks in `folder`.
fn staggered(folder: &Path) -> Job {
    let program = Program::new("network/staggered.c").build();
    let rank = |job: Job, rank: &str| job.args(["-n", "1"]).arg(&program).arg(folder).arg(rank);
    rank(rank(rank(mpiexec(), "0").arg(":"), "1").arg(":"), "2")
}

/// Suspends and resumes a job that runs the case `stream`, lets it go on for a while, and ends it.
fn interrupt(mut job: Running, stop: &Path, dunlin: impl Fn() -> Job, mut meanwhile: impl FnMut(usize)) {
    for round in 0..2 {
        job.wait_for("streaming 0", job.stdout().matches("streaming 0").count() + 2);
        dunlin().args(["suspend", &job.id().to_string()]).run();
        meanwhile(round);
        dunlin().args(["resume", &job.id().to_string()]).run();
    }
    job.wait_for("streaming 0", job.stdout().matches("streaming 0").count() + 1);
    std::fs::write(stop, "").unwrap();
    let outcome = job.wait();
    assert!(outcome.status.success(), "{outcome}");
}

#[test]
fn point_to_point_works_over_tcp() {
    for program in POINT_TO_POINT {
        over_tcp(mpi(program, 2)).run().assert_no_stderr();
    }
}

#[test]
fn point_to_point_works_over_tcp_with_low_limits_and_three_rails() {
    let limits =
        [("eager_limit", 300), ("fragment", 100), ("backlog", 1), ("chunk", 50_000), ("connections", 3)];
    for (program, arguments) in [("p2p/modes.c", &[][..]), (TRAFFIC, &["everyone"])] {
        let job = over_tcp(mpi(program, 3)).args(arguments);
        limits.iter().fold(job, |job, (name, value)| job.set(&format!("tcp_{name}"), value)).run();
    }
}

#[test]
fn a_batch_leaves_while_the_program_computes() {
    let folder = scratch();
    over_tcp(mpi(TRAFFIC, 2)).arg("burst_then_compute").arg(folder.path().join("received")).run();
}

#[test]
fn a_batch_has_left_when_a_wait_for_its_sends_returns() {
    over_tcp(mpi(TRAFFIC, 2)).arg("burst_then_stop").run();
}

#[test]
fn a_job_on_one_host_opens_no_socket_and_loads_no_fabric() {
    mpi(TRAFFIC, 2).arg("no_network").run();
}

#[test]
fn a_deadlock_over_tcp_is_reported() {
    over_tcp(mpi(TRAFFIC, 3)).arg("deadlock").outcome().assert_failed_with("Rank 0 waits for rank 1");
}

#[test]
fn sessions_start_again_over_tcp() {
    over_tcp(mpi("comm/sessions.c", 3)).run().assert_no_stderr();
}

#[test]
fn sessions_start_and_end_alone_over_tcp() {
    let folder = scratch();
    over_tcp(staggered(folder.path())).run().assert_no_stderr();
}

#[test]
fn a_job_over_tcp_is_suspended_and_resumed() {
    let folder = scratch();
    let stop = folder.path().join("stop");
    interrupt(over_tcp(mpi(TRAFFIC, 2)).arg("stream").arg(&stop).spawn(), &stop, || tool("dunlin"), |_| ());
}

#[test]
fn each_transport_says_why_it_declined() {
    let outcome = over_tcp(mpi(TRAFFIC, 2)).set("verbose", 1).arg("everyone").run();
    assert!(outcome.stderr.ends_with("transports tcp\n") && outcome.stderr.lines().count() == 1, "{outcome}");
    let info = over_tcp(tool("dunlin")).arg("info").run();
    info.assert_prints("shm declined: DUNLIN_TRANSPORTS")
        .assert_prints("tcp taken, priority 20: lo 127.0.0.1/8");
    let info = tool("dunlin").arg("info").set("ofi_library", "libnothing.so").run();
    info.assert_prints("ofi declined: cannot load libfabric").assert_prints("shm taken");
    let job = over_tcp(mpi(TRAFFIC, 2)).set("tcp_interfaces", "nothing0");
    job.arg("everyone").outcome().assert_failed_with("DUNLIN_TCP_INTERFACES");
}

#[test]
fn an_unusable_fabric_is_announced() {
    let job = over_tcp(mpi(TRAFFIC, 2)).set("transports", "tcp,ofi").set("ofi_provider", "verbs");
    let outcome = job.set("ofi_library", "libnothing.so").arg("everyone").run();
    assert_eq!(outcome.stderr.matches("falls back to TCP").count(), 1, "{outcome}");
}
