//! `dunlin selftest`: starts a job of this executable, or is one rank of it.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{Arg, ArgAction, ValueHint, value_parser};
use dunlin_launcher::Invocation;
use dunlin_selftest::Options;

const ABOUT: &str = "\
Checks data through messages, collectives, windows, files and any GPUs, measures latency and bandwidth, and points out what \
would slow a job. It exits with 0 only if all data was right.

It takes the flags of mpiexec, as in `dunlin selftest --hostfile hosts --folder /scratch`. Under another launcher, \
give it none: `srun dunlin selftest`.";

/// The flags that are not the launcher's.
pub fn command() -> clap::Command {
    let path = |name| Arg::new(name).long(name).value_parser(value_parser!(PathBuf));
    clap::Command::new("selftest")
        .about("Check and measure the hosts and the network")
        .long_about(ABOUT)
        .override_usage("dunlin selftest [--folder DIR] [--json FILE] [FLAGS OF MPIEXEC]")
        .disable_help_flag(true)
        .arg(
            path("folder")
                .value_name("DIR")
                .value_hint(ValueHint::DirPath)
                .help("Check MPI-IO in this shared folder"),
        )
        .arg(
            path("json")
                .value_name("FILE")
                .help("Write the results as JSON; `-` prints them in place of the table"),
        )
        .arg(Arg::new("help").short('h').long("help").action(ArgAction::HelpLong).help("Print help"))
}

pub fn run(arguments: &[OsString]) -> Result<u8> {
    let (own, mut launching) = partition(arguments);
    let mut matches = command().no_binary_name(true).get_matches_from(&own);
    if launching.is_empty() && dunlin_boot::is_launched() {
        let options = Options { folder: matches.remove_one("folder"), json: matches.remove_one("json") };
        return dunlin_selftest::run(&options).map(|passed| u8::from(!passed));
    }
    if let Ok(Invocation::Job(_)) = Invocation::parse(launching.clone()) {
        bail!("selftest takes flags only, and no program; `dunlin selftest --help` lists them");
    }
    launching.extend([
        "--set".into(),
        "redirect=false".into(),
        std::env::current_exe()?.into(),
        "selftest".into(),
    ]);
    crate::launch("dunlin selftest", &[launching, own].concat())
}

/// Separates the flags of [`command`], with their values, from the launcher's.
fn partition(arguments: &[OsString]) -> (Vec<OsString>, Vec<OsString>) {
    let (mut own, mut launching, mut words) = (Vec::new(), Vec::new(), arguments.iter().cloned());
    while let Some(word) = words.next() {
        match &*word.to_string_lossy() {
            "--folder" | "--json" => own.extend([word.clone()].into_iter().chain(words.next())),
            "--help" | "-h" => own.push(word.clone()),
            flag if flag.starts_with("--folder=") || flag.starts_with("--json=") => own.push(word.clone()),
            _ => launching.push(word.clone()),
        }
    }
    (own, launching)
}
