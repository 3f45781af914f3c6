//! Access and exposure epochs, and active-target synchronisation (section 12.5).
//!
//! An epoch that covers many ranks opens each on its first use: it looks for that rank's post, or takes its lock.
//! So an epoch costs nothing for ranks that it leaves alone, and an operation checks one flag. An operation is local,
//! so one that comes before its target's post is deferred.

use std::sync::atomic::Ordering::Relaxed;

use dunlin_datatype::Buffer;
use dunlin_engine::{Envelope, Mode, Pattern, RequestId};
use dunlin_runtime as runtime;
use parking_lot::MutexGuard;

use super::Win;
use super::member::{Grant, Opening};
use crate::{Group, Result};

/// The tags of the empty messages behind post and complete.
const POSTED: i32 = 0;
const COMPLETED: i32 = 1;

#[derive(Default)]
pub(super) struct Epochs {
    pub access: Access,
    /// The ranks that the access epoch has opened.
    pub opened: Vec<usize>,
    /// The origins whose completion an exposure epoch still awaits.
    pub exposure: Option<Vec<(usize, RequestId)>>,
    /// The ranks of shared locks that were taken while another was held, and so took nothing.
    pub nested: Vec<usize>,
}

#[derive(Default, PartialEq, Eq)]
pub(super) enum Access {
    #[default]
    None,
    /// After a fence. It is an epoch only if operations follow, so any other may take its place.
    Fence,
    /// The sorted targets, and whether to await their posts.
    Start(Vec<usize>, bool),
    /// So many single locks.
    Locks(usize),
    /// Whether to take the locks.
    LockAll(bool),
}

/// How an attempt to open a member ended.
pub(super) enum Entry<'a> {
    Open,
    AwaitingPost(MutexGuard<'a, Opening>),
}

impl Win {
    /// `is_last` promises that no operation follows before another synchronisation.
    pub fn fence(&self, is_last: bool) -> Result<()> {
        const CALL: &str = "MPI_Win_fence";
        let mut epochs = self.epochs.lock();
        match epochs.require_closed(self) {
            Ok(()) if is_last => epochs.begin(self, Access::None)?,
            Ok(()) => epochs.access = Access::Fence,
            Err(_) if self.skips_epoch_check("a fence within another epoch") => {}
            Err(error) => return Err(error),
        }
        drop(epochs);
        let outcome = self.operations.flush(None, || self.blocked(CALL));
        self.barrier(CALL)?;
        Ok(outcome?)
    }

    /// Unless `check`, the targets are known to have posted.
    pub fn start(&self, targets: &Group, check: bool) -> Result<()> {
        let mut targets = self.ranks_of(targets)?;
        targets.sort_unstable();
        self.epochs.lock().begin(self, Access::Start(targets, check))
    }

    pub fn complete(&self) -> Result<()> {
        const CALL: &str = "MPI_Win_complete";
        let mut epochs = self.epochs.lock();
        let (targets, check) = match std::mem::take(&mut epochs.access) {
            Access::Start(targets, check) => (targets, check),
            other => {
                epochs.access = other;
                return Err(error!(RmaSync, "MPI_Win_start has opened no epoch on {self}"));
            }
        };
        drop(epochs);
        let mut outcome = Ok(());
        for &rank in targets.iter().filter(|&&rank| check && self.opened(rank as i32).is_none()) {
            if self.directory.get(rank).is_some_and(|member| member.state.opening.lock().post.is_some()) {
                outcome = outcome.and(self.await_post(CALL, rank));
            } else {
                // Nothing waits for this post, but the next epoch must not take it for its own.
                let post = self.expect(rank, POSTED);
                runtime::enter().detach(post);
            }
        }
        self.epochs.lock().begin(self, Access::None)?;
        let flushed = self.operations.flush(None, || self.blocked(CALL));
        targets.into_iter().for_each(|rank| self.notify(CALL, rank, COMPLETED));
        outcome.and(flushed.map_err(Into::into)).and(self.comm.check_health())
    }

    /// Unless `check`, the origins will not await this post.
    pub fn post(&self, origins: &Group, check: bool) -> Result<()> {
        let origins = self.ranks_of(origins)?;
        let mut epochs = self.epochs.lock();
        ensure!(epochs.exposure.is_none(), RmaSync, "MPI_Win_post has already opened an epoch on {self}");
        epochs.exposure = Some(origins.iter().map(|&rank| (rank, self.expect(rank, COMPLETED))).collect());
        drop(epochs);
        origins.into_iter().filter(|_| check).for_each(|rank| self.notify("MPI_Win_post", rank, POSTED));
        Ok(())
    }

    pub fn wait(&self) -> Result<()> {
        let origins = self.epochs.lock().exposure.take();
        for (rank, completion) in origins.ok_or_else(|| self.not_posted())? {
            runtime::complete(completion, || self.blocked_on("MPI_Win_wait", rank));
        }
        self.comm.check_health()
    }

    /// Like [`wait`](Self::wait), if that would return at once.
    pub fn test(&self) -> Result<bool> {
        let mut epochs = self.epochs.lock();
        let origins = epochs.exposure.as_mut().ok_or_else(|| self.not_posted())?;
        let done = runtime::test(|| {
            while origins.pop_if(|(_, completion)| runtime::enter().take(*completion).is_some()).is_some() {}
            origins.is_empty().then_some(())
        });
        let is_over = epochs.exposure.take_if(|_| done.is_some()).is_some();
        self.comm.check_health().map(|()| is_over)
    }

    /// Has the access epoch open the member at `rank`, if it can without waiting for a post.
    pub(super) fn open(&self, rank: usize) -> Result<Entry<'_>> {
        let member = self.member(rank);
        let mut opening = member.state.opening.lock();
        if member.state.is_open() {
            return Ok(Entry::Open);
        }
        let (needs_post, grant) = match &self.epochs.lock().access {
            Access::Fence => (false, Grant::Open),
            Access::Start(targets, check) if targets.binary_search(&rank).is_ok() => (*check, Grant::Open),
            Access::LockAll(check) => (false, if *check { Grant::Shared } else { Grant::Open }),
            _ if self.skips_epoch_check("a one-sided operation outside an epoch") => return Ok(Entry::Open),
            _ => return Err(error!(RmaSync, "no access epoch on {self} includes rank {rank}")),
        };
        if needs_post {
            let post = *opening.post.get_or_insert_with(|| self.expect(rank, POSTED));
            // A post that is on its way comes sooner than an operation is deferred.
            let look = || runtime::test_for_input(|engine| engine.take(post));
            let posted = if opening.deferred.is_empty() { runtime::spin_briefly(look) } else { look() };
            if posted.is_none() {
                return Ok(Entry::AwaitingPost(opening));
            }
            self.check_post(&mut opening)?;
        }
        self.finish_opening(rank, &mut opening, grant).map(|()| Entry::Open)
    }

    /// Opens a member that [`open`](Self::open) has left awaiting its post.
    pub(super) fn await_post(&self, call: &'static str, rank: usize) -> Result<()> {
        let mut opening = self.member(rank).state.opening.lock();
        let Some(post) = opening.post else { return Ok(()) };
        runtime::complete(post, || self.blocked_on(call, rank));
        self.check_post(&mut opening)?;
        self.finish_opening(rank, &mut opening, Grant::Open)
    }

    /// Follows the end of the receive for a post, which a failure may have brought about.
    fn check_post(&self, opening: &mut Opening) -> Result<()> {
        self.comm.check_health().inspect_err(|_| *opening = Opening::default())
    }

    fn finish_opening(&self, rank: usize, opening: &mut Opening, grant: Grant) -> Result<()> {
        opening.post = None;
        let target = &self.member(rank).target;
        // Other threads keep out until the grant, so their accumulations stay behind these.
        let outcome =
            opening.deferred.drain(..).try_for_each(|each| each.start(&self.operations, target).map(drop));
        self.epochs.lock().opened.push(rank);
        self.acquire("MPI_Win_lock_all", rank, grant)?;
        Ok(outcome?)
    }

    fn ranks_of(&self, group: &Group) -> Result<Vec<usize>> {
        let ranks: Option<_> = group.members().iter().map(|peer| self.comm.peers().rank_of(peer)).collect();
        ranks.ok_or_else(|| error!(Group, "the group has a process that {self} has not"))
    }

    fn expect(&self, rank: usize, tag: i32) -> RequestId {
        let pattern = Pattern { context: self.comm.context(), source: rank as i32, tag };
        runtime::enter().irecv(pattern, &Buffer::EMPTY)
    }

    fn notify(&self, call: &'static str, rank: usize, tag: i32) {
        let envelope =
            Envelope { context: self.comm.context(), source: self.comm.rank() as i32, tag, signature: 0 };
        let peer = self.comm.peers().peer(rank);
        runtime::send(peer, envelope, &Buffer::EMPTY, Mode::Standard, || self.blocked_on(call, rank));
    }

    fn not_posted(&self) -> crate::Error {
        error!(RmaSync, "MPI_Win_post has opened no epoch on {self}")
    }
}

impl Epochs {
    /// Enters an access epoch, if none is open.
    pub(super) fn begin(&mut self, win: &Win, access: Access) -> Result<()> {
        self.require_no_access(win)?;
        self.opened.drain(..).for_each(|rank| win.member(rank).state.set_grant(Grant::Closed));
        win.passive.store(matches!(access, Access::Locks(_) | Access::LockAll(_)), Relaxed);
        self.access = access;
        Ok(())
    }

    /// Leaves an access epoch, whose members are closed already.
    pub(super) fn end(&mut self, win: &Win) {
        win.passive.store(false, Relaxed);
        self.nested.clear();
        self.access = Access::None;
    }

    /// Closes any exposure epoch without waiting for its origins.
    pub(super) fn abandon_exposure(&mut self) {
        self.exposure
            .take()
            .into_iter()
            .flatten()
            .for_each(|(_, completion)| runtime::enter().detach(completion));
    }

    pub(super) fn require_closed(&self, win: &Win) -> Result<()> {
        ensure!(
            self.exposure.is_none(),
            RmaSync,
            "the epoch that MPI_Win_post opened on {win} is still open"
        );
        self.require_no_access(win)
    }

    fn require_no_access(&self, win: &Win) -> Result<()> {
        let call = match self.access {
            Access::None | Access::Fence => return Ok(()),
            Access::Start(..) => "MPI_Win_start",
            Access::Locks(_) => "MPI_Win_lock",
            Access::LockAll(_) => "MPI_Win_lock_all",
        };
        Err(error!(RmaSync, "the epoch that {call} opened on {win} is still open"))
    }
}
