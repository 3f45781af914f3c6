//! Node-shared memory for `MPI_Alloc_mem` and for windows.
//!
//! A new block takes several system calls and fresh pages, and programs allocate in their inner loops. So small
//! allocations are slots of a block, and some freed blocks are kept for the next call.

use std::alloc::Layout;
use std::collections::VecDeque;

use dunlin_runtime::memory::{self, Block, Error};
use dunlin_sys::memory::{headroom, page_size};
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};

use super::{CopyOnFork, Location};

/// Slots are powers of two up to the smallest page, and so aligned to their size.
const LARGEST_SLOT: usize = 4096;
const SLOT_BLOCK: usize = 64 << 10;
/// How many freed blocks are kept, and how many bytes in all if the node has little memory free.
const MOST_SPARES: usize = 32;
const SPARE_BYTES: usize = 32 << 20;
/// Otherwise the spares of all its ranks may take this fraction of what is free.
const SPARE_SHARE: u64 = 16;

static POOL: Mutex<Pool> = Mutex::new(Pool {
    slots: [const { Vec::new() }; _],
    slot_blocks: Vec::new(),
    spares: VecDeque::new(),
    limit: SPARE_BYTES,
});

struct Pool {
    /// The free slots, by the logarithm of their size.
    slots: [Vec<(usize, Location)>; LARGEST_SLOT.ilog2() as usize + 1],
    /// The blocks that are cut into slots. They stay for good.
    slot_blocks: Vec<Block>,
    /// Freed blocks, the oldest first.
    spares: VecDeque<Block>,
    /// How many bytes they may hold.
    limit: usize,
}

/// Memory that the node's other ranks can map. A forked child gets a copy of its own.
pub struct Allocation {
    address: usize,
    location: Location,
    /// `None` only during the drop.
    source: Option<Source>,
}

enum Source {
    /// With its index in [`Pool::slots`].
    Slot(usize),
    Block(CopyOnFork, Block),
}

impl Allocation {
    /// The contents are whatever the memory last held.
    pub fn new(layout: Layout) -> Result<Self, Error> {
        Self::take(layout).map(|(this, _)| this)
    }

    pub fn zeroed(layout: Layout) -> Result<Self, Error> {
        let (this, is_fresh) = Self::take(layout)?;
        if !is_fresh {
            // SAFETY: the allocation is new, and has so many bytes.
            unsafe { this.as_ptr().write_bytes(0, layout.size()) };
        }
        Ok(this)
    }

    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.address)
    }

    pub fn location(&self) -> Location {
        self.location
    }

    /// Whether memory of this layout takes a mapping of its own.
    pub fn needs_mapping(layout: Layout) -> bool {
        layout.size().max(layout.align()) > LARGEST_SLOT
    }

    /// Also tells whether the memory has never been written.
    fn take(layout: Layout) -> Result<(Self, bool), Error> {
        if !Self::needs_mapping(layout) {
            let class = layout.size().max(layout.align()).next_power_of_two().ilog2() as usize;
            let (address, location) = POOL.lock().take_slot(class)?;
            return Ok((Self { address, location, source: Some(Source::Slot(class)) }, false));
        }
        // A block begins at a page.
        let len = (layout.size() + layout.align().saturating_sub(page_size())).next_multiple_of(page_size());
        let mut pool = POOL.lock();
        let spare = pool.take_spare(len);
        let is_fresh = spare.is_none();
        let block = spare.map_or_else(|| pool.new_block(len), Ok)?;
        drop(pool);
        let offset = block.as_ptr().align_offset(layout.align());
        let (address, extent) = (block.as_ptr().expose_provenance() + offset, block.extent());
        // SAFETY: `drop` ends this before the block.
        let source = Some(Source::Block(unsafe { copy_on_fork(&block) }, block));
        Ok((Self { address, location: Location { extent, offset }, source }, is_fresh))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        match self.source.take() {
            Some(Source::Slot(class)) => POOL.lock().slots[class].push((self.address, self.location)),
            Some(Source::Block(copy_on_fork, block)) => {
                drop(copy_on_fork);
                POOL.lock().keep(block);
            }
            None => {}
        }
    }
}

impl Pool {
    fn take_slot(&mut self, class: usize) -> Result<(usize, Location), Error> {
        if self.slots[class].is_empty() {
            let block = self.new_block(SLOT_BLOCK)?;
            let block = self.slot_blocks.push_mut(block);
            // SAFETY: the block stays for good.
            std::mem::forget(unsafe { copy_on_fork(block) });
            let (first, extent) = (block.as_ptr().expose_provenance(), block.extent());
            let offsets = (0..SLOT_BLOCK).step_by(1 << class).rev();
            self.slots[class].extend(offsets.map(|offset| (first + offset, Location { extent, offset })));
        }
        Ok(self.slots[class].pop().expect("a block holds several slots"))
    }

    fn take_spare(&mut self, len: usize) -> Option<Block> {
        let index = self.spares.iter().rposition(|spare| (len..=len + len / 4).contains(&spare.size()))?;
        self.spares.remove(index)
    }

    /// If memory is short, the spares go first.
    fn new_block(&mut self, len: usize) -> Result<Block, Error> {
        match memory::allocate_sparse(len).and_then(|block| block.reserve(0, len).map(|()| block)) {
            Err(_) if !self.spares.is_empty() => {
                self.spares.clear();
                self.new_block(len)
            }
            outcome => outcome,
        }
    }

    /// Keeps a freed block, and lets the oldest go to make room for it. Under `ulimit -f` none is kept, since
    /// another rank may need its range of the node's file.
    fn keep(&mut self, block: Block) {
        let held = |spares: &VecDeque<Block>| spares.iter().map(Block::size).sum::<usize>();
        // Only a long block is worth the time to read what is free.
        if block.size() > SPARE_BYTES / MOST_SPARES && held(&self.spares) + block.size() > self.limit {
            let job = dunlin_runtime::job();
            let share = headroom() / SPARE_SHARE / u64::from(job.nodes.size_of(job.node()));
            self.limit = SPARE_BYTES.max(share as usize);
        }
        if block.size() > self.limit || getrlimit(Resource::Fsize).current.is_some() {
            return;
        }
        self.spares.push_back(block);
        while self.spares.len() > MOST_SPARES || held(&self.spares) > self.limit {
            self.spares.pop_front();
        }
    }
}

/// # Safety
/// The block outlives the result.
unsafe fn copy_on_fork(block: &Block) -> CopyOnFork {
    // SAFETY: the caller's promise, and the pool's blocks have memory behind every page.
    unsafe { CopyOnFork::new(block.as_ptr(), block.size()) }
}
