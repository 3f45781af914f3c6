//! Memory that this process exposes.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_engine::Context;
use dunlin_runtime::network::Cacheable;
use dunlin_transport::{Access, Key, Peer, Region, Transport};
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::atomics::Atomics;
use crate::attached::Attached;
use crate::latch::Latch;
use crate::lock::Lock;
use crate::lock::queue::Queue;
use crate::memory::{Allocation, Location};
use crate::{Error, Result, mapped, state, wire};

/// Memory for a segment.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    pub base: *mut u8,
    pub len: usize,
    /// `None` if the node's other ranks cannot map it.
    pub location: Option<Location>,
    /// Whether the owner updates words with [`Word::update`](crate::Word::update), and not through a context.
    pub has_direct_atomics: bool,
}

/// Exposed memory. Dropping it withdraws it.
pub struct Segment {
    pub(crate) descriptor: Descriptor,
    pub(crate) base: usize,
    /// A GPU's memory is reached only by requests, even by its owner.
    pub(crate) is_on_device: bool,
    pub(crate) control: Arc<ControlBlock>,
    /// Lets a fabric keep each range registered, by its start.
    cacheable: Mutex<BTreeMap<usize, Cacheable>>,
    /// What keeps the memory in place.
    backing: Option<Box<dyn Send + Sync>>,
    /// Set if a failure has kept the members of this communicator from agreeing that they have finished with it.
    pub(crate) quarantine: Option<Context>,
}

/// What is kept of a segment that others may still be accessing, until all have freed its communicator.
struct Quarantined {
    scope: Context,
    id: u32,
    _memory: (Arc<ControlBlock>, Option<Box<dyn Send + Sync>>),
}

/// Whether a failure may have an owner withdraw its segment while others still use it. Memory that the program owns
/// is then reached only by requests, which the owner can refuse.
pub fn may_end_abruptly() -> bool {
    dunlin_runtime::failure::is_tolerated()
}

/// What another process must know to reach a segment.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    /// Its extent is empty if the memory cannot be mapped.
    pub data: Location,
    /// Its extent is empty only if the process has no segment.
    pub control: Location,
    pub len: usize,
    pub tag: usize,
    pub id: SegmentId,
    /// 1 for [`Atomics::Shared`], else 0.
    pub has_shared_atomics: u8,
    /// 0 unless the process can issue an adapter's atomics, and [`WANTS_NIC_ATOMICS`] if its segment should use them.
    pub nic_atomics: u8,
    /// Each is 1 if its key is set, else 0.
    pub has_fabric_key: u8,
    pub has_node_key: u8,
    /// For a network adapter, and for copies by the kernel.
    pub fabric_key: Key,
    pub node_key: Key,
}

pub(crate) const WANTS_NIC_ATOMICS: u8 = 2;

/// Names a segment to the process that exposed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct SegmentId(pub u32);

impl SegmentId {
    /// No segment has it.
    pub const NONE: Self = Self(wire::SEGMENTS - 1);
}

/// A segment's state in the node's memory, so that the node's other ranks need no help from its owner. It starts as
/// zeros.
#[repr(C)]
pub(crate) struct Control {
    pub lock: Lock,
    pub latch: Latch,
}

/// The memory of a [`Control`].
pub(crate) struct ControlBlock(Allocation);

/// What serving a request needs to know of a segment.
pub(crate) struct Exposed {
    pub base: *mut u8,
    /// Whether any of the memory is, or has been, a GPU's.
    is_on_device: bool,
    bounds: Bounds,
    control: Arc<ControlBlock>,
    has_shared_atomics: bool,
    pub queue: Queue,
}

enum Bounds {
    Fixed(usize),
    /// Offsets are addresses.
    Attached(Attached),
}

/// This process's segments.
#[derive(Default)]
pub(crate) struct Segments {
    by_id: Vec<Option<Exposed>>,
    free: Vec<u32>,
    quarantined: Vec<Quarantined>,
    /// What peers may ask for, by the key of its directory.
    pub published: HashMap<u64, Descriptor>,
}

impl Segment {
    /// Every origin learns `tag`, which means nothing here.
    ///
    /// # Safety
    /// The memory stays valid until the segment is dropped, and lies at its location if it has one.
    pub unsafe fn expose(memory: Memory, tag: usize) -> Result<Self> {
        Self::new(memory, Bounds::Fixed(memory.len), tag)
            .inspect(|this| this.allow_caching(memory.base, memory.len))
    }

    /// A segment without memory until some is [attached](Self::attach). Its offsets are addresses, which only the
    /// owner can check.
    pub fn dynamic(tag: usize) -> Result<Self> {
        let everything = Memory {
            base: std::ptr::null_mut(),
            len: isize::MAX as usize,
            location: None,
            has_direct_atomics: false,
        };
        Self::new(everything, Bounds::Attached(Attached::default()), tag)
    }

    /// Keeps `backing` for as long as any process may access the memory.
    #[must_use]
    pub fn backed_by(mut self, backing: impl Send + Sync + 'static) -> Self {
        self.backing = Some(Box::new(backing));
        self
    }

    /// Pins the memory, and lets other nodes put and get by RDMA, if the network can. Otherwise they send requests.
    #[must_use]
    pub fn with_rdma(mut self) -> Self {
        if self.is_on_host() && self.descriptor.len > 0 && !self.has_rdma() && !may_end_abruptly() {
            // SAFETY: the memory stays valid until the segment is dropped, which withdraws the key.
            let key =
                unsafe { dunlin_runtime::network::expose_segment(self.base as *mut u8, self.descriptor.len) };
            (self.descriptor.has_fabric_key, self.descriptor.fabric_key) =
                (key.is_some().into(), key.unwrap_or_default());
        }
        self
    }

    /// Follows [`with_rdma`](Self::with_rdma). If `is_wanted`, the network adapter updates the segment's integers,
    /// provided that every rank of its directory calls this and has such an adapter.
    #[must_use]
    pub fn with_nic_atomics(mut self, is_wanted: bool) -> Self {
        if dunlin_runtime::network::has_atomics(None) {
            let is_wanted = is_wanted
                && self.has_rdma()
                && !self.is_on_device
                && self.base.is_multiple_of(size_of::<u64>());
            self.descriptor.nic_atomics = if is_wanted { WANTS_NIC_ATOMICS } else { 1 };
        }
        self
    }

    /// Lets the node's ranks, of which `neighbour` is one, copy through the kernel what they cannot map.
    pub(crate) fn allow_kernel_copy(&mut self, neighbour: Peer) {
        let Descriptor { data, len, .. } = self.descriptor;
        if self.is_on_host()
            && data.extent.len == 0
            && len >= dunlin_params::get().rma.bulk_size
            && !may_end_abruptly()
        {
            let mut engine = dunlin_runtime::enter();
            engine.link(neighbour);
            // SAFETY: the memory outlives the directory through which the others learn the key.
            let key = unsafe {
                engine.transport().expose(neighbour, Region { base: self.base as *mut u8, len }, Access::Put)
            };
            (self.descriptor.has_node_key, self.descriptor.node_key) =
                (key.is_ok().into(), key.unwrap_or_default());
        }
    }

    /// The start of the memory that was [exposed](Self::expose).
    pub fn base(&self) -> *mut u8 {
        std::ptr::with_exposed_provenance_mut(self.base)
    }

    fn is_on_host(&self) -> bool {
        self.base != 0 && !self.is_on_device
    }

    pub fn has_rdma(&self) -> bool {
        self.descriptor.has_fabric_key != 0
    }

    /// Serves requests only for the first `len` bytes of the memory that was [exposed](Self::expose).
    pub fn limit(&self, len: usize) {
        assert!(self.base != 0 && len <= self.descriptor.len);
        self.with_bounds(|bounds| *bounds = Bounds::Fixed(len));
        self.allow_caching(self.base as *mut u8, len);
    }

    /// Adds memory to a dynamic segment. If it overlaps what is attached, `may_overlap` decides.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the segment is dropped.
    pub unsafe fn attach(&self, base: *mut u8, len: usize, may_overlap: impl FnOnce() -> bool) -> Result<()> {
        let range = base.expose_provenance()..base.addr().saturating_add(len);
        let is_on_device = len > 0 && dunlin_gpu::is_on_device(base);
        self.with_exposed(|exposed| exposed.is_on_device |= is_on_device);
        match self.with_attached(|attached| attached.insert(range.clone())) {
            Ok(()) if len > 0 && !is_on_device => self.allow_caching(base, len),
            Ok(()) => {}
            Err(_) if may_overlap() => self.with_attached(|attached| attached.insert_overlapping(range)),
            Err(other) => {
                return Err(Error::new(format!("addresses {range:#x?} overlap the attached {other:#x?}")));
            }
        }
        Ok(())
    }

    /// Tells whether memory was attached at `base`.
    pub fn detach(&self, base: *const u8) -> bool {
        self.cacheable.lock().remove(&base.addr());
        self.with_attached(|attached| attached.remove(base.addr()))
    }

    fn with_attached<R>(&self, visit: impl FnOnce(&mut Attached) -> R) -> R {
        self.with_bounds(|bounds| match bounds {
            Bounds::Attached(attached) => visit(attached),
            Bounds::Fixed(_) => unreachable!("only dynamic segments grow by parts"),
        })
    }

    fn new(memory: Memory, bounds: Bounds, tag: usize) -> Result<Self> {
        mapped::adopt_thread();
        release_quarantined();
        let control = Allocation::zeroed(Layout::new::<Control>());
        let control = Arc::new(ControlBlock(control.map_err(|error| Error::new(error.to_string()))?));
        let has_shared_atomics = memory.location.is_some() || memory.has_direct_atomics;
        let is_on_device =
            memory.location.is_none() && memory.len > 0 && dunlin_gpu::is_on_device(memory.base);
        let exposed = Exposed {
            base: memory.base,
            is_on_device,
            bounds,
            control: control.clone(),
            has_shared_atomics,
            queue: Queue::new(),
        };
        let descriptor = Descriptor {
            data: memory.location.unwrap_or_default(),
            control: control.0.location(),
            len: memory.len,
            tag,
            id: state::with(|state, _| state.segments.insert(exposed))?,
            has_shared_atomics: has_shared_atomics.into(),
            nic_atomics: 0,
            has_fabric_key: 0,
            has_node_key: 0,
            fabric_key: Key::default(),
            node_key: Key::default(),
        };
        Ok(Self {
            descriptor,
            base: memory.base.expose_provenance(),
            is_on_device,
            control,
            cacheable: Mutex::default(),
            backing: None,
            quarantine: None,
        })
    }

    fn allow_caching(&self, base: *mut u8, len: usize) {
        // A null base makes offsets addresses, and says nothing of what is mapped there.
        if base.is_null() || self.is_on_device {
            return;
        }
        let mut cacheable = self.cacheable.lock();
        cacheable.remove(&base.addr());
        cacheable.insert(base.addr(), Cacheable::new(base, len));
    }

    fn with_bounds<R>(&self, visit: impl FnOnce(&mut Bounds) -> R) -> R {
        self.with_exposed(|exposed| visit(&mut exposed.bounds))
    }

    fn with_exposed<R>(&self, visit: impl FnOnce(&mut Exposed) -> R) -> R {
        state::with(|state, _| {
            visit(state.segments.get_mut(self.descriptor.id).expect("a live segment is listed"))
        })
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        if self.has_rdma() {
            dunlin_runtime::network::withdraw_segment(self.descriptor.fabric_key);
        }
        let SegmentId(id) = self.descriptor.id;
        let kept = self.quarantine.map(|scope| Quarantined {
            scope,
            id,
            _memory: (self.control.clone(), self.backing.take()),
        });
        state::with(|state, _| {
            state.segments.by_id[id as usize] = None;
            match kept {
                Some(kept) => state.segments.quarantined.push(kept),
                None => state.segments.free.push(id),
            }
        });
        release_quarantined();
    }
}

fn release_quarantined() {
    // Freeing memory may take the engine, so it comes afterwards.
    let _released: Vec<_> = state::with(|state, engine| {
        let Segments { quarantined, free, .. } = &mut state.segments;
        quarantined
            .extract_if(.., |kept| !engine.has_scope(kept.scope))
            .inspect(|kept| free.push(kept.id))
            .collect()
    });
}

impl ControlBlock {
    #[inline]
    pub fn get(&self) -> &Control {
        // SAFETY: the allocation has the layout of a `Control`, started as zeros, and is used as nothing else.
        unsafe { &*self.0.as_ptr().cast() }
    }
}

impl Segments {
    #[inline]
    pub fn get(&self, id: SegmentId) -> Result<&Exposed> {
        let exposed = self.by_id.get(id.0 as usize).and_then(Option::as_ref);
        exposed.ok_or_else(|| Error::new(Error::WITHDRAWN.into()))
    }

    pub fn get_mut(&mut self, id: SegmentId) -> Option<&mut Exposed> {
        self.by_id.get_mut(id.0 as usize)?.as_mut()
    }

    fn insert(&mut self, exposed: Exposed) -> Result<SegmentId> {
        let id = self.free.pop().unwrap_or(self.by_id.len() as u32);
        if id >= SegmentId::NONE.0 {
            return Err(Error::new(format!("a process can expose {} segments at once", SegmentId::NONE.0)));
        }
        if id as usize == self.by_id.len() {
            self.by_id.push(None);
        }
        self.by_id[id as usize] = Some(exposed);
        Ok(SegmentId(id))
    }
}

impl Exposed {
    pub fn control(&self) -> &Control {
        self.control.get()
    }

    /// Gives some of the segment's addresses their kind of memory.
    #[inline]
    pub fn place(&self, addresses: Buffer) -> Buffer {
        if self.is_on_device { dunlin_gpu::place(addresses, std::ptr::null()) } else { addresses }
    }

    #[inline]
    pub fn atomics(&self) -> Atomics<'_> {
        if self.has_shared_atomics { Atomics::Shared(&self.control().latch) } else { Atomics::Owner }
    }

    /// Whether each of `len` bytes from `offset` on is exposed. The offset may be a negative displacement.
    #[inline]
    pub fn check_bytes(&self, offset: usize, len: usize) -> Result<()> {
        match self.bounds {
            Bounds::Fixed(end) if offset <= end && len <= end - offset => Ok(()),
            _ => self.check(offset as isize as i128..offset as isize as i128 + len as i128),
        }
    }

    /// Whether every byte of the range is exposed.
    #[inline(never)]
    pub fn check(&self, range: Range<i128>) -> Result<()> {
        match &self.bounds {
            Bounds::Fixed(len) if range.start >= 0 && range.end <= *len as i128 => Ok(()),
            Bounds::Fixed(len) => Err(Error::outside(range.start, range.end, *len)),
            Bounds::Attached(attached) => attached.check(range),
        }
    }
}
