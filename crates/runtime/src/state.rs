//! What this rank is doing, for `dunlin dump` and for deadlock reports.

use std::backtrace::Backtrace;
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_engine::{Context, Peer};
use dunlin_report::{Call, Rank};
use parking_lot::Mutex;

use crate::life::node;
use crate::{enter, job};

/// The prefixes of the functions that are this library's, or the bindings' between it and the program.
const OURS: [&str; 7] = ["dunlin", "mpi_", "pmpi_", "mpix_", "shmem_", "pshmem_", "__mpi_f08"];

/// The calls of the threads that sleep.
static CALLS: Mutex<BTreeMap<u64, Call>> = Mutex::new(BTreeMap::new());
static LISTINGS: AtomicU64 = AtomicU64::new(0);
pub(crate) static NAMER: OnceLock<Namer> = OnceLock::new();

/// Gives the name of a context's communicator, and the process that has a rank in it.
pub type Namer = fn(Context, i32) -> Option<(String, Option<Peer>)>;

pub fn set_namer(namer: Namer) {
    NAMER.get_or_init(|| namer);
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
        CALLS.lock().insert(number, call);
        Self(number)
    }

    /// Adds who made the call. It reads debug information, and only the calling thread can do it.
    pub fn find_caller(&self) {
        let caller = caller(&format!("{:#}", Backtrace::force_capture()));
        CALLS.lock().entry(self.0).and_modify(|call| call.caller = caller);
    }

    /// Whether the call is a collective that `peer` must make too.
    pub fn involves(&self, peer: Peer) -> bool {
        CALLS.lock().get(&self.0).is_some_and(|call| call.among.iter().any(|ranks| ranks.contains(&peer.0)))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        CALLS.lock().remove(&self.0);
    }
}

pub(crate) fn snapshot() -> Rank {
    let (mut queues, mut communicators) = (enter().dump(), BTreeMap::new());
    for entry in queues.entries_mut() {
        if let Some((name, source)) =
            NAMER.get().and_then(|namer| namer(Context(entry.context), entry.source))
        {
            communicators.insert(entry.context, name);
            entry.peer = entry.peer.or(source.map(|peer| peer.0));
        }
    }
    Rank {
        rank: job().rank,
        host: dunlin_sys::host_name().into(),
        pid: std::process::id(),
        calls: CALLS.lock().values().cloned().collect(),
        waiting: node().own().is_waiting(),
        queues,
        communicators,
    }
}

/// The frame that called the outermost of ours, from a backtrace in `std`'s long form: each frame is
/// "N: ADDRESS - NAME", perhaps followed by "at FILE:LINE:COLUMN".
fn caller(backtrace: &str) -> Option<String> {
    let mut frames: Vec<(&str, Option<&str>)> = Vec::new();
    for line in backtrace.lines().map(str::trim) {
        match (line.strip_prefix("at "), frames.last_mut()) {
            (Some(place), Some(frame)) => frame.1 = Some(place),
            _ => frames.push((line.split_once(" - ").map_or(line, |(_, name)| name), None)),
        }
    }
    let is_ours = |name: &str| {
        OURS.iter().any(|prefix| name.trim_start_matches('<').to_lowercase().starts_with(prefix))
    };
    // An entry point may have no name, since its aliases hide it; nor has a stripped program's function.
    let outer = &frames[frames.iter().rposition(|(name, _)| is_ours(name))? + 1..];
    let (name, place) = *outer.iter().find(|(name, _)| *name != "<unknown>")?;
    let place = place.map(|place| {
        let file_and_line = place.rsplit('/').next().unwrap_or(place).splitn(3, ':').take(2);
        format!(" ({})", file_and_line.collect::<Vec<_>>().join(":"))
    });
    (!name.starts_with("__libc_")).then(|| format!("{name}{}", place.unwrap_or_default()))
}
