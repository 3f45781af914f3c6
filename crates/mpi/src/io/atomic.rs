//! Atomic mode (MPI 5.0, section 14.6.1): an access excludes the group's conflicting ones.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Direction;
use super::storage::Storage;
use crate::win::{LockType, Win};
use crate::{Comm, Info, Result};

pub(super) enum AtomicLock {
    /// On a local file system: the kernel's lock on the bytes accessed.
    Range,
    /// On any other, whose locks may hold only within a host: one lock for the file, which is a window's at rank 0.
    /// The threads of a rank take turns at it.
    Window(Mutex<Arc<Win>>),
}

impl AtomicLock {
    /// Collective.
    pub fn new(comm: &Comm, is_local: bool) -> Result<Self> {
        if is_local {
            return Ok(Self::Range);
        }
        Win::allocate(0, 1, &Info::new(), comm).map(|window| Self::Window(Mutex::new(window)))
    }

    /// Collective.
    pub fn free(&self) -> Result<()> {
        match self {
            Self::Range => Ok(()),
            Self::Window(window) => window.lock().free(),
        }
    }

    /// Whether taking the lock communicates, which only the program's threads may do.
    pub fn communicates(&self) -> bool {
        matches!(self, Self::Window(_))
    }

    /// Runs an access to `span` under the lock.
    pub fn holding<T>(
        &self,
        storage: &Storage,
        direction: Direction,
        span: Range<usize>,
        access: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let is_write = direction == Direction::Write;
        let Self::Window(window) = self else { return storage.locked(span, is_write, access) };
        let window = window.lock();
        window.lock(if is_write { LockType::Exclusive } else { LockType::Shared }, 0, true)?;
        let outcome = access();
        window.unlock(0).and(outcome)
    }
}
