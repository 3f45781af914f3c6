//! Mappings of other ranks' blocks. Segments in one block share a mapping, and the latest mappings outlast their
//! segments, since a program that makes windows in a loop gets the same blocks again.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock, Weak};

use dunlin_runtime::memory::{self, Extent, Mapping};
use hashbrown::HashMap;
use parking_lot::Mutex;

/// How many mappings are kept, and how many bytes of addresses in all.
const KEPT: usize = 256;
const KEPT_BYTES: usize = 128 << 20;

static MAPPINGS: LazyLock<Mutex<Mappings>> = LazyLock::new(Mutex::default);

#[derive(Default)]
struct Mappings {
    all: HashMap<Extent, Weak<Mapping>>,
    /// The oldest first.
    kept: VecDeque<Arc<Mapping>>,
    kept_bytes: usize,
}

/// `None` if the process has no room for another mapping.
pub(crate) fn attach(extent: Extent) -> Option<Arc<Mapping>> {
    let mut mappings = MAPPINGS.lock();
    if let Some(mapping) = mappings.all.get(&extent).and_then(Weak::upgrade) {
        return Some(mapping);
    }
    let mapping = Arc::new(memory::attach(extent).ok()?);
    if mappings.all.len() == mappings.all.capacity() {
        mappings.all.retain(|_, mapping| mapping.strong_count() > 0);
    }
    mappings.all.insert(extent, Arc::downgrade(&mapping));
    if mapping.size() <= KEPT_BYTES {
        mappings.kept_bytes += mapping.size();
        mappings.kept.push_back(mapping.clone());
    }
    while mappings.kept.len() > KEPT || mappings.kept_bytes > KEPT_BYTES {
        mappings.kept_bytes -= mappings.kept.pop_front().map_or(0, |oldest| oldest.size());
    }
    Some(mapping)
}
