//! The launcher, the compiler wrappers and the parameters.

mod batch;
mod binding;
#[cfg(feature = "full")]
mod clusters;
mod commands;
mod ending;
mod flags;
mod job_scripts;
mod redirect;
mod streams;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use dunlin_tests::{Job, Program, mpiexec};

/// The program whose first argument says what its ranks do.
fn ranks() -> PathBuf {
    Program::new("launch/ranks.c").build()
}

/// The launcher with these flags, which are separated by spaces.
fn launch(flags: &str) -> Job {
    mpiexec().args(flags.split_whitespace())
}

fn script(flags: &str, script: &str) -> Job {
    launch(flags).args(["sh", "-c", script])
}

/// Flags for four hosts that are all this machine, in a tree two deep.
const TREE: &str = "-launcher fork -iface lo --set launch_fanout=2 -H a,b,c,d";

/// The process ids in the lines that end with one.
fn pids(output: &str) -> Vec<i32> {
    output.lines().filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect()
}

/// The letter for a process's state, if it is there.
fn state(pid: i32) -> Option<char> {
    std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.rsplit_once(") ")?.1.chars().next()
}

#[track_caller]
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
fn assert_all_end(pids: &[i32]) {
    assert!(!pids.is_empty());
    eventually("all processes have ended", || pids.iter().all(|pid| matches!(state(*pid), None | Some('Z'))));
}
