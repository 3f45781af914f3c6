//! Jobs that survive the death of ranks.

use dunlin_tests::{Abi, Job, Outcome, Program, Running, mpi, mpiexec, root, scratch, tool};
use rustix::process::{Pid, Signal, kill_process};

const CALLS: &str = "fault/calls.c";
const CASES: [&str; 6] =
    ["messages", "partitions", "recovery", "two_groups", "windows_and_files", "abort_alone"];

fn launcher(ranks: usize) -> Job {
    mpiexec().args(["--with-ft", "ulfm", "-n", &ranks.to_string()])
}

fn on_tcp(launcher: Job) -> Job {
    launcher.set("transports", "tcp").set("tcp_interfaces", "lo")
}

#[track_caller]
fn assert_survived(outcome: &Outcome, survivors: usize, deaths: usize) {
    assert_eq!(outcome.stdout.matches("survived").count(), survivors, "{outcome}");
    assert_eq!(outcome.stderr.matches("the others go on").count(), deaths, "{outcome}");
}

fn each_case(launcher: impl Fn() -> Job) {
    for case in CASES {
        let folder = scratch();
        assert_survived(
            &launcher().arg(Program::new(CALLS).build()).arg(case).dir(folder.path()).run(),
            3,
            1,
        );
    }
}

/// Five of eight ranks die in each job.
fn chaos(launcher: impl Fn() -> Job, seeds: std::ops::Range<u32>) {
    for seed in seeds {
        let outcome =
            launcher().arg(Program::new("fault/chaos.c").build()).args([&seed.to_string(), "5"]).run();
        assert_survived(&outcome, 3, 5);
        assert_eq!(outcome.stderr.matches("killed by signal 9").count(), 5, "{outcome}");
    }
}

fn process_of(job: &mut Running, rank: usize) -> Pid {
    let start = format!("rank {rank} is ");
    job.wait_for(&start, 1);
    let number = job.stdout().lines().find_map(|line| line.strip_prefix(&start)?.parse().ok());
    Pid::from_raw(number.unwrap()).unwrap()
}

#[test]
fn every_call_ends_on_shared_memory() {
    each_case(|| launcher(4));
}

#[test]
fn every_call_ends_on_tcp() {
    each_case(|| on_tcp(launcher(4)));
}

#[test]
fn open_mpis_abi_has_its_own_values() {
    for case in ["messages", "recovery"] {
        assert_survived(
            &launcher(4).arg(Program::new(CALLS).abi(Abi::OpenMpi).build()).arg(case).run(),
            3,
            1,
        );
    }
}

#[test]
fn revocation_and_agreement_work_with_or_without_the_flag() {
    assert_survived(&mpi(CALLS, 4).arg("revocation").run(), 4, 0);
    assert_survived(&launcher(4).arg(Program::new(CALLS).build()).arg("revocation").run(), 4, 0);
}

#[test]
fn the_peers_flags_turn_it_on_and_without_one_a_death_ends_the_job() {
    let job = |flags: &str| mpiexec().args(flags.split(' ')).arg(Program::new(CALLS).build()).arg("recovery");
    for flag in ["-disable-auto-cleanup", "--enable-recovery", "--mca mpi_ft_enable 1", "--with-ft=mpi"] {
        assert_survived(&job(&format!("{flag} -n 4")).run(), 3, 1);
    }
    assert_survived(&job("-n 4").env("I_MPI_FAULT_CONTINUE", "on").run(), 3, 1);
    assert_eq!(job("-n 4").outcome().assert_failed_with("rank 0 on").code(), 137);
}

#[test]
fn a_job_without_survivors_fails() {
    let outcome = launcher(3).arg(Program::new(CALLS).build()).arg("nobody_survives").outcome();
    assert_survived(&outcome, 0, 3);
    assert_eq!(outcome.code(), 137);
}

#[test]
fn replacements_join_and_may_die_too() {
    assert_survived(&launcher(4).arg(Program::new(CALLS).build()).arg("replacement").run(), 3, 2);
}

#[test]
fn a_stopped_rank_is_not_dead() {
    let job = on_tcp(launcher(4)).set("tcp_timeout", "1s").set("host_timeout", "500ms");
    assert_survived(&job.arg(Program::new(CALLS).build()).arg("stopped").run(), 4, 0);
}

#[test]
fn a_deadlock_among_the_survivors_is_reported() {
    launcher(4)
        .arg(Program::new(CALLS).build())
        .arg("deadlock")
        .outcome()
        .assert_failed_with("deadlock: every rank");
}

#[test]
fn the_survivors_of_a_lost_host_can_be_dumped_and_suspended() {
    let folder = scratch();
    let hosts = launcher(6).args(["-launcher", "fork", "--host", "a:2,b:2,c:2"]).set("launch_fanout", 1);
    let mut job = hosts.arg(Program::new(CALLS).build()).arg("linger").dir(folder.path()).spawn();
    job.wait_for(" is ", 6);
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process_of(&mut job, 2))).unwrap();
    let agent = stat.rsplit(')').next().and_then(|rest| rest.split_whitespace().nth(1)?.parse().ok());
    kill_process(Pid::from_raw(agent.unwrap()).unwrap(), Signal::KILL).unwrap();
    job.wait_for("4 are left", 4);
    for order in ["dump", "suspend", "resume"] {
        tool("dunlin").args([order, &job.id().to_string()]).run();
    }
    std::fs::write(folder.path().join("over"), "").unwrap();
    let outcome = job.wait();
    assert_survived(&outcome, 4, 1);
    assert!(outcome.status.success() && outcome.stderr.contains("lost b, the host of ranks 2"), "{outcome}");
}

#[test]
fn the_heat_solver_loses_two_ranks_and_is_right() {
    let program = Program::new(root().join("examples/heat_ulfm.c")).flag("-lm").build();
    launcher(5)
        .arg(program)
        .args(["40", "400"])
        .run()
        .assert_prints("3 of 5 ranks left")
        .assert_prints(": correct");
}

#[test]
fn ranks_may_die_at_any_instruction() {
    chaos(|| launcher(8), 0..6);
    chaos(|| launcher(8).set("shm_rings", 0), 6..9);
    chaos(|| on_tcp(launcher(8)), 9..12);
}

#[cfg(feature = "full")]
mod full {
    use super::*;
    use crate::network::fabrics::{debian, version_2};

    fn on_fabric(launcher: Job, library: &str) -> Job {
        let launcher =
            launcher.set("transports", "ofi").set("ofi_library", library).set("ofi_provider", "tcp");
        launcher.env("FI_TCP_IFACE", "lo")
    }

    #[test]
    fn a_thousand_kills_on_one_node_and_on_several() {
        chaos(|| launcher(8), 100..200);
        chaos(|| launcher(8).set("shm_rings", 0).set("rma_allgather_ranks", 2), 200..240);
        chaos(|| launcher(8).args(["-launcher", "fork", "--host", "a:3,b:3,c:2"]), 240..280);
        chaos(|| on_tcp(launcher(8)), 280..300);
    }

    #[test]
    fn every_call_ends_on_libfabric() {
        for library in [debian(), version_2()] {
            each_case(|| on_fabric(launcher(4), &library));
            chaos(|| on_fabric(launcher(8), &library), 0..3);
        }
    }

    #[test]
    fn fortran_recovers_in_both_abis() {
        for abi in [Abi::Mpich, Abi::OpenMpi] {
            dunlin_tests::prefix_with_fortran(abi);
            let program = Program::new("fortran/ulfm.f90").wrapper("mpifort").abi(abi).build();
            assert_survived(&launcher(3).arg(program).run(), 2, 1);
        }
    }
}
