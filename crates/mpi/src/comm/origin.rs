//! Where a program has made its communicators, for reports.

use std::time::{Duration, Instant};

use dunlin_stack::CallSite;
use parking_lot::Mutex;

use super::Comm;

/// Finding a call's site can take longer than making a communicator. So after this many, it is done once in `INTERVAL`.
const ALWAYS_FOUND: u32 = 256;
const INTERVAL: Duration = Duration::from_millis(1);

impl Comm {
    /// Remembers that the program's current `call` has made this communicator. In Python it takes the interpreter's lock,
    /// so the caller must hold none of Dunlin's.
    pub fn note_origin(&self, call: &'static str) {
        static FOUND: Mutex<(u32, Option<Instant>)> = Mutex::new((0, None));
        let (mut found, now) = (FOUND.lock(), Instant::now());
        if found.0 < ALWAYS_FOUND || found.1.is_none_or(|last| now - last >= INTERVAL) {
            *found = (found.0.saturating_add(1), Some(now));
            drop(found);
            let _ = self.origin.set((call, CallSite::here()));
        }
    }

    /// Adds its origin to each communicator that `text` shows without a name. This reads debug information, and so is left
    /// until a report is printed.
    pub(crate) fn explain(text: &str) -> String {
        Self::all().iter().fold(text.into(), |text, comm| match (comm.origin.get(), comm.to_string()) {
            (Some((call, site)), shown) if comm.identity.name().is_empty() && text.contains(&shown) => {
                text.replace(&shown, &format!("{shown} [made by {call} in {site}]"))
            }
            _ => text,
        })
    }
}
