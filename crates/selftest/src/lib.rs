//! `dunlin selftest`: a job that checks and measures the machines that it runs on.
//!
//! | module | its job |
//! |---|---|
//! | `ranks` | who is on which host, and who talks to whom |
//! | `checks`, `files`, `pattern` | move data in every way, and compare what arrives |
//! | `speed` | latency and bandwidth, for each kind of distance |
//! | `gpu` | the same for buffers in GPU memory |
//! | `host` | a host's limits, cores and rails |
//! | `outliers`, `report` | what rank 0 makes of it all |
//! | `watchdog` | ends a job whose step never does |

mod checks;
mod files;
mod gpu;
mod host;
mod outliers;
mod pattern;
mod ranks;
mod report;
mod speed;
mod watchdog;

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::host::Host;
use crate::pattern::Faults;
use crate::ranks::Ranks;
use crate::report::{Check, Report};
use crate::watchdog::Watchdog;

/// What to do besides the usual.
#[derive(Default)]
pub struct Options {
    /// A folder that all hosts share, in which to check MPI-IO.
    pub folder: Option<PathBuf>,
    /// Where to write the results as JSON. `-` is standard output, in place of the table.
    pub json: Option<PathBuf>,
}

/// Runs this process's part. On rank 0 it prints the results, and returns whether all data was right.
pub fn run(options: &Options) -> Result<bool> {
    let world = dunlin::world()?;
    let json_file = options.json.as_deref().filter(|path| world.rank() == 0 && *path != Path::new("-"));
    // A job that is ended midway must not leave an earlier run's success behind.
    json_file.map(|path| save(path, "{ \"passed\": false }")).transpose()?;

    let watchdog = Watchdog::start();
    let progress = |step: &str| {
        if world.rank() == 0 {
            eprintln!("selftest: {step}");
        }
        watchdog.begin(step.into());
    };
    progress("meeting the other ranks");
    let ranks = Ranks::meet(world)?;

    let mut checks = Vec::new();
    let mut conclude = |name, faults: Faults| -> Result<()> {
        checks.extend(world.gather_values(&faults, 0)?.map(|all| Check::new(name, all)));
        Ok(())
    };
    for (name, check) in checks::ALL {
        progress(&format!("checking {name}"));
        conclude(name, check(&ranks)?)?;
    }
    if let Some(folder) = &options.folder {
        progress(&format!("checking files in {}", folder.display()));
        conclude("files", files::check(&ranks, folder)?)?;
    }
    progress("measuring");
    let mut faults = Faults::default();
    let links = speed::measure(&ranks, &watchdog, &mut faults)?;
    conclude("links", faults)?;
    // Last, since every buffer costs a query once a driver is loaded.
    progress("looking for GPUs");
    let (faults, gpu) = gpu::check(&ranks)?.unzip();
    faults.map(|faults| conclude("GPU buffers", faults)).transpose()?;

    let Some(host) = Host::describe(&ranks)? else { return Ok(true) };
    let Some(all) = ranks.column.gather_values(&(host, links), 0)? else { return Ok(true) };
    let (hosts, links): (Vec<_>, Vec<_>) = all.into_iter().unzip();
    let report = Report::new(checks, hosts, links.concat(), gpu);
    let json = serde_json::to_string_pretty(&report)?;
    json_file.map(|path| save(path, &json)).transpose()?;
    let text = if options.json.is_some() && json_file.is_none() { json } else { report.to_string() };
    writeln!(std::io::stdout(), "{text}")?;
    Ok(report.passed)
}

fn save(path: &Path, json: &str) -> Result<()> {
    std::fs::write(path, format!("{json}\n")).with_context(|| format!("cannot write {}", path.display()))
}
