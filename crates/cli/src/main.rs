//! The `dunlin` command. Under another name it is `mpiexec`, or a compiler wrapper.

mod commands;
mod doctor;
mod env;
mod generate;
mod info;
mod jobs;
mod mpir;
mod selftest;
mod wrapper;

use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::FromArgMatches;
use dunlin_boot::Order;
use dunlin_launcher::Invocation;

use commands::{Cli, Command};
use wrapper::Wrapper;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const LAUNCHERS: [&str; 3] = ["mpiexec", "mpirun", "oshrun"];

fn main() -> ExitCode {
    match dispatch(std::env::args_os().collect()) {
        Ok(status) => status.into(),
        Err(error) => {
            eprintln!("dunlin: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch(words: Vec<OsString>) -> Result<u8> {
    let called = words.first().and_then(|first| Path::new(first).file_name()?.to_str()).unwrap_or_default();
    // Distributions add their MPI's name, as in `mpiexec.hydra`.
    let called = called.split('.').next().unwrap_or_default();
    if LAUNCHERS.contains(&called) {
        return launch(called, &words[1..]);
    }
    if let Some(wrapper) = Wrapper::called(called) {
        return wrapper.run(&words[1..]);
    }
    // These take other programs' flags, which clap must not read.
    match words.get(1).and_then(|word| word.to_str()) {
        Some("run") => return launch("dunlin run", &words[2..]),
        Some("selftest") => return selftest::run(&words[2..]),
        Some(name) if let Some(wrapper) = Wrapper::called(name) => return wrapper.run(&words[2..]),
        _ => {}
    }
    let text = match Cli::from_arg_matches(&commands::dunlin().get_matches_from(words))?.command {
        Command::Info(query) => info::report(&query)?,
        Command::Env { shell } => return print(&env::script(shell)?),
        Command::Doctor { program } => {
            let (report, will_run) = doctor::examine(&program)?;
            return print(&report).map(|_| u8::from(!will_run));
        }
        Command::Ps { json } => jobs::list(json)?,
        Command::Dump { job, json, stacks } => jobs::dump(job.job.as_deref(), json, stacks)?,
        Command::Suspend(job) => jobs::order(job.job.as_deref(), Order::Suspend)?,
        Command::Resume(job) => jobs::order(job.job.as_deref(), Order::Resume)?,
        Command::Generate(what) => generate::generate(&what)?,
    };
    print(&text)
}

fn launch(name: &str, arguments: &[OsString]) -> Result<u8> {
    match Invocation::parse(arguments.iter().cloned())? {
        Invocation::Job(mut options) => {
            options.debugger = Some(mpir::debugger());
            dunlin_launcher::run(*options)
        }
        Invocation::Help => print(&commands::launcher(name).render_help().to_string()),
        // Tools choose the flags that they pass by the names that they find here.
        Invocation::Version => print(&format!(
            "{name} (Dunlin) {VERSION}\nIt takes the flags of Open MPI's mpirun and of MPICH's HYDRA.\n"
        )),
    }
}

/// Prints a command's result. A reader that has seen enough, such as `head`, is no error.
fn print(text: &(impl AsRef<[u8]> + ?Sized)) -> Result<u8> {
    match std::io::stdout().write_all(text.as_ref()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(0),
    }
}
