//! The biased lock, compiled a second time with loom's atomics. The two halves of the asymmetric fence are full fences.

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::thread;

use self::bias::{BiasedLock, FREE, NOBODY, Seat, Visit};
use self::sync::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Mutex};

#[expect(clippy::duplicate_mod, reason = "the same code, on other atomics")]
#[path = "bias.rs"]
mod bias;

mod sync {
    pub use loom::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32, AtomicUsize, Ordering};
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

        pub fn is_locked(&self) -> bool {
            *self.0.lock().unwrap()
        }

        pub unsafe fn unlock(&self) {
            *self.0.lock().unwrap() = false;
            self.1.notify_one();
        }
    }
}

const FIRST: usize = 1;

/// No thread marks a seat meanwhile: loom lets a plain store fall between a compare-and-swap's read and its write, which no
/// processor does.
fn increment(lock: &BiasedLock<1>, count: &UnsafeCell<u32>, me: usize, visit: Visit) {
    if !lock.try_lock_by_bias(me) {
        lock.lock(me, visit);
    }
    // SAFETY: the lock is held, which is what loom checks.
    unsafe {
        count.with_mut(|count| *count += 1);
        lock.unlock();
    }
}

#[test]
fn two_threads_never_overlap_while_the_bias_moves_between_them() {
    for visit in [Visit::Work, Visit::Poll, Visit::Help] {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(move || {
            let seats = Vec::leak(Vec::from([FIRST, NOBODY].map(|thread| Seat {
                biased_to: AtomicUsize::new(thread),
                state: AtomicU8::new(FREE),
                occupant: AtomicUsize::new(thread),
            })));
            let lock = BiasedLock {
                seat: AtomicPtr::new(seats.as_ptr().cast_mut()),
                may_bias: AtomicBool::new(true),
                is_marked: AtomicBool::new(false),
                streak: AtomicU32::new(1),
                holder: AtomicUsize::new(NOBODY),
                latest: AtomicUsize::new(FIRST),
                mutex: Mutex::default(),
                seats,
            };
            let shared = Arc::new((lock, UnsafeCell::new(0)));
            let visited = shared.clone();
            let visitor =
                thread::spawn(move || (0..2).for_each(|_| increment(&visited.0, &visited.1, 2, visit)));
            let (lock, count) = &*shared;
            (0..2).for_each(|_| increment(lock, count, FIRST, Visit::Work));
            visitor.join().unwrap();
            increment(lock, count, FIRST, Visit::Work);
            assert!(!lock.is_contended() && !lock.is_used_during(|| ()) && lock.try_lock_by_bias(FIRST));
            // SAFETY: the other thread has ended.
            assert_eq!(count.with(|count| unsafe { *count }), 5);
        });
    }
}
