//! Closing endpoints as the process exits.
//!
//! A rank that has left keeps its endpoints, since it may start again. But the helper thread must not be inside a
//! library when that library's destructors run, and some providers leave files behind unless they are closed.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::enter;

/// The id of this process while it has left and the handler is pending, and otherwise 0. A forked child has another.
static LEFT: AtomicU32 = AtomicU32::new(0);

/// Handlers run in reverse, so one that is added now runs before the destructors of what has been loaded.
pub(super) fn note_left() {
    extern "C" fn close() {
        if LEFT.swap(0, Relaxed) == std::process::id()
            && let Some(remote) = &mut enter().transport().remote
        {
            remote.close();
        }
    }
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> std::ffi::c_int;
    }
    if LEFT.swap(std::process::id(), Relaxed) == 0 {
        atexit(close);
    }
}

pub(super) fn note_rejoined() {
    LEFT.store(0, Relaxed);
}
