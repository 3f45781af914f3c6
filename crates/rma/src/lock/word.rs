//! A reader-writer lock in shared memory that starves nobody.
//!
//! A strict queue would deadlock valid programs: `MPI_Win_lock_all` takes its shared locks in any order, and a reader
//! may hold the lock until another reader has had it. So the request that has waited longest reserves the lock in
//! turns that double: others may overtake it for 1 ms, not for the next 2, again for 4, not for 8, and so on. It gets
//! the lock once a reservation outlasts the holders, and no request that the holders admit is held up for good.
//!
//! Times are nanoseconds on the node's monotonic clock.

use crate::sync::AtomicU64;
use crate::sync::Ordering::{Relaxed, SeqCst};
use crate::sync::fence;

const WRITER: u64 = 1 << 63;
const FIRST_TURN: u64 = 1_000_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockMode {
    Shared,
    Exclusive,
}

/// All zeros is a free lock.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Lock {
    /// [`WRITER`], or the number of readers.
    holders: AtomicU64,
    /// The complement of the time at which the oldest waiting request was made; 0 for none.
    oldest: AtomicU64,
    /// Whom to wake when waiting requests should try again. The callers give the bits their meaning.
    waiters: AtomicU64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Attempt {
    /// The caller holds the lock, and must wake these waiters.
    Taken(u64),
    /// The holders exclude the caller.
    Held,
    /// The holders would admit the caller, but an older request has reserved the lock until this time.
    Reserved(u64),
}

impl Lock {
    /// Takes the lock if nobody waits for it.
    #[inline]
    pub fn try_take(&self, mode: LockMode) -> bool {
        self.oldest.load(Relaxed) == 0 && self.take(mode)
    }

    /// An attempt for a request that was made at `since`. Unless that takes the lock, `waiter` will be woken.
    pub fn attempt(&self, mode: LockMode, waiter: u64, since: u64, now: u64) -> Attempt {
        if self.waiters.load(Relaxed) & waiter == 0 {
            self.waiters.fetch_or(waiter, Relaxed);
        }
        // Pairs with the fence in `take_waiters`: we see the release, or the releaser sees our bit.
        fence(SeqCst);
        let mut oldest = !self.oldest.load(Relaxed);
        if oldest > since {
            oldest = since.min(!self.oldest.fetch_max(!since, Relaxed));
        }
        let turn = (now.saturating_sub(oldest) / FIRST_TURN + 1).ilog2();
        if oldest < since && turn % 2 == 1 {
            let end = oldest + ((2 << turn) - 1) * FIRST_TURN;
            return if admit(self.holders.load(Relaxed), mode).is_some() {
                Attempt::Reserved(end)
            } else {
                Attempt::Held
            };
        }
        if !self.take(mode) {
            return Attempt::Held;
        }
        let was_oldest = self.oldest.compare_exchange(!since, 0, SeqCst, Relaxed).is_ok();
        // Other readers may have stood back for this one.
        Attempt::Taken(if was_oldest && mode == LockMode::Shared { self.take_waiters() } else { 0 })
    }

    /// Returns the waiters to wake.
    #[inline]
    pub fn release(&self, mode: LockMode) -> u64 {
        let share = if mode == LockMode::Exclusive { WRITER } else { 1 };
        // A reader that leaves others behind lets nobody in.
        if self.holders.fetch_sub(share, SeqCst) == share { self.take_waiters() } else { 0 }
    }

    pub fn has_writer(&self) -> bool {
        self.holders.load(Relaxed) == WRITER
    }

    #[inline]
    fn take(&self, mode: LockMode) -> bool {
        self.holders.fetch_update(SeqCst, Relaxed, |holders| admit(holders, mode)).is_ok()
    }

    /// Follows a read-modify-write, which on x86 is a fence already.
    #[inline]
    fn take_waiters(&self) -> u64 {
        if cfg!(any(test, not(target_arch = "x86_64"))) {
            fence(SeqCst);
        }
        if self.waiters.load(SeqCst) == 0 { 0 } else { self.waiters.swap(0, SeqCst) }
    }
}

/// The holders with one more, if they admit it.
#[inline]
fn admit(holders: u64, mode: LockMode) -> Option<u64> {
    match mode {
        LockMode::Shared => (holders != WRITER).then_some(holders + 1),
        LockMode::Exclusive => (holders == 0).then_some(WRITER),
    }
}
