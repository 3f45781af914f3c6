//! The parts of the symmetric heap that a network adapter can reach.
//!
//! A registration cannot grow, and others may be using it. So an allocation that no part covers gets a new part, from
//! its start to the end of the heap's memory. Every PE has the same parts.

use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_coll::Team;
use dunlin_engine::{Context, Peer};
use dunlin_rma::{Directory, Memory, Segment, Target};
use dunlin_runtime::memory::is_shared_with;
use parking_lot::RwLock;

use crate::OrFail;

/// The oldest first.
static PARTS: RwLock<Vec<Part>> = RwLock::new(Vec::new());
static HAS_PARTS: AtomicBool = AtomicBool::new(false);

struct Part {
    offsets: Range<usize>,
    directory: Box<Directory>,
}

/// Makes and ends the parts.
pub(crate) struct Registrar {
    key: Context,
    made: u64,
}

impl Registrar {
    /// Collective. `None` if no PE has RDMA.
    pub(crate) fn new(world: &Team, key: Context) -> Option<Self> {
        let others = (world.rank()..world.size()).chain(0..world.rank()).map(|pe| Peer(pe as u32));
        let remote = others.into_iter().find(|&peer| !is_shared_with(peer))?;
        let mut has_rdma = [dunlin_runtime::network::has_rdma(remote).into()];
        world.allreduce("shmem_init", &mut has_rdma, u64::max).or_fail("shmem_init");
        (has_rdma[0] != 0).then_some(Self { key, made: 0 })
    }

    /// Collective. Has a part cover an allocation in a heap that has memory up to `reserved`.
    ///
    /// # Safety
    /// That memory stays until [`trim`](Self::trim) gives it up, or this is dropped.
    pub(crate) unsafe fn cover(
        &mut self,
        routine: &'static str,
        world: &Team,
        heap: *mut u8,
        allocation: Range<usize>,
        reserved: usize,
    ) {
        if PARTS.read().iter().any(|part| part.covers(&allocation)) {
            return;
        }
        let offsets = allocation.start..reserved;
        let memory = Memory {
            base: heap.wrapping_add(offsets.start),
            len: offsets.len(),
            location: None,
            has_direct_atomics: true,
        };
        // SAFETY: the caller's promise.
        let segment = unsafe { Segment::expose(memory, 0) }.ok().map(Segment::with_rdma);
        self.made += 1;
        // Without the part, requests serve as well.
        if let Ok(directory) = Directory::exchange(world, routine, self.key.derive([self.made]), segment) {
            PARTS.write().push(Part { offsets, directory: Box::new(directory) });
            HAS_PARTS.store(true, Relaxed);
        }
    }

    /// Ends the parts above the last allocation, which ends at `top`. Returns the end of the memory that the rest need.
    pub(crate) fn trim(&mut self, top: usize) -> usize {
        let unused: Vec<_> = PARTS.write().extract_if(.., |part| part.offsets.start >= top).collect();
        drop(unused);
        PARTS.read().iter().map(|part| part.offsets.end).max().unwrap_or(0)
    }
}

impl Drop for Registrar {
    fn drop(&mut self) {
        self.trim(0);
    }
}

impl Part {
    fn covers(&self, offsets: &Range<usize>) -> bool {
        self.offsets.start <= offsets.start && offsets.end <= self.offsets.end
    }
}

/// The part of `peer` that covers some offsets of the heap, and where in it they start.
///
/// # Safety
/// The result is used only while those bytes are allocated.
#[inline]
pub(crate) unsafe fn find(peer: Peer, offsets: Range<usize>) -> Option<(&'static Target, usize)> {
    let parts = HAS_PARTS.load(Relaxed).then(|| PARTS.read())?;
    let part = parts.iter().rev().find(|part| part.covers(&offsets))?;
    let (directory, offset) = (&raw const *part.directory, offsets.start - part.offsets.start);
    drop(parts);
    // SAFETY: a part ends only once no allocation lies in it.
    Some((&unsafe { &*directory }.member(peer.index()).target, offset))
}
