//! What the launcher tells before it starts a job, or instead of starting it.

use std::fmt::Write as _;
use std::io::Write as _;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::plan::Plan;

#[derive(Default)]
pub(crate) struct Report {
    /// Where the launcher's process id goes: `-` is standard output, and `+` standard error.
    pub pid: Option<PathBuf>,
    /// Whether to list the hosts.
    pub hosts: bool,
    /// Whether to print each rank's place, and start none.
    pub instead_of_launch: bool,
}

impl Report {
    pub(crate) fn make(&self, plan: &Plan) -> Result<()> {
        let mut text = String::new();
        let pid = format!("{}\n", std::process::id());
        match &self.pid {
            Some(path) if path.as_os_str() == "-" => text += &pid,
            Some(path) if path.as_os_str() == "+" => eprint!("{pid}"),
            Some(path) => {
                std::fs::write(path, pid).with_context(|| format!("cannot write {}", path.display()))?
            }
            None => {}
        }
        if self.hosts {
            for site in plan.sites.iter().filter(|site| site.node.is_some()) {
                eprintln!("dunlin: {} has {} slots", site.host.name, site.host.slots);
            }
        }
        if self.instead_of_launch {
            for (rank, line) in places(plan)?.iter().enumerate() {
                writeln!(text, "rank {rank} on {line}")?;
            }
        }
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}

/// Each rank's host and CPUs, if every host is like this one.
fn places(plan: &Plan) -> Result<Vec<String>> {
    let mut lines = vec![String::new(); plan.job.size as usize];
    for agent in 0..plan.sites.len() as u32 {
        let (host, ranks) = (plan.host_of(agent), plan.ranks_of(agent).collect::<Vec<_>>());
        let assignment =
            plan.binding.assign(&ranks).with_context(|| format!("cannot bind ranks on {host}"))?;
        for (index, rank) in ranks.into_iter().enumerate() {
            lines[rank as usize] = format!("{host} is {}", assignment.describe(index));
        }
    }
    Ok(lines)
}
