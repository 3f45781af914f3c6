//! The biased lock, compiled a second time with loom's atomics. The two halves of the asymmetric fence are full fences.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use self::bias::{BiasedLock, NOBODY};
use self::sync::{AtomicBool, AtomicU32, AtomicUsize, Mutex};

#[expect(clippy::duplicate_mod, reason = "the same code, on other atomics")]
#[path = "bias.rs"]
mod bias;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering};
    pub use loom::thread::yield_now;

    pub use self::heavy_fence as light_fence;

    pub fn heavy_fence() {
        loom::sync::atomic::fence(Ordering::SeqCst);
    }

    /// loom's mutex hands out guards, so this one is built of a flag under it.
    #[derive(Default)]
    pub struct Mutex(loom::sync::Mutex<bool>, loom::sync::Condvar);

    impl Mutex {
        pub fn lock(&self) {
            let mut is_held = self.0.lock().unwrap();
            while std::mem::replace(&mut *is_held, true) {
                is_held = self.1.wait(is_held).unwrap();
            }
        }

        pub unsafe fn unlock(&self) {
            *self.0.lock().unwrap() = false;
            self.1.notify_one();
        }
    }
}

const OWNER: usize = 1;

fn increment(lock: &BiasedLock, count: &UnsafeCell<u32>, me: usize, probation: u32) {
    if !lock.try_lock_as_owner(me) {
        lock.lock(me, probation);
    }
    // SAFETY: the lock is held, which is what loom checks.
    unsafe {
        count.with_mut(|count| *count += 1);
        lock.unlock(|| me);
    }
}

#[test]
fn the_owner_and_a_visitor_never_overlap_and_the_bias_comes_back() {
    for probation in [0, 1] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let lock = BiasedLock {
                biased_to: AtomicUsize::new(OWNER),
                busy: AtomicBool::new(false),
                holds_mutex: AtomicBool::new(false),
                probation: AtomicU32::new(0),
                owner: AtomicUsize::new(OWNER),
                mutex: Mutex::default(),
            };
            let shared = Arc::new((lock, UnsafeCell::new(0)));
            let visited = shared.clone();
            let visitor =
                thread::spawn(move || (0..2).for_each(|_| increment(&visited.0, &visited.1, 2, probation)));
            let (lock, count) = &*shared;
            (0..2).for_each(|_| increment(lock, count, OWNER, 0));
            visitor.join().unwrap();
            (0..=probation).for_each(|_| increment(lock, count, OWNER, 0));
            assert_ne!(lock.biased_to.load(sync::Ordering::Relaxed), NOBODY);
            // SAFETY: the other thread has ended.
            assert_eq!(count.with(|count| unsafe { *count }), 5 + probation);
        });
    }
}
