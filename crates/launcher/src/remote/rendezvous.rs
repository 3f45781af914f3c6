//! How agents that a batch system has started find their parents, over TCP.
//!
//! Each agent listens on a port, and calls the launcher to tell it. Once all have called, the launcher's own children
//! keep that connection as their link, and each other agent is called by its parent. Every call begins with a line that
//! holds a random key, which is on no command line. Ports are closed as soon as their callers have come.

use std::collections::{HashMap, VecDeque};
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::{Batch, Method, same_host};
use crate::plan::Plan;
use crate::roles::Role;
use crate::signals::{self, Signals};
use crate::watch::{Event, Watch};

/// The variable that gives an agent the key.
pub(crate) const KEY_VARIABLE: &str = "_DUNLIN_KEY";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);
/// The most connections that may stay silent. One more displaces the oldest.
const MOST_SILENT: usize = 512;

/// What an agent needs in order to call its children.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Directory {
    key: String,
    /// By agent.
    addresses: HashMap<u32, SocketAddr>,
}

/// What the launcher keeps of the rendezvous.
#[derive(Default)]
pub(crate) struct Started {
    /// Each agent's call. One that still waits for its parent exits when this closes.
    pub calls: HashMap<u32, TcpStream>,
    /// The batch system's commands, until they are reaped.
    pub commands: Vec<Pid>,
}

/// Accepts connections, and yields those that begin with the key.
struct Listener<'a> {
    socket: TcpListener,
    key: &'a str,
    silent: VecDeque<TcpStream>,
}

/// PBS passes on neither input nor variables, so the key goes through the user's home folder.
struct KeyFile(PathBuf);

/// Has the batch system, if the plan uses one, start every agent, and waits until all have called.
pub(crate) fn gather(plan: &mut Plan, signals: &Signals) -> Result<Started> {
    let commands = match plan.method {
        Method::Fork | Method::Shell(_) => return Ok(Started::default()),
        Method::Slurm => 1..2,
        Method::Batch { .. } => 1..plan.sites.len() as u32,
    };
    let key = format!("{:032x}", u128::from_le_bytes(dunlin_sys::random()));
    let mut listener = Listener::new(&key, &plan.ports)?;
    let is_pbs = matches!(plan.method, Method::Batch { system: Batch::Pbs, .. });
    let file = is_pbs.then(|| KeyFile::write(plan.job.id, &key)).transpose()?;
    let mut children = Vec::new();
    let mut start_and_wait = || {
        for agent in commands.clone() {
            let mut command = plan.method.command(&plan.executable, &plan.sites, agent)?;
            let name = if matches!(plan.method, Method::Slurm) { "slurm" } else { plan.host_of(agent) };
            let numbers =
                [listener.port()?.into(), plan.ports.start, plan.ports.end].map(|port| port.to_string());
            command.args([&Role::BatchAgent.argument(), name, dunlin_sys::host_name()]).args(numbers);
            command.args(file.as_ref().map(|file| &file.0)).env(KEY_VARIABLE, &key);
            children.push(super::start(command.stdin(Stdio::null()).stdout(Stdio::null()))?);
        }
        await_calls(plan, &mut listener, &mut children, signals)
    };
    let called = start_and_wait();
    let commands: Vec<_> = children.iter().map(Pid::from_child).collect();
    let (calls, addresses) = called.inspect_err(|_| {
        let running =
            children.iter_mut().filter_map(|child| child.try_wait().ok()?.is_none().then(|| child.id()));
        running.for_each(|pid| signals::send(-(pid as i32), libc::SIGTERM));
    })?;
    plan.directory = Some(Directory { key, addresses });
    Ok(Started { calls, commands })
}

fn await_calls(
    plan: &Plan,
    listener: &mut Listener<'_>,
    commands: &mut [Child],
    signals: &Signals,
) -> Result<(HashMap<u32, TcpStream>, HashMap<u32, SocketAddr>)> {
    let (mut calls, mut addresses) = (HashMap::new(), HashMap::new());
    let deadline = Instant::now() + plan.launch_timeout;
    let mut missing: Vec<u32> = (1..plan.sites.len() as u32).collect();
    while let Some(&first) = missing.first() {
        if let Some((stream, words)) = listener.next(signals.as_fd(), Some(deadline))? {
            let (host, port) = words.split_once(' ').context("an agent of another release has called")?;
            let at = missing.iter().position(|agent| same_host(plan.host_of(*agent), host));
            let agent = missing
                .remove(at.with_context(|| format!("an agent has started on {host}, which has no rank"))?);
            addresses.insert(agent, SocketAddr::new(stream.peer_addr()?.ip().to_canonical(), port.parse()?));
            calls.insert(agent, stream);
            continue;
        }
        while let Some(signal) = signals.next() {
            ensure!(!signals::ENDING.contains(&signal), "ending the job on {}", signals::describe(signal));
        }
        for (agent, command) in (1..).zip(commands.iter_mut()) {
            if let Some(status) = command.try_wait()? {
                let host = plan.host_of(if matches!(plan.method, Method::Slurm) { first } else { agent });
                bail!(
                    "cannot reach {host}: the batch system did not start {} there ({status})",
                    plan.executable.display()
                );
            }
        }
        let (host, timeout) = (plan.host_of(first), plan.launch_timeout);
        ensure!(
            Instant::now() < deadline,
            "cannot reach {host}: no agent called in {timeout:?} (launch_timeout)"
        );
    }
    Ok((calls, addresses))
}

/// An agent's side. Takes the arguments that [`gather`] gave it, and returns the connection to its parent.
pub(crate) fn find_parent(arguments: impl Iterator<Item = OsString>) -> Result<TcpStream> {
    let arguments: Vec<_> = arguments.collect();
    let [name, launcher, port, first, end, file @ ..] = &arguments[..] else {
        bail!("an agent lacks its arguments")
    };
    let [name, launcher, port, first, end] =
        [name, launcher, port, first, end].map(|word| word.to_string_lossy());
    let here = dunlin_sys::host_name();
    let name =
        if name == "slurm" { std::env::var("SLURMD_NODENAME").unwrap_or(here.into()) } else { name.into() };
    let key = match file {
        [file] => std::fs::read_to_string(file).with_context(|| {
            format!("{name} cannot read {}: the hosts must share a home folder", file.display())
        })?,
        _ => std::env::var(KEY_VARIABLE)
            .with_context(|| format!("the batch system has not passed on {KEY_VARIABLE}"))?,
    };
    let mut listener = Listener::new(&key, &(first.parse()?..end.parse()?))?;

    // Slurm knows the address from which its own command came, which serves even where names do not resolve.
    let hosts =
        [(launcher == here).then(|| "localhost".into()), std::env::var("SLURM_LAUNCH_NODE_IPADDR").ok()];
    let (hosts, port) = (hosts.into_iter().flatten().chain([launcher.to_string()]), port.parse::<u16>()?);
    let mut outcome = Err(io::Error::other("its name does not resolve"));
    for address in hosts.flat_map(|host| (host, port).to_socket_addrs()).flatten() {
        outcome = call(address, &key, &format!("{name} {}", listener.port()?));
        if outcome.is_ok() {
            break;
        }
    }
    let launcher = outcome.with_context(|| {
        format!("{name} cannot call the launcher at {launcher}:{port}; behind a firewall, set DUNLIN_TCP_FIRST_PORT")
    })?;
    Ok(listener.next(launcher.as_fd(), None)?.map_or(launcher, |(parent, _)| parent))
}

impl Directory {
    pub(crate) fn call(&self, agent: u32) -> io::Result<TcpStream> {
        call(self.addresses[&agent], &self.key, "parent")
    }
}

fn call(address: SocketAddr, key: &str, words: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)?;
    stream.set_nodelay(true)?;
    stream.write_all(format!("{key} {words}\n").as_bytes())?;
    Ok(stream)
}

impl<'a> Listener<'a> {
    /// Listens on every interface, on the first of `ports` that is free.
    fn new(key: &'a str, ports: &Range<u32>) -> Result<Self> {
        let anywhere = |port| [(Ipv6Addr::UNSPECIFIED, port).into(), (Ipv4Addr::UNSPECIFIED, port).into()];
        let addresses: Vec<SocketAddr> = ports.clone().flat_map(|port| anywhere(port as u16)).collect();
        let socket = TcpListener::bind(&addresses[..]).context("cannot listen for the launcher's agents")?;
        // A thousand agents call at once.
        rustix::net::listen(&socket, i32::MAX)?;
        socket.set_nonblocking(true)?;
        Ok(Self { socket, key, silent: VecDeque::new() })
    }

    fn port(&self) -> io::Result<u16> {
        Ok(self.socket.local_addr()?.port())
    }

    /// The next caller and the rest of its line, or nothing once `other` is readable or the deadline has passed.
    fn next(
        &mut self,
        other: BorrowedFd<'_>,
        deadline: Option<Instant>,
    ) -> io::Result<Option<(TcpStream, String)>> {
        while deadline.is_none_or(|deadline| Instant::now() < deadline) {
            let mut watch = Watch::default();
            for (index, stream) in (0..).zip(&self.silent) {
                watch.readable(stream, Event::Client(index));
            }
            watch.readable(&other, Event::Parent);
            watch.readable(&self.socket, Event::Listener);
            watch.until(deadline);
            match watch.wait()?.first() {
                Some(Event::Client(index)) => {
                    let stream = self.silent.remove(*index as usize).expect("it was watched");
                    if let Some(words) = self.read_line(&stream) {
                        stream.set_nodelay(true)?;
                        return Ok(Some((stream, words)));
                    }
                }
                Some(Event::Listener) => {
                    // An error is the caller's, who may have left already.
                    self.silent.extend(self.socket.accept().map(|(stream, _)| stream));
                    self.silent.drain(..self.silent.len().saturating_sub(MOST_SILENT));
                }
                Some(_) => break,
                None => {}
            }
        }
        Ok(None)
    }

    /// A caller writes its line at once, so it arrives whole. What follows it stays in the socket.
    fn read_line(&self, mut stream: &TcpStream) -> Option<String> {
        let mut bytes = [0; 512];
        let arrived = stream.peek(&mut bytes).ok()?;
        let end = bytes[..arrived].iter().position(|byte| *byte == b'\n')?;
        stream.read_exact(&mut bytes[..=end]).ok()?;
        let (key, words) = str::from_utf8(&bytes[..end]).ok()?.split_once(' ')?;
        // The time that this takes does not tell how much of a guess was right.
        let difference = key.bytes().zip(self.key.bytes()).fold(0, |sum, (given, ours)| sum | (given ^ ours));
        (difference == 0 && key.len() == self.key.len()).then(|| words.into())
    }
}

impl KeyFile {
    fn write(job: u64, key: &str) -> Result<Self> {
        let path =
            std::env::home_dir().context("there is no home folder")?.join(format!(".dunlin-{job:016x}"));
        let failed = || format!("cannot write {}", path.display());
        let mut file = std::fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&path)
            .with_context(failed)?;
        let this = Self(path.clone());
        file.write_all(key.as_bytes()).and_then(|()| file.sync_all()).with_context(failed)?;
        Ok(this)
    }
}

impl Drop for KeyFile {
    fn drop(&mut self) {
        // The key is worthless by now, so a file that cannot be removed does no harm.
        let _ = std::fs::remove_file(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_caller_with_the_key_gets_through_and_a_silent_one_holds_up_nobody() {
        let mut listener = Listener::new("secret", &(0..1)).unwrap();
        let address = (Ipv4Addr::LOCALHOST, listener.port().unwrap()).into();
        let _silent = TcpStream::connect(address).unwrap();
        let _callers = ["", "secre", "secreT", "secrets", "secret"]
            .map(|key| call(address, key, &key.len().to_string()));
        let (never, _writer) = io::pipe().unwrap();
        let mut next =
            |wait| listener.next(never.as_fd(), Some(Instant::now() + wait)).unwrap().map(|(_, words)| words);
        assert_eq!(next(Duration::from_secs(60)).as_deref(), Some("6"));
        assert_eq!(next(Duration::from_millis(20)), None);
    }
}
