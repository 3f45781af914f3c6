//! Distributed locks: the queue lock of Mellor-Crummey and Scott.
//!
//! PEs get a lock in the order in which they asked, and each waits on its own memory. A lock's `long` holds two
//! 32-bit words. The first, on the lock's home PE, is the last PE in the queue. The second is each PE's node: the
//! PE behind it, and two flags. PEs are counted from 1, so that a free lock is all zeros.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use dunlin_engine::Peer;
use dunlin_rma::Atomic;
use dunlin_runtime::Blocked;

use crate::context::DEFAULT;
use crate::symmetric::Spot;
use crate::{atomic, collective, setup};

/// This PE holds the lock or is about to queue for it.
const IN_USE: u32 = 1 << 31;
/// The PE before this one has passed the lock on.
const GRANTED: u32 = 1 << 30;
const NEXT: u32 = GRANTED - 1;

struct Lock<'a> {
    routine: &'static str,
    tail: *mut u8,
    node: &'a AtomicU32,
    home: i32,
    me: u32,
}

pub(crate) unsafe fn set(address: *mut u8) {
    let _span = dunlin_observer::span!("shmem_set_lock");
    // SAFETY: the caller's lock.
    let lock = unsafe { Lock::at("shmem_set_lock", address) };
    if !lock.claim_node() {
        if !setup::has_threads() {
            fail!(
                lock.routine,
                "this PE holds the lock at {address:p} already, or the lock did not start as 0"
            );
        }
        lock.wait(|| lock.claim_node());
    }
    let before = lock.update_tail(Atomic::Set, lock.me);
    if before != 0 {
        lock.tell(before, lock.me);
        lock.wait(|| lock.node.load(Acquire) & GRANTED != 0);
    }
}

/// Returns 0 if it got the lock.
pub(crate) unsafe fn test(address: *mut u8) -> i32 {
    // SAFETY: the caller's lock.
    let lock = unsafe { Lock::at("shmem_test_lock", address) };
    if lock.claim_node() {
        if lock.update_tail(Atomic::SetIf(0), lock.me) == 0 {
            return 0;
        }
        lock.node.store(0, Release);
    }
    // The caller will try again, and the holder may need this PE's progress or its CPU.
    dunlin_runtime::test(|| None::<()>);
    1
}

pub(crate) unsafe fn clear(address: *mut u8) {
    let _span = dunlin_observer::span!("shmem_clear_lock");
    // SAFETY: the caller's lock.
    let lock = unsafe { Lock::at("shmem_clear_lock", address) };
    if lock.node.load(Relaxed) & IN_USE == 0 {
        fail!(lock.routine, "this PE does not hold the lock at {address:p}");
    }
    collective::quiet(lock.routine);
    let next = || lock.node.load(Acquire) & NEXT;
    if next() != 0 || lock.update_tail(Atomic::SetIf(lock.me.into()), 0) != lock.me {
        lock.wait(|| next() != 0);
        lock.tell(next(), GRANTED);
    }
    lock.node.store(0, Release);
}

impl Lock<'_> {
    unsafe fn at(routine: &'static str, address: *mut u8) -> Self {
        let me = setup::my_pe() as u32;
        let spot = Spot::require(routine, address, size_of::<u64>(), Peer(me));
        if !address.cast::<u64>().is_aligned() {
            fail!(routine, "the lock at {address:p} is not aligned");
        }
        // Spreads the homes of an array of locks, whatever its stride.
        let scrambled = (spot.offset as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let home = (scrambled % setup::n_pes() as u64) as i32;
        // SAFETY: an aligned half of a symmetric `long`, which only these routines touch.
        let node = unsafe { AtomicU32::from_ptr(address.cast::<u32>().add(1)) };
        Self { routine, tail: address, node, home, me: me + 1 }
    }

    /// The threads of a PE share its node, so they take turns.
    fn claim_node(&self) -> bool {
        self.node.compare_exchange(0, IN_USE, Acquire, Relaxed).is_ok()
    }

    fn update_tail(&self, atomic: Atomic, value: u32) -> u32 {
        // SAFETY: a symmetric word.
        unsafe { atomic::fetch(atomic, DEFAULT, self.tail, value, self.home) }
    }

    /// Sets bits in the node of another PE.
    fn tell(&self, other: u32, bits: u32) {
        // SAFETY: a symmetric word, and the default context.
        unsafe {
            DEFAULT.stream(self.routine).hurry();
            atomic::apply(Atomic::Or, DEFAULT, self.node.as_ptr().cast(), bits, other as i32 - 1);
        }
    }

    fn wait(&self, mut ready: impl FnMut() -> bool) {
        let why = || Blocked::new(self.routine, format!("for the lock at {:p}", self.tail));
        dunlin_runtime::wait(why, || ready().then_some(()));
    }
}
