//! `MPI_Alloc_mem` (MPI 5.0, section 9.2). Its memory is shared with the node where that is possible, so that
//! a message from it is copied once and a window on it is reached directly.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ptr::NonNull;

use dunlin_mpi::{Info, Result, error};
use dunlin_rma::memory::Allocation;
use dunlin_runtime::memory;
use dunlin_runtime::network::Cacheable;
use parking_lot::Mutex;

/// The kernel allows a process about 65,000 mappings, and the program needs its share.
const MOST_MAPPINGS: usize = 4096;
/// A cache line, which is more than any type needs.
const LEAST_ALIGNMENT: usize = 64;

static HEAP: Mutex<Heap> = Mutex::new(Heap { live: BTreeMap::new(), mappings: 0 });

struct Heap {
    /// By the address that the program was given.
    live: BTreeMap<usize, Entry>,
    /// How many of those have a mapping of their own.
    mappings: usize,
}

struct Entry {
    cacheable: Cacheable,
    layout: Layout,
    /// `None` for memory of the process's allocator.
    shared: Option<Allocation>,
}

pub fn alloc_mem(size: usize, info: Info) -> Result<usize> {
    let wanted = info.parse::<usize>("mpi_minimum_memory_alignment").filter(|bytes| bytes.is_power_of_two());
    let refusal = || error!(NoMem, "size is {size}: there is not so much memory");
    let layout = Layout::from_size_align(size.max(1), wanted.unwrap_or(0).max(LEAST_ALIGNMENT));
    let layout = layout.map_err(|_| refusal())?;
    let mut heap = HEAP.lock();
    let mappings = heap.mappings + usize::from(Allocation::needs_mapping(layout));
    let may_share = dunlin_runtime::is_running() && memory::is_allowed() && mappings <= MOST_MAPPINGS;
    let shared = may_share.then(|| Allocation::new(layout).ok()).flatten();
    let base = match &shared {
        Some(shared) => {
            heap.mappings = mappings;
            shared.as_ptr()
        }
        // SAFETY: the size is not zero.
        None => NonNull::new(unsafe { alloc::alloc(layout) }).ok_or_else(refusal)?.as_ptr(),
    };
    heap.live.insert(base.addr(), Entry { cacheable: Cacheable::new(base, size), layout, shared });
    Ok(base.expose_provenance())
}

/// Null is accepted, since other libraries give it for no bytes.
pub unsafe fn free_mem(base: *mut u8) -> Result<()> {
    if base.is_null() {
        return Ok(());
    }
    let mut heap = HEAP.lock();
    let Some(Entry { cacheable, layout, shared }) = heap.live.remove(&base.addr()) else {
        return Err(error!(Base, "base is {base:p}: MPI_Alloc_mem did not give that, or it was freed"));
    };
    drop(cacheable);
    match shared {
        Some(_) => heap.mappings -= usize::from(Allocation::needs_mapping(layout)),
        // SAFETY: `alloc_mem` allocated it with this layout, and has just forgotten it.
        None => unsafe { alloc::dealloc(base, layout) },
    }
    Ok(())
}
