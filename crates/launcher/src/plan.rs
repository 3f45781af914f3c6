//! The plan of a job: all that an agent needs to start its share.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dunlin_boot::{Job, NodeMap};
use dunlin_params::settings::launch::NonzeroStatus;
use dunlin_params::{Resolved, Warning};
use serde::{Deserialize, Serialize};

use crate::binding::Binding;
use crate::hosts::Host;
use crate::options::{self, Inherit, Options};
use crate::placement::Placement;
use crate::remote::Method;
use crate::remote::rendezvous::Directory;

/// The name, in the installation's `lib`, of the library that makes programs load Dunlin.
pub const REDIRECT_LIBRARY: &str = "libdunlin_redirect.so";

/// Begin the variables by which another launcher, or an outer job, would claim our ranks.
const WITHHELD: [&str; 4] = ["PMI_", "PMIX_", "_DUNLIN_TICKET", "SLURM_STEP_NUM_TASKS"];
/// How long the other hosts wait for a launcher that a debugger has stopped.
const AT_BREAKPOINT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub(crate) struct Plan {
    pub job: Job,
    pub programs: Vec<Program>,
    /// By agent. The first is the launcher's own, which may have no ranks.
    pub sites: Vec<Site>,
    /// The slots left over, for spawned jobs.
    pub spare: Vec<Host>,
    pub binding: Binding,
    pub readers: Readers,
    /// Whether the launcher prints to a terminal, so that the ranks should seem to.
    pub terminal: bool,
    pub method: Method,
    /// The ports on which agents that a batch system has started may listen. Port 0 is any.
    pub ports: Range<u32>,
    /// Where those agents listen, once they have all started.
    pub directory: Option<Directory>,
    /// The launcher's executable on the other hosts.
    pub executable: PathBuf,
    /// Whether programs built for another MPI are to load Dunlin.
    pub redirect: bool,
    /// Whether to say so if no rank starts the library.
    pub verbose: bool,
    pub fanout: usize,
    /// Whether the job goes on when a rank or a host dies.
    pub tolerates_failures: bool,
    pub launch_timeout: Duration,
    pub host_timeout: Duration,
    pub kill_grace: Duration,
    /// What the ranks get at the time limit.
    pub timeout_signal: i32,
    /// Whether a rank's nonzero exit status ends the job, and whether it becomes the job's.
    pub status_aborts: bool,
    pub status_counts: bool,
    /// The rank that runs under gdb.
    pub gdb: Option<u32>,
    /// Whether the ranks wait in `MPI_Init` for a parallel debugger.
    pub holds_ranks: bool,
    /// Whether they record a profile.
    pub profile: bool,
}

/// The ranks that read standard input.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Readers {
    All,
    Only(BTreeSet<u32>),
}

impl Default for Readers {
    fn default() -> Self {
        Self::Only(BTreeSet::new())
    }
}

impl Readers {
    pub(crate) fn contains(&self, rank: u32) -> bool {
        !matches!(self, Self::Only(ranks) if !ranks.contains(&rank))
    }

    pub(crate) fn are_several(&self) -> bool {
        !matches!(self, Self::Only(ranks) if ranks.len() < 2)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Program {
    /// The executable and its arguments.
    pub words: Vec<OsString>,
    pub ranks: Range<u32>,
    /// Its ranks' `MPI_APPNUM`, if not its place among the programs.
    pub appnum: Option<u32>,
    pub directory: PathBuf,
    /// Where to look for the executable, if the program's directory and `PATH` do not have it.
    pub launched_from: PathBuf,
    /// Where to look for it first.
    pub path: Option<OsString>,
    pub inherited: Vec<(OsString, OsString)>,
    /// The variables given for this job, which outrank all others on every host.
    pub given: Vec<(OsString, OsString)>,
    pub gpus_per_rank: Option<u32>,
}

/// An agent's host.
#[derive(Serialize, Deserialize)]
pub(crate) struct Site {
    pub host: Host,
    /// Its number in the job's node map, if it has ranks.
    pub node: Option<u32>,
}

impl Plan {
    /// Also returns the warnings about settings, each once.
    pub(crate) fn new(options: &Options) -> Result<(Self, Vec<Warning>)> {
        let resolved = options.programs.iter().map(|program| options.resolve(&program.own));
        let resolved = resolved.collect::<Result<Vec<_>, _>>()?;
        // The first program's settings are the launcher's. A singleton's agent has no program.
        let first = resolved.first().cloned().map_or_else(|| options.resolve(&options.shared), Ok)?;
        let settings = &first.settings.launch;
        let (port, count) = (first.settings.tcp.first_port as u32, first.settings.tcp.port_count as u32);
        let ports = if port == 0 { 0..1 } else { port..(port + count).min(1 << 16) };
        let (verbose, tolerates_failures) =
            (first.settings.runtime.verbose, first.settings.engine.fault_tolerance);
        let first_profiles = first.settings.runtime.profile;
        let placement = Placement::new(options, settings.launcher)?;

        let mut job = Job::new(NodeMap::from_hosts(&placement.ranks));
        let slots = placement.hosts.iter().map(|host| host.slots).fold(0, u32::saturating_add);
        job.universe = options.universe.unwrap_or(slots).max(job.size);
        ensure!(
            options.gdb.is_none_or(|rank| rank < job.size),
            "--gdb names a rank that the job does not have"
        );
        let holds_ranks = options.debugger.is_some_and(|debugger| debugger.is_waiting);
        if let Readers::Only(ranks) = &options.readers {
            ensure!(
                ranks.iter().all(|rank| *rank < job.size),
                "--stdin names a rank that the job does not have"
            );
        }
        if let Some(refusal) = &options.only_on_this_host {
            ensure!(placement.ranks.iter().all(|host| *host == 0), "{refusal}");
        }

        let (mut programs, mut warnings, mut first) = (Vec::new(), options.warnings.clone(), 0);
        for ((program, resolved), count) in options.programs.iter().zip(&resolved).zip(&placement.counts) {
            programs.push(Program::new(options, program, resolved, first..first + count)?);
            first += count;
            let fresh: Vec<_> =
                resolved.warnings.iter().filter(|new| !warnings.contains(*new)).cloned().collect();
            warnings.extend(fresh);
        }
        let left_over = |(host, load): (&Host, u32)| {
            (host.slots > load).then(|| Host { slots: host.slots - load, ..host.clone() })
        };
        let mut sites = sites(&placement, &job.nodes);
        let method = Method::choose(settings, options, &mut sites)?;
        let binding = options.binding.placed(&placement, options.openmp())?;
        let plan = Self {
            programs,
            spare: placement.hosts.iter().zip(placement.loads()).filter_map(left_over).collect(),
            sites,
            job,
            binding,
            readers: options.readers.clone(),
            terminal: std::io::stdout().is_terminal(),
            method,
            ports,
            directory: None,
            executable: executable(options.prefix.as_deref())?,
            redirect: settings.redirect,
            verbose,
            // With every agent below the root, none is cut off by the loss of another.
            fanout: if tolerates_failures { usize::MAX } else { settings.launch_fanout },
            tolerates_failures,
            launch_timeout: settings.launch_timeout,
            host_timeout: if holds_ranks { AT_BREAKPOINT } else { settings.host_timeout },
            kill_grace: settings.kill_grace,
            timeout_signal: options.timeout_signal.unwrap_or(libc::SIGTERM),
            status_aborts: settings.nonzero_status == NonzeroStatus::Abort,
            status_counts: settings.nonzero_status != NonzeroStatus::Ignore,
            gdb: options.gdb,
            holds_ranks,
            profile: first_profiles,
        };
        Ok((plan, warnings))
    }

    pub(crate) fn ranks_of(&self, agent: u32) -> impl Iterator<Item = u32> {
        self.sites[agent as usize].node.into_iter().flat_map(|node| self.job.nodes.ranks_of(node))
    }

    pub(crate) fn agent_of(&self, rank: u32) -> u32 {
        let node = Some(self.job.nodes.node_of(rank));
        self.sites.iter().position(|site| site.node == node).unwrap_or(0) as u32
    }

    /// The agents that have a rank which reads standard input.
    pub(crate) fn reading_agents(&self) -> Vec<u32> {
        let agents: BTreeSet<u32> = match &self.readers {
            Readers::All => {
                (0..).zip(&self.sites).filter_map(|(agent, site)| site.node.map(|_| agent)).collect()
            }
            Readers::Only(ranks) => ranks.iter().map(|rank| self.agent_of(*rank)).collect(),
        };
        agents.into_iter().collect()
    }

    /// The index of the program that `rank` runs.
    pub(crate) fn appnum_of(&self, rank: u32) -> usize {
        self.programs.partition_point(|program| program.ranks.end <= rank)
    }

    pub(crate) fn host_of(&self, agent: u32) -> &str {
        &self.sites[agent as usize].host.name
    }
}

impl Program {
    fn new(
        options: &Options,
        program: &options::Program,
        resolved: &Resolved,
        ranks: Range<u32>,
    ) -> Result<Self> {
        let (own, shared) = (&program.own, &options.shared);
        let passes = |name: &OsStr| {
            let begins = |start: &&str| name.as_encoded_bytes().starts_with(start.as_bytes());
            !WITHHELD.iter().any(begins)
                && !own.withholds(name)
                && !shared.withholds(name)
                && match own.inherit.as_ref().or(shared.inherit.as_ref()) {
                    None | Some(Inherit::All) => true,
                    Some(Inherit::Only(names)) => {
                        ["DUNLIN_", "OMPI_MCA_"].iter().any(begins)
                            || names.iter().any(|listed| **listed == *name)
                    }
                }
        };
        let launched_from = match &shared.directory {
            Some(directory) if directory.is_absolute() => {
                std::env::current_dir().unwrap_or(directory.clone())
            }
            _ => std::env::current_dir().context("cannot find the current directory")?,
        };
        let mut given: BTreeMap<_, _> = shared
            .variables
            .iter()
            .filter(|(name, _)| !own.withholds(name))
            .chain(&own.variables)
            .cloned()
            .collect();
        given.extend(resolved.variables().into_iter().map(|(name, value)| (name.into(), value.into())));
        let directory =
            own.directory.as_ref().or(shared.directory.as_ref()).map(|given| launched_from.join(given));
        if let Some(directory) = &directory {
            given.insert("PWD".into(), directory.into());
        }
        Ok(Self {
            words: options.exec_agent.iter().chain(&program.words).cloned().collect(),
            ranks,
            appnum: None,
            directory: directory.unwrap_or_else(|| launched_from.clone()),
            launched_from,
            path: own.path.clone().or_else(|| shared.path.clone()),
            inherited: options.environment.iter().filter(|(name, _)| passes(name)).cloned().collect(),
            given: given.into_iter().collect(),
            gpus_per_rank: options.gpus_per_rank,
        })
    }
}

fn sites(placement: &Placement, nodes: &NodeMap) -> Vec<Site> {
    let mut node_of_host = vec![None; placement.hosts.len()];
    for (rank, host) in (0..).zip(&placement.ranks) {
        node_of_host[*host].get_or_insert_with(|| nodes.node_of(rank));
    }
    let all = placement.hosts.iter().zip(node_of_host).map(|(host, node)| Site { host: host.clone(), node });
    all.enumerate().filter(|(index, site)| *index == 0 || site.node.is_some()).map(|(_, site)| site).collect()
}

fn executable(prefix: Option<&Path>) -> Result<PathBuf> {
    match prefix {
        Some(prefix) => Ok(prefix.join("bin/dunlin")),
        None => {
            std::env::current_exe().context("cannot find the launcher's own executable; is /proc mounted?")
        }
    }
}
