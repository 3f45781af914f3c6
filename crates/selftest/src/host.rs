//! What a host's ranks can tell of it, and which of that would slow a job.

use std::collections::BTreeMap;

use dunlin::Result;
use dunlin_runtime::topology::{Level, locality, topology};
use dunlin_runtime::{Peer, job, network};
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};

use crate::ranks::{Ranks, host_name};

/// Below this, a fabric's buffers and registration cache are cramped.
const AMPLE_LOCKED_BYTES: u64 = 256 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) struct Host {
    pub name: String,
    pub ranks: usize,
    /// The cores that the ranks start on.
    pub cores: usize,
    /// Whether the ranks outnumber the hardware threads that they may use, or their cgroup's quota.
    pub is_oversubscribed: bool,
    /// The lowest `ulimit -l` of its ranks, unless that is unlimited.
    pub locked_bytes: Option<u64>,
    /// Why it does not use its fabric.
    pub fallback: Option<String>,
    /// The bytes that each NIC or interface has carried to other hosts.
    pub rails: BTreeMap<String, u64>,
}

impl Host {
    /// Collective. Only a host's leader gets the description.
    pub fn describe(ranks: &Ranks) -> Result<Option<Self>> {
        let (column, here) = (&ranks.column, job().node());
        // This rank has talked to its neighbour in the ring that goes from host to host.
        let (before, after) = crate::ranks::neighbours(&ranks.spread);
        let mut neighbour = [0u32];
        ranks.spread.send_recv(&[job().rank], before, &mut neighbour, after, 0)?;
        let is_remote = column.size() > 1 && job().nodes.node_of(neighbour[0]) != here;
        let rails = if is_remote { network::route_to(Peer(neighbour[0])).rails } else { Vec::new() };
        let own = (getrlimit(Resource::Memlock).current, network::fallback(), rails);
        let Some(all) = ranks.node.gather_values(&own, 0)? else { return Ok(None) };

        let cpus = locality().places().iter().map(|place| place.cpu).collect();
        let mut host = Self {
            name: host_name(),
            ranks: all.len(),
            cores: topology().groups(Level::Core, &cpus).count(),
            is_oversubscribed: locality().is_oversubscribed(),
            locked_bytes: all.iter().filter_map(|(limit, ..)| *limit).min(),
            fallback: all.iter().find_map(|(_, fallback, _)| fallback.clone()),
            rails: BTreeMap::new(),
        };
        for (name, bytes) in all.into_iter().flat_map(|(.., rails)| rails) {
            *host.rails.entry(name).or_default() += bytes;
        }
        Ok(Some(host))
    }

    /// Each is worded alike on hosts that are alike, so that the report can list those together.
    pub fn warnings(&self) -> Vec<String> {
        let Self { ranks, cores, .. } = self;
        let mut warnings = Vec::new();
        if ranks > cores {
            warnings.push(format!("ranks share a core: {ranks} ranks run on {}", counted(*cores, "core")));
        } else if self.is_oversubscribed {
            warnings.push(format!(
                "{ranks} ranks share less CPU time than they need, by their binding or cgroup"
            ));
        }
        if let Some(bytes) = self.locked_bytes.filter(|&bytes| bytes < AMPLE_LOCKED_BYTES) {
            warnings.push(format!(
                "`ulimit -l` is {} KiB, which is low for a fabric; set it to unlimited",
                bytes >> 10
            ));
        }
        warnings.extend(self.fallback.iter().map(|cause| format!("traffic falls back to TCP: {cause}")));
        let idle = self.rails.iter().filter(|(_, bytes)| **bytes == 0);
        warnings.extend(idle.map(|(name, _)| format!("the rail {name} carried nothing")));
        warnings
    }
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
