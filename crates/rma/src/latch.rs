//! The lock that lets many elements of shared memory be updated with plain vector instructions.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use crossbeam_utils::{Backoff, CachePadded};
use dunlin_runtime::{Peer, failure};
use dunlin_sys::LINE;

/// How often a waiter yields before it looks whether the holder has died, which takes a system call.
const WAITS_PER_INQUEST: u32 = 4096;

/// A spin lock, and the cache lines that are spared it. Zeroed memory is an open latch.
///
/// A single integer is best updated with an atomic instruction and no lock, but then every other update of it must
/// be an atomic instruction too. So a line is [spared](Self::spare) before the first such update, for good, and the
/// holder of the latch goes word by word there. A counter then costs the array beside it next to nothing.
#[derive(Debug, Default)]
#[repr(C)]
pub(crate) struct Latch {
    /// One more than the rank that holds it, or 0.
    closed: CachePadded<AtomicU32>,
    /// The bits of [`Spared`]. They change only with the latch closed.
    spared: CachePadded<AtomicU64>,
}

/// A bit for each line of a 4 KiB page, which stands for that line in every page. All processes see an address at
/// the same place in its page.
#[derive(Clone, Copy)]
pub(crate) struct Spared(u64);

impl Latch {
    /// Whether the word at `at` may be updated without the latch.
    #[inline(always)]
    pub(crate) fn spares(&self, at: *mut u8) -> bool {
        // Acquires the plain updates from before the line was spared.
        self.spared.load(Acquire) >> line_of(at) & 1 != 0
    }

    /// Lets the word at `at` be updated without the latch from now on.
    #[inline]
    pub(crate) fn spare(&self, at: *mut u8) {
        if !self.spares(at) {
            self.hold(|Spared(bits)| self.spared.store(bits | 1 << line_of(at), Release));
        }
    }

    pub(crate) fn hold(&self, update: impl FnOnce(Spared)) {
        // A holder needs nothing from us but, if it was preempted, our CPU. The caller may hold the engine.
        let (closed, backoff) = (&self.closed, Backoff::new());
        let me = dunlin_runtime::rank().unwrap_or_default() + 1;
        let (mut from, mut waits) = (0, 0u32);
        // Acquires what the last holder released below.
        while let Err(holder) = closed.compare_exchange(from, me, Acquire, Relaxed) {
            from = 0;
            while from == 0 && holder != 0 && closed.load(Relaxed) == holder {
                backoff.snooze();
                waits = waits.wrapping_add(1);
                if waits.is_multiple_of(WAITS_PER_INQUEST) && failure::has_died(Peer(holder - 1)) {
                    from = holder;
                }
            }
        }
        update(Spared(self.spared.load(Relaxed)));
        closed.store(0, Release);
    }
}

impl Spared {
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    /// How many of the `len` bytes from `at` on are alike, and whether they are spared.
    pub fn stretch(self, at: *mut u8, len: usize) -> (usize, bool) {
        let ahead = self.0.rotate_right(line_of(at));
        let lines = ahead.trailing_ones().max(ahead.trailing_zeros()) as usize;
        (len.min(lines * LINE - at.addr() % LINE), ahead & 1 != 0)
    }
}

#[inline(always)]
fn line_of(at: *mut u8) -> u32 {
    (at.addr() / LINE) as u32 % u64::BITS
}
