//! From a symmetric address and a PE to the memory that they name.
//!
//! Symmetric data lies in two areas, the heap and the program's variables. An object has the same offset in its
//! area on every PE, wherever the area starts.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use dunlin_coll::Team;
use dunlin_engine::{Context, Peer};
use dunlin_rma::memory::Location;
use dunlin_rma::{Directory, Memory, Segment, Target};
use dunlin_runtime::Bell;
use dunlin_runtime::memory::Extent;

use crate::globals::Image;
use crate::team::TeamHandle;
use crate::{OrFail, registered};

const HEAP: usize = 0;
const GLOBALS: usize = 1;

/// What every access reads. Its lengths are 0 outside `shmem_init` and `shmem_finalize`.
#[repr(C, align(64))]
struct Map {
    areas: [Area; 2],
    /// There is a view for each PE from the first of this node to its last.
    first_view: AtomicUsize,
    n_views: AtomicUsize,
    views: AtomicPtr<View>,
    n_pes: AtomicUsize,
    /// The tag of a segment of variables is the fingerprint of its program.
    directories: AtomicPtr<[Directory; 2]>,
}

struct Area {
    base: AtomicUsize,
    len: AtomicUsize,
}

/// Where this PE has another's areas.
#[repr(align(32))]
struct View {
    /// Null for one that is not mapped here.
    bases: [*mut u8; 2],
    bell: Bell,
}

static MAP: Map = Map {
    areas: [const { Area { base: AtomicUsize::new(0), len: AtomicUsize::new(0) } }; 2],
    first_view: AtomicUsize::new(0),
    n_views: AtomicUsize::new(0),
    views: AtomicPtr::new(ptr::null_mut()),
    n_pes: AtomicUsize::new(0),
    directories: AtomicPtr::new(ptr::null_mut()),
};

/// Keeps the areas exposed and mapped.
pub(crate) struct Exposure {
    directories: Box<[Directory; 2]>,
    _views: Vec<View>,
}

// SAFETY: the views point to memory that belongs to no thread.
unsafe impl Send for Exposure {}

/// Symmetric bytes on some PE, valid until `shmem_finalize`.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub target: &'static Target,
    pub offset: usize,
    /// Where this PE has offset 0, or null.
    base: *mut u8,
}

impl Exposure {
    /// Collective. The heap is empty so far. The variables of `program`, if there is one, may have been moved to the
    /// extent `globals`.
    ///
    /// # Safety
    /// The heap's memory outlives the result.
    pub(crate) unsafe fn new(
        world: &Team,
        key: Context,
        heap: Memory,
        program: Option<&Image>,
        globals: Option<Extent>,
    ) -> Self {
        const ROUTINE: &str = "shmem_init";
        let variables = program.map_or(0..0, Image::variables);
        let offset = variables.start % dunlin_sys::memory::page_size();
        let location = globals.map(|extent| Location { extent, offset });
        let areas =
            [heap, Memory { base: variables.start as *mut u8, len: variables.len(), location, ..heap }];
        let tags = [0, program.map_or(0, Image::fingerprint) as usize];
        let directories = Box::new([HEAP, GLOBALS].map(|area| {
            // SAFETY: the caller's promise, and the variables last as long as the process.
            let segment = unsafe { Segment::expose(areas[area], tags[area]) }.or_fail(ROUTINE);
            let segment = match area {
                HEAP => {
                    segment.limit(0);
                    segment
                }
                _ => segment.with_rdma(),
            };
            Directory::exchange(world, ROUTINE, key.derive([area as u64]), Some(segment)).or_fail(ROUTINE)
        }));

        let job = dunlin_runtime::job();
        let neighbours = || job.nodes.ranks_of(job.node());
        let (first, last) = (neighbours().min().unwrap_or(0), neighbours().max().unwrap_or(0));
        let base = |peer: Peer, area: usize| {
            let target = dunlin_rma::can_map(peer).then(|| &directories[area].member(peer.index()).target);
            target.filter(|target| target.tag() == tags[area]).map_or(ptr::null_mut(), Target::base)
        };
        let view = |peer| View { bases: [base(peer, HEAP), base(peer, GLOBALS)], bell: Bell::of(peer) };
        let mut views: Vec<_> = (first..=last).map(Peer).map(view).collect();

        MAP.directories.store(ptr::from_ref(&*directories).cast_mut(), Relaxed);
        MAP.n_pes.store(world.size(), Relaxed);
        MAP.views.store(views.as_mut_ptr(), Relaxed);
        MAP.first_view.store(first as usize, Relaxed);
        MAP.n_views.store(views.len(), Relaxed);
        MAP.areas.iter().zip(areas).for_each(|(area, memory)| area.base.store(memory.base.addr(), Relaxed));
        MAP.areas[GLOBALS].len.store(variables.len(), Relaxed);
        Self { directories, _views: views }
    }

    /// # Safety
    /// The heap's first `len` bytes have memory behind them.
    pub(crate) unsafe fn set_heap_len(&self, len: usize) {
        self.directories[HEAP].segment().limit(len);
        MAP.areas[HEAP].len.store(len, Relaxed);
    }
}

impl Drop for Exposure {
    fn drop(&mut self) {
        MAP.n_pes.store(0, Relaxed);
        MAP.n_views.store(0, Relaxed);
        MAP.areas.iter().for_each(|area| area.len.store(0, Relaxed));
    }
}

impl Spot {
    /// `None` unless the bytes lie in one area, and `peer` is a PE that has them too.
    #[inline]
    pub(crate) fn find(address: *const u8, len: usize, peer: Peer) -> Option<Self> {
        let (area, offset) = locate(address, len).filter(|_| peer.index() < MAP.n_pes.load(Relaxed))?;
        // SAFETY: while there are PEs, there is an exposure, and no call overlaps its end.
        let directory: &'static Directory = unsafe { &(*MAP.directories.load(Relaxed))[area] };
        let is_remote = area == HEAP && view(peer).is_none_or(|view| view.bases[HEAP].is_null());
        // SAFETY: a program accesses only what it has allocated.
        let part = if is_remote { unsafe { registered::find(peer, offset..offset + len) } } else { None };
        if let Some((target, offset)) = part {
            return Some(Self { target, offset, base: ptr::null_mut() });
        }
        let target = &directory.member(peer.index()).target;
        let is_symmetric =
            area == HEAP || target.tag() == directory.member(crate::setup::my_pe() as usize).target.tag();
        is_symmetric.then(|| Self { target, offset, base: target.base() })
    }

    /// Like [`find`](Self::find), but ends the job with the reason.
    #[inline(always)]
    pub(crate) fn require(routine: &str, address: *const u8, len: usize, peer: Peer) -> Self {
        Self::find(address, len, peer).unwrap_or_else(|| reject(routine, address.addr(), len, peer))
    }

    /// Like [`require`](Self::require), for bytes that are only read, and so may be constants. Those are
    /// [mapped](Self::mapped), and lie outside the target.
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
        let spot = Self { offset: 0, base: address.cast_mut(), ..variables };
        Image::get().has_constant(address.addr(), len).then_some(spot)
    }

    #[inline(always)]
    pub(crate) fn peer(self) -> Peer {
        self.target.peer()
    }

    /// The address at which this PE has the bytes mapped.
    #[inline(always)]
    pub(crate) fn mapped(self) -> Option<*mut u8> {
        (!self.base.is_null()).then(|| self.base.wrapping_add(self.offset))
    }

    /// Follows a put, for which a PE whose memory is mapped may be waiting.
    #[inline]
    pub(crate) fn wake(self) {
        if let Some(view) = view(self.peer()).filter(|_| !self.base.is_null()) {
            view.bell.ring(self.peer());
        }
    }
}

/// The address of bytes that are symmetric and mapped, which is the common case, and the bell of their PE.
#[inline(always)]
pub(crate) fn mapped(address: *const u8, len: usize, peer: Peer) -> Option<(*mut u8, Bell)> {
    let view = view(peer)?;
    let (area, offset) = locate(address, len)?;
    let base = view.bases[area];
    (!base.is_null()).then(|| (base.wrapping_add(offset), view.bell))
}

#[inline(always)]
fn view(peer: Peer) -> Option<&'static View> {
    let index = peer.index().wrapping_sub(MAP.first_view.load(Relaxed));
    // SAFETY: there are so many views, and no call overlaps their end.
    (index < MAP.n_views.load(Relaxed)).then(|| unsafe { &*MAP.views.load(Relaxed).add(index) })
}

/// The area that holds some of this PE's bytes, and their offset in it.
#[inline(always)]
fn locate(address: *const u8, len: usize) -> Option<(usize, usize)> {
    let within = |area: usize| {
        let Area { base, len: area_len } = &MAP.areas[area];
        let (offset, area_len) = (address.addr().wrapping_sub(base.load(Relaxed)), area_len.load(Relaxed));
        (offset < area_len && len <= area_len - offset).then_some((area, offset))
    };
    within(HEAP).or_else(|| within(GLOBALS))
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
