//! Tests: the calls that poll once and return, from which programs build waits of their own.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::life::node;
use crate::progress::progress_with;
use crate::{Engine, Guard, enter, lock, stall};

/// So many tests take about as long as a switch of processes, or a few looks at the clock.
const TESTS_PER_LOOK: u32 = 64;

/// In a row, while ranks outnumber CPUs. Threads may lose one another's counts, which does no harm.
static FRUITLESS_TESTS: AtomicU32 = AtomicU32::new(0);

/// Makes one step of progress, unless `ready` gives a value at once.
#[inline(always)]
pub fn test<R>(mut ready: impl FnMut() -> Option<R>) -> Option<R> {
    ready().inspect(|_| succeed()).or_else(|| step(enter()).then(ready)?)
}

/// [`test`] for a condition of the engine's.
#[inline(always)]
pub fn test_for_input<R>(mut ready: impl FnMut(&mut Engine) -> Option<R>) -> Option<R> {
    let mut engine = enter();
    if let Some(value) = ready(&mut engine) {
        succeed();
        return Some(value);
    }
    if step(engine) { ready(&mut enter()) } else { None }
}

#[inline(always)]
fn succeed() {
    FRUITLESS_TESTS.store(0, Relaxed);
    lock::TESTER.give_up();
}

/// Polls once, and tells whether anything happened.
#[inline(always)]
fn step(engine: Guard) -> bool {
    // A rank that holds a sender back may test too seldom for a count to tell that it is stuck.
    let (node, holds_senders) = (node(), engine.holds_senders());
    let is_look_due = node.own().count_test().is_multiple_of(TESTS_PER_LOOK) || holds_senders;
    let moved = progress_with(engine);
    if moved {
        FRUITLESS_TESTS.store(0, Relaxed);
    } else if is_look_due || node.is_oversubscribed() {
        std::hint::cold_path();
        idle(is_look_due);
    }
    moved
}

/// A program that only waits is mostly served after a few yields. One that goes on testing is likely to work between its
/// tests, and a switch of processes at each would dwarf that work.
#[inline(never)]
fn idle(is_look_due: bool) {
    if is_look_due {
        lock::TESTER.take();
        stall::polling();
    }
    if node().is_oversubscribed() {
        let count = FRUITLESS_TESTS.load(Relaxed).wrapping_add(1);
        FRUITLESS_TESTS.store(count, Relaxed);
        if count <= 4 || count.is_power_of_two() || count.is_multiple_of(TESTS_PER_LOOK) {
            dunlin_observer::lingering();
            std::thread::yield_now();
        }
    }
}
