//! `MPI_Alloc_mem` (MPI 5.0, section 9.2). Its memory is shared with the node where that is possible, so that
//! a message from it is copied once and a window on it is reached directly.
//!
//! A shared block takes several system calls and fresh pages, and programs allocate in their inner loops. So small
//! allocations are slots of a block, and some freed blocks are kept for the next call.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ptr::NonNull;

use dunlin_mpi::{Info, Result, error};
use dunlin_runtime::memory::{self, Block};
use dunlin_runtime::network::Lasting;
use parking_lot::Mutex;

/// Each shared block is a mapping, of which the kernel allows a process about 65,000.
const MOST_BLOCKS: usize = 4096;
/// A cache line, which is more than any type needs.
const LEAST_ALIGNMENT: usize = 64;
/// Slots are powers of two up to the smallest page, and so aligned to their size.
const LARGEST_SLOT: usize = 4096;
const SLOT_BLOCK: usize = 64 << 10;
/// How many freed blocks are kept, and how many bytes in all.
const MOST_SPARES: usize = 32;
const MOST_SPARE_BYTES: usize = 32 << 20;

static HEAP: Mutex<Heap> = Mutex::new(Heap {
    live: BTreeMap::new(),
    slots: [const { Vec::new() }; _],
    spares: VecDeque::new(),
    blocks: 0,
});

struct Heap {
    /// By the address that the program was given.
    live: BTreeMap<usize, (Lasting, Allocation)>,
    /// The addresses of the free slots, by the logarithm of their size. Their blocks stay for good.
    slots: [Vec<usize>; LARGEST_SLOT.ilog2() as usize + 1],
    /// Freed blocks with their lengths, the oldest first.
    spares: VecDeque<(Block, usize)>,
    /// How many blocks there are, whatever their use.
    blocks: usize,
}

enum Allocation {
    /// With its index in [`Heap::slots`].
    Slot(usize),
    Shared(Block, usize),
    Private(Layout),
}

pub fn alloc_mem(size: usize, info: Info) -> Result<usize> {
    let wanted = info.parse::<usize>("mpi_minimum_memory_alignment").filter(|bytes| bytes.is_power_of_two());
    let layout = Layout::from_size_align(size.max(1), wanted.unwrap_or(0).max(LEAST_ALIGNMENT)).ok();
    let mut heap = HEAP.lock();
    let may_share = dunlin_runtime::is_running() && memory::is_allowed();
    let made = layout
        .and_then(|layout| may_share.then(|| heap.shared(layout)).flatten().or_else(|| private(layout)));
    let (address, allocation) =
        made.ok_or_else(|| error!(NoMem, "size is {size}: there is not so much memory"))?;
    heap.live.insert(address, (Lasting::new(std::ptr::without_provenance(address), size), allocation));
    Ok(address)
}

/// Null is accepted, since other libraries give it for no bytes.
pub unsafe fn free_mem(base: *mut u8) -> Result<()> {
    let mut heap = HEAP.lock();
    match heap.live.remove(&base.addr()).map(|(_, allocation)| allocation) {
        Some(Allocation::Slot(class)) => heap.slots[class].push(base.addr()),
        Some(Allocation::Shared(block, len)) => heap.keep(block, len),
        // SAFETY: `private` made it with this layout, and it has just left the books.
        Some(Allocation::Private(layout)) => unsafe { alloc::dealloc(base, layout) },
        None if base.is_null() => {}
        None => {
            return Err(error!(Base, "base is {base:p}: MPI_Alloc_mem did not give that, or it was freed"));
        }
    }
    Ok(())
}

impl Heap {
    fn shared(&mut self, layout: Layout) -> Option<(usize, Allocation)> {
        if layout.pad_to_align().size() <= LARGEST_SLOT {
            return self.slot(layout.pad_to_align().size().next_power_of_two());
        }
        // A block begins at a page.
        let page = rustix::param::page_size();
        let len = (layout.size() + layout.align().saturating_sub(page)).next_multiple_of(page);
        let spare = self.spares.iter().rposition(|(_, spare)| (len..=len + len / 4).contains(spare));
        let (block, len) =
            spare.and_then(|index| self.spares.remove(index)).or_else(|| Some((self.block(len)?, len)))?;
        Some((
            block.as_ptr().expose_provenance().next_multiple_of(layout.align()),
            Allocation::Shared(block, len),
        ))
    }

    fn slot(&mut self, size: usize) -> Option<(usize, Allocation)> {
        let class = size.ilog2() as usize;
        if self.slots[class].is_empty() {
            let first = std::mem::ManuallyDrop::new(self.block(SLOT_BLOCK)?).as_ptr().expose_provenance();
            self.slots[class].extend((first..first + SLOT_BLOCK).step_by(size).rev());
        }
        Some((self.slots[class].pop()?, Allocation::Slot(class)))
    }

    fn block(&mut self, len: usize) -> Option<Block> {
        let block = (self.blocks < MOST_BLOCKS).then(|| memory::allocate(len).ok())??;
        self.blocks += 1;
        Some(block)
    }

    /// Keeps a freed block, and lets the oldest go to make room for it.
    fn keep(&mut self, block: Block, len: usize) {
        if len > MOST_SPARE_BYTES {
            self.blocks -= 1;
            return;
        }
        self.spares.push_back((block, len));
        while self.spares.len() > MOST_SPARES
            || self.spares.iter().map(|(_, len)| len).sum::<usize>() > MOST_SPARE_BYTES
        {
            self.spares.pop_front();
            self.blocks -= 1;
        }
    }
}

fn private(layout: Layout) -> Option<(usize, Allocation)> {
    // SAFETY: the size is not zero.
    let address = NonNull::new(unsafe { alloc::alloc(layout) })?;
    Some((address.as_ptr().expose_provenance(), Allocation::Private(layout)))
}
