//! The bounded supply of rings that a process has for its teams.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::{Acquire, Release};

use dunlin_runtime::memory::Extent;
use dunlin_runtime::{Peer, failure};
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

    /// Tells the owner that `rank` has finished with the ring.
    pub fn detach(&self, rank: usize) {
        self.get().detached.0[rank / 64].fetch_or(1 << (rank % 64), Release);
    }

    fn get(&self) -> &Ring {
        // SAFETY: the memory is as large as a ring, aligned to a page, and mapped while `self` lives.
        unsafe { self.ring.as_ref() }
    }
}

/// A ring that the others have been told of. If the agreement on it breaks off, they may still believe in the segment,
/// and nobody would know when they have finished. So it is never used again.
pub(super) struct Proposed<'a>(pub &'a Pool, pub Option<Mapped>);

impl Drop for Proposed<'_> {
    fn drop(&mut self) {
        if let Some(ring) = self.1.take() {
            self.0.0.lock().in_use -= 1;
            std::mem::forget(ring);
        }
    }
}

#[derive(Default)]
pub(crate) struct Pool(Mutex<Stock>);

#[derive(Default)]
struct Stock {
    in_use: usize,
    /// Rings of dropped teams, each with the ranks that must detach or die before it is freed.
    retired: Vec<(Mapped, Box<[Peer]>)>,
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

    /// Takes back a ring, and frees it once the `readers` have detached: a slow one may still be reading.
    pub(super) fn retire(&self, ring: Mapped, readers: Box<[Peer]>) {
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
        let is_unused = |(mapped, readers): &mut (Mapped, Box<[Peer]>)| {
            let has_detached =
                |rank: usize| mapped.get().detached.0[rank / 64].load(Acquire) >> (rank % 64) & 1 != 0;
            readers.iter().enumerate().all(|(rank, &peer)| has_detached(rank) || failure::is_known_dead(peer))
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
