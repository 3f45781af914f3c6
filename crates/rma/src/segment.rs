//! Memory that this process exposes.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use dunlin_runtime::network::Lasting;
use hashbrown::HashMap;
use parking_lot::Mutex;

use crate::atomics::Atomics;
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
    pub(crate) control: Arc<ControlBlock>,
    /// Lets a fabric keep each range registered, by its start.
    cacheable: Mutex<BTreeMap<usize, Lasting>>,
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
    pub has_shared_atomics: u32,
}

/// Names a segment to the process that exposed it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct SegmentId(pub u32);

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
    bounds: Bounds,
    control: Arc<ControlBlock>,
    has_shared_atomics: bool,
    pub queue: Queue,
}

enum Bounds {
    Fixed(usize),
    /// The end of each attached range by its start. Offsets are addresses.
    Attached(BTreeMap<usize, usize>),
}

/// This process's segments.
#[derive(Default)]
pub(crate) struct Segments {
    by_id: Vec<Option<Exposed>>,
    free: Vec<u32>,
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
        Self::new(everything, Bounds::Attached(BTreeMap::new()), tag)
    }

    /// Serves requests only for the first `len` bytes of the memory that was [exposed](Self::expose).
    pub fn limit(&self, len: usize) {
        assert!(self.base != 0 && len <= self.descriptor.len);
        self.with_bounds(|bounds| *bounds = Bounds::Fixed(len));
        self.allow_caching(self.base as *mut u8, len);
    }

    /// Adds memory to a dynamic segment, unless it overlaps what is attached.
    ///
    /// # Safety
    /// The memory stays valid until it is detached or the segment is dropped.
    pub unsafe fn attach(&self, base: *mut u8, len: usize) -> Result<()> {
        let (start, end) = (base.expose_provenance(), base.addr().saturating_add(len));
        self.with_bounds(|bounds| {
            let Bounds::Attached(ranges) = bounds else {
                unreachable!("only dynamic segments grow by parts")
            };
            match ranges.range(..end.max(start + 1)).next_back() {
                // An empty range holds no byte, so another may take its place.
                Some((&other, &other_end)) if other_end > start && len > 0 => Err(Error::new(format!(
                    "addresses {start:#x}..{end:#x} overlap the attached {other:#x}..{other_end:#x}"
                ))),
                Some((_, &other_end)) if other_end > start => Ok(()),
                _ => {
                    ranges.insert(start, end);
                    Ok(())
                }
            }
        })?;
        if len > 0 {
            self.allow_caching(base, len);
        }
        Ok(())
    }

    /// Tells whether memory was attached at `base`.
    pub fn detach(&self, base: *const u8) -> bool {
        self.cacheable.lock().remove(&base.addr());
        self.with_bounds(|bounds| match bounds {
            Bounds::Attached(ranges) => ranges.remove(&base.addr()).is_some(),
            Bounds::Fixed(_) => false,
        })
    }

    fn new(memory: Memory, bounds: Bounds, tag: usize) -> Result<Self> {
        mapped::adopt_thread();
        let control = Allocation::zeroed(Layout::new::<Control>());
        let control = Arc::new(ControlBlock(control.map_err(|error| Error::new(error.to_string()))?));
        let has_shared_atomics = memory.location.is_some() || memory.has_direct_atomics;
        let exposed = Exposed {
            base: memory.base,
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
        };
        Ok(Self { descriptor, base: memory.base.expose_provenance(), control, cacheable: Mutex::default() })
    }

    fn allow_caching(&self, base: *mut u8, len: usize) {
        let mut cacheable = self.cacheable.lock();
        cacheable.remove(&base.addr());
        cacheable.insert(base.addr(), Lasting::new(base, len));
    }

    fn with_bounds<R>(&self, visit: impl FnOnce(&mut Bounds) -> R) -> R {
        state::with(|state, _| {
            visit(&mut state.segments.get_mut(self.descriptor.id).expect("a live segment is listed").bounds)
        })
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let SegmentId(id) = self.descriptor.id;
        state::with(|state, _| {
            state.segments.by_id[id as usize] = None;
            state.segments.free.push(id);
        });
    }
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
        exposed.ok_or_else(|| Error::new("the target no longer exposes this memory".into()))
    }

    pub fn get_mut(&mut self, id: SegmentId) -> Option<&mut Exposed> {
        self.by_id.get_mut(id.0 as usize)?.as_mut()
    }

    fn insert(&mut self, exposed: Exposed) -> Result<SegmentId> {
        let id = self.free.pop().unwrap_or(self.by_id.len() as u32);
        if id >= wire::SEGMENTS {
            return Err(Error::new(format!("a process can expose {} segments at once", wire::SEGMENTS)));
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
            Bounds::Attached(ranges) => check_attached(ranges, range),
        }
    }
}

/// An access may run from one attached range into the next, if they abut.
fn check_attached(ranges: &BTreeMap<usize, usize>, Range { start, end }: Range<i128>) -> Result<()> {
    let below =
        |address: i128| ranges.range(..=address as usize).next_back().map(|(&start, &end)| start..end);
    let mut covered = start;
    while covered < end {
        match below(covered) {
            Some(range) if covered >= 0 && range.end as i128 > covered => covered = range.end as i128,
            nearest => {
                let nearest = nearest.or_else(|| ranges.first_key_value().map(|(&start, &end)| start..end));
                let nearest =
                    nearest.map_or("it has none".into(), |range| format!("the nearest is {range:#x?}"));
                return Err(Error::new(format!(
                    "the access to addresses {start:#x}..{end:#x} is outside the target's attached memory; {nearest}"
                )));
            }
        }
    }
    Ok(())
}
