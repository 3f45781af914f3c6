//! The hosts that a batch system has granted to the job.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::hosts::{self, Dialect, Host, count};

/// Reads the launcher's environment.
type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;
/// Makes a host list of a variable's value.
type Reader = fn(&str, Variables<'_>) -> Result<Vec<Host>>;

/// The variable that shows each batch system. Flux is first, since it runs inside the others' allocations.
const SYSTEMS: [(&str, Reader); 10] = [
    ("FLUX_URI", flux),
    ("SLURM_JOB_NODELIST", slurm),
    ("SLURM_NODELIST", slurm),
    ("PBS_NODEFILE", node_file),
    ("LSB_MCPU_HOSTS", lsf),
    ("LSB_DJOB_HOSTFILE", node_file),
    ("LSB_HOSTS", |list, _| hosts::parse_list(list)),
    ("PE_HOSTFILE", grid_engine),
    ("LOADL_HOSTFILE", node_file),
    ("COBALT_NODEFILE", node_file),
];

/// Whether the launcher runs inside an allocation.
pub(crate) fn exists(variable: impl Fn(&str) -> Option<String>) -> bool {
    SYSTEMS.iter().any(|(name, _)| variable(name).is_some())
}

pub(crate) fn hosts(variable: impl Fn(&str) -> Option<String>) -> Result<Option<Vec<Host>>> {
    let read = |(name, reader): &(&str, Reader)| {
        Some(reader(&variable(name)?, &variable).with_context(|| format!("the allocation in {name}")))
    };
    SYSTEMS.iter().find_map(read).transpose()
}

fn slurm(nodes: &str, variable: Variables<'_>) -> Result<Vec<Host>> {
    let tasks = variable("SLURM_TASKS_PER_NODE").or_else(|| variable("SLURM_JOB_CPUS_PER_NODE"));
    hosts::parse_slurm(nodes, tasks.as_deref().unwrap_or("1"))
}

fn node_file(path: &str, _: Variables<'_>) -> Result<Vec<Host>> {
    hosts::read_file(path.as_ref(), Dialect::Hydra)
}

fn lsf(pairs: &str, _: Variables<'_>) -> Result<Vec<Host>> {
    pairs.split_whitespace().collect::<Vec<_>>().chunks(2).map(counted).collect()
}

fn grid_engine(path: &str, _: Variables<'_>) -> Result<Vec<Host>> {
    let text = hosts::read(path.as_ref())?;
    dunlin_params::lines(&text)
        .map(|(_, line)| counted(&line.split_whitespace().collect::<Vec<_>>()))
        .collect()
}

/// A host from its name and then its slots.
fn counted(words: &[&str]) -> Result<Host> {
    Host::new(words[0], count(words.get(1).unwrap_or(&""))?)
}

/// A batch script has a Flux instance to itself. A task of `flux run` has only its job's part of one.
fn flux(_: &str, variable: Variables<'_>) -> Result<Vec<Host>> {
    let mut flux = Command::new("flux");
    match variable("FLUX_JOB_ID") {
        Some(job) => flux.args(["job", "info", &job, "R"]),
        None => flux.args(["kvs", "get", "resource.R"]),
    };
    let output = flux.output().context("cannot run flux")?;
    ensure!(output.status.success(), "{flux:?} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    parse_flux(&output.stdout)
}

/// Flux's resource set (its RFC 20), as far as it names hosts and cores.
#[derive(Deserialize)]
struct ResourceSet {
    execution: Execution,
}

#[derive(Deserialize)]
struct Execution {
    #[serde(rename = "R_lite")]
    shares: Vec<Share>,
    /// The hosts of the brokers, in the order of their ranks.
    nodelist: Vec<String>,
}

/// Brokers that have the same resources.
#[derive(Deserialize)]
struct Share {
    rank: String,
    children: Children,
}

#[derive(Deserialize)]
struct Children {
    core: String,
}

fn parse_flux(json: &[u8]) -> Result<Vec<Host>> {
    let ResourceSet { execution } = serde_json::from_slice(json).context("Flux's resource set")?;
    let ids = |set: &str| hosts::numbers(set.trim_matches(['[', ']']));
    let mut cores = BTreeMap::new();
    for Share { rank, children } in &execution.shares {
        let count = ids(&children.core)?.len() as u32;
        cores.extend(ids(rank)?.into_iter().map(|broker| (broker, count)));
    }
    let names = hosts::expand_list(&execution.nodelist.join(","))?;
    ensure!(names.len() == cores.len(), "Flux names {} hosts for {} brokers", names.len(), cores.len());
    names.iter().zip(cores.into_values()).map(|(name, slots)| Host::new(name, slots)).collect()
}
