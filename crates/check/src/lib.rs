//! `mpiexec --check`: finds mistakes in a program's use of MPI, and names the source lines of both sides.
//!
//! A binding describes each [`Call`] before it runs, and adds what it has done afterwards. A mistake is reported and the
//! program goes on. Finding a call's site may take Python's lock, so it is never done under one of this crate's.
//!
//! Under AddressSanitizer, calls are described even without `--check`, so that it can be shown their buffers. Nothing is then
//! reported from here, and nothing is sent.

mod call;
mod channel;
mod claim;
mod clock;
mod collective;
mod memory;
mod message;
mod notice;
mod objects;
mod operator;
mod requests;
mod signature;
mod threads;
mod wildcard;
mod window;

use std::fmt;
use std::sync::{Arc, LazyLock};

use dunlin_stack::CallSite;
use hashbrown::HashMap;
use parking_lot::Mutex;

pub use self::call::{Call, Data};
pub use self::collective::Types;
pub use self::signature::Signature;
pub use self::window::{Assertions, Effect, Remote, Synchronisation};

/// A call, and the place in the program that made it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Origin {
    name: &'static str,
    site: CallSite,
}

impl Origin {
    /// As it is displayed. Debug information is searched once for each origin.
    fn text(&self) -> Arc<str> {
        static KNOWN: LazyLock<Mutex<HashMap<Origin, Arc<str>>>> = LazyLock::new(Mutex::default);
        let describe = || format!("{} in {}", self.name, self.site).into();
        KNOWN.lock().entry(self.clone()).or_insert_with(describe).clone()
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text())
    }
}

/// Reports a mistake, with a line for each call that has a part in it.
fn report(mistake: &str, sides: &[String]) {
    if dunlin_runtime::is_checked() {
        dunlin_runtime::report_mistake(&paragraph(mistake, sides));
    }
}

fn paragraph(heading: &str, lines: &[String]) -> String {
    lines.iter().fold(heading.to_owned(), |text, line| text + "\n    " + line)
}
