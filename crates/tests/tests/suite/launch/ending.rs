//! How jobs end: their status, what is said, and that nothing is left.

use dunlin_tests::{Job, prefix, scratch};
use rustix::process::{Pid, Signal, kill_process};

use super::{TREE, assert_all_end, eventually, launch, pids, ranks, script, state};

/// Leaves a process in the rank's group, and runs the program outside it, with its descriptors closed.
const WRAPPER: &str = r#"sleep 1000 & echo helper $!
    python3 -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:], start_new_session=True))' "$0" "$@""#;

#[test]
fn the_first_failure_is_named_and_gives_the_status() {
    for (how, status, message) in [
        ("exit3", 3, "exited with status 3"),
        ("abort7", 7, "MPI_Abort"),
        ("abort256", 1, "MPI_Abort"),
        ("segv", 139, "was killed by signal 11"),
        ("exit0", 1, "ended without calling MPI_Finalize"),
    ] {
        for flags in ["-n 4", TREE] {
            let outcome = launch(flags).arg(ranks()).args(["end", how]).outcome();
            outcome.assert_failed_with(message).assert_failed_with("rank 3").assert_prints("last words");
            let causes =
                outcome.stderr.lines().filter(|line| !line.starts_with(' ') && !line.contains("backtrace"));
            assert_eq!((outcome.code(), causes.count()), (status, 1), "{outcome}");
        }
    }
}

#[test]
fn nothing_is_left_however_the_job_is_ended() {
    for (flags, signal) in [
        ("-n 2", Some(Signal::INT)),
        ("-n 2", Some(Signal::KILL)),
        ("-n 2", None),
        (TREE, Some(Signal::KILL)),
    ] {
        let folder = scratch();
        let cue = folder.path().join("abort");
        let mut job = script(flags, WRAPPER).arg(ranks()).arg("wait_for_file").arg(&cue).spawn();
        job.wait_for("ready", if flags == TREE { 4 } else { 2 });
        signal.map_or_else(|| std::fs::write(&cue, "").unwrap(), |signal| job.signal(signal));
        let outcome = job.wait();
        assert_eq!(outcome.code(), signal.map_or(9, |signal| 128 + signal.as_raw()), "{outcome}");
        assert_all_end(&pids(&outcome.stdout));
    }
}

#[test]
fn a_rank_whose_wrapper_closed_its_descriptors_dies_with_the_launcher() {
    let wrapper = "import os, sys; os.closerange(3, 1000); os.execv(sys.argv[1], sys.argv[1:])";
    let mut job =
        launch("-n 2 python3 -c").arg(wrapper).arg(ranks()).args(["wait_for_file", "/never"]).spawn();
    job.wait_for("ready", 2);
    job.signal(Signal::KILL);
    assert_all_end(&pids(&job.wait().stdout));
}

#[test]
fn a_launcher_killed_while_it_starts_ranks_leaves_none() {
    let program = ranks();
    for delay in 0..12 {
        let folder = scratch();
        let never = folder.path().join("never");
        let job = launch("-n 8").arg(&program).arg("wait_for_file").arg(&never).spawn();
        std::thread::sleep(std::time::Duration::from_millis(delay * 2));
        job.signal(Signal::KILL);
        job.wait();
        let is_ours = |entry: std::fs::DirEntry| {
            std::fs::read_to_string(entry.path().join("cmdline"))
                .is_ok_and(|words| words.contains(never.to_str().unwrap()))
        };
        eventually("no rank is left", || !std::fs::read_dir("/proc").unwrap().flatten().any(is_ours));
    }
}

#[test]
fn a_failure_ends_ranks_that_ignore_signals_and_their_daemons() {
    let text = "trap '' TERM; setsid sleep 1000 > /dev/null 2>&1 & echo daemon $!; sleep 1000";
    let mut job = script("-n 2 --set kill_grace=50ms", text).spawn();
    job.wait_for("daemon", 2);
    job.signal(Signal::TERM);
    assert_all_end(&pids(&job.wait().stdout));
}

#[test]
fn a_job_over_its_time_limit_ends_with_110() {
    let by_flag = launch("--timeout 0.1 -n 2 sleep 1000").outcome();
    let by_variable = launch("-n 2 sleep 1000").env("MPIEXEC_TIMEOUT", "0.1").outcome();
    for outcome in [by_flag, by_variable] {
        assert_eq!(outcome.assert_failed_with("time limit").code(), 110);
    }
}

#[test]
fn a_program_that_cannot_start_is_named_once() {
    let outcome = launch("-n 8 ./no-such-program").outcome();
    outcome.assert_failed_with("cannot start ./no-such-program as rank 0");
    assert_eq!((outcome.code(), outcome.stderr.lines().count()), (127, 1), "{outcome}");
    assert_eq!(launch("-n 1 /etc/passwd").outcome().code(), 126);
    launch("-wdir /no/such/folder -n 1 true").outcome().assert_failed_with("no directory /no/such/folder");
}

#[test]
fn a_rank_that_never_joins_does_not_hang_the_others() {
    let job = launch("-n 1").arg(ranks()).args(["hello", ":", "-n", "1", "true"]);
    job.outcome().assert_failed_with("rank 1 exited without calling MPI_Init");
}

#[test]
fn a_wrapper_cannot_hide_a_crash() {
    let job = script("-n 2", r#""$0" end segv; sleep 1000"#).arg(ranks());
    job.outcome().assert_failed_with("ended without calling MPI_Finalize");
}

#[test]
fn a_failure_after_finalize_lets_the_others_finish() {
    let text = r#""$0" hello; [ $PMI_RANK = 0 ] && exit 4; sleep 0.4; echo finished"#;
    assert_eq!(script("-n 2", text).arg(ranks()).outcome().assert_prints("finished").code(), 4);
}

#[test]
fn a_rank_may_run_a_launcher_run_an_mpi_program_and_fork() {
    let command =
        format!("{0} hello && {1} -n 3 {0} hello", ranks().display(), prefix().join("bin/mpiexec").display());
    let outcome = launch("-n 2").arg(ranks()).args(["nest", &command]).run();
    assert_eq!(
        outcome.sorted_lines(),
        ["0 of 1", "0 of 1", "0 of 3", "0 of 3", "1 of 3", "1 of 3", "2 of 3", "2 of 3"]
    );
}

#[test]
fn a_script_may_run_programs_in_turn_or_in_the_background() {
    let outcome = script("-n 2", r#""$0" hello && "$0" hello"#).arg(ranks()).run();
    assert_eq!(outcome.sorted_lines(), ["0 of 2", "0 of 2", "1 of 2", "1 of 2"]);
    assert_eq!(
        script("-n 2", r#""$0" hello & wait"#).arg(ranks()).run().sorted_lines(),
        ["0 of 2", "1 of 2"]
    );
}

#[test]
fn user_signals_stop_and_continue_reach_every_host() {
    let mut job = script(TREE, "trap 'echo got it; exit' USR1; echo ready $$; sleep 1000 & wait").spawn();
    job.wait_for("ready", 4);
    let shells = pids(&job.stdout());
    job.signal(Signal::TSTP);
    eventually("all have stopped", || {
        shells.iter().chain([&(job.id() as i32)]).all(|pid| state(*pid) == Some('T'))
    });
    job.signal(Signal::CONT);
    eventually("all go on", || shells.iter().all(|pid| state(*pid) != Some('T')));
    job.signal(Signal::USR1);
    assert_eq!(job.wait().stdout.matches("got it").count(), 4);
}

#[test]
fn a_dead_or_silent_agent_ends_the_job_and_a_stopped_rank_does_not() {
    for (signal, cause) in [(Signal::KILL, "its agent has died"), (Signal::STOP, "it has been silent")] {
        let mut job = script(TREE, "echo agent of $PMI_RANK $PPID; echo rank $$; exec sleep 1000")
            .set("host_timeout", "700ms")
            .spawn();
        job.wait_for("rank ", 4);
        let output = job.stdout();
        let pid_in = |start| {
            Pid::from_raw(pids(output.lines().find(|line| line.starts_with(start)).unwrap())[0]).unwrap()
        };
        kill_process(pid_in("rank"), Signal::STOP).unwrap();
        if signal == Signal::KILL {
            std::thread::sleep(std::time::Duration::from_millis(1500));
        }
        kill_process(pid_in("agent of 2"), signal).unwrap();
        job.wait().assert_failed_with(&format!("lost c, the host of rank 2: {cause}"));
        assert_all_end(&pids(&output));
    }
}

#[test]
fn a_host_that_cannot_be_reached_is_named() {
    launch("-H far -n 2 --set ssh=false true")
        .outcome()
        .assert_failed_with("cannot reach far, the host of ranks 0-1");
    let stalled = launch("-H far --set launch_timeout=0.1 true").set("ssh", "sh -c 'sleep 1000'");
    stalled.outcome().assert_failed_with("no agent started in 100ms");
}

#[test]
fn another_launchers_ranks_refuse_to_run_as_singletons() {
    assert_eq!(Job::new(ranks()).arg("hello").env("SLURM_NTASKS", "2").run().stdout, "0 of 1\n");
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        Job::new(ranks())
            .arg("hello")
            .env(variable, "2")
            .outcome()
            .assert_failed_with(&format!("{variable}=2"));
    }
    Job::new(ranks())
        .arg("hello")
        .env("PMI_FD", "99")
        .outcome()
        .assert_failed_with("PMI_FD names no open socket");
}

#[test]
fn the_limit_on_processes_is_named() {
    // The limit does not bind root, so the launcher runs as a user who has no other process.
    let user = ["setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"];
    let user = if rustix::process::geteuid().is_root() { &user[..] } else { &[] };
    let job = dunlin_tests::Job::new("env").args(user).args(["prlimit", "--nproc=1"]);
    let outcome =
        job.arg(dunlin_tests::prefix().join("bin/mpiexec")).args(["-n", "2", "true"]).dir("/").outcome();
    assert_eq!(outcome.assert_failed_with("ulimit -u").code(), 1, "{outcome}");
}

#[test]
fn a_process_that_another_launcher_has_numbered_does_not_run_alone() {
    for variable in ["PALS_RANKID", "PMI_RANK", "PALS_LOCAL_SIZE"] {
        let outcome = dunlin_tests::Job::new(ranks()).arg("hello").env(variable, "2").outcome();
        outcome.assert_failed_with(&format!("{variable}=2 says that this is one of several ranks"));
    }
}
