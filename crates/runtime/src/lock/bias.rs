//! A lock that one thread at a time, the one with the *bias*, takes with plain stores.
//!
//! That thread makes its [`Seat`] busy, and checks that the bias still stands. Any other takes the mutex,
//! revokes the bias, and makes up for the missing fence with `membarrier`: after that, either the first has seen the
//! revocation or the second sees that seat busy. All then take the mutex, until one has done so often enough in a row.

use super::sync::Ordering::{Acquire, Relaxed, Release};
use super::sync::{
    AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Mutex, heavy_fence, light_fence, yield_now,
};

/// The identity of no thread.
pub(super) const NOBODY: usize = 0;

/// The states of a seat. One that is free may be marked, and its occupant's next visit wipes the mark.
pub(super) const FREE: u8 = 0;
const BUSY: u8 = 1;
const MARKED: u8 = 2;

/// A thread gets the bias after taking the mutex `STREAK` times, with no other in between. So many threads can ever get
/// it as there are seats; one that has ended leaves its seat to the next with the same identity.
#[repr(C)]
pub(super) struct BiasedLock<const STREAK: u32> {
    /// The one of `seats` that has the bias, or had it last.
    pub seat: AtomicPtr<Seat>,
    /// False where the kernel refuses `membarrier`.
    pub may_bias: AtomicBool,
    /// The mark for the mutex.
    pub is_marked: AtomicBool,
    pub streak: AtomicU32,
    /// The thread that holds the lock, if it has taken the mutex for that.
    pub holder: AtomicUsize,
    /// The thread whose streak it is.
    pub latest: AtomicUsize,
    pub mutex: Mutex,
    pub seats: &'static [Seat],
}

/// Each thread needs its own state, since it may stall between seeing the bias and setting that, while the bias moves on.
#[repr(C)]
pub(super) struct Seat {
    /// Its occupant while that has the bias, and else [`NOBODY`].
    pub biased_to: AtomicUsize,
    pub state: AtomicU8,
    pub occupant: AtomicUsize,
}

/// What taking the mutex does to the streak.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Visit {
    /// It adds to the thread's own, and ends another's.
    Work,
    /// It only ends another's.
    Poll,
    /// Nothing, so that a thread which had the bias has it back at once.
    Help,
}

impl<const STREAK: u32> BiasedLock<STREAK> {
    /// Takes the lock if `me` has the bias and does not hold it already.
    #[inline(always)]
    pub fn try_lock_by_bias(&self, me: usize) -> bool {
        let Seat { biased_to, state, .. } = self.seat();
        if biased_to.load(Relaxed) != me || state.load(Relaxed) == BUSY {
            return false;
        }
        state.store(BUSY, Relaxed);
        light_fence();
        // A thread takes the bias itself, under the mutex, so it has seen all that others did.
        let is_biased = biased_to.load(Relaxed) == me;
        if !is_biased {
            state.store(FREE, Release);
        }
        is_biased
    }

    /// Takes the lock by the mutex.
    pub fn lock(&self, me: usize, visit: Visit) {
        let seat = self.seat();
        let is_inside = seat.occupant.load(Relaxed) == me && seat.state.load(Relaxed) == BUSY;
        assert!(!is_inside && self.holder.load(Relaxed) != me, "the engine's lock is not reentrant");
        self.mutex.lock();
        if visit != Visit::Help {
            let before = if self.latest.load(Relaxed) == me { self.streak.load(Relaxed) } else { 0 };
            self.streak.store(STREAK.min(before + u32::from(visit == Visit::Work)), Relaxed);
            self.latest.store(me, Relaxed);
        }
        let Seat { biased_to, state, .. } = self.seat();
        if biased_to.load(Relaxed) != NOBODY {
            biased_to.store(NOBODY, Relaxed);
            heavy_fence();
            // Pairs with the release in `unlock`.
            while state.load(Acquire) == BUSY {
                yield_now();
            }
        }
        self.holder.store(me, Relaxed);
    }

    /// # Safety
    /// The calling thread holds the lock.
    #[inline(always)]
    pub unsafe fn unlock(&self) {
        if self.holder.load(Relaxed) == NOBODY {
            self.seat().state.store(FREE, Release);
        } else {
            // SAFETY: the holder has taken the mutex.
            unsafe { self.unlock_mutex() }
        }
    }

    /// Whether any thread takes or holds the lock during `pause`.
    pub fn is_used_during(&self, pause: impl FnOnce()) -> bool {
        let (seat, state) = (self.seat.load(Relaxed), &self.seat().state);
        if state.compare_exchange(FREE, MARKED, Relaxed, Relaxed) == Err(BUSY) || self.mutex.is_locked() {
            return true;
        }
        self.is_marked.store(true, Relaxed);
        pause();
        state.load(Relaxed) != MARKED || !self.is_marked.load(Relaxed) || self.seat.load(Relaxed) != seat
    }

    /// Whether threads have lately taken turns.
    #[inline]
    pub fn is_contended(&self) -> bool {
        self.streak.load(Relaxed) < STREAK
    }

    #[inline(always)]
    fn seat(&self) -> &Seat {
        // SAFETY: it points to one of `seats`.
        unsafe { &*self.seat.load(Relaxed) }
    }

    #[cold]
    unsafe fn unlock_mutex(&self) {
        let me = self.holder.load(Relaxed);
        self.holder.store(NOBODY, Relaxed);
        self.is_marked.store(false, Relaxed);
        if !self.is_contended()
            && self.latest.load(Relaxed) == me
            && self.may_bias.load(Relaxed)
            && let Some(seat) =
                self.seats.iter().find(|seat| [me, NOBODY].contains(&seat.occupant.load(Relaxed)))
        {
            seat.occupant.store(me, Relaxed);
            seat.biased_to.store(me, Relaxed);
            self.seat.store(std::ptr::from_ref(seat).cast_mut(), Relaxed);
        }
        // SAFETY: this thread holds the mutex.
        unsafe { self.mutex.unlock() }
    }
}
