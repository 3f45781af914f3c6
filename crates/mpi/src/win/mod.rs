//! One-sided communication (MPI 5.0, chapter 12).

mod access;
mod create;
mod epoch;
mod habits;
mod lock;
mod member;

use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use dunlin_engine::Interruption;
pub use dunlin_rma::LockMode as LockType;
use dunlin_rma::{Context, Directory};
use dunlin_runtime::Blocked;
use parking_lot::Mutex;

pub use self::access::{Remote, Started};
use self::epoch::Epochs;
pub use self::habits::Habits;
use self::member::MemberState;
use crate::{Comm, Error, Group, Identity, Info, PROC_NULL, Result};

/// A window. Its memory model is the unified one.
pub struct Win {
    directory: Directory<MemberState>,
    /// Whether a passive-target epoch is open.
    passive: AtomicBool,
    operations: Context,
    /// Releases of locks that only freeing the window waits for.
    unlocks: Context,
    epochs: Mutex<Epochs>,
    comm: Arc<Comm>,
    flavor: Flavor,
    habits: OnceLock<Habits>,
    hints: Mutex<Info>,
    identity: Identity,
}

/// How a window got its memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Create,
    Allocate,
    Dynamic,
    Shared,
}

/// A rank's part of a window, as this process can address it.
#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub base: *mut u8,
    pub size: usize,
    pub disp_unit: usize,
}

impl Win {
    pub fn identity(&self) -> &Identity {
        &self.identity
    }

    pub fn group(&self) -> &Group {
        self.comm.group()
    }

    /// The window's own duplicate of the communicator that it was made on.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    pub fn disp_unit_of(&self, rank: usize) -> usize {
        self.member(rank).target.tag()
    }

    /// Completes the operations on `rank` at this end, in an epoch of any kind. Tells whether it could: none can be
    /// completed before its target's post.
    pub fn settle(&self, call: &'static str, rank: usize) -> Result<bool> {
        let Some(member) = self.opened(rank as i32) else { return Ok(false) };
        self.operations.quiet_locally(Some(member.target.peer()), || self.blocked_on(call, rank))?;
        Ok(true)
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// This rank's own part. That of a dynamic window is empty and starts at `MPI_BOTTOM`.
    pub fn part(&self) -> Part {
        let target = &self.member(self.comm.rank()).target;
        let size = if self.flavor == Flavor::Dynamic { 0 } else { target.size() };
        Part { base: self.directory.segment().base(), size, disp_unit: target.tag() }
    }

    /// The part of `rank`, or for [`PROC_NULL`] the first that is not empty. A part that this process cannot reach
    /// with loads and stores is empty.
    pub fn shared_query(&self, rank: i32) -> Result<Part> {
        ensure!(self.flavor != Flavor::Dynamic, RmaFlavor, "{self} is dynamic, and shares no memory");
        let rank = match rank {
            PROC_NULL => (0..self.comm.size()).find(|&rank| self.member(rank).target.size() > 0).unwrap_or(0),
            _ => self.check_rank(rank)?,
        };
        let target = &self.member(rank).target;
        let base = target.base();
        let is_hidden = base.is_null() && target.size() > 0;
        ensure!(
            !is_hidden || self.flavor != Flavor::Shared,
            RmaShared,
            "the part of rank {rank} cannot be mapped"
        );
        Ok(Part { base, size: if is_hidden { 0 } else { target.size() }, disp_unit: target.tag() })
    }

    /// # Safety
    /// The memory stays valid until it is detached or the window is freed.
    pub unsafe fn attach(&self, base: *mut u8, size: usize) -> Result<()> {
        self.require_dynamic()?;
        let may_overlap = || self.tolerates(Habits::Mpich, "attaching memory that is attached already");
        // SAFETY: the caller's promise.
        unsafe { self.directory.segment().attach(base, size, may_overlap) }
            .map_err(|error| error!(RmaAttach, "{error}"))
    }

    pub fn detach(&self, base: *const u8) -> Result<()> {
        self.require_dynamic()?;
        let is_detached = self.directory.segment().detach(base)
            || self.tolerates(Habits::Mpich, "detaching memory that is not attached");
        ensure!(is_detached, Base, "no memory is attached to {self} at {base:p}");
        Ok(())
    }

    pub fn info(&self) -> Info {
        self.hints.lock().clone()
    }

    pub fn set_info(&self, info: &Info) {
        create::update_hints(&mut self.hints.lock(), info);
    }

    /// Collective. Afterwards no rank touches the window's memory; what it allocated goes with the last reference.
    /// After a member's failure it waits for no other, and its segment is kept from reuse until all have freed it.
    pub fn free(&self) -> Result<()> {
        const CALL: &str = "MPI_Win_free";
        if self.comm.check_health().is_ok() {
            self.close_forgotten_epochs()?;
            self.epochs.lock().require_closed(self)?;
        }
        self.identity.delete_attrs()?;
        let outcome =
            [&self.operations, &self.unlocks].map(|context| context.quiet(None, || self.blocked(CALL)));
        let met = self.barrier(CALL);
        self.comm.free()?;
        if self.comm.check_health().is_err() {
            self.epochs.lock().abandon_exposure();
            return Ok(());
        }
        met.and(outcome.into_iter().collect::<Result<(), _>>().map_err(Into::into))
    }

    fn barrier(&self, call: &'static str) -> Result<()> {
        let why = || self.blocked(call).among(self.comm.peers().iter().map(|peer| peer.0));
        Ok(self.comm.team().run_as(&why, &dunlin_coll::Call::Barrier)?)
    }

    #[cold]
    fn blocked(&self, call: &'static str) -> Blocked {
        Blocked::new(call, format!("on {self}"))
    }

    #[cold]
    fn blocked_on(&self, call: &'static str, rank: usize) -> Blocked {
        Blocked::new(call, format!("for rank {rank} of {self}"))
    }

    #[inline]
    fn check_rank(&self, rank: i32) -> Result<usize> {
        let size = self.comm.size();
        ensure!((rank as usize) < size, Rank, "rank {rank} is not among the {size} of {self}");
        Ok(rank as usize)
    }

    fn require_dynamic(&self) -> Result<()> {
        ensure!(self.flavor == Flavor::Dynamic, RmaFlavor, "{self} was not made by MPI_Win_create_dynamic");
        Ok(())
    }
}

impl fmt::Display for Win {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.identity.name().as_str() {
            "" => f.write_str("the window"),
            name => write!(f, "window {name:?}"),
        }
    }
}

impl From<dunlin_rma::Error> for Error {
    #[cold]
    fn from(error: dunlin_rma::Error) -> Self {
        match error.failed_peer() {
            Some(peer) => Interruption::Failed(peer).into(),
            None if error.is_withdrawal() && dunlin_rma::may_end_abruptly() => {
                error!(ProcFailed, "the target has freed the window after the failure of a process")
            }
            None => error!(RmaRange, "{error}"),
        }
    }
}
