//! A view of the user's memory as a stream of bytes.

use std::mem::MaybeUninit;
use std::sync::Arc;

use dunlin_sys::CopyKernel;

use crate::{DeviceMemory, Layout, pack};

/// Bytes staged at a time between two buffers with gaps; they stay in the first-level cache.
pub(crate) const STAGE: usize = 8192;

/// Memory that a transfer reads or writes, addressed by position in its packed form.
#[derive(Clone, Debug)]
pub struct Buffer {
    base: *mut u8,
    len: usize,
    /// Repeated from `base` until it holds `len` bytes. `None` for host memory without gaps.
    layout: Option<Arc<Layout>>,
}

// SAFETY: whoever makes a `Buffer` lends it the memory, whichever thread then uses it.
unsafe impl Send for Buffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// No memory at all.
    pub const EMPTY: Self = Self { base: std::ptr::dangling_mut(), len: 0, layout: None };

    /// `len` contiguous bytes.
    ///
    /// # Safety
    /// For as long as the buffer or a clone is used, the memory stays valid for that use, and nothing else
    /// writes what it reads or touches what it writes.
    #[inline]
    pub const unsafe fn bytes(base: *const u8, len: usize) -> Self {
        Self { base: base.cast_mut(), len, layout: None }
    }

    /// `count` items, the first with its origin at `base`. Without gaps, the layout is not kept.
    ///
    /// # Safety
    /// As for [`Buffer::bytes`], of every byte that the items name.
    #[inline]
    pub unsafe fn typed(base: *const u8, count: usize, layout: &Arc<Layout>) -> Self {
        let (base, len) = (base.cast_mut(), count * layout.size());
        match layout.contiguous(count) {
            Some(start) => Self { base: base.wrapping_offset(start), len, layout: None },
            None => Self { base, len, layout: Some(Arc::clone(layout)) },
        }
    }

    /// The packed size in bytes.
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first byte, if this is host memory without gaps.
    #[inline]
    pub fn contiguous(&self) -> Option<*mut u8> {
        self.layout.is_none().then_some(self.base)
    }

    /// All of the memory, if it is [contiguous](Self::contiguous). The pointer is never null.
    #[inline]
    pub fn as_slice(&self) -> Option<*mut [u8]> {
        self.contiguous()
            .filter(|base| !base.is_null())
            .map(|base| std::ptr::slice_from_raw_parts_mut(base, self.len))
    }

    /// The address that places in [`Buffer::layout`] count from; without a layout, the first byte.
    #[inline]
    pub fn base(&self) -> *mut u8 {
        self.base
    }

    /// The layout of one item, unless the memory is [contiguous](Self::contiguous).
    #[inline]
    pub fn layout(&self) -> Option<&Arc<Layout>> {
        self.layout.as_ref()
    }

    /// The way to the bytes, if they lie in a device's memory. The CPU must then not follow their addresses.
    #[inline]
    pub fn device(&self) -> Option<&dyn DeviceMemory> {
        self.layout.as_ref()?.device.as_deref()
    }

    /// The same addresses, of which `device` reads and writes the packed bytes.
    pub fn on_device(&self, device: Arc<dyn DeviceMemory>) -> Self {
        let mut layout = self.layout.as_deref().cloned().unwrap_or(Layout::dense(self.len));
        layout.device = Some(device);
        Self { layout: Some(Arc::new(layout)), ..*self }
    }

    /// The same memory, for one pass of reads or of writes in many pieces. A device's bytes are then read ahead, or
    /// written behind: the pass is over only when the result and its clones have been dropped.
    #[inline]
    #[must_use]
    pub fn pipelined(&self) -> Self {
        self.device().map_or_else(|| self.clone(), |device| device.pipelined(self.len))
    }

    /// `len` packed bytes from `offset` on.
    #[inline]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        self.check(offset, len);
        match self.layout.as_ref().filter(|_| len > 0) {
            None => Self { base: self.base.wrapping_add(offset), len, layout: None },
            Some(layout) => self.slice_of(layout, offset, len),
        }
    }

    /// The first `len` packed bytes.
    #[inline]
    pub fn prefix(&self, len: usize) -> Self {
        self.check(0, len);
        Self { len, ..self.clone() }
    }

    /// Copies the packed bytes from `offset` on into `out`.
    #[inline]
    pub fn pack(&self, offset: usize, out: &mut [u8]) {
        // SAFETY: `out` is writable for its length, and exclusive.
        unsafe { self.pack_to(offset, out.as_mut_ptr(), out.len()) }
    }

    /// Stores `data` as the packed bytes from `offset` on.
    #[inline(always)]
    pub fn unpack(&self, offset: usize, data: &[u8]) {
        // SAFETY: `data` is readable for its length.
        unsafe { self.unpack_from(offset, data.as_ptr(), data.len()) }
    }

    /// [`Buffer::pack`] into memory that may be uninitialised or shared.
    ///
    /// # Safety
    /// `to` is writable for `len` bytes, none of them in this buffer.
    #[inline(always)]
    pub unsafe fn pack_to(&self, offset: usize, to: *mut u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range lies within the memory that the constructor was lent; the caller vouches for `to`.
        unsafe {
            match &self.layout {
                None => dunlin_sys::copy(to, self.base.add(offset), len),
                Some(layout) => pack::pack(layout, self.base, offset, to, len),
            }
        }
    }

    /// [`Buffer::pack_to`] with a chosen kernel. Data with gaps has loops of its own, and is staged for streaming stores,
    /// which need whole lines.
    ///
    /// # Safety
    /// As for [`Buffer::pack_to`].
    pub unsafe fn pack_with(&self, kernel: CopyKernel, offset: usize, to: *mut u8, len: usize) {
        /// Short, so that one piece drains while the next is gathered.
        const PIECE: usize = 4096;
        self.check(offset, len);
        if let Some(base) = self.contiguous() {
            // SAFETY: the range lies within the memory that was lent; the caller vouches for `to`.
            return unsafe { kernel.copy(to, base.add(offset), len) };
        } else if kernel != CopyKernel::Streaming || self.device().is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.pack_to(offset, to, len) };
        }
        let mut stage = MaybeUninit::<[u8; PIECE]>::uninit();
        let stage = stage.as_mut_ptr().cast::<u8>();
        for done in (0..len).step_by(PIECE) {
            let piece = PIECE.min(len - done);
            // SAFETY: the stage holds `piece` bytes, and is written before it is read; the fence follows.
            unsafe {
                self.pack_to(offset + done, stage, piece);
                dunlin_sys::stream(to.add(done), stage, piece);
            }
        }
        dunlin_sys::end_streaming();
    }

    /// [`Buffer::unpack`] with a chosen kernel, unless the memory has gaps.
    pub fn unpack_with(&self, kernel: CopyKernel, offset: usize, data: &[u8]) {
        let Some(base) = self.contiguous() else { return self.unpack(offset, data) };
        self.check(offset, data.len());
        // SAFETY: the range lies within the memory that the constructor was lent, of which `data` is no part.
        unsafe { kernel.copy(base.add(offset), data.as_ptr(), data.len()) }
    }

    /// [`Buffer::unpack`] from memory that may be shared.
    ///
    /// # Safety
    /// `from` is readable for `len` bytes, none of them in this buffer.
    #[inline(always)]
    pub unsafe fn unpack_from(&self, offset: usize, from: *const u8, len: usize) {
        self.check(offset, len);
        // SAFETY: the range lies within the memory that the constructor was lent; the caller vouches for `from`.
        unsafe {
            match &self.layout {
                None => dunlin_sys::copy(self.base.add(offset), from, len),
                Some(layout) => pack::unpack(layout, self.base, offset, from, len),
            }
        }
    }

    /// All the packed bytes.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut packed = vec![0; self.len];
        self.pack(0, &mut packed);
        packed
    }

    /// Copies the first `len` packed bytes of `source` to the start of this buffer.
    #[inline]
    pub fn copy_from(&self, source: &Buffer, len: usize) {
        self.copy_range(0, source, 0, len);
    }

    /// Copies `len` packed bytes of `source`, from `source_offset` on, to `offset` in this buffer.
    #[inline]
    pub fn copy_range(&self, offset: usize, source: &Buffer, source_offset: usize, len: usize) {
        self.check(offset, len);
        source.check(source_offset, len);
        // SAFETY: both ranges lie within the memory that the constructors were lent.
        unsafe {
            match (self.contiguous(), source.contiguous()) {
                (Some(to), _) => source.pack_to(source_offset, to.add(offset), len),
                (None, Some(from)) => self.unpack_from(offset, from.add(source_offset), len),
                (None, None) => self.copy_indirectly(offset, source, source_offset, len),
            }
        }
    }

    /// Calls `each` with the address and length of every contiguous run of the given packed bytes, in order.
    #[inline]
    pub fn for_each_run(&self, offset: usize, len: usize, mut each: impl FnMut(*mut u8, usize)) {
        self.check(offset, len);
        match &self.layout {
            Some(layout) => {
                layout.for_each_run(offset, len, |place, len| each(self.base.wrapping_offset(place), len))
            }
            None if len > 0 => each(self.base.wrapping_add(offset), len),
            None => {}
        }
    }

    fn slice_of(&self, layout: &Arc<Layout>, offset: usize, len: usize) -> Self {
        if let Some(device) = &layout.device {
            return device.slice(offset, len);
        }
        if !(offset.is_multiple_of(layout.size()) && len.is_multiple_of(layout.size())) {
            let range = layout.range(offset, len).expect("part of a buffer fits in the address space");
            // SAFETY: the layout names bytes of this buffer.
            return unsafe { Self::typed(self.base, 1, &range.into()) };
        }
        let first = self.base.wrapping_offset((offset / layout.size()) as isize * layout.extent());
        // SAFETY: the items are among those of this buffer.
        unsafe { Self::typed(first, len / layout.size(), layout) }
    }

    /// Copies between two buffers of which neither is contiguous.
    #[inline(never)]
    fn copy_indirectly(&self, offset: usize, source: &Buffer, source_offset: usize, len: usize) {
        match (self.device(), source.device()) {
            (None, None) => self.copy_staged(offset, source, source_offset, len),
            (Some(to), Some(from)) if to.try_copy_from(offset, from, source_offset, len) => {}
            _ => {
                let (to, from) = (self.prefix(offset + len), source.prefix(source_offset + len));
                to.pipelined().copy_staged(offset, &from.pipelined(), source_offset, len)
            }
        }
    }

    fn copy_staged(&self, offset: usize, source: &Buffer, source_offset: usize, len: usize) {
        let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
        let stage = stage.as_mut_ptr().cast::<u8>();
        for done in (0..len).step_by(STAGE) {
            let piece = STAGE.min(len - done);
            // SAFETY: the stage holds `piece` bytes, and is written before it is read.
            unsafe {
                source.pack_to(source_offset + done, stage, piece);
                self.unpack_from(offset + done, stage, piece);
            }
        }
    }

    #[inline]
    #[track_caller]
    fn check(&self, offset: usize, len: usize) {
        assert!(offset <= self.len && len <= self.len - offset, "range outside the buffer");
    }
}
