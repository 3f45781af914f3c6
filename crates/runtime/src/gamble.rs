//! Whether to spin for a moment, although others may want the CPU.
//!
//! If the one who will answer is running just now, spinning saves two context switches; if not, it is wasted. A
//! wait cannot tell, but the waits before it can: the more of them lost, the fewer try.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

/// Polls that take about as long as a context switch.
pub(crate) const STAKE: u32 = 40;
const LONGEST_PAUSE: u32 = 255;

/// How many waits sit out after a loss, and how many of those are left. Threads may lose each other's updates.
static PAUSE: AtomicU32 = AtomicU32::new(0);
static LEFT: AtomicU32 = AtomicU32::new(0);

/// Whether this wait should spin. If so, the outcome must be [settled](settle).
#[inline]
pub(crate) fn is_due() -> bool {
    let left = LEFT.load(Relaxed);
    LEFT.store(left.saturating_sub(1), Relaxed);
    left == 0
}

#[inline]
pub(crate) fn settle(won: bool) {
    let pause = PAUSE.load(Relaxed);
    let pause = if won { pause / 2 } else { LONGEST_PAUSE.min(2 * pause + 1) };
    PAUSE.store(pause, Relaxed);
    LEFT.store(if won { 0 } else { pause }, Relaxed);
}
