//! What communicators, datatypes, windows, files and sessions have in common.

use std::fmt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use parking_lot::Mutex;

use crate::attr::Attribute;
use crate::errhandler::Recipient;
use crate::{Errhandler, Result};

/// An object's name, error handler and cached attributes, and the number under which a binding knows it.
///
/// Whoever frees an object calls [`delete_attrs`](Self::delete_attrs) first: dropping runs no callback.
pub struct Identity {
    kind: ObjectKind,
    alias: AliasCell,
    name: Mutex<String>,
    errhandler: Mutex<Errhandler>,
    /// In the order in which they were set.
    pub(crate) attributes: Mutex<Vec<Attribute>>,
}

impl Identity {
    pub const fn new(kind: ObjectKind, errhandler: Errhandler) -> Self {
        Self {
            kind,
            alias: AliasCell::new(),
            name: Mutex::new(String::new()),
            errhandler: Mutex::new(errhandler),
            attributes: Mutex::new(Vec::new()),
        }
    }

    pub fn kind(&self) -> ObjectKind {
        self.kind
    }

    pub fn alias(&self) -> Alias {
        self.alias.get()
    }

    pub fn set_alias(&self, alias: Alias) {
        self.alias.set(alias);
    }

    pub fn name(&self) -> String {
        self.name.lock().clone()
    }

    /// Trailing spaces are no part of a name (section 7.8).
    pub fn set_name(&self, name: &str) {
        name.trim_end_matches(' ').clone_into(&mut self.name.lock());
    }

    pub fn errhandler(&self) -> Errhandler {
        self.errhandler.lock().clone()
    }

    pub fn set_errhandler(&self, handler: Errhandler) -> Result<()> {
        ensure!(handler.suits(self.kind), Errhandler, "the error handler was not made for a {}", self.kind);
        // Dropping the old handler may run a destructor of the user's, so the lock is released first.
        let old = std::mem::replace(&mut *self.errhandler.lock(), handler);
        drop(old);
        Ok(())
    }

    pub(crate) fn recipient(&self) -> Recipient {
        Recipient { handler: self.errhandler(), object: self.alias() }
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ObjectKind {
    Comm,
    Datatype,
    Win,
    File,
    Session,
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Comm => "communicator",
            Self::Datatype => "datatype",
            Self::Win => "window",
            Self::File => "file",
            Self::Session => "session",
        })
    }
}

/// The number that a binding gave an object, or 0. Callbacks get it, to make the handle that users know.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Alias(pub u32);

#[derive(Debug, Default)]
pub struct AliasCell(AtomicU32);

impl AliasCell {
    pub const fn new() -> Self {
        Self(AtomicU32::new(0))
    }

    pub fn get(&self) -> Alias {
        Alias(self.0.load(Relaxed))
    }

    pub fn set(&self, alias: Alias) {
        self.0.store(alias.0, Relaxed);
    }
}
