//! Passive-target synchronisation (sections 12.5.3 and 12.5.4).

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use dunlin_engine::Peer;

use super::epoch::{Access, Epochs};
use super::member::{Grant, Member};
use super::{Flavor, LockType, Win};
use crate::{PROC_NULL, Result};

/// Up to this many ranks, `MPI_Win_lock_all` on a window with RDMA takes every lock at once. A lock needs its owner's
/// CPU, and afterwards no put or get does.
const LOCKED_AT_ONCE: usize = 32;

impl Win {
    /// Returns once the lock is held. Unless `check`, nobody holds or wants a conflicting one, and none is taken.
    pub fn lock(&self, kind: LockType, rank: i32, check: bool) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.check_rank(rank)?;
        if kind == LockType::Shared && self.passive.load(Relaxed) && self.nest_shared_lock(rank) {
            return Ok(());
        }
        let mut epochs = self.epochs.lock();
        match &mut epochs.access {
            Access::Locks(count) => {
                ensure!(
                    self.opened(rank as i32).is_none(),
                    RmaSync,
                    "rank {rank} of {self} is locked already"
                );
                *count += 1;
            }
            _ => epochs.begin(self, Access::Locks(1))?,
        }
        drop(epochs);
        let grant = match kind {
            _ if !check => Grant::Open,
            LockType::Shared => Grant::Shared,
            LockType::Exclusive => Grant::Exclusive,
        };
        self.acquire("MPI_Win_lock", rank, grant).inspect_err(|_| self.epochs.lock().drop_lock(self))
    }

    pub fn unlock(&self, rank: i32) -> Result<()> {
        const CALL: &str = "MPI_Win_unlock";
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.check_rank(rank)?;
        let mut epochs = self.epochs.lock();
        if let Some(index) = epochs.nested.iter().rposition(|&other| other == rank) {
            epochs.nested.swap_remove(index);
            drop(epochs);
            return self.flush(Some(rank as i32));
        }
        let (Some(member), Access::Locks(_)) = (self.opened(rank as i32), &epochs.access) else {
            return Err(error!(RmaSync, "MPI_Win_lock has not locked rank {rank} of {self}"));
        };
        epochs.drop_lock(self);
        let (target, lock) = (&member.target, close(member));
        drop(epochs);
        let (peer, why) = (Some(target.peer()), || self.blocked_on(CALL, rank));
        if let Some(mode) = lock.filter(|_| target.unlocks_by_request() && !self.operations.is_idle()) {
            // The release travels behind the operations, and its answer completes them all.
            let ordered = self.operations.fence(peer, why);
            self.operations.unlock(target, mode, true);
            return Ok(ordered.and(self.operations.flush(peer, why))?);
        }
        let outcome = self.operations.flush(peer, why);
        lock.into_iter().for_each(|mode| self.unlocks.unlock(target, mode, false));
        outcome.map_err(Into::into).and(self.check_target(peer))
    }

    /// Each lock is taken when its rank is first accessed, but at once where the program may load and store.
    pub fn lock_all(&self, check: bool) -> Result<()> {
        self.epochs.lock().begin(self, Access::LockAll(check))?;
        let me = self.comm.rank();
        let is_eager = self.flavor == Flavor::Shared
            || self.directory.segment().has_rdma() && self.comm.size() <= LOCKED_AT_ONCE;
        let at_once = if is_eager && check { 0..self.comm.size() } else { me..me + 1 };
        at_once.into_iter().try_for_each(|rank| self.open(rank).map(drop))
    }

    pub fn unlock_all(&self) -> Result<()> {
        let outcome = self.operations.flush(None, || self.blocked("MPI_Win_unlock_all"));
        let mut epochs = self.epochs.lock();
        ensure!(
            matches!(epochs.access, Access::LockAll(_)),
            RmaSync,
            "MPI_Win_lock_all has not locked {self}"
        );
        epochs.end(self);
        for member in epochs.opened.drain(..).map(|rank| self.member(rank)) {
            close(member).into_iter().for_each(|mode| self.unlocks.unlock(&member.target, mode, false));
        }
        outcome.map_err(Into::into).and(self.check_target(None))
    }

    /// Completes the operations on `rank`, or on all ranks, at both ends.
    #[inline(always)]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        let is_open = rank.is_none_or(|rank| self.opened(rank).is_some()) && self.passive.load(Relaxed);
        if is_open && self.comm.health.interruption().is_none() && self.operations.try_flush() {
            Ok(())
        } else {
            self.flush_otherwise(rank)
        }
    }

    #[inline(never)]
    fn flush_otherwise(&self, rank: Option<i32>) -> Result<()> {
        let Some(peer) = self.flushed(rank)? else { return Ok(()) };
        self.operations.flush(peer, || self.blocked("MPI_Win_flush"))?;
        self.check_target(peer)
    }

    /// Fails if `peer`, or else any member, has died. Operations on its mapped memory would not notice.
    fn check_target(&self, peer: Option<Peer>) -> Result<()> {
        peer.map_or_else(|| self.comm.check_health(), |peer| self.comm.check_peer(peer))
    }

    /// Completes the operations on `rank`, or on all ranks, at this end.
    #[inline]
    pub fn flush_local(&self, rank: Option<i32>) -> Result<()> {
        let Some(peer) = self.flushed(rank)? else { return Ok(()) };
        Ok(self.operations.quiet_locally(peer, || self.blocked("MPI_Win_flush_local"))?)
    }

    /// Orders this process's loads and stores. Programs spin on it, so it makes progress too.
    #[inline]
    pub fn sync(&self) {
        fence(SeqCst);
        dunlin_runtime::test(|| None::<()>);
    }

    /// Whom a flush concerns: nobody, one peer or all.
    #[inline(always)]
    fn flushed(&self, rank: Option<i32>) -> Result<Option<Option<Peer>>> {
        match rank.and_then(|rank| self.opened(rank)) {
            Some(member) if self.passive.load(Relaxed) => Ok(Some(Some(member.target.peer()))),
            _ => self.flushed_otherwise(rank),
        }
    }

    #[inline(never)]
    fn flushed_otherwise(&self, rank: Option<i32>) -> Result<Option<Option<Peer>>> {
        if rank == Some(PROC_NULL) {
            return Ok(None);
        }
        let rank = rank.map(|rank| self.check_rank(rank)).transpose()?;
        let (is_passive, locks_all) =
            (self.passive.load(Relaxed), || matches!(self.epochs.lock().access, Access::LockAll(_)));
        match rank {
            None if is_passive => Ok(Some(None)),
            // `MPI_Win_lock_all` locks a rank at its first operation, so this one has nothing to flush.
            Some(_) if locks_all() => Ok(None),
            _ if self.skips_epoch_check("a flush outside a passive-target epoch") => Ok(Some(None)),
            Some(rank) if is_passive => Err(error!(RmaSync, "rank {rank} of {self} is not locked")),
            _ => Err(error!(RmaSync, "no passive-target epoch is open on {self}")),
        }
    }

    /// Takes the lock that `grant` names, if any, and opens the member.
    pub(super) fn acquire(&self, call: &'static str, rank: usize, grant: Grant) -> Result<()> {
        let member = self.member(rank);
        self.comm.check_peer(member.target.peer())?;
        if let Some(mode) = grant.lock() {
            member.target.lock(mode, &self.comm.health, || self.blocked_on(call, rank))?;
        }
        member.state.set_grant(grant);
        Ok(())
    }
}

impl Epochs {
    /// Counts one single lock less, and ends the epoch with the last.
    fn drop_lock(&mut self, win: &Win) {
        match &mut self.access {
            Access::Locks(count @ 2..) => *count -= 1,
            _ => self.end(win),
        }
    }
}

/// Returns the lock that the caller must give back.
fn close(member: &Member) -> Option<LockType> {
    let lock = member.state.grant().lock();
    member.state.set_grant(Grant::Closed);
    lock
}
