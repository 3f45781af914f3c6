//! Observing a job's calls: for `mpiexec --profile`, for the timeline of [`trace`], and for the checker's [`exchange`].
//!
//! A binding has a [`Site`] for each call, and opens a [`Span`] of it. The layers below add what they know as
//! [`Event`]s, through the one hook [`observe`]. At the end every rank gives its [`Record`] to rank 0, which makes the [`Report`].
//!
//! Every call and message is counted. Reading the clock takes longer than the quickest calls do, though, so a site
//! that is called very often has only a random sample of its calls timed, each standing for those skipped before it.
//! What could take long is never left to chance: from the moment that a call really waits, or turns out to move much
//! data, it is timed for itself.

mod activity;
mod call;
mod call_sites;
mod clock;
pub mod exchange;
mod hook;
mod html;
mod phases;
mod record;
mod report;
mod site;
mod tables;
mod tally;
mod text;
pub mod trace;

pub use call::Span;
pub use hook::{Event, Message, Observer, collective, is_on, lingering, moving, observe, polled, sent};
pub use phases::{Communicator, Ledger};
pub use record::{Copying, Record, so_far, start, stop};
pub use report::Report;
pub use site::Site;

/// The [`Site`] of the call with this name.
#[macro_export]
macro_rules! site {
    ($name:expr) => {{
        static SITE: $crate::Site = $crate::Site::new($name);
        &SITE
    }};
}

/// Records the call with this name until the result is dropped.
#[macro_export]
macro_rules! span {
    ($name:expr) => {
        $crate::site!($name).span()
    };
}
