//! The symmetric heap.
//!
//! Each PE sets aside addresses for its share of the node's memory, which costs nothing, and puts memory behind
//! them as the heap grows. So the heap needs no size setting, and is still one range.

use std::ptr;

use dunlin_coll::Team;
use dunlin_engine::Context;
use dunlin_rma::Memory;
use dunlin_rma::memory::{CopyOnFork, Location};
use dunlin_runtime::memory::{self, Block, Extent};
use dunlin_sys::memory::{headroom, page_size};
use parking_lot::MutexGuard;
use rustix::process::{Resource, getrlimit};

use crate::arena::Arena;
use crate::environment::Limit;
use crate::globals::Image;
use crate::registered::Registrar;
use crate::symmetric::Exposure;
use crate::{OrFail, collective, setup};

/// The heap starts at a multiple of this, which is therefore the strictest alignment that it can give.
const MAX_ALIGNMENT: usize = 1 << 26;
/// Memory is taken in multiples of this.
const STEP: usize = 256 << 10;
/// From this much on, growth is checked against the node's memory, and unused memory at the top is given back.
const LARGE: usize = 32 << 20;

pub(crate) struct Heap {
    /// These come first, so that they end before the block does.
    exposure: Exposure,
    registrar: Option<Registrar>,
    copy_on_fork: Option<CopyOnFork>,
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

/// Why the PEs cannot have an allocation.
pub(crate) struct Refusal {
    /// The first PE that objects.
    pub pe: usize,
    /// Known only on those that object.
    pub cause: Option<String>,
}

impl Heap {
    /// Collective. It exposes the program's variables along with the heap.
    pub(crate) fn new(
        world: &Team,
        key: Context,
        limit: Option<Limit>,
        program: Option<&Image>,
        globals: Option<Extent>,
    ) -> Self {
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
        let (base, capacity) = (block.as_ptr().wrapping_add(skip), capacity - capacity % STEP);
        let location = Some(Location { extent: block.extent(), offset: skip });
        let memory = Memory { base, len: capacity, location, has_direct_atomics: true };
        // SAFETY: the exposure ends before the block does.
        let exposure = unsafe { Exposure::new(world, key, memory, program, globals) };
        let (arena, registrar) = (Arena::default(), Registrar::new(world, key.derive([u64::MAX])));
        Self {
            exposure,
            registrar,
            copy_on_fork: None,
            block,
            skip,
            arena,
            limit,
            capacity,
            reserved: 0,
            dirty: 0,
        }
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
    fn make_room(
        &mut self,
        routine: &'static str,
        offset: usize,
        size: usize,
        freed: usize,
    ) -> Result<(), Refusal> {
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
        agree(routine, size, offset, verdict)?;
        if growth > 0 {
            let wanted = end.next_multiple_of(STEP);
            let (start, len) = (self.skip + self.reserved, wanted - self.reserved);
            let outcome = self.block.reserve(start, len).map_err(|error| error.to_string());
            agree(routine, size, offset, outcome).inspect_err(|_| self.block.release(start, len))?;
            self.set_reserved(wanted);
        }
        Ok(())
    }

    /// Every PE removes the same allocations, once none of them has an access to it under way.
    pub(crate) fn remove(&mut self, routine: &str, address: *mut u8) {
        self.arena.remove(self.allocation(routine, address).0);
        self.adjust();
    }

    /// Follows a change of the arena.
    fn adjust(&mut self) {
        let top = self.arena.top();
        // SAFETY: `make_room` has reserved up to the end of every allocation, rounded up.
        unsafe { self.exposure.set_heap_len(top) };
        self.dirty = self.dirty.max(top.next_multiple_of(page_size()));
        if self.reserved - top < 2 * LARGE {
            return;
        }
        let pinned = self.registrar.as_mut().map_or(0, |registrar| registrar.trim(top));
        let kept = top.next_multiple_of(STEP).max(pinned);
        if kept < self.reserved {
            let freed = self.reserved - kept;
            self.set_reserved(kept);
            self.block.release(self.skip + kept, freed);
            self.dirty = self.dirty.min(kept);
        }
    }

    /// The heap's first `len` bytes have memory behind them.
    fn set_reserved(&mut self, len: usize) {
        self.reserved = len;
        self.copy_on_fork = None;
        // SAFETY: reserved pages of the block, which outlives the field.
        self.copy_on_fork = (len > 0).then(|| unsafe { CopyOnFork::new(self.base(), len) });
    }
}

impl Refusal {
    /// The first PE that objects says why.
    fn null(self, routine: &str, size: usize) -> *mut u8 {
        if let Some(cause) = self.cause.filter(|_| self.pe == setup::my_pe() as usize) {
            eprintln!("dunlin: PE {}: {routine} returns NULL for {size} bytes: {cause}", self.pe);
        }
        ptr::null_mut()
    }
}

pub(crate) fn align(alignment: usize, size: usize) -> *mut u8 {
    let routine = if is_alignment(alignment) { "shmem_malloc" } else { "shmem_align" };
    allocate(routine, alignment, size, false).unwrap_or_else(|refusal| refusal.null(routine, size))
}

pub(crate) fn calloc(count: usize, size: usize) -> *mut u8 {
    let size = count.saturating_mul(size);
    allocate("shmem_calloc", 1, size, true).unwrap_or_else(|refusal| refusal.null("shmem_calloc", size))
}

pub(crate) fn free(address: *mut u8) {
    const ROUTINE: &str = "shmem_free";
    if address.is_null() {
        return;
    }
    let _span = dunlin_observer::span!(ROUTINE);
    let mut heap = enter(ROUTINE);
    let (offset, size) = heap.allocation(ROUTINE, address);
    // No PE can fail to free, so this only synchronises and compares the arguments.
    let _ = agree(ROUTINE, size, offset, Ok(()));
    heap.remove(ROUTINE, address);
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
    let _span = dunlin_observer::span!(ROUTINE);
    let mut heap = enter(ROUTINE);
    let (old, old_size) = heap.allocation(ROUTINE, address);
    let offset = if heap.arena.can_resize(old, size) { old } else { heap.arena.find(size, 1) };
    if let Err(refusal) = heap.make_room(ROUTINE, offset, size, old_size) {
        return refusal.null(ROUTINE, size);
    }
    let moved = heap.base().wrapping_add(offset);
    if offset != old {
        // SAFETY: two ranges of the heap that lie apart; only a larger size moves.
        unsafe { dunlin_sys::copy(moved, address, old_size) };
    }
    heap.arena.remove(old);
    finish(ROUTINE, heap, offset, size)
}

pub(crate) fn allocate(
    routine: &'static str,
    alignment: usize,
    size: usize,
    zeroed: bool,
) -> Result<*mut u8, Refusal> {
    if size == 0 {
        return Ok(ptr::null_mut());
    }
    let _span = dunlin_observer::span!("shmem_malloc");
    let mut heap = enter(routine);
    if !is_alignment(alignment) {
        let cause = format!("the alignment {alignment} is not a power of two up to {MAX_ALIGNMENT}");
        agree(routine, size, alignment, Err(cause))?;
    }
    let offset = heap.arena.find(size, alignment);
    heap.make_room(routine, offset, size, 0)?;
    if zeroed {
        // SAFETY: a part of the new allocation. Memory that was never written is zero already.
        unsafe { heap.base().add(offset).write_bytes(0, size.min(heap.dirty.saturating_sub(offset))) };
    }
    Ok(finish(routine, heap, offset, size))
}

fn is_alignment(alignment: usize) -> bool {
    alignment.is_power_of_two() && alignment <= MAX_ALIGNMENT
}

/// Records an allocation, and waits until every PE is ready for accesses to it.
fn finish(routine: &'static str, mut heap: MutexGuard<Heap>, offset: usize, size: usize) -> *mut u8 {
    heap.arena.insert(offset, size);
    heap.adjust();
    let (world, base, reserved) = (&setup::world(routine).all, heap.base(), heap.reserved);
    if let Some(registrar) = &mut heap.registrar {
        // SAFETY: `adjust` keeps what the registrar needs, and the registrar ends before the block.
        unsafe { registrar.cover(routine, &world.coll, base, offset..offset + size, reserved) };
    }
    world.barrier(routine);
    base.wrapping_add(offset)
}

/// Completes this PE's operations, since each of these routines acts as a barrier.
fn enter(routine: &'static str) -> MutexGuard<'static, Heap> {
    collective::quiet(routine);
    setup::world(routine).heap.lock()
}

/// Collective. Checks that all PEs mean the same bytes, and tells whether all are content.
fn agree(
    routine: &'static str,
    size: usize,
    offset: usize,
    verdict: Result<(), String>,
) -> Result<(), Refusal> {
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
    if first == 0 { Ok(()) } else { Err(Refusal { pe: !first as usize, cause: verdict.err() }) }
}

fn pes_on_node() -> usize {
    let job = dunlin_runtime::job();
    job.nodes.size_of(job.node()) as usize
}
