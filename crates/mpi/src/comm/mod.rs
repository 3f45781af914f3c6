//! Communicators (MPI 5.0, chapter 7).

mod bridge;
mod create;
mod fault;
mod hardware;
mod hints;
mod link;
mod origin;

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use dunlin_coll::{Members, Team};
use dunlin_engine::{Context, Health, Mode, Peer, Roll, Subcontext};
use dunlin_runtime::{Blocked, Threads};
use hashbrown::HashMap;
use parking_lot::Mutex;

pub use self::hardware::{SplitType, hardware_info};
use self::hints::Hints;
pub(crate) use self::link::Link;
use crate::p2p::SendBuffer;
use crate::tools::event::Occurrence;
use crate::topology::{Links, Topology};
use crate::{Completion, Errhandler, Group, Identity, ObjectKind, Request, Result, Similarity};

/// An intracommunicator or an intercommunicator.
#[repr(C)] // What a send reads comes first, in one cache line.
pub struct Comm {
    /// The processes that ranks name in point-to-point calls: the remote group, if there is one.
    peers: Members,
    context: Context,
    rank: u32,
    /// The mode of `MPI_Send`: synchronous if the user has asked for strict sends.
    pub(crate) standard_mode: Mode,
    group: Group,
    team: Team,
    remote: Option<Box<Remote>>,
    pub(crate) health: Arc<Health>,
    /// How many contexts have been derived from this one; the same in every member.
    children: AtomicU64,
    identity: Identity,
    hints: Hints,
    send_buffer: SendBuffer,
    topology: OnceLock<Arc<Topology>>,
    /// This rank's sources and destinations in the topology, from the first neighbourhood collective on.
    pub(crate) links: OnceLock<Box<(Links, Links)>>,
    /// The program's call that made it.
    origin: OnceLock<(&'static str, dunlin_stack::CallSite)>,
}

/// What only an intercommunicator has.
struct Remote {
    group: Group,
    /// Whether the local group comes first in `both`.
    first: bool,
    both: Team,
}

/// Every live communicator, so that a request, which knows only its context, can name its own.
static LIVE: LazyLock<Mutex<HashMap<Context, Weak<Comm>>>> = LazyLock::new(Mutex::default);

impl Comm {
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.group.size()
    }

    /// The local group.
    #[inline]
    pub fn group(&self) -> &Group {
        &self.group
    }

    /// The remote group of an intercommunicator.
    #[inline]
    pub fn remote_group(&self) -> Option<&Group> {
        self.remote.as_ref().map(|remote| &remote.group)
    }

    #[inline]
    pub fn is_inter(&self) -> bool {
        self.remote.is_some()
    }

    /// The processes that destination, source and root ranks name: the remote group, if there is one.
    #[inline]
    pub fn peers(&self) -> &Members {
        &self.peers
    }

    /// The context of point-to-point messages. It is the same in every member, and never used again.
    #[inline]
    pub fn context(&self) -> Context {
        self.context
    }

    #[inline]
    pub fn team(&self) -> &Team {
        &self.team
    }

    #[inline]
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn send_buffer(&self) -> &SendBuffer {
        &self.send_buffer
    }

    /// Set once, by the call that makes the communicator. Duplicates share it.
    pub fn topology_slot(&self) -> &OnceLock<Arc<Topology>> {
        &self.topology
    }

    pub fn compare(&self, other: &Comm) -> Similarity {
        if self.context == other.context {
            return Similarity::Identical;
        }
        let remote = match (self.remote_group(), other.remote_group()) {
            (Some(mine), Some(theirs)) => mine.compare(theirs),
            (None, None) => Similarity::Identical,
            _ => Similarity::Unequal,
        };
        self.group.compare(&other.group).max(remote).max(Similarity::Congruent)
    }

    /// Does what freeing entails besides dropping: deletes the attributes and empties the send buffer.
    /// Operations in flight go on.
    pub fn free(&self) -> Result<()> {
        ensure!(!crate::world::is_predefined(self), Comm, "{self} is predefined, and cannot be freed");
        self.identity.delete_attrs()?;
        crate::dynamic::forget_parent(self);
        self.send_buffer.detach("MPI_Comm_free");
        Ok(())
    }

    /// The remote group, or an error if there is none.
    pub fn require_inter(&self) -> Result<&Group> {
        self.remote_group().ok_or_else(|| error!(Comm, "{self} is not an intercommunicator"))
    }

    pub fn require_intra(&self) -> Result<()> {
        ensure!(!self.is_inter(), Comm, "{self} is an intercommunicator");
        Ok(())
    }

    /// Describes a long wait in `call` on this communicator.
    #[cold]
    pub fn blocked(&self, call: &'static str) -> Blocked {
        Blocked::new(call, format!("on {self}"))
    }

    /// The request for a nonblocking `call`, whose errors go to this communicator's handler.
    pub fn spawn<T: Into<Completion>>(
        self: &Arc<Self>,
        call: &'static str,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Request {
        self.spawn_on(Threads::Program, call, future)
    }

    /// [`spawn`](Self::spawn) for chosen threads. The request keeps the communicator, so no task is the one to drop it.
    pub(crate) fn spawn_on<T: Into<Completion>>(
        self: &Arc<Self>,
        threads: Threads,
        call: &'static str,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Request {
        let (named, blamed) = (self.clone(), self.clone());
        let task = dunlin_runtime::spawn(threads, async move {
            let Completion { status, error } = future.await.into();
            Completion { status, error: error.map(|error| error.on(blamed.identity())) }
        });
        Request::from_task(move || format!("for {call} on {named}"), task)
    }

    /// The live communicator to which any subcontext of `context` belongs.
    pub fn find(context: Context) -> Option<Arc<Comm>> {
        LIVE.lock().get(&context.sub(Subcontext::User))?.upgrade()
    }

    /// For reports: the communicator of a context, and the process that has `rank` in it.
    pub(crate) fn name_of(context: Context, rank: i32) -> Option<(String, Option<Peer>)> {
        let comm = Self::find(context)?;
        let peers = if context == comm.context.sub(Subcontext::BothGroups) {
            comm.everyone().members()
        } else {
            &comm.peers
        };
        Some((comm.to_string(), ((rank as u32 as usize) < peers.len()).then(|| peers.peer(rank as usize))))
    }

    pub(crate) fn all() -> Vec<Arc<Comm>> {
        LIVE.lock().values().filter_map(Weak::upgrade).collect()
    }

    /// An intracommunicator, in whose group this process has `rank`.
    pub(crate) fn intra(context: Context, group: Group, rank: usize, errhandler: Errhandler) -> Arc<Self> {
        let health = Arc::<Health>::default();
        let team = Team::new(group.members().clone(), rank, context.sub(Subcontext::Collective))
            .watching(health.clone());
        Self::assemble(context, group, rank, (team, health), None, errhandler)
    }

    /// An intercommunicator. Exactly one of the two groups is `first`.
    fn inter(
        context: Context,
        [local, remote]: [Group; 2],
        first: bool,
        errhandler: Errhandler,
    ) -> Arc<Self> {
        let rank = local.rank().expect("a process is in its local group");
        let health = Arc::<Health>::default();
        let team = Team::inter(
            local.members().clone(),
            remote.members().clone(),
            rank,
            context.sub(Subcontext::Collective),
        );
        let (head, tail, offset) =
            if first { (&local, &remote, 0) } else { (&remote, &local, remote.size()) };
        let members = head.members().iter().chain(tail.members().iter()).collect();
        let both =
            Team::new(members, offset + rank, context.sub(Subcontext::BothGroups)).watching(health.clone());
        let remote = Box::new(Remote { group: remote, first, both });
        Self::assemble(
            context,
            local,
            rank,
            (team.watching(health.clone()), health),
            Some(remote),
            errhandler,
        )
    }

    fn assemble(
        context: Context,
        group: Group,
        rank: usize,
        (team, health): (Team, Arc<Health>),
        remote: Option<Box<Remote>>,
        errhandler: Errhandler,
    ) -> Arc<Self> {
        let comm = Arc::new(Self {
            peers: remote.as_ref().map_or(&group, |remote| &remote.group).members().clone(),
            context,
            rank: rank as u32,
            standard_mode: dunlin_runtime::enter().standard_mode(),
            group,
            team,
            remote,
            health,
            children: AtomicU64::new(0),
            identity: Identity::new(ObjectKind::Comm, errhandler),
            hints: Hints::default(),
            send_buffer: SendBuffer::default(),
            topology: OnceLock::new(),
            links: OnceLock::new(),
            origin: OnceLock::new(),
        });
        let other = LIVE.lock().insert(context, Arc::downgrade(&comm));
        if let Some(other) = other.and_then(|other| other.upgrade()) {
            // The other members cannot know, so an error code here would leave them waiting.
            let why = format!(
                "{comm} and {other} drew the same context, so their messages could mix: run the job again"
            );
            crate::abort(crate::ErrorClass::Intern as i32, &why);
        }
        let (everyone, first_source) =
            (comm.everyone(), if comm.is_inter() && comm.comes_first() { comm.size() } else { 0 });
        let sources = first_source..first_source + comm.peers.len();
        let roll = Roll { everyone: everyone.members().clone(), rank: everyone.rank(), sources };
        dunlin_runtime::enter().open_scope(context, roll, comm.health.clone());
        Occurrence::CommCreated { rank, size: comm.size() }.raise();
        comm
    }

    /// All members as one team: for an intercommunicator, those of both groups.
    pub(crate) fn everyone(&self) -> &Team {
        self.remote.as_ref().map_or(&self.team, |remote| &remote.both)
    }

    /// The context of the library's own messages between two members.
    pub(crate) fn private_context(&self) -> Context {
        self.context.sub(Subcontext::Private)
    }
}

impl Drop for Comm {
    fn drop(&mut self) {
        LIVE.lock().remove(&self.context);
        dunlin_runtime::enter().close_scope(self.context);
    }
}

/// Shows the communicator's name, or else enough to tell it from others and to recognise it in another rank's report.
impl fmt::Display for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, size, id) = (self.identity.name(), self.size(), self.context.0 >> 2 & 0xffff);
        match self.remote_group() {
            _ if !name.is_empty() => f.write_str(&name),
            Some(remote) => write!(f, "intercommunicator {id:04x} of {size} and {} ranks", remote.size()),
            None => write!(f, "communicator {id:04x} of {size} rank{}", if size == 1 { "" } else { "s" }),
        }
    }
}

impl fmt::Debug for Comm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {self}", self.rank)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs itself again in a process that may end.
    #[test]
    fn a_collision_of_contexts_ends_the_job() {
        if std::env::var_os("COLLIDE").is_some() {
            let world = &crate::init("rust", crate::ThreadLevel::Single).unwrap().comm;
            Comm::intra(world.context(), world.group().clone(), 0, Errhandler::Return);
            return;
        }
        let mut again = std::process::Command::new(std::env::current_exe().unwrap());
        let output = again.arg("a_collision_of_contexts").env("COLLIDE", "1").output().unwrap();
        let errors = String::from_utf8_lossy(&output.stderr);
        assert!(
            !output.status.success() && errors.contains("MPI_COMM_WORLD drew the same context"),
            "{errors}"
        );
    }
}
