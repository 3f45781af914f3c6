//! `mpiexec --profile`: where a job's time went, who waited for whom, and what was sent.
//!
//! A binding has a [`Site`] for each call, and opens a [`Span`] of it. The layers below add what they know as
//! [`Event`]s, through the one hook [`observe`]. At the end every rank gives its [`Record`] to rank 0, which makes the [`Report`].
//!
//! Every call and message is counted. Reading the clock takes longer than the quickest calls do, though, so a site
//! that is called very often has only a random sample of its calls timed, each standing for those skipped before it.
//! What could take long is never left to chance: from the moment that a call really waits, or turns out to move much
//! data, it is timed for itself.

mod call;
mod clock;
mod hook;
mod html;
mod phases;
mod record;
mod report;
mod site;
mod tables;
mod tally;
mod text;

pub use call::Span;
pub use hook::{Event, collective, completed, lingering, moving, observe, polled, sent};
pub use phases::{Communicator, Ledger};
pub use record::{Record, is_on, start, stop};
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
