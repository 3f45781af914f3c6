//! From a symmetric address and a PE to the memory that they name.
//!
//! Symmetric data lies in two areas, the heap and the program's variables. An object has the same offset in its
//! area on every PE, wherever the area starts.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use bytemuck::{Pod, Zeroable};
use dunlin_coll::Team;
use dunlin_engine::Peer;
use dunlin_rma::{Atomics, Latch, Segment, SegmentId, Target};
use dunlin_runtime::Bell;
use dunlin_runtime::memory::{self, Extent, Mapping};

use crate::OrFail;
use crate::globals::Image;
use crate::team::TeamHandle;

const HEAP: usize = 0;
const GLOBALS: usize = 1;

/// What every access reads. Its lengths are 0 outside `shmem_init` and `shmem_finalize`.
#[repr(C, align(64))]
struct Map {
    areas: [Area; 2],
    n_pes: AtomicUsize,
    views: AtomicPtr<[View; 2]>,
}

struct Area {
    base: AtomicUsize,
    len: AtomicUsize,
}

/// One area of one PE.
#[derive(Clone, Copy)]
struct View {
    /// Null if it is not mapped here.
    base: *mut u8,
    segment: SegmentId,
    /// False for the variables of a PE that runs another program.
    is_symmetric: bool,
    bell: Bell,
}

static MAP: Map = Map {
    areas: [const { Area { base: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; 2],
    n_pes: AtomicUsize::new(0),
    views: AtomicPtr::new(ptr::null_mut()),
};

/// OpenSHMEM's atomics are all on aligned words, so nobody takes this.
static LATCH: Latch = Latch::new();

/// Keeps the areas exposed and mapped.
pub(crate) struct Exposure {
    segments: [Segment; 2],
    _views: Vec<[View; 2]>,
    _mappings: Vec<Mapping>,
}

// SAFETY: the views point to memory that belongs to no thread.
unsafe impl Send for Exposure {}

/// How a PE tells the others about one of its areas.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Card {
    /// Empty if the area is not in shared memory.
    extent: Extent,
    /// Where in the extent the area starts.
    skip: u32,
    segment: SegmentId,
    layout: u64,
}

/// Symmetric bytes on some PE.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub peer: Peer,
    pub offset: usize,
    view: View,
}

impl Exposure {
    /// Collective. The heap starts `skip` bytes into its extent, and is empty so far. The variables of `program`, if
    /// there is one, may have been moved to the extent `globals`.
    pub(crate) fn new(
        world: &Team,
        heap: *mut u8,
        extent: Extent,
        skip: usize,
        program: Option<&Image>,
        globals: Option<Extent>,
    ) -> Self {
        let variables = program.map_or(0..0, Image::variables);
        let bases = [heap, variables.start as *mut u8];
        let segments = [(bases[HEAP], 0), (bases[GLOBALS], variables.len())].map(|(base, len)| {
            // SAFETY: the heap outlives this exposure, and the variables the process.
            unsafe { Segment::expose(base, len, Atomics::Shared(&LATCH)) }.or_fail("shmem_init")
        });
        let mine = [
            Card { extent, skip: skip as u32, segment: segments[HEAP].id(), layout: 0 },
            Card {
                extent: globals.unwrap_or_default(),
                skip: (variables.start % dunlin_sys::memory::page_size()) as u32,
                segment: segments[GLOBALS].id(),
                layout: program.map_or(0, Image::fingerprint),
            },
        ];
        let mut cards = vec![mine; world.size()];
        world
            .allgather("shmem_init", bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut cards))
            .or_fail("shmem_init");

        let mut mappings = Vec::new();
        let mut view = |pe: usize, area: usize, card: Card| {
            let is_symmetric = card.layout == mine[area].layout;
            let base = if pe == world.rank() {
                bases[area]
            } else if is_symmetric && card.extent.len > 0 && dunlin_rma::can_map(Peer(pe as u32)) {
                // With no room for the mapping, messages do as well.
                memory::attach(card.extent).map_or(ptr::null_mut(), |mapping| {
                    mappings.push_mut(mapping).as_ptr().wrapping_add(card.skip as usize)
                })
            } else {
                ptr::null_mut()
            };
            View { base, segment: card.segment, is_symmetric, bell: Bell::of(Peer(pe as u32)) }
        };
        let mut views: Vec<_> = (cards.iter().enumerate())
            .map(|(pe, cards)| [HEAP, GLOBALS].map(|area| view(pe, area, cards[area])))
            .collect();

        MAP.views.store(views.as_mut_ptr(), Relaxed);
        MAP.n_pes.store(views.len(), Relaxed);
        MAP.areas.iter().zip(bases).for_each(|(area, base)| area.base.store(base.addr(), Relaxed));
        MAP.areas[GLOBALS].len.store(variables.len(), Relaxed);
        Self { segments, _views: views, _mappings: mappings }
    }

    /// # Safety
    /// The heap's first `len` bytes have memory behind them.
    pub(crate) unsafe fn set_heap_len(&self, len: usize) {
        // SAFETY: the caller's promise.
        unsafe { self.segments[HEAP].resize(MAP.areas[HEAP].base.load(Relaxed) as *mut u8, len) };
        MAP.areas[HEAP].len.store(len, Relaxed);
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        MAP.n_pes.store(0, Relaxed);
        MAP.areas.iter().for_each(|area| area.len.store(0, Relaxed));
    }
}

impl Spot {
    /// `None` unless the bytes lie in one area, and `peer` is a PE.
    #[inline(always)]
    pub(crate) fn find(address: *const u8, len: usize, peer: Peer) -> Option<Self> {
        let offset_in = |area: &Area| {
            let (offset, area_len) =
                (address.addr().wrapping_sub(area.base.load(Relaxed)), area.len.load(Relaxed));
            (offset < area_len && len <= area_len - offset).then_some(offset)
        };
        if peer.index() >= MAP.n_pes.load(Relaxed) {
            return None;
        }
        // SAFETY: there is a pair of views for each PE.
        let views = unsafe { &*MAP.views.load(Relaxed).add(peer.index()) };
        if let Some(offset) = offset_in(&MAP.areas[HEAP]) {
            return Some(Self { peer, offset, view: views[HEAP] });
        }
        let offset = offset_in(&MAP.areas[GLOBALS])?;
        views[GLOBALS].is_symmetric.then_some(Self { peer, offset, view: views[GLOBALS] })
    }

    /// Like [`find`](Self::find), but ends the job with the reason.
    #[inline(always)]
    pub(crate) fn require(routine: &str, address: *const u8, len: usize, peer: Peer) -> Self {
        Self::find(address, len, peer).unwrap_or_else(|| reject(routine, address.addr(), len, peer))
    }

    /// Like [`require`](Self::require), for bytes that are only read, and so may be constants.
    #[inline(always)]
    pub(crate) fn require_readable(routine: &str, address: *const u8, len: usize, peer: Peer) -> Self {
        Self::find(address, len, peer).unwrap_or_else(|| {
            Self::constant(address, len, peer).unwrap_or_else(|| reject(routine, address.addr(), len, peer))
        })
    }

    /// A constant is read from this PE's own copy.
    #[cold]
    fn constant(address: *const u8, len: usize, peer: Peer) -> Option<Self> {
        let variables = Self::find(MAP.areas[GLOBALS].base.load(Relaxed) as *const u8, 0, peer)?;
        let view = View { base: address.cast_mut(), ..variables.view };
        Image::get().has_constant(address.addr(), len).then_some(Self { peer, offset: 0, view })
    }

    /// The address at which this PE has the bytes mapped.
    #[inline(always)]
    pub(crate) fn mapped(self) -> Option<*mut u8> {
        (!self.view.base.is_null()).then(|| self.view.base.wrapping_add(self.offset))
    }

    /// Follows a store into mapped bytes, for which their PE may be waiting.
    #[inline(always)]
    pub(crate) fn wake(self) {
        self.view.bell.ring(self.peer);
    }

    /// The whole area. The range has been checked here, against the area's present length.
    #[inline(always)]
    pub(crate) fn target(self) -> Target {
        let View { base: mapped, segment, .. } = self.view;
        Target {
            peer: self.peer,
            segment,
            len: isize::MAX as usize,
            mapped,
            atomics: Atomics::Shared(&LATCH),
        }
    }
}

/// The address and the spot of bytes that are symmetric and mapped: the common case.
#[inline(always)]
pub(crate) fn mapped(address: *const u8, len: usize, peer: Peer) -> Option<(*mut u8, Spot)> {
    Spot::find(address, len, peer).and_then(|spot| Some((spot.mapped()?, spot)))
}

/// Where this PE's areas lie.
pub(crate) fn describe() -> String {
    let [heap, globals] = MAP
        .areas
        .each_ref()
        .map(|area| area.base.load(Relaxed)..area.base.load(Relaxed) + area.len.load(Relaxed));
    format!("the symmetric heap is {heap:#x?} and the program's variables are {globals:#x?}")
}

#[cold]
#[inline(never)]
fn reject(routine: &str, address: usize, len: usize, peer: Peer) -> ! {
    let (n_pes, pe) = (crate::setup::world(routine).all.size(), peer.0 as i32);
    if peer.index() >= n_pes {
        fail!(routine, "there is no PE {pe}: the job has PEs 0 to {}", n_pes - 1);
    }
    if Spot::find(address as *const u8, len, Peer(crate::setup::my_pe() as u32)).is_some() {
        fail!(
            routine,
            "{address:#x} is a global variable, but PE {pe} runs another program, whose variables have another \
             layout; only the symmetric heap is shared between different programs"
        );
    }
    fail!(routine, "the {len} bytes at {address:#x} on PE {pe} are not symmetric: {}", describe())
}

pub(crate) fn pe_accessible(pe: i32) -> i32 {
    i32::from((pe as usize) < MAP.n_pes.load(Relaxed))
}

pub(crate) fn addr_accessible(address: *mut u8, pe: i32) -> i32 {
    let peer = Peer(pe as u32);
    i32::from(Spot::find(address, 1, peer).or_else(|| Spot::constant(address, 1, peer)).is_some())
}

#[inline]
pub(crate) unsafe fn ptr(team: TeamHandle, address: *mut u8, pe: i32) -> *mut u8 {
    // SAFETY: the caller's handle.
    let peer = unsafe { team.get("shmem_ptr") }.and_then(|team| team.peer(pe));
    peer.and_then(|peer| mapped(address, 1, peer)).map_or(ptr::null_mut(), |(at, _)| at)
}
