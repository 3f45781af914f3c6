//! The roles in which the launcher starts its own executable.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::process::Command;

use anyhow::{Result, bail};
use dunlin_boot::protocol::ROLE;

use crate::agent::Agent;
use crate::remote::rendezvous;
use crate::{Invocation, spawn};

#[derive(Clone, Copy)]
pub(crate) enum Role {
    /// `mpiexec`, inside a program that starts its own ranks.
    Launcher,
    /// The agent on another host. Its parent is on standard input and output.
    Agent,
    /// An agent that a batch system started. Its arguments say how to find its parent.
    BatchAgent,
    /// The launcher of a spawned job. The rank that asked is on standard input.
    Spawned,
    /// The agent of a process that we did not start, which is on standard input.
    SingletonAgent,
}

/// Runs before `main` in every executable that links this crate.
#[used]
#[unsafe(link_section = ".init_array")]
static TAKE_OVER: extern "C" fn() = take_over;

impl Role {
    pub(crate) fn argument(self) -> String {
        let name = match self {
            Self::Launcher => "launcher",
            Self::Agent => "agent",
            Self::BatchAgent => "batch-agent",
            Self::Spawned => "spawned",
            Self::SingletonAgent => "singleton-agent",
        };
        format!("{ROLE}{name}")
    }

    pub(crate) fn command(self) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg(self.argument());
        Ok(command)
    }

    fn play(self, arguments: impl Iterator<Item = OsString>) -> Result<u8> {
        let input = || std::io::stdin().as_fd().try_clone_to_owned();
        match self {
            Self::Launcher => match Invocation::parse(arguments)? {
                Invocation::Job(options) => crate::run(*options),
                Invocation::Help | Invocation::Version => bail!("there is no program to run"),
            },
            Self::Agent => Agent::below(input()?, std::io::stdout().as_fd().try_clone_to_owned()?)?.run(),
            Self::BatchAgent => {
                let parent = rendezvous::find_parent(arguments)?;
                Agent::below(parent.try_clone()?.into(), parent.into())?.run()
            }
            Self::Spawned => spawn::launch(input()?.into()),
            Self::SingletonAgent => spawn::serve_singleton(input()?.into()),
        }
    }
}

extern "C" fn take_over() {
    // A set-user-id program must not start whatever its caller asks for.
    // SAFETY: `getauxval` has no preconditions.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return;
    }
    dunlin_boot::launch_with_this_program();
    let mut arguments = std::env::args_os().skip(1);
    let first = arguments.next().filter(|first| first.as_encoded_bytes().starts_with(ROLE.as_bytes()));
    let roles = [Role::Launcher, Role::Agent, Role::BatchAgent, Role::Spawned, Role::SingletonAgent];
    if let Some(role) = first.and_then(|first| roles.into_iter().find(|role| *role.argument() == first)) {
        let status = role.play(arguments).unwrap_or_else(|error| {
            eprintln!("dunlin: {error:#}");
            1
        });
        std::process::exit(status.into());
    }
}
