//! A rank's side of our own launcher.

use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::protocol::{Naming, Question, Reply, Request, Spawn, SpawnRequest, TICKET, Ticket};
use crate::{Boot, Control, Error, Launcher, Result, alone, handover, process, wire};

/// A connection to the agent on this host.
pub(crate) struct Agent {
    socket: UnixStream,
    /// Held while a frame is written.
    sending: Mutex<()>,
    /// Held from a request to its reply. Messages that get no reply need not wait for it.
    calling: Mutex<()>,
}

/// A job that is being spawned. Until this is dropped, its failure is told here and ends no other job.
pub struct SpawnedJob(UnixStream);

impl SpawnedJob {
    /// Why the job has ended, if it has. It does not wait.
    pub fn failure(&self) -> Option<Error> {
        let peeked = rustix::net::recv(&self.0, &mut [0], RecvFlags::DONTWAIT | RecvFlags::PEEK);
        let ended = || Error::Launcher("the spawned processes have ended without calling MPI_Init".into());
        let failure = || wire::receive(&self.0).map_or_else(|_| ended(), |(reply, _)| unexpected(reply));
        (!matches!(peeked, Err(Errno::AGAIN | Errno::INTR))).then(failure)
    }
}

impl Drop for SpawnedJob {
    fn drop(&mut self) {
        // Closing is not enough if a forked child holds a copy. It fails only if the other end is gone.
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

/// Joins as the rank that this process's ticket names, if it has a ticket.
pub(crate) fn connect() -> Result<Option<Boot>> {
    let Ok(ticket) = std::env::var(TICKET) else {
        return Ok(None);
    };
    let ticket: Ticket = ticket.parse()?;
    let agent = Arc::new(Agent::new(connect_to_agent(&ticket)?));
    let (job, locality, fds) = match agent.call(&Request::Join { rank: ticket.rank })? {
        (Reply::Welcome { job, locality }, fds) => (job, *locality, fds),
        (Reply::Alone, _) => return alone::boot().map(Some),
        (other, _) => return Err(unexpected(other)),
    };
    let Ok([memory, orders, lifeline]) = <[OwnedFd; 3]>::try_from(fds) else {
        return Err(Error::Launcher("cannot receive the node's memory: too many open files".into()));
    };
    // The lifeline stays open for as long as the process lives.
    std::mem::forget(lifeline);
    process::buffer_output_by_line();
    let control = Some(Control::new(orders, agent.clone()));
    Ok(Some(Boot { job, locality, memory, launcher: agent, control }))
}

fn connect_to_agent(ticket: &Ticket) -> Result<UnixStream> {
    let Some((inherited, _)) =
        process::inherited_socket(ticket.fd).filter(|(_, inode)| *inode == ticket.inode)
    else {
        return Ok(handover::connect(&ticket.socket_name)?);
    };
    let (ours, theirs) = UnixStream::pair()?;
    wire::send_some(inherited, &[0], &[theirs.as_fd()])?;
    Ok(ours)
}

impl Agent {
    pub(crate) fn new(socket: UnixStream) -> Self {
        Self { socket, sending: Mutex::default(), calling: Mutex::default() }
    }

    pub(crate) fn tell(&self, request: &Request) -> Result<()> {
        let _sending = self.sending.lock();
        Ok(wire::send(&self.socket, request, &[])?)
    }

    fn call(&self, request: &Request) -> Result<(Reply, Vec<OwnedFd>)> {
        let _calling = self.calling.lock();
        self.tell(request)?;
        Ok(wire::receive(&self.socket)?)
    }
}

impl Launcher for Agent {
    fn publish(&self, key: &str, value: &[u8]) -> Result<()> {
        self.tell(&Request::Publish { key: key.into(), value: value.into() })
    }

    fn fence(&self) -> Result<()> {
        match self.call(&Request::Fence)?.0 {
            Reply::Done => Ok(()),
            other => Err(unexpected(other)),
        }
    }

    fn lookup(&self, rank: u32, key: &str) -> Result<Option<Vec<u8>>> {
        match self.call(&Request::Lookup { rank, key: key.into() })?.0 {
            Reply::Value(value) => Ok(value),
            other => Err(unexpected(other)),
        }
    }

    fn set_finalized(&self, finalized: bool) {
        // This fails only if the agent is gone, and then nobody checks how this process exits.
        let _ = self.tell(&Request::Finalized(finalized));
    }

    fn abort(&self, code: i32, message: &str) {
        if self.tell(&Request::Abort { code, message: message.into() }).is_err() {
            process::say(message);
        }
    }

    fn name(&self, request: Naming) -> Result<Option<String>> {
        match self.call(&Request::Ask(Question::Name(request)))?.0 {
            Reply::Port(port) => Ok(port),
            other => Err(unexpected(other)),
        }
    }

    fn spawn(&self, spawn: Spawn, memory: BorrowedFd<'_>) -> Result<SpawnedJob> {
        let memory = spawn.tenancy.map(|_| memory);
        let request = SpawnRequest {
            spawn,
            directory: std::env::current_dir()?,
            environment: std::env::vars_os().collect(),
        };
        let (reply, mut fds) = self.call(&Request::Spawn)?;
        let launcher = UnixStream::from(fds.pop().ok_or_else(|| unexpected(reply))?);
        wire::send(&launcher, &request, memory.as_slice())?;
        Ok(SpawnedJob(launcher))
    }

    fn detach_from_parent(&self) {
        // It fails only if one of the two jobs is ending already.
        let _ = self.call(&Request::Ask(Question::Detach));
    }
}

fn unexpected(reply: Reply) -> Error {
    Error::Launcher(match reply {
        Reply::Refused(reason) => reason,
        other => format!("the launcher gave the unexpected reply {other:?}"),
    })
}
