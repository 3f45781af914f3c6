//! The symmetric heap.
//!
//! Each PE sets aside addresses for its share of the node's memory, which costs nothing, and puts memory behind
//! them as the heap grows. So the heap needs no size setting, and is still one range.

use std::ptr;

use dunlin_coll::Team;
use dunlin_runtime::memory::{self, Block, Extent};
use dunlin_sys::memory::{headroom, page_size};
use parking_lot::MutexGuard;
use rustix::process::{Resource, getrlimit};

use crate::arena::Arena;
use crate::environment::Limit;
use crate::symmetric::Exposure;
use crate::{OrFail, collective, setup};

/// The heap starts at a multiple of this, which is therefore the strictest alignment that it can give.
const MAX_ALIGNMENT: usize = 1 << 26;
/// Memory is taken in multiples of this.
const STEP: usize = 256 << 10;
/// From this much on, growth is checked against the node's memory, and unused memory at the top is given back.
const LARGE: usize = 32 << 20;

pub(crate) struct Heap {
    /// First, so that it ends before the block does.
    exposure: Exposure,
    block: Block,
    /// Where the heap starts in the block.
    skip: usize,
    arena: Arena,
    limit: Option<Limit>,
    /// How many bytes the heap has addresses for, has memory for, and may have written.
    capacity: usize,
    reserved: usize,
    dirty: usize,
}

impl Heap {
    /// Collective. It exposes the program's variables along with the heap.
    pub(crate) fn new(world: &Team, limit: Option<Limit>, globals: Option<Extent>) -> Self {
        let machine = rustix::system::sysinfo();
        let memory = (machine.totalram + machine.totalswap) * u64::from(machine.mem_unit);
        // Every PE of the node maps every heap, and they all lie in one file.
        let allowed =
            [Resource::As, Resource::Fsize].into_iter().filter_map(|resource| getrlimit(resource).current);
        let mut capacity = allowed.map(|limit| limit / 2).fold(memory, u64::min) as usize / pes_on_node();
        let block = loop {
            match memory::allocate_sparse(capacity + MAX_ALIGNMENT) {
                Err(_) if capacity > STEP => capacity /= 2,
                block => break block.or_fail("shmem_init"),
            }
        };
        let skip = block.as_ptr().align_offset(MAX_ALIGNMENT);
        let exposure = Exposure::new(world, block.as_ptr().wrapping_add(skip), block.extent(), skip, globals);
        let capacity = capacity - capacity % STEP;
        Self { exposure, block, skip, arena: Arena::default(), limit, capacity, reserved: 0, dirty: 0 }
    }

    fn base(&self) -> *mut u8 {
        self.block.as_ptr().wrapping_add(self.skip)
    }

    /// The offset and size of the allocation at `address`.
    fn allocation(&self, routine: &str, address: *mut u8) -> (usize, usize) {
        let offset = address.addr().wrapping_sub(self.base().addr());
        let size = self.arena.size_at(offset);
        (
            offset,
            size.unwrap_or_else(|| fail!(routine, "{address:p} is not an allocation of the symmetric heap")),
        )
    }

    /// Collective. Makes sure that every PE can have `size` bytes at `offset`, in the place of `freed` others.
    /// If one cannot, all return false and the first of them says why.
    fn make_room(&mut self, routine: &'static str, offset: usize, size: usize, freed: usize) -> bool {
        let end = offset.saturating_add(size);
        let growth = end.saturating_sub(self.reserved);
        let verdict = match &self.limit {
            Some(limit) if (self.arena.used() - freed).saturating_add(size) > limit.bytes => Err(format!(
                "{} bytes are in use, and {} allows {}",
                self.arena.used(),
                limit.setting,
                limit.bytes
            )),
            _ if end > self.capacity => {
                Err(format!("a PE's share of the node's memory is {} bytes", self.capacity))
            }
            // All look before any takes, or each would count on the same free memory.
            _ if growth >= LARGE && (growth * pes_on_node()) as u64 > headroom() => {
                Err(format!("the node or the cgroup has not enough memory left for {} PEs", pes_on_node()))
            }
            _ => Ok(()),
        };
        if !agree(routine, size, offset, verdict) {
            return false;
        }
        if growth == 0 {
            return true;
        }
        let wanted = end.next_multiple_of(STEP);
        let outcome = self.block.reserve(self.skip + self.reserved, wanted - self.reserved);
        if !agree(routine, size, offset, outcome.map_err(|error| error.to_string())) {
            self.block.release(self.skip + self.reserved, wanted - self.reserved);
            return false;
        }
        self.reserved = wanted;
        true
    }

    /// Follows a change of the arena.
    fn adjust(&mut self) {
        let top = self.arena.top();
        // SAFETY: `make_room` has reserved up to the end of every allocation, rounded up.
        unsafe { self.exposure.set_heap_len(top) };
        self.dirty = self.dirty.max(top.next_multiple_of(page_size()));
        if self.reserved - top >= 2 * LARGE {
            let kept = top.next_multiple_of(STEP);
            self.block.release(self.skip + kept, self.reserved - kept);
            (self.reserved, self.dirty) = (kept, kept);
        }
    }
}

pub(crate) fn align(alignment: usize, size: usize) -> *mut u8 {
    allocate("shmem_malloc", alignment, size, false)
}

pub(crate) fn calloc(count: usize, size: usize) -> *mut u8 {
    allocate("shmem_calloc", 1, count.saturating_mul(size), true)
}

pub(crate) fn free(address: *mut u8) {
    const ROUTINE: &str = "shmem_free";
    if address.is_null() {
        return;
    }
    let _span = dunlin_profile::span!(ROUTINE);
    let mut heap = enter(ROUTINE);
    let (offset, size) = heap.allocation(ROUTINE, address);
    agree(ROUTINE, size, offset, Ok(()));
    heap.arena.remove(offset);
    heap.adjust();
}

pub(crate) fn realloc(address: *mut u8, size: usize) -> *mut u8 {
    const ROUTINE: &str = "shmem_realloc";
    if address.is_null() {
        return align(1, size);
    }
    if size == 0 {
        free(address);
        return ptr::null_mut();
    }
    let _span = dunlin_profile::span!(ROUTINE);
    let mut heap = enter(ROUTINE);
    let (old, old_size) = heap.allocation(ROUTINE, address);
    let offset = if heap.arena.can_resize(old, size) { old } else { heap.arena.find(size, 1) };
    if !heap.make_room(ROUTINE, offset, size, old_size) {
        return ptr::null_mut();
    }
    let moved = heap.base().wrapping_add(offset);
    if offset != old {
        // SAFETY: two ranges of the heap that lie apart; only a larger size moves.
        unsafe { dunlin_sys::copy(moved, address, old_size) };
    }
    heap.arena.remove(old);
    finish(ROUTINE, heap, offset, size)
}

fn allocate(routine: &'static str, alignment: usize, size: usize, zeroed: bool) -> *mut u8 {
    if size == 0 {
        return ptr::null_mut();
    }
    let _span = dunlin_profile::span!("shmem_malloc");
    let mut heap = enter(routine);
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        let cause = format!("the alignment {alignment} is not a power of two up to {MAX_ALIGNMENT}");
        agree("shmem_align", size, alignment, Err(cause));
        return ptr::null_mut();
    }
    let offset = heap.arena.find(size, alignment);
    if !heap.make_room(routine, offset, size, 0) {
        return ptr::null_mut();
    }
    if zeroed {
        // SAFETY: a part of the new allocation. Memory that was never written is zero already.
        unsafe { heap.base().add(offset).write_bytes(0, size.min(heap.dirty.saturating_sub(offset))) };
    }
    finish(routine, heap, offset, size)
}

/// Records an allocation, and waits until every PE is ready for accesses to it.
fn finish(routine: &'static str, mut heap: MutexGuard<Heap>, offset: usize, size: usize) -> *mut u8 {
    heap.arena.insert(offset, size);
    heap.adjust();
    setup::world(routine).all.barrier(routine);
    heap.base().wrapping_add(offset)
}

/// Completes this PE's operations, since each of these routines acts as a barrier.
fn enter(routine: &'static str) -> MutexGuard<'static, Heap> {
    collective::quiet(routine);
    setup::world(routine).heap.lock()
}

/// Collective. Checks that all PEs mean the same bytes, and tells whether all are content.
fn agree(routine: &'static str, size: usize, offset: usize, verdict: Result<(), String>) -> bool {
    let (world, size, offset) = (&setup::world(routine).all, size as u64, offset as u64);
    let objector = if verdict.is_ok() { 0 } else { !(world.rank() as u64) };
    let mut words = [size, !size, offset, !offset, objector];
    world.coll.allreduce(routine, &mut words, u64::max).or_fail(routine);
    let [largest, smallest, highest, lowest, first] = [words[0], !words[1], words[2], !words[3], words[4]];
    if smallest != largest {
        fail!(
            routine,
            "all PEs must pass the same arguments, but their sizes range from {smallest} to {largest} bytes"
        );
    }
    if lowest != highest {
        fail!(routine, "all PEs must pass the same arguments, but their addresses or alignments differ");
    }
    if let Err(cause) = verdict
        && first == objector
    {
        eprintln!("dunlin: PE {}: {routine} returns NULL for {size} bytes: {cause}", world.rank());
    }
    first == 0
}

fn pes_on_node() -> usize {
    let job = dunlin_runtime::job();
    job.nodes.size_of(job.node()) as usize
}
