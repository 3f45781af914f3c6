//! Walks the table of job scripts' lines, under our launcher and under those that they were written for.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use dunlin_tests::{Job, Outcome, TempDir, prefix, scratch};

/// The host that the table's CPUs are on.
const TOPOLOGY: &str = "package:2 l3:2 core:2 pu:2";

const PROBE: &str = "echo \"${OMPI_COMM_WORLD_RANK:-$PMI_RANK} $(hostname) $(grep Cpus_allowed_list /proc/self/status | cut -f2)\"";

/// Stands in for Flux, with its answers for an instance and for a job in it.
const FLUX: &str = r#"case "$*" in
"kvs get resource.R") echo '{"version":1,"execution":{"nodelist":["h[0-1]","h2"],"R_lite":
    [{"rank":"0,2","children":{"core":"0-1","gpu":"0"}},{"rank":"1","children":{"core":"5"}}]}}' ;;
"job info f1 R") echo '{"version":1,"execution":{"nodelist":["h2"],"R_lite":[{"rank":"2","children":{"core":"1"}}]}}' ;;
esac"#;

struct Row {
    /// The launchers that do the same.
    #[cfg_attr(not(feature = "full"), expect(dead_code))]
    peers: &'static str,
    line: &'static str,
    expected: &'static str,
}

fn section(name: &str) -> impl Iterator<Item = &'static str> {
    let (_, rest) = include_str!("job_scripts.txt").split_once(&format!("\n[{name}]\n")).unwrap();
    rest.lines().take_while(|line| !line.is_empty())
}

fn rows(name: &str) -> impl Iterator<Item = Row> {
    section(name).map(|row| {
        let (peers, rest) = row.split_once('|').unwrap();
        let (line, expected) = rest.rsplit_once('|').unwrap();
        Row { peers, line, expected: expected.trim() }
    })
}

/// A folder with the table's files, in which `mpiexec` is this shell command.
fn folder(mpiexec: &str) -> TempDir {
    let folder = scratch();
    for (name, text) in section("files").map(|row| row.split_once("| ").unwrap()) {
        let path = folder.path().join(name.trim());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace("\\n", "\n").replace("\\\\", "\\") + "\n").unwrap();
    }
    for (name, script) in [("mpiexec", &*format!("{mpiexec} \"$@\"")), ("probe", PROBE), ("flux", FLUX)] {
        fs::write(folder.path().join(name), format!("#!/bin/sh\n{script}\n")).unwrap();
        fs::set_permissions(folder.path().join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    folder
}

fn run(shell: Job, folder: &Path, line: &str) -> Outcome {
    let path = format!("{}:{}", folder.display(), std::env::var("PATH").unwrap());
    shell.args(["-c", line]).env("PATH", path).env("HOME", folder).dir(folder).limit(30).outcome()
}

/// Describes the rows for which `result` is not as expected.
fn faults(rows: impl Iterator<Item = Row>, result: impl Fn(&Row) -> (String, Outcome)) -> String {
    let faults = rows.filter_map(|row| {
        let (found, outcome) = result(&row);
        let printed = format!("{}{}", outcome.stdout, outcome.stderr);
        (found != row.expected)
            .then(|| format!("{}\n  gives {found:?}, not {:?}\n{printed}", row.line, row.expected))
    });
    faults.collect()
}

fn check_dunlin(name: &str, flags: &str, summary: fn(&Row, &Outcome) -> String) {
    let folder = folder(&format!("exec {} {flags}", prefix().join("bin/mpiexec").display()));
    let faults = faults(rows(name), |row| {
        let outcome = run(Job::new("sh").set("topology", TOPOLOGY), folder.path(), row.line);
        (summary(row, &outcome), outcome)
    });
    assert!(faults.is_empty(), "{faults}");
}

/// One word of each line of `--do-not-launch`.
fn column(outcome: &Outcome, word: fn(&str) -> Option<&str>) -> String {
    outcome.stdout.lines().filter_map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn ranks_go_to_the_same_hosts() {
    check_dunlin("hosts", "--do-not-launch", |_, outcome| column(outcome, |line| line.split(' ').nth(3)));
}

#[test]
fn ranks_get_the_same_cpus() {
    check_dunlin("cpus", "--do-not-launch", |_, outcome| {
        column(outcome, |line| Some(line.split_once("CPUs ").map_or("none", |(_, cpus)| cpus)))
    });
}

#[test]
fn jobs_print_the_same() {
    check_dunlin("prints", "", |_, outcome| outcome.sorted_lines().join(" "));
}

#[test]
fn other_flags_are_accepted_in_silence_or_refused_with_advice() {
    check_dunlin("accepted", "", |_, outcome| {
        if outcome.status.success() { outcome.stderr.clone() } else { "failure".into() }
    });
    check_dunlin("refused", "", |row, outcome| {
        let is_refused = !outcome.status.success() && outcome.stderr.contains(row.expected);
        if is_refused { row.expected.into() } else { String::new() }
    });
}

#[cfg(feature = "full")]
mod peers;
