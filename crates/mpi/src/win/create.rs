//! Making windows (section 12.2).

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use bytemuck::Zeroable;
use dunlin_rma::{Context, Delivery, Segment};
use dunlin_runtime::memory::{self, Block, Extent, Mapping};
use dunlin_sys::memory::page_size;
use parking_lot::Mutex;

use super::member::{Card, Control};
use super::{Flavor, Memory, Win};
use crate::{Comm, Errhandler, Identity, Info, ObjectKind, Result};

/// The standard's hints and their defaults. None would let us do less than we do, so they are only kept.
const HINTS: [(&str, &str); 6] = [
    ("no_locks", "false"),
    ("accumulate_ordering", "rar,raw,war,waw"),
    ("accumulate_ops", "same_op_no_op"),
    ("mpi_accumulate_granularity", "0"),
    ("same_size", "false"),
    ("same_disp_unit", "false"),
];
const NONCONTIGUOUS: &str = "alloc_shared_noncontig";

/// This rank's part of a new window.
struct Local {
    base: *mut u8,
    size: usize,
    /// The node-shared block that holds it, and where in that it starts.
    place: Option<(Extent, usize)>,
    block: Option<Block>,
    shared: Option<Mapping>,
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
    ) -> Result<Arc<Self>> {
        Self::new(Flavor::Create, disp_unit, info, comm, |_| {
            ensure!(size == 0 || !base.is_null(), Base, "the base is a null pointer, yet the size is {size}");
            Ok(Local { size, place: memory::locate(base, size), ..Local::at(base) })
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
                true => Local::allocate(size, info),
                false => Local::share(size, sum(&wishes[..comm.rank()]), sum(&wishes), info, comm),
            }
        })?;
        win.hints.lock().set(NONCONTIGUOUS, is_apart);
        Ok(win)
    }

    pub fn create_dynamic(info: &Info, comm: &Comm) -> Result<Arc<Self>> {
        Self::new(Flavor::Dynamic, 1, info, comm, |_| Ok(Local::at(ptr::null_mut())))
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
        let exposed = local(&comm).and_then(|local| local.expose(flavor, disp_unit));
        let mine = exposed.as_ref().map_or(Card::zeroed(), |exposed| exposed.card);
        let mut cards = vec![mine; comm.size()];
        parent.team().allgather(
            flavor.call(),
            bytemuck::bytes_of(&mine),
            bytemuck::cast_slice_mut(&mut cards),
        )?;
        let Exposed { base, data, control, memory, .. } = exposed?;
        if let Some(rank) = cards.iter().position(|card| card.control.len == 0) {
            return Err(error!(NoMem, "rank {rank} could not make its part of the window"));
        }

        let mut hints = Info::new();
        HINTS.into_iter().for_each(|(key, default)| hints.set(key, default));
        update_hints(&mut hints, info);
        hints.set(crate::KINDS_KEY, comm.group().memory_kinds());
        Ok(Arc::new(Self {
            members: (0..comm.size()).map(|_| OnceLock::new()).collect(),
            passive: AtomicBool::new(false),
            operations: Context::new(Delivery::OnCompletion),
            locking: Context::new(Delivery::Prompt),
            epochs: Mutex::default(),
            cards,
            comm,
            flavor,
            base: base.expose_provenance(),
            hints: Mutex::new(hints),
            identity: Identity::new(ObjectKind::Win, Errhandler::Fatal),
            data,
            _control: control,
            memory,
        }))
    }
}

pub(super) fn update_hints(hints: &mut Info, info: &Info) {
    for (key, _) in HINTS {
        info.get(key).into_iter().for_each(|value| hints.set(key, value));
    }
}

/// A part that other ranks may now access.
struct Exposed {
    card: Card,
    base: *mut u8,
    data: Segment,
    control: Segment,
    memory: Memory,
}

impl Local {
    fn at(base: *mut u8) -> Self {
        Self { base, size: 0, place: None, block: None, shared: None }
    }

    fn allocate(size: usize, info: &Info) -> Result<Self> {
        if size == 0 {
            return Ok(Self::at(ptr::null_mut()));
        }
        let alignment =
            info.parse("mpi_minimum_memory_alignment").filter(|bytes: &usize| bytes.is_power_of_two());
        let alignment = alignment.unwrap_or(1);
        let block = allocate(size.saturating_add(alignment.saturating_sub(page_size())))?;
        let skip = block.as_ptr().align_offset(alignment);
        let (base, place) = (block.as_ptr().wrapping_add(skip), Some((block.extent(), skip)));
        Ok(Self { base, size, place, block: Some(block), shared: None })
    }

    /// Rank 0 allocates `total` bytes, of which this rank's are `size` from `start` on.
    fn share(size: usize, start: usize, total: usize, info: &Info, comm: &Comm) -> Result<Self> {
        let whole = Self::allocate(if comm.rank() == 0 { total } else { 0 }, info);
        let place = whole.as_ref().ok().and_then(|whole| whole.place);
        let mut words = place.map_or([0; 3], |(extent, skip)| [extent.offset, extent.len, skip as u64]);
        comm.team().bcast(Flavor::Shared.call(), bytemuck::bytes_of_mut(&mut words), 0)?;
        if comm.rank() == 0 || total == 0 {
            return Ok(Self { size, ..whole? });
        }
        let (extent, skip) = (Extent { offset: words[0], len: words[1] }, words[2] as usize + start);
        ensure!(extent.len > 0, NoMem, "rank 0 could not allocate the window's {total} bytes");
        let mapping = memory::attach(extent).map_err(|error| error!(NoMem, "{error}"))?;
        let base = mapping.as_ptr().wrapping_add(skip);
        Ok(Self { base, size, place: Some((extent, skip)), block: None, shared: Some(mapping) })
    }

    fn expose(self, flavor: Flavor, disp_unit: usize) -> Result<Exposed> {
        let Self { base, size, place, block, shared } = self;
        ensure!(disp_unit > 0, Disp, "the displacement unit is 0");
        let memory = Memory { control: allocate(size_of::<Control>())?, _data: block, _shared: shared };
        let atomics = |is_shared| Control::atomics(memory.control.as_ptr(), is_shared);
        // SAFETY: the window drops its segments before its memory, and a user's memory outlives the window.
        let (data, control) = unsafe {
            let data = match flavor {
                Flavor::Dynamic => Segment::dynamic(),
                _ => Segment::expose(base, size, atomics(place.is_some())),
            };
            (data, Segment::expose(memory.control.as_ptr(), size_of::<Control>(), atomics(true)))
        };
        let (data, control) =
            data.and_then(|data| Ok((data, control?))).map_err(|error| error!(Other, "{error}"))?;
        let (extent, skip) = place.unwrap_or_default();
        let card = Card {
            extent,
            skip: skip as u64,
            size: size as u64,
            disp_unit: disp_unit as u64,
            control: memory.control.extent(),
            data_segment: data.id(),
            control_segment: control.id(),
        };
        Ok(Exposed { card, base, data, control, memory })
    }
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

fn allocate(size: usize) -> Result<Block> {
    memory::allocate(size).map_err(|error| error!(NoMem, "{error}"))
}
