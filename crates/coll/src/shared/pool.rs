//! The bounded supply of rings that a process has for its teams.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use dunlin_runtime::memory::Extent;
use hashbrown::HashMap;
use parking_lot::Mutex;

use super::ring::Ring;

/// Getting and mapping a ring takes as long as a thousand short collectives. So a rank keeps this many of its own
/// for later teams, and keeps this many of others' mapped.
const SPARE_RINGS: usize = 2;
const SPARE_MAPPINGS: usize = 512;

/// Shared memory, which stays mapped until this is dropped.
///
/// # Safety
/// It starts at a page, has the length that was asked for, and is zeros at first.
pub(crate) unsafe trait Memory {
    fn start(&self) -> *mut u8;
}

/// A ring, and what keeps it mapped.
pub(super) struct Mapped {
    pub ring: NonNull<Ring>,
    pub extent: Extent,
    _memory: Box<dyn Memory>,
}

// SAFETY: the ring is shared with other processes anyway; its flags order all access to its data.
unsafe impl Send for Mapped {}

impl Mapped {
    fn new(memory: Box<dyn Memory>, extent: Extent) -> Option<Self> {
        Some(Self { ring: NonNull::new(memory.start().cast())?, extent, _memory: memory })
    }

    /// Tells the owner that this rank has finished with the ring.
    pub fn detach(&self) {
        self.get().detached.0.fetch_add(1, Release);
    }

    fn get(&self) -> &Ring {
        // SAFETY: the memory is as large as a ring, aligned to a page, and mapped while `self` lives.
        unsafe { self.ring.as_ref() }
    }
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    in_use: usize,
    /// Rings of dropped teams, each with the number of ranks that must detach before it is freed.
    retired: Vec<(Mapped, usize)>,
    spare: Vec<Mapped>,
    /// Other ranks' rings that no team here uses.
    mappings: HashMap<Extent, Mapped>,
}

impl Pool {
    /// An empty ring, unless `limit` are in use or memory is short.
    pub(super) fn take(
        &self,
        limit: usize,
        allocate: impl FnOnce(usize) -> Option<(Box<dyn Memory>, Extent)>,
    ) -> Option<Mapped> {
        let spare = {
            let mut stock = self.0.lock();
            stock.sweep();
            if stock.in_use >= limit {
                return None;
            }
            stock.spare.pop()
        };
        let fresh = || allocate(size_of::<Ring>()).and_then(|(memory, extent)| Mapped::new(memory, extent));
        spare.or_else(fresh).inspect(|_| self.0.lock().in_use += 1)
    }

    /// Takes back a ring, and frees it once `readers` ranks have detached: a slow one may still be reading.
    pub(super) fn retire(&self, ring: Mapped, readers: usize) {
        let mut stock = self.0.lock();
        stock.retired.push((ring, readers));
        stock.sweep();
    }

    /// Another rank's ring.
    pub(super) fn map(
        &self,
        extent: Extent,
        attach: impl FnOnce() -> Option<Box<dyn Memory>>,
    ) -> Option<Mapped> {
        let kept = self.0.lock().mappings.remove(&extent);
        kept.or_else(|| Mapped::new(attach()?, extent))
    }

    /// Takes back other ranks' rings, from which this one has detached.
    pub(super) fn unmap(&self, rings: Vec<Mapped>) {
        let mappings = &mut self.0.lock().mappings;
        if mappings.len() + rings.len() > SPARE_MAPPINGS {
            mappings.clear();
        }
        mappings.extend(rings.into_iter().map(|ring| (ring.extent, ring)));
    }
}

impl Stock {
    fn sweep(&mut self) {
        // Acquires the reads that `detach` released.
        let is_unused = |(mapped, readers): &mut (Mapped, usize)| {
            mapped.get().detached.0.load(Acquire) >= *readers as u64
        };
        for (mapped, _) in self.retired.extract_if(.., is_unused) {
            self.in_use -= 1;
            if self.spare.len() < SPARE_RINGS {
                // SAFETY: every rank has detached.
                unsafe { Ring::clear(mapped.ring.as_ptr()) };
                self.spare.push(mapped);
            }
        }
    }
}
