//! The table under the other launchers, on three test hosts.

use std::collections::BTreeMap;

use dunlin_tests::{Hosts, Job, Outcome, mpiexec, packages};

use super::{TOPOLOGY, faults, folder, rows, run};

/// A rank and its CPUs.
type Binding = (u32, Vec<usize>);

struct Peer {
    /// Its name in the table.
    name: &'static str,
    /// The launcher, with `SHELL` in place of the remote shell.
    command: String,
    /// The same, made to show how it would bind ranks on the table's made-up host.
    binding: String,
    /// Reads a rank and its CPUs from a line of that.
    read_binding: fn(&str) -> Option<Binding>,
    /// Lists its flags.
    help: String,
}

impl Peer {
    fn walk(&self) {
        let hosts = Hosts::new(3, 1);
        let walk = |section, command: &str, summary: &dyn Fn(&Outcome) -> String| {
            let folder =
                folder(&command.replace("SHELL", &hosts.folder().join("shell").display().to_string()));
            faults(rows(section).filter(|row| row.peers.split(' ').any(|peer| peer == self.name)), |row| {
                let outcome = run(hosts.job(0, "sh"), folder.path(), row.line);
                (summary(&outcome), outcome)
            })
        };
        let mut faults = walk("hosts", &self.command, &|outcome| {
            by_rank(outcome, |line| {
                Some((line.split_once(' ')?.0.parse().ok()?, line.split(' ').nth(1)?.into()))
            })
        });
        faults += &walk("cpus", &self.binding, &|outcome| {
            by_rank(outcome, |line| (self.read_binding)(line).map(|(rank, cpus)| (rank, list(&cpus))))
        });
        faults += &walk("prints", &self.command, &|outcome| outcome.sorted_lines().join(" "));
        faults += &walk("accepted", &self.command, &|outcome| {
            if outcome.status.success() { "" } else { "failure" }.into()
        });
        faults.extend(self.unknown_flags());
        assert!(faults.is_empty(), "{faults}");
    }

    fn unknown_flags(&self) -> Vec<String> {
        let help = Job::new("sh").args(["-c", &self.help]).outcome().stdout;
        let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-' && c != '_');
        let flags: Vec<_> =
            words.filter(|word| word.starts_with('-') && word.ends_with(char::is_alphabetic)).collect();
        assert!(flags.len() > 30, "{help}");
        flags
            .iter()
            .map(|flag| mpiexec().arg(flag).outcome().stderr)
            .filter(|said| said.contains("unknown flag"))
            .collect()
    }
}

fn by_rank(outcome: &Outcome, read: impl Fn(&str) -> Option<(u32, String)>) -> String {
    let ranks: BTreeMap<_, _> =
        outcome.stdout.lines().chain(outcome.stderr.lines()).filter_map(read).collect();
    ranks.into_values().collect::<Vec<_>>().join(" ")
}

fn list(cpus: &[usize]) -> String {
    let runs = cpus.chunk_by(|cpu, next| cpu + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(",")
}

fn numbers(list: &str) -> Option<Vec<usize>> {
    let run = |run: &str| {
        let (first, last) = run.split_once('-').unwrap_or((run, run));
        Some(first.parse::<usize>().ok()?..=last.parse().ok()?)
    };
    Some(list.split(',').map(run).collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}

/// The places of `set` in a picture that has `set` or `unset` for each CPU.
fn marked(picture: &str, set: char, unset: char) -> Vec<usize> {
    let marks = picture.chars().filter(|mark| [set, unset].contains(mark));
    marks.enumerate().filter_map(|(cpu, mark)| (mark == set).then_some(cpu)).collect()
}

/// Reads `Process rank: 1 Bound: DETAILS`.
fn open_mpis_map(line: &str) -> Option<(u32, &str)> {
    let (rank, details) = line.split_once("Process rank: ")?.1.split_once(" Bound: ")?;
    Some((rank.parse().ok()?, details))
}

#[test]
fn open_mpi_4_agrees() {
    packages::apt(&["openmpi-bin"]);
    let command = "mpirun.openmpi --allow-run-as-root --mca plm_rsh_agent SHELL";
    Peer {
        name: "o4",
        command: format!("exec {command}"),
        binding: format!(
            "HWLOC_SYNTHETIC='{TOPOLOGY}' exec {command} --host localhost:8 --do-not-launch --display-map"
        ),
        read_binding: |line| {
            let (rank, details) = open_mpis_map(line)?;
            Some((rank, marked(details.rsplit(':').next()?, 'B', '.')))
        },
        help: r"mpirun.openmpi --allow-run-as-root --help all | grep -o '^ *-[^ ]*'".into(),
    }
    .walk();
}

#[test]
fn open_mpi_5_agrees() {
    let prefix = packages::conda(&["openmpi=5.0.11"]);
    let command =
        format!("{}/bin/mpirun --allow-run-as-root --prtemca plm_ssh_agent SHELL", prefix.display());
    Peer {
        name: "o5",
        binding: format!("HWLOC_SYNTHETIC='{TOPOLOGY}' exec {command} --do-not-launch --display map"),
        // Now and then this launcher hangs once its ranks have ended.
        command: format!("exec timeout --foreground --kill-after 2 20 {command}"),
        read_binding: |line| {
            let (rank, details) = open_mpis_map(line)?;
            let objects = details.split(['[', ']']).filter_map(|object| object.split_once(":L"));
            let cpus = objects.flat_map(|(kind, list)| {
                let threads = if kind == "core" { 2 } else { 1 };
                numbers(list)
                    .into_iter()
                    .flatten()
                    .flat_map(move |object| object * threads..(object + 1) * threads)
            });
            Some((rank, cpus.collect()))
        },
        // Each flag has a section of this name. So have a few topics, and a flag for its own tests.
        help: format!(
            r"sed -n 's/^\[\([a-zA-Z-]*\)\]$/--\1/p' {}/share/prte/help-prterun.txt |
              grep -v 'usage\|placement\|stream\|multiple\|suicide'",
            prefix.display()
        ),
    }
    .walk();
}

#[test]
fn hydra_agrees() {
    let hydra = packages::conda(&["mpich=5.0.2"]).join("bin/mpiexec.hydra");
    let command = format!("{} -launcher rsh -launcher-exec SHELL", hydra.display());
    Peer {
        name: "h",
        binding: format!("HWLOC_SYNTHETIC='{TOPOLOGY}' HYDRA_TOPO_DEBUG=1 exec {command}"),
        command: format!("exec {command}"),
        read_binding: |line| {
            let (rank, picture) = line.strip_prefix("process ")?.split_once(" binding: ")?;
            Some((rank.parse().ok()?, marked(picture, '1', '0')))
        },
        help: format!("{} -help", hydra.display()),
    }
    .walk();
}

/// It takes no made-up host, so its rows name only the real CPUs 0 and 1.
#[test]
fn intel_mpi_agrees() {
    let bin = packages::venv(&["impi-rt==2021.18.1"]).join("bin").display().to_string();
    let command = format!("PATH=$PATH:{bin} I_MPI_HYDRA_BOOTSTRAP_EXEC=SHELL exec {bin}/mpiexec.hydra");
    Peer {
        name: "i",
        binding: command.clone(),
        command,
        read_binding: |line| Some((line.split_once(' ')?.0.parse().ok()?, numbers(line.split(' ').nth(2)?)?)),
        help: format!("{bin}/mpiexec.hydra -help"),
    }
    .walk();
}
