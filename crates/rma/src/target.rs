//! Another process's segment, and a place in it.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Layout};
use dunlin_engine::Peer;

use dunlin_runtime::memory::Mapping;
use dunlin_transport::Key;

use crate::atomics::Atomics;
use crate::memory::{Location, attach};
use crate::segment::{Control, Descriptor, SegmentId};
use crate::{Error, Result, Segment};

/// A segment as an origin sees it. It lives in a [`Directory`](crate::Directory), which keeps what it points to.
pub struct Target {
    /// Where this process has offset 0, or null if it must send requests.
    base: *mut u8,
    /// Offsets up to this are checked here. The owner checks again whatever reaches it as a request.
    len: usize,
    tag: usize,
    peer: Peer,
    pub(crate) segment: SegmentId,
    /// Null if it is not mapped, and then neither is the data.
    control: *const Control,
    has_shared_atomics: bool,
    /// Set if RDMA or the kernel reaches the segment, with the least length for which that pays.
    pub(crate) key: Option<Box<(Key, usize)>>,
    /// Set if the network adapter updates the segment's integers.
    pub(crate) nic_key: Option<Box<Key>>,
    /// Whether an atomic instruction may update them.
    pub(crate) takes_instructions: bool,
    _mappings: [Option<Arc<Mapping>>; 2],
}

// SAFETY: the pointers name memory that belongs to no thread.
unsafe impl Send for Target {}
// SAFETY: as for `Send`.
unsafe impl Sync for Target {}

/// Bytes of a segment, in their packed order.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    pub(crate) offset: usize,
    pub(crate) len: usize,
    /// Repeated from `offset` on. `None` if there are no gaps.
    pub(crate) layout: Option<&'a Arc<Layout>>,
}

/// Whether this process should map the node-shared memory of `peer`.
pub fn can_map(peer: Peer) -> bool {
    let is_allowed = dunlin_params::get().rma.map || peer.0 == dunlin_runtime::job().rank;
    is_allowed && dunlin_runtime::memory::is_shared_with(peer)
}

impl Target {
    /// The result must not outlive `segment`.
    pub(crate) fn own(peer: Peer, segment: &Segment) -> Self {
        let base = if segment.is_on_device { std::ptr::null_mut() } else { segment.base() };
        Self { base, control: segment.control.get(), ..Self::unmapped(peer, &segment.descriptor) }
    }

    /// Maps what it may and can; requests do for the rest. The result must not outlive `own`.
    pub(crate) fn other(peer: Peer, descriptor: &Descriptor, own: &Segment, may_map: bool) -> Self {
        let unmapped = Self::unmapped(peer, descriptor);
        let map = |Location { extent, offset }| {
            let mapping = (may_map && extent.len > 0).then(|| attach(extent))??;
            Some((mapping.as_ptr().wrapping_add(offset), Some(mapping)))
        };
        let Some((control, control_mapping)) = map(descriptor.control) else {
            let has_rdma = descriptor.has_fabric_key != 0 && dunlin_runtime::network::has_rdma(peer);
            return Self { key: has_rdma.then(|| Box::new((descriptor.fabric_key, 0))), ..unmapped };
        };
        let (theirs, ours) = (descriptor.data, own.descriptor.data);
        let (base, mapping) = if theirs.extent == ours.extent && ours.extent.len > 0 {
            // The parts of a contiguous shared window must lie side by side here too.
            (std::ptr::with_exposed_provenance_mut(own.base - ours.offset + theirs.offset), None)
        } else {
            map(theirs).unwrap_or_default()
        };
        let shortest = dunlin_params::get().rma.bulk_size;
        let key = (descriptor.has_node_key != 0).then(|| Box::new((descriptor.node_key, shortest)));
        Self { base, key, control: control.cast(), _mappings: [control_mapping, mapping], ..unmapped }
    }

    fn unmapped(peer: Peer, descriptor: &Descriptor) -> Self {
        Self {
            base: std::ptr::null_mut(),
            len: descriptor.len,
            tag: descriptor.tag,
            peer,
            segment: descriptor.id,
            control: std::ptr::null(),
            has_shared_atomics: descriptor.has_shared_atomics != 0,
            key: None,
            nic_key: None,
            takes_instructions: descriptor.has_shared_atomics != 0,
            _mappings: [None, None],
        }
    }

    pub(crate) fn use_nic_atomics(&mut self, key: Key) {
        (self.nic_key, self.takes_instructions) = (Some(Box::new(key)), false);
    }

    #[inline(always)]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    /// Where this process has the segment; null if it is not mapped.
    #[inline(always)]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// In bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// What the owner gave when it made the segment.
    #[inline(always)]
    pub fn tag(&self) -> usize {
        self.tag
    }

    #[inline(always)]
    pub(crate) fn control(&self) -> Option<&Control> {
        // SAFETY: the control block is in `_mappings`, or is that of the segment that this target does not outlive.
        unsafe { self.control.as_ref() }
    }

    /// The segment's mechanism. It matters only if the segment is mapped.
    #[inline(always)]
    pub(crate) fn atomics(&self) -> Atomics<'_> {
        match self.control() {
            Some(control) if self.has_shared_atomics => Atomics::Shared(&control.latch),
            _ => Atomics::Owner,
        }
    }

    /// The address of `place`, if that is mapped, in range and without gaps.
    #[inline(always)]
    pub(crate) fn address(&self, place: Place) -> Option<*mut u8> {
        (!self.base.is_null() && self.holds_bytes(place)).then(|| self.base.wrapping_add(place.offset))
    }

    /// Checks the range of `place`, and gives its memory if that is mapped.
    #[inline(always)]
    pub(crate) fn reach(&self, place: Place) -> Result<Option<Buffer>> {
        if !self.holds_bytes(place) {
            self.check_span(place)?;
        }
        let at = self.base.wrapping_add(place.offset);
        // SAFETY: the place lies within the mapped segment, and this crate keeps no such buffer beyond an operation.
        Ok((!self.base.is_null()).then(|| unsafe {
            match place.layout {
                None => Buffer::bytes(at, place.len),
                Some(layout) => {
                    Buffer::typed(at, place.len.div_ceil(layout.size()), layout).prefix(place.len)
                }
            }
        }))
    }

    #[inline(always)]
    fn holds_bytes(&self, place: Place) -> bool {
        place.layout.is_none() && place.offset.checked_add(place.len).is_some_and(|end| end <= self.len)
    }

    #[inline(never)]
    fn check_span(&self, place: Place) -> Result<()> {
        let span = match place.layout {
            _ if place.len == 0 => return Ok(()),
            None => 0..place.len as i128,
            Some(layout) => {
                let span = layout
                    .span(place.len.div_ceil(layout.size()))
                    .map_err(|error| Error::new(error.to_string()))?;
                span.start as i128..span.end as i128
            }
        };
        // An offset is a displacement that may have been negative.
        let offset = place.offset as isize as i128;
        let (start, end) = (offset + span.start, offset + span.end);
        if start < 0 || end > self.len as i128 {
            return Err(Error::outside(start, end, self.len));
        }
        Ok(())
    }
}

impl<'a> Place<'a> {
    #[inline(always)]
    pub fn bytes(offset: usize, len: usize) -> Self {
        Self { offset, len, layout: None }
    }

    /// `count` items, the first with its origin at `offset`.
    #[inline(always)]
    pub fn typed(offset: usize, count: usize, layout: &'a Arc<Layout>) -> Self {
        let len = count.saturating_mul(layout.size());
        match layout.contiguous(count) {
            Some(start) => Self::bytes(offset.wrapping_add_signed(start), len),
            None => Self { offset, len, layout: (len > 0).then_some(layout) },
        }
    }

    /// The same bytes, `by` further into the segment.
    #[inline(always)]
    pub fn moved(self, by: usize) -> Self {
        Self { offset: self.offset.wrapping_add(by), ..self }
    }

    /// The first `len` bytes, of which there must be so many.
    #[inline(always)]
    pub fn prefix(self, len: usize) -> Self {
        Self { len, ..self }
    }

    /// Where the first item has its origin; without gaps, the first byte.
    #[inline(always)]
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The packed size in bytes.
    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}
