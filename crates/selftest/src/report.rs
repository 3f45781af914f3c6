//! The results, as a short table and as JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use serde::Serialize;

use crate::gpu;
use crate::host::{Host, counted};
use crate::outliers::{self, quantile, rate, time};
use crate::pattern::Faults;
use crate::speed::{Distance, Link};

/// The table names this many of any list, and counts the rest.
const MOST_SHOWN: usize = 8;

#[derive(Serialize)]
pub(crate) struct Report {
    /// Whether all data was right. Warnings do not count.
    pub passed: bool,
    version: &'static str,
    checks: Vec<Check>,
    warnings: Vec<String>,
    hosts: Vec<Host>,
    links: Vec<Link>,
    gpu: Option<gpu::Speed>,
}

#[derive(Serialize)]
pub(crate) struct Check {
    name: &'static str,
    faults: Vec<String>,
}

impl Check {
    pub fn new(name: &'static str, by_rank: Vec<Faults>) -> Self {
        Self { name, faults: by_rank.into_iter().flat_map(|faults| faults.0).collect() }
    }
}

impl Distance {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Core => "same core",
            Self::Cache => "same cache",
            Self::Numa => "same NUMA node",
            Self::Package => "same package",
            Self::Host => "across packages",
            Self::Network => "across hosts",
        }
    }
}

impl Report {
    pub fn new(checks: Vec<Check>, hosts: Vec<Host>, links: Vec<Link>, gpu: Option<gpu::Speed>) -> Self {
        let mut alike = BTreeMap::<_, Vec<_>>::new();
        for host in &hosts {
            host.warnings()
                .into_iter()
                .for_each(|warning| alike.entry(warning).or_default().push(&host.name));
        }
        let mut warnings: Vec<_> =
            alike.iter().map(|(warning, hosts)| format!("on {}, {warning}", list(hosts))).collect();
        warnings.extend(kinds(&links).values().flat_map(|links| outliers::find(links)));
        let passed = checks.iter().all(|check| check.faults.is_empty());
        Self { passed, version: env!("CARGO_PKG_VERSION"), checks, warnings, hosts, links, gpu }
    }

    fn write_speeds(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |[distance, transport, links, latency, highest, bandwidth, lowest]: [&str; 7]| {
            writeln!(
                f,
                "{distance:16}{transport:10}{links:>6}{latency:>13}{highest:>13}{bandwidth:>13}{lowest:>13}"
            )
        };
        row(["distance", "transport", "links", "latency", "highest", "bandwidth", "lowest"])?;
        for ((distance, transport), links) in kinds(&self.links) {
            let latency = |share| time(quantile(links.iter().map(|link| link.latency_seconds), share));
            let bandwidth = |share| rate(quantile(links.iter().map(|link| link.bytes_per_second), share));
            let (label, count) = (distance.label(), links.len().to_string());
            row([label, transport, &count, &latency(0.5), &latency(1.0), &bandwidth(0.5), &bandwidth(0.0)])?;
        }
        let rails = self.hosts.iter().flat_map(|host| &host.rails).filter(|(_, bytes)| **bytes > 0);
        let rails = Vec::from_iter(rails.map(|(name, _)| name).collect::<BTreeSet<_>>());
        if !rails.is_empty() {
            writeln!(f, "rails that carried data: {}", list(&rails))?;
        }
        writeln!(f)
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ranks = counted(self.hosts.iter().map(|host| host.ranks).sum(), "rank");
        writeln!(f, "Dunlin {}: {ranks} on {}\n", self.version, counted(self.hosts.len(), "host"))?;
        for Check { name, faults } in &self.checks {
            writeln!(f, "{name:16}{}", if faults.is_empty() { "right" } else { "WRONG" })?;
            write_some(f, "  ", faults, MOST_SHOWN)?;
        }
        if self.checks.iter().all(|check| check.name != "files") {
            writeln!(f, "{:16}not checked: give --folder DIR", "files")?;
        }
        writeln!(f)?;
        if !self.links.is_empty() {
            self.write_speeds(f)?;
        }
        if let Some(gpu::Speed { ranks_with_gpu, latency_seconds, bytes_per_second }) = self.gpu {
            let (ranks, latency, bandwidth) =
                (counted(ranks_with_gpu, "rank"), time(latency_seconds), rate(bytes_per_second));
            writeln!(f, "GPU buffers on {ranks}, around a ring: latency {latency}, bandwidth {bandwidth}\n")?;
        }
        write_some(f, "warning: ", &self.warnings, 2 * MOST_SHOWN)?;
        f.write_str(if self.passed { "PASSED: all data was right" } else { "FAILED" })
    }
}

/// The links that are alike.
fn kinds(links: &[Link]) -> BTreeMap<(Distance, &str), Vec<&Link>> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    links.iter().for_each(|link| kinds.entry((link.distance, &*link.transport)).or_default().push(link));
    kinds
}

fn write_some(f: &mut fmt::Formatter<'_>, start: &str, lines: &[String], most: usize) -> fmt::Result {
    lines.iter().take(most).try_for_each(|line| writeln!(f, "{start}{line}"))?;
    if lines.len() > most {
        writeln!(f, "{start}and {} more; --json lists all", lines.len() - most)
    } else {
        Ok(())
    }
}

fn list(names: &[&String]) -> String {
    let shown = names.iter().take(MOST_SHOWN).map(|name| name.as_str()).collect::<Vec<_>>().join(", ");
    if names.len() > MOST_SHOWN { format!("{shown} and {} more", names.len() - MOST_SHOWN) } else { shown }
}
