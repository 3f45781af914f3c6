//! The cheapest clock there is. Its ticks are converted to seconds once, at the end.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Instant, SystemTime};

static COST: AtomicU64 = AtomicU64::new(1);

/// A reading of the clocks.
#[derive(Clone, Copy)]
pub(crate) struct Origin {
    instant: Instant,
    pub ticks: u64,
    /// Seconds since 1970, by which ranks that started at different times are lined up.
    pub date: f64,
}

impl Origin {
    pub fn now() -> Self {
        let date = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
        Self { instant: Instant::now(), ticks: ticks(), date }
    }

    /// The seconds since, and the seconds that a tick has lasted.
    pub fn elapsed(&self) -> (f64, f64) {
        let seconds = self.instant.elapsed().as_secs_f64();
        (seconds, seconds / ticks().saturating_sub(self.ticks).max(1) as f64)
    }
}

/// The ticks that reading the clock takes.
#[inline]
pub(crate) fn cost() -> u64 {
    COST.load(Relaxed)
}

pub(crate) fn calibrate() {
    const READINGS: u64 = 64;
    let batch = |_| {
        let first = ticks();
        (0..READINGS).fold(first, |_, _| ticks()).saturating_sub(first) / READINGS
    };
    COST.store((0..8).map(batch).fold(u64::MAX, u64::min).max(1), Relaxed);
}

#[cfg(target_arch = "x86_64")]
#[inline]
pub(crate) fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn ticks() -> u64 {
    static FIRST: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    FIRST.elapsed().as_nanos() as u64
}
