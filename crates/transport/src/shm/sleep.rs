//! A rank's flag that it sleeps, and the node's count of such flags.
//!
//! A waker that finds the count at 0 looks at no flag. So the count is raised before a flag and lowered after it, and is
//! never less than the number of flags that are up.

use super::Ordering::{Relaxed, SeqCst};
use super::SleepWord;

/// Marks this rank as asleep, and counts it among the `sleepers`.
pub(super) fn announce(asleep: &SleepWord, sleepers: &SleepWord) {
    sleepers.fetch_add(1, Relaxed);
    // Whoever lowers the flag acquires the increment, and so subtracts after it.
    if asleep.swap(1, SeqCst) != 0 {
        sleepers.fetch_sub(1, Relaxed);
    }
}

/// Lowers the flag, and tells whether it was up.
pub(super) fn cancel(asleep: &SleepWord, sleepers: &SleepWord) -> bool {
    let was_asleep = asleep.swap(0, SeqCst) != 0;
    if was_asleep {
        sleepers.fetch_sub(1, Relaxed);
    }
    was_asleep
}
