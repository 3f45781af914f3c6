//! The fences that order one-sided accesses on a weakly ordered CPU. On x86, only [`drain`] is an instruction.
//!
//! A program puts its data, fences, and puts a flag; a reader that sees the flag must then see the data. The stores
//! may be made by the origin into mapped memory, or by whichever thread of the target serves the requests.

use crate::sync::Ordering::{AcqRel, Acquire, Release, SeqCst};
use crate::sync::fence;

/// Reads a segment. What the caller reads next is no older than what the writer had put before its fence.
#[inline(always)]
pub(crate) fn read<R>(load: impl FnOnce() -> R) -> R {
    let result = load();
    fence(Acquire);
    result
}

/// Serves a request that writes a segment. The origin's fence sends nothing, so every request is ordered after those
/// that were served before it.
#[inline(always)]
pub(crate) fn serve_write<R>(store: impl FnOnce() -> R) -> R {
    separate();
    store()
}

/// Orders earlier stores before later ones.
#[inline(always)]
pub(crate) fn separate() {
    fence(Release);
}

/// Completes mapped accesses. If there were stores among them, those must be visible before any later load.
#[inline(always)]
pub(crate) fn drain(has_stored: bool) {
    if has_stored { fence(SeqCst) } else { fence(AcqRel) }
}
