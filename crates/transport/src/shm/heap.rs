//! Memory that one rank allocates and any rank of the node can map.

mod gaps;

use std::cell::UnsafeCell;
use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use dunlin_sys::futex;
use dunlin_sys::memory::{Mapping, headroom, page_size};
use rustix::fs::{FallocateFlags, fallocate, fstat};
use rustix::io::{Errno, retry_on_intr};
use rustix::mm::{Advice, madvise};
use rustix::process::{Resource, getrlimit};

use self::gaps::Gaps;
use super::{Error, Node};

/// From this size on, a reservation is checked against the memory that is left.
const CHECKED_SIZE: usize = 4 << 20;

/// Names a block to the other ranks of the node: its range in the node's file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub offset: u64,
    pub len: u64,
}

impl Extent {
    /// Puts memory behind some bytes of the extent, on the caller's NUMA node, and enters it in `mapping`, which maps
    /// the whole extent of `file`.
    ///
    /// Page faults bring the memory, since `fallocate` would hold the file's lock throughout, and the node's ranks
    /// would take turns.
    pub fn populate(self, file: BorrowedFd, mapping: &Mapping, bytes: Range<usize>) -> Result<(), Error> {
        assert!(bytes.end <= mapping.size());
        if bytes.is_empty() {
            return Ok(());
        }
        let start = bytes.start - bytes.start % page_size();
        let (offset, size) = (self.offset + start as u64, bytes.end - start);
        check_room(offset, size)?;
        // The file must reach that far, and unlike `ftruncate` this never shortens it.
        let end = offset + size as u64;
        if !fstat(file).is_ok_and(|stat| stat.st_size as u64 >= end) {
            allocate(file, end - 1, 1)?;
        }
        let address = mapping.as_ptr().wrapping_add(start).cast();
        // SAFETY: the range is mapped, and this advice changes no contents.
        match retry_on_intr(|| unsafe { madvise(address, size, Advice::LinuxPopulateWrite) }) {
            Ok(()) => Ok(()),
            // Kernels before 5.14 lack the advice.
            Err(Errno::INVAL) => allocate(file, offset, size),
            Err(_) => Err(Error::Memory { size, cause: io::ErrorKind::OutOfMemory.into() }),
        }
    }

    fn end(self) -> u64 {
        self.offset + self.len
    }
}

/// Page-aligned shared memory that starts as zeros. Dropping it frees the pages for every rank.
pub struct Block {
    node: Arc<Node>,
    mapping: Mapping,
    extent: Extent,
}

impl Block {
    /// Allocates `len` bytes and reserves the memory behind them, which is mapped as it is touched.
    pub fn new(node: &Arc<Node>, len: usize) -> Result<Self, Error> {
        let block = Self::sparse(node, len)?;
        node.heap.reserve(block.extent.offset, len.max(1))?;
        Ok(block)
    }

    /// Allocates addresses only: [`reserve`](Self::reserve) each part before it is touched.
    pub fn sparse(node: &Arc<Node>, len: usize) -> Result<Self, Error> {
        let rounded = len.max(1).checked_next_multiple_of(page_size()).filter(|&len| len < 1 << 47);
        let len =
            rounded.ok_or_else(|| Error::Memory { size: len, cause: io::ErrorKind::OutOfMemory.into() })?;
        let offset = node.with_gaps(|gaps, top| gaps.take(len as u64, top))?;
        let extent = Extent { offset: node.heap.blocks_start() + offset, len: len as u64 };
        let mapping = node.attach(extent).inspect_err(|_| node.give_back(extent))?;
        node.heap.blocks().insert(mapping.as_ptr().addr(), extent);
        Ok(Self { node: node.clone(), mapping, extent })
    }

    /// [`Extent::populate`] for a part of this block.
    pub fn reserve(&self, offset: usize, len: usize) -> Result<(), Error> {
        self.extent.populate(self.node.file(), &self.mapping, offset..offset + len)
    }

    /// Frees the pages of a range, which reads as zeros afterwards.
    pub fn release(&self, offset: usize, len: usize) {
        assert!(offset + len <= self.size());
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        let start = self.extent.offset + offset as u64;
        retry_on_intr(|| fallocate(&self.node.heap.file, punch, start, len as u64))
            .expect("a memfd takes holes");
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.mapping.as_ptr()
    }

    /// The length, rounded up to whole pages.
    pub fn size(&self) -> usize {
        self.mapping.size()
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // A forked child that runs destructors must not free its parent's memory.
        if std::process::id() == self.node.heap.pid {
            self.release(0, self.size());
            self.node.heap.blocks().remove(&self.as_ptr().addr());
            self.node.give_back(self.extent);
        }
    }
}

impl Node {
    /// Maps a block of any rank of the node.
    pub fn attach(&self, extent: Extent) -> Result<Mapping, Error> {
        let size = extent.len as usize;
        Mapping::new(&self.heap.file, extent.offset, size).map_err(|cause| Error::Memory { size, cause })
    }

    /// The file that extents are ranges of.
    pub fn file(&self) -> BorrowedFd<'_> {
        self.heap.file.as_fd()
    }

    /// The block of this rank that holds a range of addresses, and where in it the range starts.
    pub fn locate(&self, base: *const u8, len: usize) -> Option<(Extent, usize)> {
        let (&start, &extent) = self.heap.blocks().range(..=base.addr()).next_back()?;
        let offset = base.addr() - start;
        (offset.checked_add(len)? <= extent.len as usize).then_some((extent, offset))
    }

    fn give_back(&self, extent: Extent) {
        let range = Extent { offset: extent.offset - self.heap.blocks_start(), ..extent };
        self.with_gaps(|gaps, top| gaps.give_back(range, top)).expect("taking the range mapped the list");
    }

    /// Locks the node's free list and the top of its heap.
    fn with_gaps<R>(&self, visit: impl FnOnce(&mut Gaps, &mut u64) -> R) -> Result<R, Error> {
        let FreeList { lock, gaps } = self.heap.free_list()?;
        // Pairs with the release below.
        while lock.swap(1, Acquire) != 0 {
            futex::wait(lock, 1, Duration::from_secs(1));
        }
        let mut top = self.header().heap_taken.load(Relaxed);
        // SAFETY: the lock keeps every other thread of the node away.
        let result = visit(unsafe { &mut *gaps.get() }, &mut top);
        self.header().heap_taken.store(top, Relaxed);
        lock.store(0, Release);
        futex::wake(lock);
        Ok(result)
    }
}

/// The node's file beyond the channels: a [`FreeList`], and then every rank's blocks.
pub(super) struct Heap {
    file: OwnedFd,
    start: u64,
    pid: u32,
    free_list: OnceLock<Mapping>,
    /// This rank's blocks, by address.
    blocks: Mutex<BTreeMap<usize, Extent>>,
}

#[repr(C)]
struct FreeList {
    lock: AtomicU32,
    gaps: UnsafeCell<Gaps>,
}

impl Heap {
    pub fn new(file: OwnedFd, start: u64) -> Self {
        Self { file, start, pid: std::process::id(), free_list: OnceLock::new(), blocks: Mutex::default() }
    }

    /// Puts memory behind a range of the file, so that a shortage is an error here and not a signal later.
    pub(super) fn reserve(&self, offset: u64, size: usize) -> Result<(), Error> {
        check_room(offset, size)?;
        allocate(self.file.as_fd(), offset, size)
    }

    fn blocks_start(&self) -> u64 {
        self.start + size_of::<FreeList>().next_multiple_of(page_size()) as u64
    }

    fn free_list(&self) -> Result<&FreeList, Error> {
        let mapping = match self.free_list.get() {
            Some(mapping) => mapping,
            None => {
                let size = size_of::<FreeList>();
                self.reserve(self.start, size)?;
                let mapping = Mapping::new(&self.file, self.start, size);
                let mapping = mapping.map_err(|cause| Error::Memory { size, cause })?;
                self.free_list.get_or_init(|| mapping)
            }
        };
        // SAFETY: the mapping is as long as the list, starts on a page, and holds zeros or what a rank stored.
        Ok(unsafe { &*mapping.as_ptr().cast() })
    }

    fn blocks(&self) -> MutexGuard<'_, BTreeMap<usize, Extent>> {
        self.blocks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Refuses what the kernel would answer with a signal: `SIGXFSZ`, or a kill for want of memory.
fn check_room(offset: u64, size: usize) -> Result<(), Error> {
    let refuse = |cause| Err(Error::Memory { size, cause: io::Error::other(cause) });
    if getrlimit(Resource::Fsize).current.is_some_and(|limit| offset + size as u64 > limit) {
        return refuse("the file size limit (ulimit -f) is too low");
    }
    if size >= CHECKED_SIZE && size as u64 > headroom() {
        return refuse("the machine or the cgroup has less memory left");
    }
    Ok(())
}

fn allocate(file: BorrowedFd, offset: u64, size: usize) -> Result<(), Error> {
    retry_on_intr(|| fallocate(file, FallocateFlags::empty(), offset, size as u64))
        .map_err(|cause| Error::Memory { size, cause: cause.into() })
}
