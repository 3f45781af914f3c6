//! The order of this rank's calls, and when it last did anything that another rank could notice.
//!
//! If it has been silent since some event, nothing that other ranks do can have waited for that event. This proves races
//! with no clock in the messages.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

static NOW: AtomicU64 = AtomicU64::new(1);
static LAST_SIGNAL: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Moment(u64);

impl Moment {
    pub fn now() -> Self {
        Self(NOW.fetch_add(1, SeqCst))
    }

    pub fn is_silent_since(self) -> bool {
        LAST_SIGNAL.load(SeqCst) < self.0
    }
}

/// Says that the rank is about to do something that another could notice.
pub(crate) fn signal() {
    LAST_SIGNAL.fetch_max(Moment::now().0, SeqCst);
}

/// Whether a call tells other ranks nothing. The release of an exclusive lock does, and signals for itself.
pub(crate) fn is_silent(call: &str) -> bool {
    // Programs call the first ones in tight loops.
    const SILENT: &[&str] = &[
        "Test",
        "Iprobe",
        "Recv",
        "Irecv",
        "Mrecv",
        "Imrecv",
        "Mprobe",
        "Improbe",
        "Probe",
        "Wait",
        "Request_get",
        "Status_",
        "Type_",
        "Win_lock",
        "Win_unlock",
        "Win_flush",
    ];
    call.strip_prefix("MPI_").is_some_and(|name| SILENT.iter().any(|start| name.starts_with(start)))
}
