//! Agents that a batch system starts. Its commands are scripts here, which pass on no more than the real ones do.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use dunlin_tests::{Job, TempDir, scratch};

use super::{launch, ranks};

/// A folder with the command `name`, which logs its arguments and then runs `body`.
fn system(name: &str, body: &str) -> TempDir {
    let folder = scratch();
    let path = folder.path().join(name);
    fs::write(&path, format!("#!/bin/sh\necho \"$*\" >>\"${{0%/*}}/log\"\n{body}\n")).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(folder.path().join("pbs"), "a\na\nb\nc\n").unwrap();
    fs::write(folder.path().join("sge"), "a 2 q\nb 1 q\nc 1 q\n").unwrap();
    folder
}

/// With a fan-out of one, the agents of b and c are called by their parents.
fn inside(system: &TempDir) -> Job {
    let path = format!("{}:/usr/bin:/bin", system.path().display());
    launch("-iface lo --set launch_fanout=1").env("PATH", path).env("HOME", system.path()).dir(system.path())
}

fn log(system: &TempDir) -> String {
    fs::read_to_string(system.path().join("log")).unwrap()
}

#[test]
fn agents_start_through_pbs_lsf_and_grid_engine() {
    for (name, body, variable, value, starts_b) in [
        ("pbs_tmrsh", r#"shift; exec env -i "$@""#, "PBS_NODEFILE", "pbs", "b /"),
        ("pbsdsh", r#"shift 3; exec env -i "$@""#, "PBS_NODEFILE", "pbs", "-n 2 -- /"),
        ("blaunch", r#"shift 2; exec sh -c "$*""#, "LSB_MCPU_HOSTS", "a 2 b 1 c 1", "-n b /"),
        ("qrsh", r#"shift 4; exec sh -c "$*""#, "PE_HOSTFILE", "sge", "-inherit -nostdin -V b /"),
    ] {
        let system = system(name, body);
        let outcome = inside(&system).env(variable, value).arg(ranks()).arg("hello").run();
        assert_eq!(outcome.assert_no_stderr().sorted_lines(), ["0 of 4", "1 of 4", "2 of 4", "3 of 4"]);
        let log = log(&system);
        assert!(log.lines().count() == 3 && log.lines().any(|line| line.starts_with(starts_b)), "{log}");
        assert_eq!(fs::read_dir(system.path()).unwrap().count(), 4, "the key's file is gone");
    }
}

#[test]
fn all_ranks_are_in_one_slurm_step_even_those_beside_the_launcher() {
    let srun = r#"until [ "$1" = --nodelist ]; do shift; done; hosts=$2; shift 2
        for host in $(echo "$hosts" | tr , '\n' | sort -r); do SLURMD_NODENAME=$host SLINGSHOT_VNIS=77 "$@" & done; wait"#;
    let system = system("srun", srun);
    let job = inside(&system).env("SLURM_JOB_ID", "1").env("SLURM_JOB_NODELIST", "n[1-3]");
    let job =
        job.env("SLURM_TASKS_PER_NODE", "1(x3)").env("SLURMD_NODENAME", "n1").env("SLINGSHOT_VNIS", "5");
    let show = r#"echo "$PMI_RANK $SLURMD_NODENAME $SLINGSHOT_VNIS$_DUNLIN_KEY$(cat)""#;
    let outcome = job.args(["sh", "-c", show]).stdin(" input").run();
    assert_eq!(outcome.sorted_lines(), ["0 n1 77 input", "1 n2 77", "2 n3 77"]);
    assert_eq!(log(&system).lines().count(), 1);
}

#[test]
fn a_host_that_the_batch_system_does_not_reach_is_named() {
    for (otherwise, cause) in [("exit 7", "exit status: 7"), ("exec sleep 60", "launch_timeout")] {
        let system = system("blaunch", &format!(r#"[ $2 = b ] && {otherwise}; shift 2; exec "$@""#));
        let job = inside(&system).env("LSB_MCPU_HOSTS", "b 1 c 1").arg("true");
        let job = if cause == "launch_timeout" { job.set("launch_timeout", "1s") } else { job };
        job.outcome().assert_failed_with("cannot reach b").assert_failed_with(cause);
    }
}
