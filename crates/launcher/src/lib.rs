//! Dunlin's launcher: a tree of agents, one a host.
//!
//! The command line becomes [`Options`], and they become a plan, which travels down the tree. Each agent
//! starts and serves its own host's ranks. The first agent is the launcher's own process, and holds the
//! root, which prints the output and decides how the job ends.
//!
//! Any program that links this crate can act as the launcher and its agents: see [`mpiexec`].

mod agent;
mod allocation;
mod answers;
mod binding;
pub mod gpus;
mod hosts;
mod link;
mod openmp;
mod options;
mod placement;
mod plan;
mod redirect;
mod remote;
mod report;
mod roles;
mod root;
mod signals;
mod spawn;
pub mod tree;
mod watch;

use std::path::PathBuf;
use std::process::Command;

pub use answers::{Answers, Stacks};
pub use options::{FLAGS, Flag, Invocation, Options};
pub use plan::REDIRECT_LIBRARY;
pub use redirect::redirect_variables;
pub use root::{Debugger, Process};

/// A command that runs this very executable as the launcher. Give it `mpiexec`'s arguments.
///
/// The launcher takes over before `main`, so the program needs no code for it.
pub fn mpiexec() -> std::io::Result<Command> {
    roles::Role::Launcher.command()
}

/// Runs a job, and returns the exit status for it.
///
/// This takes over the process's signals and children, so the process must do nothing else.
pub fn run(options: Options) -> anyhow::Result<u8> {
    let (plan, warnings) = plan::Plan::new(&options)?;
    for warning in warnings {
        eprintln!("dunlin: {warning}");
    }
    options.report.make(&plan)?;
    if options.report.instead_of_launch {
        return Ok(0);
    }
    let root = root::Root::new(&plan, options.output, options.timeout)?.debugged_by(options.debugger);
    agent::Agent::at_root(plan, root)?.run()
}

/// The folder that this executable's `bin` is in.
pub fn prefix() -> std::io::Result<PathBuf> {
    Ok(std::env::current_exe()?.ancestors().nth(2).unwrap_or("/".as_ref()).into())
}
