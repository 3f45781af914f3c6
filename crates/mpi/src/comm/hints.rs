//! A communicator's info (MPI 5.0, section 7.4.4).

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::{Comm, Info};

/// The assertions that are in force, a bit each. Matching is as fast without them, so they are only kept.
#[derive(Default)]
pub(super) struct Hints(AtomicU8);

const ASSERTIONS: [&str; 5] = [
    "mpi_assert_no_any_tag",
    "mpi_assert_no_any_source",
    "mpi_assert_exact_length",
    "mpi_assert_allow_overtaking",
    "mpi_assert_strict_persistent_collective_ordering",
];

impl Comm {
    pub fn info(&self) -> Info {
        let bits = self.hints.0.load(Relaxed);
        let mut info: Info =
            ASSERTIONS.iter().enumerate().map(|(bit, key)| (key, bits >> bit & 1 != 0)).collect();
        info.set(crate::KINDS_KEY, self.group.memory_kinds());
        info
    }

    pub fn set_info(&self, info: &Info) {
        for (bit, key) in ASSERTIONS.iter().enumerate() {
            match info.flag(key) {
                Some(true) => self.hints.0.fetch_or(1 << bit, Relaxed),
                Some(false) => self.hints.0.fetch_and(!(1 << bit), Relaxed),
                None => continue,
            };
        }
    }
}
