//! The tally of one kind of call, and the choice of which of its calls to time.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use parking_lot::Mutex;

use crate::call::{self, Span};
use crate::record::Totals;
use crate::tally::{Tally, Thread};
use crate::{clock, is_on};

/// A site may time one call in the time of this many readings of the clock. A timed call costs about five.
const INTERVAL: u64 = 2000;
/// It may save up for so many calls, so that a burst between computations is timed in full.
const BURST: u64 = 256;
/// Beyond that, each interval that it is in debt makes it skip up to so many more calls.
const SKIPS_PER_DEBT: u64 = 8;
const MOST_SKIPS: u64 = 2048;

/// The sites that have been called.
static CALLED: Mutex<Vec<&'static Site>> = Mutex::new(Vec::new());

/// A kind of call, such as `MPI_Send`. See [`site!`](crate::site).
pub struct Site {
    /// How many more of the owner's calls go untimed. These have been counted in advance.
    skips: AtomicU64,
    pub(crate) tally: Tally,
    /// How many `skips` there were after its latest timed call.
    granted: AtomicU64,
    /// When the run will have lasted long enough to pay for its timed calls.
    paid_until: AtomicU64,
    is_listed: AtomicBool,
    samples_calls: bool,
    name: &'static str,
}

impl Site {
    pub const fn new(name: &'static str) -> Self {
        Self {
            skips: AtomicU64::new(0),
            tally: Tally::new(),
            granted: AtomicU64::new(0),
            paid_until: AtomicU64::new(0),
            is_listed: AtomicBool::new(false),
            samples_calls: true,
            name,
        }
    }

    /// Has every call timed, since one may spend any time in the kernel with no hook to notice.
    pub const fn unsampled(self) -> Self {
        Self { samples_calls: false, ..self }
    }

    #[inline(always)]
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Records a call until the result is dropped. A call made within another counts as part of that one.
    #[inline(always)]
    pub fn span(&'static self) -> Span {
        if is_on() { call::open(self) } else { Span::NONE }
    }

    /// Skips the timing of a call, unless it is one to time. Tells whether it did.
    #[inline(always)]
    pub(crate) fn skip(&self, thread: Thread) -> bool {
        let left = self.skips.load(Relaxed).checked_sub(1).filter(|_| thread == Thread::Owner);
        left.inspect(|&left| self.skips.store(left, Relaxed)).is_some()
    }

    /// For a call that is about to be timed: how many it stands for, itself included.
    #[inline(always)]
    pub(crate) fn weight(&self, thread: Thread) -> u64 {
        if thread == Thread::Owner { 1 + self.granted.load(Relaxed) } else { 1 }
    }

    /// Counts a timed call that ended at `now`, and decides how many of the next to skip.
    pub(crate) fn count_timed(&'static self, thread: Thread, now: u64) {
        if !self.is_listed.load(Relaxed) && !self.is_listed.swap(true, Relaxed) {
            CALLED.lock().push(self);
        }
        let mut skips = 0;
        if thread == Thread::Owner && self.samples_calls {
            let interval = INTERVAL * clock::cost();
            let paid_until =
                self.paid_until.load(Relaxed).max(now.saturating_sub(BURST * interval)) + interval;
            let most_debt = MOST_SKIPS / SKIPS_PER_DEBT * interval;
            self.paid_until.store(paid_until.min(now + most_debt), Relaxed);
            if paid_until > now {
                // A fixed number could fall in step with the program's own loops.
                skips = fastrand::u64(..=(paid_until - now).min(most_debt) * SKIPS_PER_DEBT / interval);
            }
            self.skips.store(skips, Relaxed);
            self.granted.store(skips, Relaxed);
        }
        self.tally.count.add(thread, 1 + skips);
    }
}

pub(crate) fn owners_ticks() -> u64 {
    CALLED.lock().iter().map(|site| site.tally.ticks.of_owner()).sum()
}

/// The totals by name. Several sites may share one.
pub(crate) fn totals() -> BTreeMap<String, Totals> {
    let mut calls = BTreeMap::<_, Totals>::new();
    for site in CALLED.lock().iter() {
        let (sum, totals) = (calls.entry(site.name.into()).or_default(), site.tally.totals());
        sum.count += totals.count.saturating_sub(site.skips.load(Relaxed));
        sum.bytes += totals.bytes;
        sum.ticks += totals.ticks;
    }
    calls
}
