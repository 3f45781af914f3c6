//! The process's engine, under a lock that is biased towards the thread that started it.

mod bias;
#[cfg(all(test, loom))]
mod loom_tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_sys::thread;

use self::bias::{BiasedLock, NOBODY};
use self::sync::{AtomicBool, AtomicU32, AtomicUsize, Mutex};
use crate::Engine;
use crate::task::Tasks;

/// After a visit by another of the program's threads, the owner takes the mutex so many times, so that threads which take
/// turns do not pay for a `membarrier` at each. After the helper thread's, it has the bias back at once.
const PROBATION: u32 = 1024;

static SHARED: Shared = Shared {
    lock: BiasedLock {
        biased_to: AtomicUsize::new(NOBODY),
        busy: AtomicBool::new(false),
        holds_mutex: AtomicBool::new(false),
        probation: AtomicU32::new(0),
        owner: AtomicUsize::new(NOBODY),
        mutex: Mutex::NEW,
    },
    is_installed: AtomicBool::new(false),
    core: UnsafeCell::new(MaybeUninit::uninit()),
};
static HELPER: AtomicUsize = AtomicUsize::new(NOBODY);

#[repr(C, align(64))]
struct Shared {
    lock: BiasedLock,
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
/// If the runtime has never started, or its owner holds the engine already. Another thread would then wait for ever.
#[inline(always)]
pub fn enter() -> Guard {
    if !SHARED.lock.try_lock_as_owner(thread::identity()) {
        lock_by_mutex();
    }
    Guard(PhantomData)
}

/// Whether the program's threads are taking turns at the engine.
#[inline]
pub(crate) fn is_contended() -> bool {
    SHARED.lock.probation.load(Relaxed) > 0
}

/// Puts the engine in place, with the caller as its owner.
///
/// # Safety
/// It is called once in a process.
pub(crate) unsafe fn install(engine: Engine) {
    // SAFETY: no guard exists before `is_installed` is set.
    unsafe { (*SHARED.core.get()).write(Core { engine, tasks: Tasks::default() }) };
    if thread::enable_fence_others() {
        SHARED.lock.owner.store(thread::identity(), Relaxed);
    }
    SHARED.is_installed.store(true, Release);
}

/// Says that the calling thread is the helper.
pub(crate) fn enrol_helper() {
    HELPER.store(thread::identity(), Relaxed);
}

#[cold]
fn lock_by_mutex() {
    assert!(SHARED.is_installed.load(Acquire), "Dunlin has not started");
    let me = thread::identity();
    let is_rival = me != HELPER.load(Relaxed) && SHARED.lock.owner.load(Relaxed) != NOBODY;
    SHARED.lock.lock(me, if is_rival { PROBATION } else { 0 });
}

impl Guard {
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
        unsafe { SHARED.lock.unlock(thread::identity) }
    }
}

/// What the lock is built of, behind one module so that loom can replace it.
mod sync {
    pub use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
    pub use std::thread::yield_now;

    use parking_lot::lock_api::RawMutex;

    pub struct Mutex(parking_lot::RawMutex);

    impl Mutex {
        #[expect(clippy::declare_interior_mutable_const, reason = "it initialises a static")]
        pub const NEW: Self = Self(RawMutex::INIT);

        pub fn lock(&self) {
            self.0.lock();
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
