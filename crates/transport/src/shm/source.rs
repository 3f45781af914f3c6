//! The ways in which a payload gets into a channel.

use crate::Payload;

/// Where a packet's payload comes from.
pub(super) trait Source: Copy {
    fn len(self) -> usize;

    /// # Safety
    /// `to` is writable for [`len`](Self::len) bytes.
    unsafe fn copy_to(self, to: *mut u8);
}

impl Source for &[u8] {
    #[inline(always)]
    fn len(self) -> usize {
        <[u8]>::len(self)
    }

    #[inline(always)]
    unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: `to` has room for the slice, and lies in a channel, which no slice of the program's does.
        unsafe { dunlin_sys::copy(to, self.as_ptr(), self.len()) }
    }
}

impl Source for Payload<'_> {
    #[inline(always)]
    fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: `to` has room for the range, and lies outside the buffer.
        unsafe { self.buffer.pack_to(self.offset, to, self.len) }
    }
}

/// A payload that is written past the caches.
#[derive(Clone, Copy)]
pub(super) struct Streamed<'a>(pub Payload<'a>);

impl Source for Streamed<'_> {
    fn len(self) -> usize {
        self.0.len
    }

    unsafe fn copy_to(self, to: *mut u8) {
        // SAFETY: `to` has room for the range. The stores are fenced on return, before the packet's stamp.
        unsafe { self.0.buffer.pack_past_cache(self.0.offset, to, self.0.len) }
    }
}
