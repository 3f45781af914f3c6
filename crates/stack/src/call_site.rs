//! The place in the program that called the library: quick to take now, and put into words later.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::object::{self, Owner};
use crate::{frames, python};

/// More than lie between a Rust program's call and the deepest place in Dunlin that asks for it.
const MOST_FRAMES: usize = 64;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallSite(Repr);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Repr {
    Return(usize),
    /// Where Dunlin is linked statically, only symbols tell which of these return addresses is the program's.
    Stack(Arc<[usize]>),
    Python(Arc<str>),
}

impl CallSite {
    /// In Python it takes the interpreter's lock, so the caller must hold none of Dunlin's.
    pub fn here() -> Self {
        let is_static = object::is_linked_statically();
        let (mut addresses, mut found) = (Vec::new(), None);
        backtrace::trace(|frame| {
            let address = frame.ip().addr();
            if is_static {
                addresses.push(address);
                return addresses.len() < MOST_FRAMES;
            }
            found = Some((address, owner_of(address))).filter(|(_, owner)| *owner != Owner::Dunlin);
            found.is_none()
        });
        Self(match found {
            Some((_, Owner::Mpi4py)) if let Some(line) = python::innermost_line() => {
                Repr::Python(line.into())
            }
            Some((address, _)) => Repr::Return(address),
            None => Repr::Stack(addresses.into()),
        })
    }

    pub(crate) fn is_python(&self) -> bool {
        matches!(self.0, Repr::Python(_))
    }

    /// The function, with its file and line if known. The first use reads debug information.
    pub(crate) fn describe(&self) -> Option<String> {
        match &self.0 {
            Repr::Return(address) => Some(frames::line(*address)),
            Repr::Stack(addresses) => frames::caller(addresses),
            Repr::Python(line) => Some(line.to_string()),
        }
    }
}

impl fmt::Display for CallSite {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.describe().as_deref().unwrap_or("an unknown place"))
    }
}

/// Remembers the loader's answers, since it searches a library's symbols one by one.
fn owner_of(return_address: usize) -> Owner {
    static KNOWN: Mutex<BTreeMap<usize, Owner>> = Mutex::new(BTreeMap::new());
    if let Some(owner) = KNOWN.lock().get(&return_address) {
        return *owner;
    }
    let owner = frames::place_of_call(return_address).owner();
    KNOWN.lock().insert(return_address, owner);
    owner
}
