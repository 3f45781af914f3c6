//! The communicators, datatypes, windows and files that the program has yet to free.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use dunlin_mpi::ObjectKind;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::{Origin, report};

/// An object's kind, and the binding's id for it.
pub(crate) type Key = (ObjectKind, u32);

static OBJECTS: LazyLock<Mutex<HashMap<Key, Origin>>> = LazyLock::new(Mutex::default);

pub(crate) fn insert(key: Key, origin: Origin) {
    OBJECTS.lock().insert(key, origin);
}

pub(crate) fn remove(key: Key) -> Option<Origin> {
    OBJECTS.lock().remove(&key)
}

pub(crate) fn report_leftovers() {
    let objects = std::mem::take(&mut *OBJECTS.lock());
    let describe = |((kind, _), origin): (Key, Origin)| {
        (format!("a {kind} was never {}", if kind == ObjectKind::File { "closed" } else { "freed" }), origin)
    };
    for (mistake, origin) in objects.into_iter().map(describe).collect::<BTreeSet<_>>() {
        report(&mistake, &[format!("made by {origin}")]);
    }
}
