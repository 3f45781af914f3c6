//! Handover sockets, over which a process gets its job and its node's memory, and commands reach a job.
//!
//! They are Unix sockets with abstract names, so they leave no file behind. Each end checks that the other is its user.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::time::Duration;

use rustix::net::sockopt::socket_peercred;
use rustix::process::geteuid;

use crate::protocol::{Question, Reply, Request};
use crate::wire;

/// Listens on this user's socket of this name.
pub fn listen(name: &str) -> io::Result<UnixListener> {
    UnixListener::bind_addr(&address(name)?)
}

/// Accepts one client, and turns it away unless it is this user.
pub fn accept(listener: &UnixListener) -> io::Result<Option<UnixStream>> {
    let (client, _) = listener.accept()?;
    Ok(is_own(&client)?.then_some(client))
}

/// Connects to this user's socket of this name.
pub fn connect(name: &str) -> io::Result<UnixStream> {
    let socket = UnixStream::connect_addr(&address(name)?)?;
    if !is_own(&socket)? {
        return Err(io::Error::new(ErrorKind::PermissionDenied, "another user holds its socket"));
    }
    Ok(socket)
}

/// The name of an agent's socket.
pub fn agent_name(job: u64, agent: u32) -> String {
    format!("job/{job:016x}.{agent}")
}

/// The name of the socket on which a rank of another launcher answers commands.
pub fn rank_name(job: u64, rank: u32) -> String {
    format!("rank/{job:016x}.{rank}")
}

/// The name of one socket for each job of this user that has an agent on this host.
pub fn jobs() -> io::Result<Vec<String>> {
    let mut sockets = listed("job/")?;
    sockets.dedup_by(|a, b| a.split('.').next() == b.split('.').next());
    Ok(sockets)
}

/// For each job of this user under another launcher, the names of the sockets on this host by rank.
pub fn ranks() -> io::Result<Vec<BTreeMap<u32, String>>> {
    let mut jobs = BTreeMap::<String, BTreeMap<_, _>>::new();
    for name in listed("rank/")? {
        if let Some((job, Ok(rank))) = name.split_once('.').map(|(job, rank)| (job, rank.parse())) {
            jobs.entry(job.into()).or_default().insert(rank, name.clone());
        }
    }
    Ok(jobs.into_values().collect())
}

/// This user's sockets whose names begin with `kind`, in order.
fn listed(kind: &str) -> io::Result<Vec<String>> {
    let table = std::fs::read("/proc/net/unix")?;
    let table = String::from_utf8_lossy(&table);
    let prefix = format!(" @{}", full_name(""));
    let names = table.lines().filter_map(|line| Some(line.split_once(&prefix)?.1));
    let mut sockets: Vec<String> = names.filter(|name| name.starts_with(kind)).map(String::from).collect();
    sockets.sort();
    Ok(sockets)
}

/// Puts a question to the job that listens on `name`.
pub fn ask(name: &str, question: Question, timeout: Duration) -> io::Result<Reply> {
    let socket = connect(name)?;
    socket.set_read_timeout(Some(timeout))?;
    wire::send(&socket, &Request::Ask(question), &[])?;
    Ok(wire::receive(&socket)?.0)
}

fn is_own(socket: &UnixStream) -> io::Result<bool> {
    Ok(socket_peercred(socket)?.uid == geteuid())
}

fn address(name: &str) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(full_name(name))
}

fn full_name(name: &str) -> String {
    format!("dunlin/{}/{name}", geteuid().as_raw())
}
