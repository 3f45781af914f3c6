//! Allocations of the symmetric heap for a language with destructors.
//!
//! A destructor must not wait for other PEs, which may drop their arrays in another order or be unwinding. So dropping
//! an array only marks it, and the next collective call here frees those that every PE has marked.

use std::collections::BTreeMap;
use std::ptr::NonNull;

use dunlin_rma::{Atomic, Word};
use parking_lot::Mutex;

use crate::access::{self, Completion::Blocking};
use crate::context::{self, DEFAULT};
use crate::{OrFail, atomic, heap, setup};

const ROUTINE: &str = "Symmetric::new";

/// Whether this PE has dropped each array, by its address. Their order is the same on every PE.
static DROPPED: Mutex<BTreeMap<usize, bool>> = Mutex::new(BTreeMap::new());

/// Zeroed bytes at the same place in every PE's heap, starting on a cache line.
///
/// The caller checks offsets and PEs; those that lie outside the heap or the job end the job.
pub struct Array(NonNull<u8>);

// SAFETY: the heap belongs to no thread.
unsafe impl Send for Array {}

/// Why there is no array. Every PE gets one.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Setting(String),
    #[error("every rank must ask for the same size, but they ask for {0} to {1} bytes")]
    Unequal(u64, u64),
    #[error("no room for a symmetric array of {bytes} bytes on rank {pe}{}", cause.as_ref().map_or(String::new(), |cause| format!(": {cause}")))]
    NoRoom { bytes: usize, pe: usize, cause: Option<String> },
}

impl Array {
    /// Collective over a job whose runtime is running. Only one thread at a time may call this or [`reclaim`].
    pub fn new(bytes: usize) -> Result<Self, Error> {
        let mut sizes = [bytes as u64, !bytes as u64];
        let world = setup::start_heap().map_err(Error::Setting)?;
        reclaim();
        world.all.coll.allreduce(ROUTINE, &mut sizes, u64::max).or_fail(ROUTINE);
        if sizes[0] != !sizes[1] {
            return Err(Error::Unequal(!sizes[1], sizes[0]));
        }
        let base = heap::allocate(ROUTINE, 1, bytes.max(1), true)
            .map_err(|heap::Refusal { pe, cause }| Error::NoRoom { bytes, pe, cause })?;
        DROPPED.lock().insert(base.expose_provenance(), false);
        Ok(Self(NonNull::new(base).expect("a size above 0 has an address")))
    }

    /// The address of a byte on this PE.
    #[inline(always)]
    pub fn at(&self, offset: usize) -> *mut u8 {
        self.0.as_ptr().wrapping_add(offset)
    }

    #[inline(always)]
    pub fn put(&self, offset: usize, data: &[u8], pe: i32) {
        let (dest, source) = (self.at(offset), data.as_ptr().cast_mut());
        // SAFETY: a blocking put only reads the slice, and checks the symmetric side.
        unsafe {
            match data.len() {
                8 => access::p(DEFAULT, dest, source.cast::<u64>().read_unaligned(), pe),
                4 => access::p(DEFAULT, dest, source.cast::<u32>().read_unaligned(), pe),
                len => access::put::<1>(Blocking, DEFAULT, dest, source, len, pe),
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, offset: usize, room: &mut [u8], pe: i32) {
        let (dest, source) = (room.as_mut_ptr(), self.at(offset));
        // SAFETY: a blocking get only writes the slice, and checks the symmetric side.
        unsafe {
            match room.len() {
                8 => dest.cast::<u64>().write_unaligned(access::g(DEFAULT, source, pe)),
                4 => dest.cast::<u32>().write_unaligned(access::g(DEFAULT, source, pe)),
                len => access::get::<1>(Blocking, DEFAULT, dest, source, len, pe),
            }
        }
    }

    /// Starts an atomic operation.
    #[inline(always)]
    pub fn apply<W: Word>(&self, atomic: Atomic, offset: usize, value: W, pe: i32) {
        // SAFETY: the routine checks the symmetric word.
        unsafe { atomic::apply(atomic, DEFAULT, self.at(offset), value, pe) }
    }

    /// Performs an atomic operation, and returns the word's earlier value.
    #[inline(always)]
    pub fn fetch<W: Word>(&self, atomic: Atomic, offset: usize, value: W, pe: i32) -> W {
        // SAFETY: the routine checks the symmetric word.
        unsafe { atomic::fetch(atomic, DEFAULT, self.at(offset), value, pe) }
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        DROPPED.lock().insert(self.0.addr().get(), true);
    }
}

/// Collective, once there has been an array. Frees those that every PE has dropped.
pub fn reclaim() {
    let world = setup::world(ROUTINE);
    let arrays: Vec<_> = DROPPED.lock().iter().map(|(&address, &is_dropped)| (address, is_dropped)).collect();
    let mut dropped = vec![0; arrays.len().div_ceil(64)];
    for (index, &(_, is_dropped)) in arrays.iter().enumerate() {
        dropped[index / 64] |= u64::from(is_dropped) << (index % 64);
    }
    quiet();
    world.all.coll.allreduce(ROUTINE, &mut dropped, |ours, theirs| ours & theirs).or_fail(ROUTINE);
    for (index, (address, _)) in arrays.into_iter().enumerate() {
        if dropped[index / 64] >> (index % 64) & 1 == 1 {
            DROPPED.lock().remove(&address);
            world.heap.lock().remove(ROUTINE, std::ptr::with_exposed_provenance_mut(address));
        }
    }
}

/// `shmem_fence`.
#[inline]
pub fn fence() {
    // SAFETY: the default context.
    unsafe { context::fence(DEFAULT) }
}

/// `shmem_quiet`.
#[inline]
pub fn quiet() {
    // SAFETY: the default context.
    unsafe { context::quiet(DEFAULT) }
}
