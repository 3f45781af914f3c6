//! Passive-target synchronisation (sections 12.5.3 and 12.5.4).
//!
//! A rank's lock is one word: a count of readers, and a bit for the writer. A reader never waits for a writer that
//! is itself waiting. That can delay writers, but lets `MPI_Win_lock_all` take its locks in any order.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use dunlin_engine::Peer;
use dunlin_rma::{Atomic, Word};

use super::epoch::Access;
use super::member::{Control, Grant};
use super::{Flavor, Win};
use crate::{PROC_NULL, Result};

const WRITER: u64 = 1 << 63;
/// After this many polls, a wait for a lock may come to a sleep.
const SHORT_WAIT: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockType {
    Shared,
    Exclusive,
}

impl Win {
    /// Returns once the lock is held. Unless `check`, nobody holds or wants a conflicting one, and none is taken.
    pub fn lock(&self, kind: LockType, rank: i32, check: bool) -> Result<()> {
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.check_rank(rank)?;
        let mut epochs = self.epochs.lock();
        match &mut epochs.access {
            Access::Locks(count) => {
                ensure!(!self.member(rank).is_open(), RmaSync, "rank {rank} of {self} is locked already");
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
        self.acquire("MPI_Win_lock", rank, grant)
    }

    pub fn unlock(&self, rank: i32) -> Result<()> {
        const CALL: &str = "MPI_Win_unlock";
        if rank == PROC_NULL {
            return Ok(());
        }
        let rank = self.check_rank(rank)?;
        let member = self.member(rank);
        let outcome = self.operations.quiet(Some(member.data.peer), || self.blocked_on(CALL, rank));
        let mut epochs = self.epochs.lock();
        match &mut epochs.access {
            Access::Locks(1) if member.is_open() => epochs.end(self),
            Access::Locks(count) if member.is_open() => *count -= 1,
            _ => return Err(error!(RmaSync, "MPI_Win_lock has not locked rank {rank} of {self}")),
        }
        self.release(rank)?;
        Ok(outcome?)
    }

    /// Each lock is taken when its rank is first accessed, but at once where the program may load and store.
    pub fn lock_all(&self, check: bool) -> Result<()> {
        self.epochs.lock().begin(self, Access::LockAll(check))?;
        let me = self.comm.rank();
        let at_once = if self.flavor == Flavor::Shared && check { 0..self.comm.size() } else { me..me + 1 };
        at_once.into_iter().try_for_each(|rank| self.open(rank as i32).map(drop))
    }

    pub fn unlock_all(&self) -> Result<()> {
        let outcome = self.operations.quiet(None, || self.blocked("MPI_Win_unlock_all"));
        let mut epochs = self.epochs.lock();
        ensure!(
            matches!(epochs.access, Access::LockAll(_)),
            RmaSync,
            "MPI_Win_lock_all has not locked {self}"
        );
        epochs.end(self);
        epochs.opened.drain(..).try_for_each(|rank| self.release(rank))?;
        Ok(outcome?)
    }

    /// Completes the operations on `rank`, or on all ranks, at both ends.
    #[inline(never)]
    pub fn flush(&self, rank: Option<i32>) -> Result<()> {
        let Some(peer) = self.flushed(rank)? else { return Ok(()) };
        Ok(self.operations.quiet(peer, || self.blocked("MPI_Win_flush"))?)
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
    #[inline]
    fn flushed(&self, rank: Option<i32>) -> Result<Option<Option<Peer>>> {
        match rank.and_then(|rank| self.opened(rank)) {
            Some(member) if self.passive.load(Relaxed) => Ok(Some(Some(member.data.peer))),
            _ => self.flushed_otherwise(rank),
        }
    }

    #[inline(never)]
    fn flushed_otherwise(&self, rank: Option<i32>) -> Result<Option<Option<Peer>>> {
        if rank == Some(PROC_NULL) {
            return Ok(None);
        }
        let rank = rank.map(|rank| self.check_rank(rank)).transpose()?;
        ensure!(self.passive.load(Relaxed), RmaSync, "no passive-target epoch is open on {self}");
        let Some(rank) = rank else { return Ok(Some(None)) };
        let is_covered = matches!(self.epochs.lock().access, Access::LockAll(_));
        ensure!(is_covered, RmaSync, "rank {rank} of {self} is not locked");
        Ok(None)
    }

    /// Takes the lock that `grant` names, if any, and opens the member.
    pub(super) fn acquire(&self, call: &'static str, rank: usize, grant: Grant) -> Result<()> {
        match grant {
            Grant::Closed | Grant::Open => {}
            Grant::Exclusive => self.repeat(call, rank, Atomic::SetIf(0), WRITER, |found| found == 0)?,
            Grant::Shared => {
                if self.update(call, rank, Atomic::Add, 1)? & WRITER != 0 {
                    self.repeat(call, rank, Atomic::Load, 0, |found| found & WRITER == 0)?;
                }
            }
        }
        self.member(rank).set_grant(grant);
        Ok(())
    }

    /// Closes the member, and gives back any lock without waiting.
    fn release(&self, rank: usize) -> Result<()> {
        let member = self.member(rank);
        let grant = member.grant();
        member.set_grant(Grant::Closed);
        let taken = match grant {
            Grant::Closed | Grant::Open => return Ok(()),
            Grant::Shared => 1,
            Grant::Exclusive => WRITER,
        };
        if let Some(control) = member.mapped_control() {
            control.lock.fetch_sub(taken, SeqCst);
            control.wake_waiters();
            return Ok(());
        }
        self.locking.hurry();
        // SAFETY: the member's control segment lives as long as the window, and no result is wanted.
        let _ = unsafe {
            self.locking.atomic(&member.control, 0, Atomic::Add, taken.wrapping_neg(), std::ptr::null_mut())
        }?;
        Ok(())
    }

    /// Updates a lock word until its earlier value is as wanted.
    fn repeat(
        &self,
        call: &'static str,
        rank: usize,
        atomic: Atomic,
        value: u64,
        is_wanted: fn(u64) -> bool,
    ) -> Result<()> {
        while !is_wanted(self.update(call, rank, atomic, value)?) {
            if let Some(control) = self.member(rank).mapped_control() {
                let mut polls = 0u32;
                dunlin_runtime::wait(
                    || self.blocked_on(call, rank),
                    || {
                        polls = polls.saturating_add(1);
                        if polls > SHORT_WAIT {
                            control.enlist();
                        }
                        is_wanted(control.lock.load(SeqCst)).then_some(())
                    },
                );
            }
        }
        Ok(())
    }

    #[inline]
    fn update(&self, call: &'static str, rank: usize, atomic: Atomic, value: u64) -> Result<u64> {
        let (control, mut found) = (&self.member(rank).control, 0u64);
        if let Some(lock) = control.address(0, size_of::<u64>()) {
            // SAFETY: a control block starts with its lock word.
            return Ok(unsafe { u64::update(lock, atomic, value) });
        }
        // SAFETY: the member's control segment lives as long as the window, and `found` outlives the wait.
        let ticket = unsafe { self.locking.atomic(control, 0, atomic, value, (&raw mut found).cast()) }?;
        self.locking.wait(control.peer, ticket, || self.blocked_on(call, rank))?;
        Ok(found)
    }
}

impl Control {
    /// Asks to be woken when the lock is next given back.
    fn enlist(&self) {
        let job = dunlin_runtime::job();
        let bit = 1 << (job.nodes.local_index(job.rank) % u64::BITS);
        if self.waiters.load(Relaxed) & bit == 0 {
            self.waiters.fetch_or(bit, SeqCst);
        }
    }

    fn wake_waiters(&self) {
        if self.waiters.load(SeqCst) == 0 {
            return;
        }
        let (job, waiters) = (dunlin_runtime::job(), self.waiters.swap(0, SeqCst));
        for bit in (0..u64::BITS).filter(|bit| waiters >> bit & 1 != 0) {
            for index in (bit..job.nodes.size_of(job.node())).step_by(u64::BITS as usize) {
                dunlin_runtime::wake(Peer(job.nodes.rank_at(job.node(), index)));
            }
        }
    }
}
