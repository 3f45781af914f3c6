//! `mpiexec --check`: finds mistakes in a program's use of MPI, and names the source lines of both sides.
//!
//! A binding describes each [`Call`] before it runs, and adds what it has done afterwards. A mistake is reported and the
//! program goes on. Finding a call's site may take Python's lock, so it is never done under one of this crate's.

mod call;
mod claim;
mod memory;
mod message;
mod objects;
mod requests;
mod signature;
mod threads;

use std::fmt;

use dunlin_stack::CallSite;

pub use self::call::{Call, Data};

/// A call, and the place in the program that made it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Origin {
    name: &'static str,
    site: CallSite,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.name, self.site)
    }
}

/// Reports a mistake, with a line for each call that has a part in it.
fn report(mistake: &str, sides: &[String]) {
    dunlin_runtime::report_mistake(
        &sides.iter().fold(mistake.to_owned(), |text, side| text + "\n    " + side),
    );
}
