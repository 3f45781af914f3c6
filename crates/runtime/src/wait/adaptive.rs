//! Adaptive spinning: whether to spin for a moment, although ranks outnumber CPUs.
//!
//! If the one who will answer is running just now, spinning saves two context switches; if not, it is wasted. A
//! wait cannot tell, but the waits before it can: the more of them spun in vain, the fewer try.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

const LONGEST_PAUSE: u32 = 255;

/// How many waits do not spin after one that spun in vain, and how many of those are left. Threads may lose each other's updates.
static PAUSE: AtomicU32 = AtomicU32::new(0);
static LEFT: AtomicU32 = AtomicU32::new(0);

/// The polls that take about as long as a context switch. One of a network may be a system call.
#[inline]
pub(super) fn spins() -> u32 {
    if crate::network::was_polled() { 4 } else { 40 }
}

/// Whether this wait should spin. If so, the outcome must be [recorded](record).
#[inline]
pub(super) fn is_due() -> bool {
    let left = LEFT.load(Relaxed);
    LEFT.store(left.saturating_sub(1), Relaxed);
    left == 0
}

#[inline]
pub(super) fn record(has_paid: bool) {
    let pause = PAUSE.load(Relaxed);
    let pause = if has_paid { pause / 2 } else { LONGEST_PAUSE.min(2 * pause + 1) };
    PAUSE.store(pause, Relaxed);
    LEFT.store(if has_paid { 0 } else { pause }, Relaxed);
}
