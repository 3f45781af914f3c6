//! A lock that one thread, its owner, takes with plain stores.
//!
//! The owner raises `busy`, and checks that the bias still stands. Any other thread takes the mutex, revokes the bias, and
//! makes up for the owner's missing fence with `membarrier`: after that, either the owner has seen the revocation or the
//! other thread sees `busy`. The owner then takes the mutex too, until it gets the bias back.

use super::sync::Ordering::{Acquire, Relaxed, Release};
use super::sync::{AtomicBool, AtomicU32, AtomicUsize, Mutex, heavy_fence, light_fence, yield_now};

/// The identity of no thread.
pub(super) const NOBODY: usize = 0;

#[repr(C)]
pub(super) struct BiasedLock {
    /// The owner, or [`NOBODY`] while the bias is revoked.
    pub biased_to: AtomicUsize,
    /// Whether the owner holds the lock, by either way.
    pub busy: AtomicBool,
    /// Whether the holder has taken the mutex.
    pub holds_mutex: AtomicBool,
    /// How many more times the owner must take the mutex, with no rival in between, before it gets the bias back.
    pub probation: AtomicU32,
    /// [`NOBODY`] where the kernel refuses `membarrier`.
    pub owner: AtomicUsize,
    pub mutex: Mutex,
}

impl BiasedLock {
    /// Takes the lock if `me` has the bias and does not hold it already.
    #[inline(always)]
    pub fn try_lock_as_owner(&self, me: usize) -> bool {
        if self.biased_to.load(Relaxed) != me || self.busy.load(Relaxed) {
            return false;
        }
        self.busy.store(true, Relaxed);
        light_fence();
        // Only the owner restores the bias, under the mutex, so it has seen all that others did.
        let is_biased = self.biased_to.load(Relaxed) == me;
        if !is_biased {
            self.busy.store(false, Release);
        }
        is_biased
    }

    /// Takes the lock by the mutex. A thread that is not the owner puts the owner on at least this `probation`.
    pub fn lock(&self, me: usize, probation: u32) {
        let is_owner = me == self.owner.load(Relaxed);
        assert!(!(is_owner && self.busy.load(Relaxed)), "the engine's lock is not reentrant");
        self.mutex.lock();
        let left = self.probation.load(Relaxed);
        if is_owner {
            self.busy.store(true, Relaxed);
            match left.checked_sub(1) {
                Some(left) => self.probation.store(left, Relaxed),
                None => self.biased_to.store(me, Relaxed),
            }
        } else {
            self.probation.store(left.max(probation), Relaxed);
            if self.biased_to.load(Relaxed) != NOBODY {
                self.biased_to.store(NOBODY, Relaxed);
                heavy_fence();
                // Pairs with the release in `unlock`.
                while self.busy.load(Acquire) {
                    yield_now();
                }
            }
        }
        self.holds_mutex.store(true, Relaxed);
    }

    /// # Safety
    /// The calling thread, whose identity `me` gives, holds the lock.
    #[inline(always)]
    pub unsafe fn unlock(&self, me: impl FnOnce() -> usize) {
        if self.holds_mutex.load(Relaxed) {
            // SAFETY: the holder has taken the mutex.
            unsafe { self.unlock_mutex(me()) }
        } else {
            self.busy.store(false, Release);
        }
    }

    #[cold]
    unsafe fn unlock_mutex(&self, me: usize) {
        self.holds_mutex.store(false, Relaxed);
        if me == self.owner.load(Relaxed) {
            self.busy.store(false, Release);
        }
        // SAFETY: this thread holds the mutex.
        unsafe { self.mutex.unlock() }
    }
}
