//! Calls that break the thread level (MPI 5.0, section 11.6).

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use dunlin_mpi::{ThreadLevel, World};

use crate::report;

static THREADS_INSIDE: AtomicUsize = AtomicUsize::new(0);

/// Counts a thread as within a call, until this is dropped.
pub(crate) struct Inside(());

impl Inside {
    /// `call` names the call, should it have to be reported. Threads are counted only where their number matters.
    pub fn enter(call: impl FnOnce() -> String) -> Option<Self> {
        let world = World::get().ok()?;
        let is_counted = world.thread_level == ThreadLevel::Serialized;
        let is_alone = !is_counted || THREADS_INSIDE.fetch_add(1, SeqCst) == 0;
        let inside = if is_counted { Some(Self(())) } else { None };
        let mistake = match world.thread_level {
            ThreadLevel::Single | ThreadLevel::Funneled if !world.is_main_thread() => {
                "a thread other than the main one makes a call"
            }
            ThreadLevel::Serialized if !is_alone => "two threads make calls at once",
            _ => return inside,
        };
        // A session has a level of its own.
        if !dunlin_runtime::has_several_users() {
            report(&format!("{mistake}, but the level is {}", world.thread_level.name()), &[call()]);
        }
        inside
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        THREADS_INSIDE.fetch_sub(1, SeqCst);
    }
}
