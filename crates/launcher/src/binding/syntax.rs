//! How Open MPI and Hydra write objects, bindings and lists of cores.

use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use dunlin_sys::topology::Level;

use super::{CpuList, Policy, intel};
use crate::hosts::{count, numbers};

const OBJECTS: [&str; 8] = ["hwthread", "core", "l1cache", "l2cache", "l3cache", "numa", "package", "socket"];
/// Begin the names by which Hydra and Open MPI place a rank near a device.
const DEVICES: [&str; 8] = ["pci", "gpu", "ib", "en", "eth", "hfi", "hsn", "dist"];

/// The word in lower case, or the one of `names` that it abbreviates, as Open MPI allows.
pub(crate) fn complete(word: &str, names: &[&str]) -> String {
    let word = word.trim().to_lowercase();
    match names.iter().filter(|name| !word.is_empty() && name.starts_with(&word)).collect::<Vec<_>>()[..] {
        [only] => only.to_string(),
        _ => word,
    }
}

/// The level that an object's name stands for.
pub(crate) fn level(word: &str) -> Result<Level> {
    let name = complete(word, &OBJECTS);
    if DEVICES.iter().any(|device| name.starts_with(device)) {
        bail!("cannot honour {word}; place ranks by numa, and each uses its nearest NIC");
    }
    Ok(if name == "board" { Level::Node } else { name.parse()? })
}

impl Policy {
    /// Reads the value of `--bind-to`. Returns whether it also asks for a report.
    pub(crate) fn bind_to(&mut self, text: &str) -> Result<bool> {
        if text.contains('=') && !text.contains(':') || text.contains("domain=") {
            return intel::binding(text, self).map(|()| false);
        }
        let (object, details) = text.split_once(':').unwrap_or((text, ""));
        match complete(object, &["none", "numa"]).as_str() {
            "" => {}
            "none" => self.to = Some(Level::Node),
            "rr" => (self.to, self.by_number) = (Some(Level::Thread), true),
            "cpu-list" | "cpulist" | "slot" => self.to = Some(Level::Core),
            "user" => {
                let list = |cpus: &str| Ok(CpuList::Cpus(numbers(&cpus.replace('+', ","))?));
                self.listed = details.split(',').map(list).collect::<Result<_>>()?;
                return Ok(false);
            }
            object => self.to = Some(level(object)?),
        }
        let mut report = false;
        for detail in details.split([':', ',']).filter(|detail| !detail.is_empty()) {
            match complete(detail, &["overload-allowed", "no-overload", "if-supported", "ordered", "report"])
                .as_str()
            {
                "overload-allowed" | "no-overload" | "if-supported" => {}
                "ordered" => self.ordered = true,
                "report" => report = true,
                _ if detail.starts_with(|c: char| c.is_ascii_digit()) => {
                    (self.width, self.narrows) = (Some(count(detail)?), true);
                }
                _ => bail!("cannot honour the modifier {detail}; expected a count, ordered or report"),
            }
        }
        Ok(report)
    }
}

impl FromStr for CpuList {
    type Err = anyhow::Error;

    /// Reads a rank file's `0-3`, `1:0-2`, `0-1:*`, `S0:C1` or `0:0;1:0`.
    fn from_str(text: &str) -> Result<Self> {
        let mut parts = Vec::new();
        for part in text.to_lowercase().split(';') {
            let (packages, cores) =
                part.split_once(':').map_or((None, part), |(packages, cores)| (Some(packages), cores));
            let cores = cores.trim_start_matches('c');
            let cores = (cores != "*").then(|| numbers(cores)).transpose()?;
            let packages = packages.map(|list| numbers(list.trim_start_matches(['s', 'p']))).transpose();
            let packages: Vec<_> = match packages.context("expected a package's number")? {
                Some(packages) => packages.into_iter().map(Some).collect(),
                None => vec![None],
            };
            ensure!(parts.len() + packages.len() <= 64, "more than 64 packages");
            parts.extend(packages.into_iter().map(|package| (package, cores.clone())));
        }
        Ok(Self::Cores(parts))
    }
}
