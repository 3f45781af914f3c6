//! Stacks with source lines, for Dunlin's reports.
//!
//! A stack is a list of lines such as `solve (heat.c:42)`, innermost first. The frames of Dunlin and its bindings make
//! one line, and those of a Python interpreter give way to the Python program's.

mod call_site;
mod crash;
mod frames;
mod object;
mod python;
mod signal;
mod threads;

pub use call_site::CallSite;
pub use crash::{defer_termination, watch_for_crashes};
pub use threads::of_all_threads;

/// The calling thread's stack. In Python it takes the interpreter's lock, so the caller must hold none of Dunlin's.
pub fn of_this_thread() -> Vec<String> {
    let trace = signal::Trace::new();
    trace.fill(None);
    frames::lines(&trace.addresses(), python::lines())
}

/// The code that called the library: one native frame, or the Python frames from the innermost outward.
pub fn caller() -> Option<String> {
    const MOST_PYTHON_FRAMES: usize = 8;
    let site = CallSite::here();
    if !site.is_python() {
        return site.describe();
    }
    let mut lines = python::lines();
    lines.truncate(MOST_PYTHON_FRAMES);
    Some(lines.join(", from "))
}
