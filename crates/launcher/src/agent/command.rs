//! The command and the environment of a rank.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use dunlin_boot::Job;
use dunlin_boot::protocol::{TICKET, Ticket};
use rustix::fs::{Access, access};

use crate::plan::{Plan, Program};
use crate::remote::rendezvous::KEY_VARIABLE;

/// Begin the variables that describe the launcher's own host, login or Slurm step, and so do not travel.
const OF_ONE_HOST: [&str; 12] = [
    "HOSTNAME",
    "SSH_",
    "DISPLAY",
    "XDG_SESSION_",
    "KRB5CCNAME",
    "SLINGSHOT_",
    "SLURMD_",
    "SLURM_NODEID",
    "SLURM_CPUS_ON_NODE",
    "SLURM_TASK_PID",
    "SLURM_TOPOLOGY_",
    "SLURM_GPUS_ON_NODE",
];

type Environment = BTreeMap<OsString, OsString>;

/// What all of a program's ranks on this host have in common.
pub(super) struct Template<'a> {
    program: &'a Program,
    executable: PathBuf,
    environment: Environment,
    /// The rank to debug, if it runs this program, and gdb's executable.
    gdb: Option<(u32, PathBuf)>,
}

impl<'a> Template<'a> {
    pub(super) fn new(plan: &Plan, program: &'a Program, remote: bool) -> Result<Self> {
        let mut environment: Environment = program.inherited.iter().cloned().collect();
        if remote {
            environment.retain(|name, _| !begins_with(name, &OF_ONE_HOST));
            let has_own =
                |name: &OsStr| !begins_with(name, &["PMI_", "PMIX_", "SLURM_STEP_NUM_TASKS", KEY_VARIABLE]);
            for (name, value) in std::env::vars_os().filter(|(name, _)| has_own(name)) {
                // Slurm grants each host its own devices.
                if name.as_encoded_bytes().ends_with(b"_VISIBLE_DEVICES") || !environment.contains_key(&name)
                {
                    environment.insert(name, value);
                }
            }
        }
        environment.extend(program.given.iter().cloned());
        environment.entry("GFORTRAN_UNBUFFERED_PRECONNECTED".into()).or_insert("y".into());
        if plan.redirect {
            let variables = crate::redirect_variables(|name| environment.get(OsStr::new(name)).cloned())?;
            environment.extend(variables.into_iter().map(|(name, value)| (name.into(), value)));
        }
        ensure!(program.directory.is_dir(), "there is no directory {}", program.directory.display());
        let gdb = plan.gdb.filter(|rank| program.ranks.contains(rank)).map(|rank| {
            let found = find("gdb".as_ref(), program, &environment);
            found.map(|gdb| (rank, gdb)).map_err(|_| anyhow::anyhow!("--gdb needs gdb, which is not in PATH"))
        });
        let executable = find(program.words[0].as_ref(), program, &environment)?;
        Ok(Self { program, executable, gdb: gdb.transpose()?, environment })
    }

    pub(super) fn command(&self, job: &Job, ticket: &Ticket) -> Result<Command> {
        let gdb = self.gdb.as_ref().filter(|(rank, _)| *rank == ticket.rank).map(|(_, gdb)| gdb);
        let mut command = Command::new(gdb.unwrap_or(&self.executable));
        match gdb {
            Some(_) => command.args(["-quiet", "-return-child-result", "--args"]).arg(&self.executable),
            None => command.arg0(&self.program.words[0]),
        };
        command.args(&self.program.words[1..]).current_dir(&self.program.directory);
        command.env_clear().envs(&self.environment).env(TICKET, ticket.to_string());
        let rank = ticket.rank;
        let (local, local_size) = (job.nodes.local_index(rank), job.nodes.size_of(job.nodes.node_of(rank)));
        for (names, value) in [
            (&["OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"][..], rank),
            (&["OMPI_COMM_WORLD_SIZE", "PMI_SIZE"], job.size),
            (
                &[
                    "OMPI_COMM_WORLD_LOCAL_RANK",
                    "OMPI_COMM_WORLD_NODE_RANK",
                    "MPI_LOCALRANKID",
                    "SLURM_LOCALID",
                ],
                local,
            ),
            (&["OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"], local_size),
            (&["OMPI_UNIVERSE_SIZE"], job.universe),
        ] {
            // Slurm's are corrected where the agent's own would be inherited, but not invented.
            let wanted =
                |name: &&&str| !name.starts_with("SLURM_") || self.environment.contains_key(OsStr::new(name));
            command.envs(names.iter().filter(wanted).map(|name| (name, value.to_string())));
        }
        if let Some(each) = self.program.gpus_per_rank {
            let present = |name: &str| self.environment.get(OsStr::new(name)).map(OsString::as_os_str);
            command.envs(crate::gpus::variables(each, local, present)?);
        }
        Ok(command)
    }
}

/// As in other launchers, and unlike in a shell, a bare name is also looked for in the directory.
fn find(name: &Path, program: &Program, environment: &Environment) -> std::io::Result<PathBuf> {
    let mut folders = Vec::new();
    if !name.as_os_str().as_encoded_bytes().contains(&b'/') {
        let path = environment.get(OsStr::new("PATH")).cloned().or_else(|| std::env::var_os("PATH"));
        let lists = [program.path.clone(), path.or(Some("/usr/bin:/bin".into()))];
        folders.extend(lists.iter().flatten().flat_map(std::env::split_paths));
    }
    folders.extend([PathBuf::new(), program.launched_from.clone()]);
    let files = || {
        folders.iter().map(|folder| program.directory.join(folder).join(name)).filter(|file| file.is_file())
    };
    // One that is there but not executable is taken too, so that the error says so.
    let found = files().find(|file| access(file, Access::EXEC_OK).is_ok()).or_else(|| files().next());
    found.ok_or_else(|| std::io::Error::new(std::io::ErrorKind::NotFound, "there is no such program"))
}

fn begins_with(name: &OsStr, starts: &[&str]) -> bool {
    starts.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
}
