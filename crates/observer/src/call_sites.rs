//! The profile's time by call site.
//!
//! Finding a call's site takes a walk up the stack, so it is done for every long call and for a random sample of the
//! short ones, each chosen with a chance in proportion to its time.

use std::collections::BTreeMap;

use dunlin_stack::CallSite;
use parking_lot::Mutex;

use crate::clock;

/// A sample stands for the time of this many readings of the clock. A walk takes about a hundredth of that.
const QUANTUM: u64 = 20_000;

static TICKS: Mutex<BTreeMap<(&str, CallSite), u64>> = Mutex::new(BTreeMap::new());

/// Counts the `ticks` of a call that the thread is about to return from.
pub(crate) fn add(name: &'static str, ticks: u64) {
    let quantum = QUANTUM * clock::cost();
    if fastrand::u64(..quantum) < ticks {
        let site = CallSite::here();
        *TICKS.lock().entry((name, site)).or_default() += ticks.max(quantum);
    }
}

pub(crate) fn so_far() -> Vec<(String, String, u64)> {
    let all = TICKS.lock().clone();
    all.into_iter().map(|((name, site), ticks)| (name.into(), site.to_string(), ticks)).collect()
}
