//! Making windows (section 12.2).

use std::alloc::Layout;
use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use dunlin_rma::memory::{Allocation, Location};
use dunlin_rma::{Context, Delivery, Directory, ExchangeError, Memory, Segment};
use dunlin_runtime::memory::{self, Block, Mapping};
use dunlin_sys::memory::{headroom, page_size};
use parking_lot::Mutex;

use super::{Flavor, Habits, Win};
use crate::{Comm, Errhandler, Error, Identity, Info, ObjectKind, Result};

/// The standard's hints and their defaults. None would let us do less than we do, so they are only kept.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];
/// Open MPI's key for a window whose accumulations are of single elements.
const SINGLE_ATOMICS: &str = "acc_single_intrinsic";
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

/// From this size on, a shared window is checked as a whole against the memory that is left.
const CHECKED_SIZE: usize = 4 << 20;

/// This rank's part of a new window.
struct Local {
    memory: Memory,
    backing: Backing,
}

/// What keeps this rank's part in place.
#[expect(dead_code, reason = "each is only dropped")]
enum Backing {
    Nothing,
    Allocation(Allocation),
    /// A shared window's own block: all of a contiguous one, on rank 0.
    Block(Block),
    /// Rank 0's block, on the other ranks.
    Mapping(Mapping),
}

impl Win {
    /// A window on the caller's memory. If that came from `MPI_Alloc_mem`, the node's other ranks map it.
    ///
    /// # Safety
    /// The memory stays valid until the window is freed or dropped.
    pub unsafe fn create(
        base: *mut u8,
        size: usize,
        disp_unit: usize,
        info: &Info,
        comm: &Comm,
        habits: Option<Habits>,
    ) -> Result<Arc<Self>> {
        Self::new(Flavor::Create, disp_unit, info, comm, |_| {
            if size > 0 && base.is_null() {
                ensure!(
                    habits == Some(Habits::OpenMpi),
                    Base,
                    "the base is a null pointer, yet the size is {size}"
                );
                crate::tolerate("making a window on MPI_BOTTOM");
            }
            Ok(Local::new(
                base,
                size,
                Location::of(base, size).filter(|_| !dunlin_rma::may_end_abruptly()),
                Backing::Nothing,
            ))
        })
    }

    pub fn allocate(size: usize, disp_unit: usize, info: &Info, comm: &Comm) -> Result<Arc<Self>> {
        Self::new(Flavor::Allocate, disp_unit, info, comm, |_| Local::allocate(size, info))
    }

    /// The parts lie side by side in rank order, unless every rank's hints allow otherwise.
    pub fn allocate_shared(size: usize, disp_unit: usize, info: &Info, comm: &Comm) -> Result<Arc<Self>> {
        let mut is_apart = false;
        let win = Self::new(Flavor::Shared, disp_unit, info, comm, |comm| {
            let stranger = comm.peers().iter().position(|peer| !memory::is_on_node(peer));
            if let Some(rank) = stranger {
                return Err(error!(RmaShared, "rank {rank} shares no memory with rank {}", comm.rank()));
            }
            let mut wishes =
                vec![[size as u64, u64::from(info.flag(NONCONTIGUOUS) == Some(true))]; comm.size()];
            let mine = wishes[0];
            comm.team().allgather(
                Flavor::Shared.call(),
                bytemuck::bytes_of(&mine),
                bytemuck::cast_slice_mut(&mut wishes),
            )?;
            is_apart = wishes.iter().all(|[_, apart]| *apart != 0);
            let sum = |wishes: &[[u64; 2]]| {
                wishes.iter().fold(0usize, |sum, [size, _]| sum.saturating_add(*size as usize))
            };
            match is_apart {
                true => Local::apart(size, info),
                false => Local::share(size, sum(&wishes[..comm.rank()]), sum(&wishes), info, comm),
            }
        })?;
        win.hints.lock().set(NONCONTIGUOUS, is_apart);
        Ok(win)
    }

    pub fn create_dynamic(info: &Info, comm: &Comm) -> Result<Arc<Self>> {
        Self::new(Flavor::Dynamic, 1, info, comm, |_| Ok(Local::EMPTY))
    }

    /// If one rank cannot make its part, all fail.
    fn new(
        flavor: Flavor,
        disp_unit: usize,
        info: &Info,
        parent: &Comm,
        local: impl FnOnce(&Comm) -> Result<Local>,
    ) -> Result<Arc<Self>> {
        parent.require_intra()?;
        let comm = parent.dup();
        dunlin_runtime::enter().make_fragile(comm.context());
        let expose = |Local { memory, backing }| Ok(expose(memory, flavor, disp_unit)?.backed_by(backing));
        let segment: Result<_> = local(&comm).and_then(expose);
        let is_single =
            info.get(SINGLE_ATOMICS).is_some_and(|value| value.trim().eq_ignore_ascii_case("true"));
        let is_remote = |peer| !memory::is_shared_with(peer);
        let segment = segment.map(|it| {
            if comm.peers().iter().any(is_remote) { it.with_rdma().with_nic_atomics(is_single) } else { it }
        });
        let own_error = segment.as_ref().err().cloned();
        let directory = Directory::exchange(parent.team(), flavor.call(), comm.context(), segment.ok());
        let directory = directory.map_err(|error| own_error.unwrap_or_else(|| error.into()))?;

        let mut hints = Info::new();
        HINTS.into_iter().for_each(|(key, default)| hints.set(key, default));
        update_hints(&mut hints, info);
        hints.set(crate::KINDS_KEY, comm.group().memory_kinds());
        Ok(Arc::new(Self {
            directory: if flavor == Flavor::Shared { directory.mapping_all() } else { directory },
            passive: AtomicBool::new(false),
            operations: Context::new(Delivery::OnCompletion),
            unlocks: Context::new(Delivery::Prompt),
            epochs: Mutex::default(),
            comm,
            flavor,
            habits: OnceLock::new(),
            hints: Mutex::new(hints),
            identity: Identity::new(ObjectKind::Win, Errhandler::Fatal),
        }))
    }
}

pub(super) fn update_hints(hints: &mut Info, info: &Info) {
    for (key, _) in HINTS {
        info.get(key).into_iter().for_each(|value| hints.set(key, value));
    }
}

fn expose(memory: Memory, flavor: Flavor, disp_unit: usize) -> Result<Segment> {
    ensure!(disp_unit > 0, Disp, "the displacement unit is 0");
    let segment = match flavor {
        Flavor::Dynamic => Segment::dynamic(disp_unit),
        // SAFETY: the segment is given its backing, and a user's memory outlives the window.
        _ => unsafe { Segment::expose(memory, disp_unit) },
    };
    segment.map_err(no_memory)
}

impl Local {
    const EMPTY: Self = Self::new(ptr::null_mut(), 0, None, Backing::Nothing);

    const fn new(base: *mut u8, len: usize, location: Option<Location>, backing: Backing) -> Self {
        Self { memory: Memory { base, len, location, has_direct_atomics: false }, backing }
    }

    fn allocate(size: usize, info: &Info) -> Result<Self> {
        if size == 0 {
            return Ok(Self::EMPTY);
        }
        let layout = Layout::from_size_align(size, alignment(info)).map_err(|_| too_large(size))?;
        let part = Allocation::zeroed(layout).map_err(no_memory)?;
        Ok(Self::new(part.as_ptr(), size, Some(part.location()), Backing::Allocation(part)))
    }

    /// A part of a shared window in a block of its own. A forked child shares it too.
    fn apart(size: usize, info: &Info) -> Result<Self> {
        if size == 0 {
            return Ok(Self::EMPTY);
        }
        let (block, location) = new_block(size, info)?;
        block.reserve(location.offset, size).map_err(no_memory)?;
        Ok(Self::new(
            block.as_ptr().wrapping_add(location.offset),
            size,
            Some(location),
            Backing::Block(block),
        ))
    }

    /// Rank 0 sets aside `total` bytes, of which this rank's are `size` from `start` on. Each rank puts memory behind
    /// the pages that begin in its part, so that they lie on its NUMA node.
    fn share(size: usize, start: usize, total: usize, info: &Info, comm: &Comm) -> Result<Self> {
        if total == 0 {
            return Ok(Self::EMPTY);
        }
        let block = (comm.rank() == 0).then(|| new_block(total, info)).transpose();
        let mut whole = if let Ok(Some((_, location))) = block { location } else { Location::zeroed() };
        comm.team().bcast(Flavor::Shared.call(), bytemuck::bytes_of_mut(&mut whole), 0)?;
        let block = block?;
        ensure!(whole.extent.len > 0, NoMem, "rank 0 could not allocate the window's {total} bytes");
        let location = Location { offset: whole.offset + start, ..whole };
        let [first, end] =
            [location.offset, location.offset + size].map(|at| at.next_multiple_of(page_size()));
        let (base, backing) = match block {
            Some((block, _)) => {
                block.reserve(first, end - first).map_err(no_memory)?;
                (block.as_ptr(), Backing::Block(block))
            }
            None => {
                let mapping = memory::attach(whole.extent).map_err(no_memory)?;
                whole.extent.populate(memory::file(), &mapping, first..end).map_err(no_memory)?;
                (mapping.as_ptr(), Backing::Mapping(mapping))
            }
        };
        Ok(Self::new(base.wrapping_add(location.offset), size, Some(location), backing))
    }
}

/// Addresses for `size` bytes of a shared window, with no memory behind them yet.
fn new_block(size: usize, info: &Info) -> Result<(Block, Location)> {
    if size >= CHECKED_SIZE && size as u64 > headroom() {
        return Err(too_large(size));
    }
    let alignment = alignment(info);
    let block = memory::allocate_sparse(size.saturating_add(alignment - page_size())).map_err(no_memory)?;
    let location = Location { extent: block.extent(), offset: block.as_ptr().align_offset(alignment) };
    Ok((block, location))
}

/// At least a page.
fn alignment(info: &Info) -> usize {
    let wanted = info.parse("mpi_minimum_memory_alignment").filter(|bytes: &usize| bytes.is_power_of_two());
    wanted.unwrap_or(0).max(page_size())
}

impl Flavor {
    fn call(self) -> &'static str {
        match self {
            Self::Create => "MPI_Win_create",
            Self::Allocate => "MPI_Win_allocate",
            Self::Dynamic => "MPI_Win_create_dynamic",
            Self::Shared => "MPI_Win_allocate_shared",
        }
    }
}

impl From<ExchangeError> for Error {
    fn from(error: ExchangeError) -> Self {
        match error {
            ExchangeError::NoSegment(_) => no_memory(error),
            ExchangeError::Collective(error) => error.into(),
        }
    }
}

fn no_memory(cause: impl std::fmt::Display) -> Error {
    error!(NoMem, "{cause}")
}

fn too_large(size: usize) -> Error {
    error!(NoMem, "the machine or the cgroup has less than {size} bytes of memory left")
}
