//! `MPI_Comm_spawn`: each spawned job has a launcher of its own, which is a task of its parent's agent.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use dunlin_boot::protocol::{self, Reply, SpawnRequest};
use dunlin_boot::wire;
use serde::{Deserialize, Serialize};

use crate::agent::Agent;
use crate::hosts::{self, Dialect, Host};
use crate::options::{Invocation, Options, Parser, Program, Surroundings};
use crate::plan::Plan;
use crate::root::{Layout, Parents, Root};

/// What the parent's agent tells the new launcher, before the rank describes the job.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParentJob {
    pub socket_name: String,
    pub spare: Vec<Host>,
    pub universe: u32,
}

/// Runs the job that the rank on `socket` describes. A job that cannot start is the rank's error to handle.
pub(crate) fn launch(socket: UnixStream) -> Result<u8> {
    let (parent, _) = wire::receive::<ParentJob>(&socket)?;
    let start = |(request, mut fds): (SpawnRequest, Vec<OwnedFd>)| {
        let invitation = request.spawn.tenancy.zip(fds.pop());
        let plan = plan(request, &parent)?;
        let parents = Parents::new(parent.socket_name.clone(), socket.try_clone()?);
        let root = Root::new(&plan, Layout::default(), None)?.spawned_by(parents);
        Agent::at_root(plan, root).map(|agent| agent.with_invitation(invitation))
    };
    match start(wire::receive(&socket)?) {
        Ok(agent) => agent.run(),
        Err(error) => Ok(wire::send(&socket, &Reply::Refused(format!("{error:#}")), &[]).map(|()| 0)?),
    }
}

/// Serves the process on `socket`, which has no launcher of ours.
pub(crate) fn serve_singleton(socket: UnixStream) -> Result<u8> {
    let (plan, _) = Plan::new(&Options { environment: std::env::vars_os().collect(), ..Options::default() })?;
    let root = Root::new(&plan, Layout::default(), None)?;
    Agent::at_root(plan, root)?.serving_singleton(socket)?.run()
}

fn plan(request: SpawnRequest, parent: &ParentJob) -> Result<Plan> {
    std::env::set_current_dir(&request.directory)?;
    let wanted = request.spawn.programs;
    let programs =
        wanted.iter().filter(|wanted| wanted.count > 0).map(|wanted| program(wanted, &parent.spare));
    let options = Options {
        programs: programs.collect::<Result<_>>()?,
        environment: request.environment,
        universe: Some(parent.universe),
        ..placement(&wanted)?
    };
    let (mut plan, _) = Plan::new(&options)?;
    plan.job.parent_port = Some(request.spawn.parent_port);
    for (program, (index, wanted)) in
        plan.programs.iter_mut().zip((0..).zip(&wanted).filter(|(_, wanted)| wanted.count > 0))
    {
        let given =
            wanted.info.iter().find(|(key, _)| key == "appnum").map(|(_, value)| value.trim().parse());
        program.appnum = Some(given.unwrap_or(Ok(index)).context("the info key appnum")?);
    }
    Ok(plan)
}

/// Open MPI's keys for mapping and binding mean what its flags of the same names do.
fn placement(wanted: &[protocol::Program]) -> Result<Options> {
    let flags = |(key, value): &(String, String)| match key.as_str() {
        "map_by" | "rank_by" | "bind_to" | "npernode" => vec![format!("--{}={value}", key.replace('_', "-"))],
        "ppr" => vec![format!("--map-by=ppr:{value}")],
        "pernode" if dunlin_params::switch(value) != Some(false) => vec!["--pernode".into()],
        "ompi_prefix" => vec![format!("--prefix={value}")],
        _ => Vec::new(),
    };
    let sections: Vec<Vec<String>> = wanted
        .iter()
        .filter(|wanted| wanted.count > 0)
        .map(|wanted| wanted.info.iter().flat_map(flags).collect())
        .collect();
    if sections.iter().all(Vec::is_empty) {
        return Ok(Options::default());
    }
    // The real programs' arguments could hold a colon, so the parser sees stand-ins.
    let words =
        sections.into_iter().flat_map(|flags| flags.into_iter().chain(["program".into(), ":".into()]));
    match Parser::new(Vec::new()).parse(words.map(OsString::from)).context("an info key")? {
        Invocation::Job(parsed) => {
            let Options { mapping, binding, prefix, .. } = *parsed;
            Ok(Options { mapping, binding, prefix, ..Options::default() })
        }
        Invocation::Help | Invocation::Version => unreachable!("no key stands for those flags"),
    }
}

fn program(wanted: &protocol::Program, spare: &[Host]) -> Result<Program> {
    let (mut hosts, mut own) = (spare.to_vec(), Surroundings::default());
    for (key, value) in &wanted.info {
        match key.as_str() {
            "host" | "hosts" | "add-host" => hosts = hosts::parse_list(value).context("the info key host")?,
            "hostfile" | "add-hostfile" => hosts = hosts::read_file(value.as_ref(), Dialect::Hydra)?,
            "wdir" => own.directory = Some(value.into()),
            "path" => own.path = Some(value.into()),
            "env" => {
                let pairs = value.lines().filter_map(|line| line.split_once('='));
                own.variables.extend(pairs.map(|(name, value)| (OsString::from(name), value.into())));
            }
            "mpi_initial_errhandler" | "mpi_memory_alloc_kinds" => {
                let param =
                    dunlin_params::find(&key["mpi_".len()..]).expect("the key stands for a parameter");
                own.variables.push((param.variable().into(), value.into()));
            }
            _ => {}
        }
    }
    if hosts.is_empty() {
        hosts.push(Host::new("localhost", 1)?);
    }
    let words = [&wanted.command].into_iter().chain(&wanted.args).cloned().collect();
    Ok(Program { words, count: Some(wanted.count), hosts, own })
}
