//! What this rank is doing, for `dunlin dump` and for deadlock reports.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dunlin_engine::{Context, Peer};
use dunlin_report::{Call, Rank};
use parking_lot::Mutex;

use crate::life::node;
use crate::{enter, job};

/// The calls of the threads that sleep, and since when.
static CALLS: Mutex<BTreeMap<u64, (Call, Instant)>> = Mutex::new(BTreeMap::new());
static LISTINGS: AtomicU64 = AtomicU64::new(0);
pub(crate) static NAMER: OnceLock<Namer> = OnceLock::new();
static EXPLAINER: OnceLock<fn(&str) -> String> = OnceLock::new();

/// Gives the name of a context's communicator, and the process that has a rank in it.
pub type Namer = fn(Context, i32) -> Option<(String, Option<Peer>)>;

/// `explainer` adds to a report's text where its communicators were made.
pub fn set_namer(namer: Namer, explainer: fn(&str) -> String) {
    NAMER.get_or_init(|| namer);
    EXPLAINER.get_or_init(|| explainer);
}

pub(crate) fn explain(text: &str) -> String {
    EXPLAINER.get().map_or_else(|| text.into(), |explainer| explainer(text))
}

/// Describes a call that waits.
pub struct Blocked(Call);

impl Blocked {
    /// `detail` follows the call's name in a sentence: "on MPI_COMM_WORLD".
    #[cold]
    pub fn new(call: &str, detail: impl Into<String>) -> Self {
        Self(Call { name: call.into(), detail: detail.into(), ..Call::default() })
    }

    /// Says that the call is collective, and ends only once these ranks of the job have made it.
    pub fn among(self, ranks: impl IntoIterator<Item = u32>) -> Self {
        Self(Call { among: dunlin_report::ranges(ranks), ..self.0 })
    }
}

/// Shows a call in the rank's state for as long as it lives.
pub(crate) struct Listing(u64);

impl Listing {
    pub fn new(Blocked(call): Blocked) -> Self {
        let number = LISTINGS.fetch_add(1, Relaxed);
        CALLS.lock().insert(number, (call, Instant::now()));
        Self(number)
    }

    /// Adds who made the call. It reads debug information, and only the calling thread can do it.
    pub fn find_caller(&self) {
        let caller = dunlin_stack::caller();
        CALLS.lock().entry(self.0).and_modify(|(call, _)| call.caller = caller);
    }

    /// Whether the call is a collective that `peer` must make too.
    pub fn involves(&self, peer: Peer) -> bool {
        CALLS
            .lock()
            .get(&self.0)
            .is_some_and(|(call, _)| call.among.iter().any(|ranks| ranks.contains(&peer.0)))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        CALLS.lock().remove(&self.0);
    }
}

/// The calls that sleep, and for how long they have.
pub(crate) fn long_calls() -> Vec<(String, Duration)> {
    CALLS.lock().values().map(|(call, since)| (call.name.clone(), since.elapsed())).collect()
}

pub(crate) fn snapshot() -> Rank {
    let (mut queues, mut communicators) = (enter().dump(), BTreeMap::new());
    for entry in queues.entries_mut() {
        if let Some((name, source)) =
            NAMER.get().and_then(|namer| namer(Context(entry.context), entry.source))
        {
            communicators.entry(entry.context).or_insert_with(|| explain(&name));
            entry.peer = entry.peer.or(source.map(|peer| peer.0));
        }
        entry.other_job = entry.peer.is_some_and(|peer| peer >= job().size);
    }
    let mut calls: Vec<_> = CALLS.lock().values().map(|(call, _)| call.clone()).collect();
    calls.iter_mut().for_each(|call| call.detail = explain(&call.detail));
    Rank {
        rank: job().rank,
        host: dunlin_sys::host_name().into(),
        pid: std::process::id(),
        calls,
        waiting: node().own().is_waiting(),
        queues,
        communicators,
    }
}
