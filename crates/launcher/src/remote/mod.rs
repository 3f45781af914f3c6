//! How agents are started on other hosts: by a remote shell, or through the batch system.
//!
//! Under a remote shell each agent starts its own children, and talks to them over the shell's standard input and
//! output. A batch system accounts for the agents and cleans up after them, but may pass no input, and Slurm must start
//! them all in one step: a Slingshot network lets only the ranks of one step reach each other. So there the launcher
//! starts every agent itself, and they find their parents by a [rendezvous].

pub(crate) mod rendezvous;

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use dunlin_params::settings::launch::{Launch, Launcher};
use rustix::process::{Pid, WaitOptions, waitpid};
use serde::{Deserialize, Serialize};

use crate::hosts::Host;
use crate::options::Options;
use crate::plan::Site;
use crate::signals;

/// How long `ssh` and its like have to exit once their agents have been dismissed.
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) enum Method {
    /// Every host is this machine.
    Fork,
    /// This remote shell and its arguments.
    Shell(Vec<String>),
    /// One `srun` for all hosts.
    Slurm,
    /// For each agent but the first, the words that run a command on its host.
    Batch { system: Batch, commands: Vec<Vec<OsString>> },
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Batch {
    Pbs,
    Lsf,
    GridEngine,
    Flux,
}

impl Method {
    /// Under Slurm it moves the launcher's own ranks to a new site, so that they are in the step with the others.
    pub(crate) fn choose(settings: &Launch, options: &Options, sites: &mut Vec<Site>) -> Result<Self> {
        let variable = |name: &str| options.text(name);
        let allocation = || Ok::<_, anyhow::Error>(crate::allocation::hosts(variable)?.unwrap_or_default());
        let batch = |system: Batch| {
            let allocation = allocation()?;
            let commands =
                sites[1..].iter().map(|site| system.command(&site.host.name, &allocation, options));
            Ok(Self::Batch { system, commands: commands.collect::<Result<_>>()? })
        };
        match settings.launcher {
            _ if sites.len() == 1 => return Ok(Self::Fork),
            Launcher::Fork => return Ok(Self::Fork),
            Launcher::Pbs => return batch(Batch::Pbs),
            Launcher::Lsf => return batch(Batch::Lsf),
            Launcher::Sge => return batch(Batch::GridEngine),
            Launcher::Flux => return batch(Batch::Flux),
            Launcher::Ssh => return Self::shell(settings, options),
            Launcher::Auto if settings.ssh != Launch::default().ssh => return Self::shell(settings, options),
            Launcher::Auto if variable("SLURM_JOB_ID").is_none() || variable("FLUX_URI").is_some() => {
                // Where the system's command is missing, or a host is not one of its own, only ssh is left.
                let found = Batch::around(options).and_then(|system| batch(system).ok());
                return found.map_or_else(|| Self::shell(settings, options), Ok);
            }
            Launcher::Auto | Launcher::Slurm => {}
        }
        let this = variable("SLURMD_NODENAME").unwrap_or_else(|| sites[0].host.name.clone());
        if sites[0].node.is_some()
            && let Some(host) = allocation()?.into_iter().find(|host| same_host(&host.name, &this))
        {
            let node = sites[0].node.take();
            sites.insert(1, Site { host, node });
        }
        Ok(Self::Slurm)
    }

    fn shell(settings: &Launch, options: &Options) -> Result<Self> {
        // Open MPI's value may list alternatives, as in `ssh : rsh`.
        let shell = settings.ssh.split(" : ").next().unwrap_or_default();
        let mut words = shlex::split(&format!("{shell} {}", settings.ssh_args))
            .context("ssh or ssh_args has an open quote")?;
        let program = words.first().context("the parameter ssh names no program")?;
        if Path::new(program).file_name().is_some_and(|name| name == "ssh") {
            // Nobody could answer a prompt. The user's own options come first, and so win.
            words.extend(
                [if options.forward_x11 { "-X" } else { "-x" }, "-T", "-o", "BatchMode=yes"]
                    .map(String::from),
            );
        }
        Ok(Self::Shell(words))
    }

    /// The command that runs `executable` on the host of `agent`, or under Slurm on every host.
    pub(crate) fn command(&self, executable: &Path, sites: &[Site], agent: u32) -> Result<Command> {
        let host = &sites[agent as usize].host;
        let quoted =
            || shlex::bytes::try_quote(executable.as_os_str().as_bytes()).map(|text| text.into_owned());
        let mut command;
        match self {
            Self::Fork => command = Command::new(executable),
            Self::Shell(words) => {
                command = Command::new(&words[0]);
                command
                    .args(&words[1..])
                    .args(host.user.iter().flat_map(|user| ["-l", user]))
                    .arg(&host.name);
                command.arg(OsString::from_vec(quoted()?));
            }
            Self::Batch { system, commands } => {
                let words = &commands[agent as usize - 1];
                command = Command::new(&words[0]);
                let has_shell = matches!(system, Batch::Lsf | Batch::GridEngine);
                command.args(&words[1..]).arg(if has_shell {
                    OsString::from_vec(quoted()?)
                } else {
                    executable.into()
                });
            }
            Self::Slurm => {
                let hosts: Vec<_> = sites[1..].iter().map(|site| &*site.host.name).collect();
                command = Command::new("srun");
                command.args(["--nodes", "--ntasks"].map(|flag| format!("{flag}={}", hosts.len())));
                command.args([
                    "--ntasks-per-node=1",
                    "--overlap",
                    "--whole",
                    "--mpi=none",
                    "--cpu-bind=none",
                ]);
                command.args(["--quiet", "--export=ALL", "--input=none", "--nodelist", &hosts.join(",")]);
                // These would confine an agent, and with it all the host's ranks, to one task's share.
                for variable in ["SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK"] {
                    command.env_remove(variable);
                }
                command.env_remove("SLURM_LABELIO").arg(executable);
            }
        }
        Ok(command)
    }
}

impl Batch {
    /// The system in one of whose jobs the launcher runs.
    fn around(options: &Options) -> Option<Self> {
        let signs = [
            ("FLUX_URI", Self::Flux),
            ("PBS_NODEFILE", Self::Pbs),
            ("LSB_MCPU_HOSTS", Self::Lsf),
            ("PE_HOSTFILE", Self::GridEngine),
        ];
        signs.into_iter().find(|(variable, _)| options.variable(variable).is_some()).map(|(_, system)| system)
    }

    fn command(self, host: &str, allocation: &[Host], options: &Options) -> Result<Vec<OsString>> {
        let index = allocation.iter().position(|other| same_host(&other.name, host));
        let index = index.with_context(|| format!("{host} is not in the batch job's allocation"))?;
        let host = &*allocation[index].name;
        let words = |program: &str, arguments: &[&str]| {
            let path = find_program(program, options)
                .with_context(|| format!("there is no {program} on the PATH"))?;
            Ok([path.into()].into_iter().chain(arguments.iter().map(OsString::from)).collect())
        };
        match self {
            // Torque has only `pbsdsh`, which counts the lines of the node file.
            Self::Pbs => words("pbs_tmrsh", &[host]).or_else(|_| {
                let lines = std::fs::read_to_string(options.variable("PBS_NODEFILE").unwrap_or_default())?;
                let line = lines.split_whitespace().position(|name| name == host).unwrap_or(index);
                words("pbsdsh", &["-n", &line.to_string(), "--"])
            }),
            Self::Lsf => words("blaunch", &["-n", host]),
            Self::GridEngine => words("qrsh", &["-inherit", "-nostdin", "-V", host]),
            // A job's hosts are only some of its instance's, so their places are not their brokers' ranks.
            Self::Flux if options.variable("FLUX_JOB_ID").is_some() => {
                bail!("a task of `flux run` cannot start agents through Flux; use `flux batch`, or ssh")
            }
            Self::Flux => words("flux", &["exec", "-n", "-r", &index.to_string()]),
        }
    }
}

/// Starts a command that starts agents. In a group of its own it is spared the terminal's Ctrl-C, which the root
/// passes on in good order.
pub(crate) fn start(command: &mut Command) -> Result<Child> {
    // SAFETY: the hook makes one system call.
    unsafe {
        command.process_group(0).pre_exec(|| {
            signals::unblock();
            Ok(())
        })
    };
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Waits for commands whose agents have been dismissed, and kills those that linger.
pub(crate) fn await_exit(commands: impl IntoIterator<Item = Pid>) {
    let deadline = Instant::now() + EXIT_TIMEOUT;
    for pid in commands {
        while matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None)) {
            if Instant::now() > deadline {
                signals::send(-pid.as_raw_pid(), libc::SIGKILL);
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// Whether two names are equal, or one is the other without its domain.
fn same_host(first: &str, second: &str) -> bool {
    let shortens =
        |long: &str, short: &str| long.split('.').next().is_some_and(|head| head.eq_ignore_ascii_case(short));
    first.eq_ignore_ascii_case(second) || shortens(first, second) || shortens(second, first)
}

/// Looks on the `PATH`, and where the batch systems say that their programs are.
fn find_program(name: &str, options: &Options) -> Option<PathBuf> {
    let folder = |variable| options.variable(variable).map(PathBuf::from);
    let grid_engine = || Some(folder("SGE_ROOT")?.join("bin").join(folder("ARC")?));
    let own = [folder("PBS_EXEC").map(|root| root.join("bin")), folder("LSF_BINDIR"), grid_engine()];
    let folders =
        std::env::split_paths(options.variable("PATH").unwrap_or_default()).chain(own.into_iter().flatten());
    folders.map(|folder| folder.join(name)).find(|path| path.is_file())
}
