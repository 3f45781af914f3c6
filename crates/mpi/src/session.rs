//! The sessions model (MPI 5.0, section 11.3).

use std::sync::Arc;

use dunlin_coll::Members;
use dunlin_runtime as runtime;

use crate::p2p::SendBuffer;
use crate::world::{job_members, start_runtime};
use crate::{Comm, Errhandler, Group, Identity, Info, KINDS_KEY, ObjectKind, Result, ThreadLevel};

/// A reference on the library, held by one component of a program. Sessions and the world model share the process's runtime.
pub struct Session {
    identity: Identity,
    thread_level: ThreadLevel,
    requested_kinds: Option<String>,
    send_buffer: SendBuffer,
}

impl Session {
    /// The names of the process sets.
    pub const PSETS: [&str; 2] = [WORLD, SELF];

    /// `abi` names the binding in reports. Without a `thread_level` hint, any thread may call at any time.
    pub fn init(abi: &'static str, info: &Info, handler: Errhandler) -> Result<Arc<Self>> {
        let identity = Identity::new(ObjectKind::Session, Errhandler::Fatal);
        identity.set_errhandler(handler)?;
        let asked = info.get("thread_level").unwrap_or(ThreadLevel::Multiple.name());
        let thread_level = ThreadLevel::ALL.into_iter().find(|level| level.name() == asked);
        let thread_level =
            thread_level.ok_or_else(|| error!(InfoValue, "thread_level is {asked:?}").on(&identity))?;
        start_runtime(abi, thread_level).map_err(|error| error.on(&identity))?;
        let requested_kinds = info.get(KINDS_KEY).map(str::to_owned);
        Ok(Arc::new(Self { identity, thread_level, requested_kinds, send_buffer: SendBuffer::default() }))
    }

    /// Waits only for messages to leave this process, and for its files' nonblocking accesses.
    pub fn finalize(&self) -> Result<()> {
        const CALL: &str = "MPI_Session_finalize";
        let is_ours = |group: &Group| group.session().is_some_and(|other| std::ptr::eq(other, self));
        for comm in Comm::all().iter().filter(|comm| is_ours(comm.group())) {
            comm.send_buffer().detach(CALL);
        }
        self.send_buffer.detach(CALL);
        let written = crate::io::finish_accesses(CALL, |file| is_ours(file.group()));
        runtime::leave(CALL);
        written
    }

    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    pub fn info(self: &Arc<Self>) -> Info {
        let kinds = Group::of_session(Members::EMPTY, self.clone()).memory_kinds();
        [("thread_level", self.thread_level.name()), (KINDS_KEY, &kinds)].into_iter().collect()
    }

    pub(crate) fn requested_kinds(&self) -> Option<&str> {
        self.requested_kinds.as_deref()
    }

    pub fn pset_info(&self, name: &str) -> Result<Info> {
        Ok([("mpi_size", pset(name)?.len())].into_iter().collect())
    }

    pub fn group(self: &Arc<Self>, pset_name: &str) -> Result<Group> {
        Ok(Group::of_session(pset(pset_name)?, self.clone()))
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").field("thread_level", &self.thread_level).finish_non_exhaustive()
    }
}

const WORLD: &str = "mpi://WORLD";
const SELF: &str = "mpi://SELF";

fn pset(name: &str) -> Result<Members> {
    if name.eq_ignore_ascii_case(WORLD) {
        return Ok(job_members());
    }
    ensure!(
        name.eq_ignore_ascii_case(SELF),
        Arg,
        "no process set is named {name:?}; there are {WORLD} and {SELF}"
    );
    Ok(Members::range(crate::me(), 1))
}

/// A number that the members of a process set share with nobody else, if there is such a set.
pub(crate) fn pset_color(name: &str) -> Option<u64> {
    let members = pset(name).ok()?;
    Some(runtime::job().id ^ ((members.len() as u64) << 32 | u64::from(members.peer(0).0)))
}
