//! Yielding the CPU, unless that has lately proved costly.
//!
//! Among ranks that wait, a yield is the cheapest way to take turns. A process that computes keeps the CPU for
//! a whole time slice, though, and beside one a rank gets on sooner by sleeping, since a wake-up preempts.

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

/// All in microseconds. A yield that takes longer than this gave away a time slice.
const COSTLY: u64 = 1500;
/// The pause in yielding doubles from the one to the other while costly yields keep coming.
const SHORTEST_PAUSE: u64 = 1000;
const LONGEST_PAUSE: u64 = 256_000;

static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static PAUSE: AtomicU64 = AtomicU64::new(0);
static PAUSED_UNTIL: AtomicU64 = AtomicU64::new(0);

/// Yields, or returns false if the caller had better sleep.
pub(super) fn try_yield(now: Instant) -> bool {
    let micros = |time: Instant| time.saturating_duration_since(*START).as_micros() as u64;
    let (before, paused_until) = (micros(now), PAUSED_UNTIL.load(Relaxed));
    if before < paused_until {
        return false;
    }
    std::thread::yield_now();
    let after = micros(Instant::now());
    if after - before > COSTLY {
        let is_repeat = before < paused_until + COSTLY;
        let pause = if is_repeat { 2 * PAUSE.load(Relaxed) } else { 0 }.clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        PAUSE.store(pause, Relaxed);
        PAUSED_UNTIL.store(after + pause, Relaxed);
    }
    true
}
