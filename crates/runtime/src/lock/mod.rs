//! The process's engine, under a lock that is biased towards the thread that uses it most.

mod bias;
#[cfg(all(test, loom))]
mod loom_tests;
mod turns;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_sys::thread;

use self::bias::{BiasedLock, FREE, NOBODY, Seat, Visit};
use self::sync::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Mutex};
pub(crate) use self::turns::{POLLER, TESTER};
use crate::Engine;
use crate::task::Tasks;

/// Taking the mutex so many times costs about as much as the `membarrier` that revokes the bias.
const STREAK: u32 = 128;

static SEATS: [Seat; 256] = [const {
    Seat {
        biased_to: AtomicUsize::new(NOBODY),
        state: AtomicU8::new(FREE),
        occupant: AtomicUsize::new(NOBODY),
    }
}; _];
static SHARED: Shared = Shared {
    lock: BiasedLock {
        seat: AtomicPtr::new((&raw const SEATS[0]).cast_mut()),
        may_bias: AtomicBool::new(false),
        is_marked: AtomicBool::new(false),
        streak: AtomicU32::new(STREAK),
        holder: AtomicUsize::new(NOBODY),
        latest: AtomicUsize::new(NOBODY),
        mutex: Mutex::NEW,
        seats: &SEATS,
    },
    is_installed: AtomicBool::new(false),
    core: UnsafeCell::new(MaybeUninit::uninit()),
};
static HELPER: AtomicUsize = AtomicUsize::new(NOBODY);
static HAS_RIVALS: AtomicBool = AtomicBool::new(false);

#[repr(C, align(64))]
struct Shared {
    lock: BiasedLock<STREAK>,
    is_installed: AtomicBool,
    core: UnsafeCell<MaybeUninit<Core>>,
}

// SAFETY: `core` is reached only through a guard, and is `Send`.
unsafe impl Sync for Shared where Core: Send {}

struct Core {
    engine: Engine,
    tasks: Tasks,
}

/// The engine, for a moment. Never hold one across a wait or a user's callback.
pub struct Guard(PhantomData<*const ()>);

/// Takes the engine.
///
/// # Panics
/// If the runtime has never started, or this thread holds the engine already.
#[inline(always)]
pub fn enter() -> Guard {
    if !SHARED.lock.try_lock_by_bias(thread::identity()) {
        lock_by_mutex();
    }
    Guard(PhantomData)
}

/// Whether the program's threads are taking turns at the engine.
#[inline]
pub(crate) fn is_contended() -> bool {
    SHARED.lock.is_contended()
}

/// Whether more than one of the program's threads has ever come for the engine.
#[inline]
pub(crate) fn has_rivals() -> bool {
    HAS_RIVALS.load(Relaxed)
}

/// Puts the engine in place, with the bias towards the caller.
///
/// # Safety
/// It is called once in a process.
pub(crate) unsafe fn install(engine: Engine) {
    // SAFETY: no guard exists before `is_installed` is set.
    unsafe { (*SHARED.core.get()).write(Core { engine, tasks: Tasks::default() }) };
    SHARED.lock.may_bias.store(thread::enable_fence_others(), Relaxed);
    SHARED.lock.latest.store(thread::identity(), Relaxed);
    SHARED.is_installed.store(true, Release);
}

/// Says that the calling thread is the helper.
pub(crate) fn enrol_helper() {
    HELPER.store(thread::identity(), Relaxed);
}

#[cold]
fn lock_by_mutex() {
    assert!(SHARED.is_installed.load(Acquire), "Dunlin has not started");
    let (lock, me) = (&SHARED.lock, thread::identity());
    if me == HELPER.load(Relaxed) {
        return lock.lock(me, Visit::Help);
    }
    let mut is_first_rival = false;
    if lock.latest.load(Relaxed) != me {
        is_first_rival = !has_rivals() && !HAS_RIVALS.swap(true, Relaxed);
        turns::await_turn(|| lock.latest.load(Relaxed), |pause| lock.is_used_during(pause));
    }
    lock.lock(me, if turns::only_polls(me) { Visit::Poll } else { Visit::Work });
    if is_first_rival {
        ManuallyDrop::new(Guard(PhantomData)).hand_out_copies();
    }
}

impl Guard {
    /// Lets go of the engine during `action`.
    pub(crate) fn unlocked<R>(&mut self, action: impl FnOnce() -> R) -> R {
        // SAFETY: this guard holds the lock, and is neither used nor dropped until it does again.
        unsafe { SHARED.lock.unlock() };
        let result = crate::abort_on_panic(action);
        std::mem::forget(enter());
        result
    }

    #[inline(always)]
    pub(crate) fn tasks(&mut self) -> &mut Tasks {
        &mut self.core().tasks
    }

    #[inline(always)]
    fn core(&mut self) -> &mut Core {
        // SAFETY: there is one guard at a time, and none before `install`.
        unsafe { (*SHARED.core.get()).assume_init_mut() }
    }
}

impl Deref for Guard {
    type Target = Engine;

    #[inline(always)]
    fn deref(&self) -> &Engine {
        // SAFETY: there is one guard at a time, and none before `install`.
        unsafe { &(*SHARED.core.get()).assume_init_ref().engine }
    }
}

impl DerefMut for Guard {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut Engine {
        &mut self.core().engine
    }
}

impl Drop for Guard {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: a guard stays on the thread that took the lock.
        unsafe { SHARED.lock.unlock() }
    }
}

/// What the lock is built of, behind one module so that loom can replace it.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Ordering};
    pub use std::thread::yield_now;

    use parking_lot::lock_api::RawMutex;

    pub struct Mutex(parking_lot::RawMutex);

    impl Mutex {
        #[expect(clippy::declare_interior_mutable_const, reason = "it initialises a static")]
        pub const NEW: Self = Self(RawMutex::INIT);

        pub fn lock(&self) {
            self.0.lock();
        }

        pub fn is_locked(&self) -> bool {
            self.0.is_locked()
        }

        /// # Safety
        /// The calling thread holds the mutex.
        pub unsafe fn unlock(&self) {
            // SAFETY: that is the raw mutex's one condition.
            unsafe { self.0.unlock() }
        }
    }

    /// Acts as a full fence towards a thread that executes [`heavy_fence`], and costs nothing.
    #[inline(always)]
    pub fn light_fence() {
        std::sync::atomic::compiler_fence(Ordering::SeqCst);
    }

    pub fn heavy_fence() {
        dunlin_sys::thread::fence_others().expect("the kernel allowed membarrier at the start");
    }
}
