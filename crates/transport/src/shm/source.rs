//! The ways in which a payload gets into a channel.

use dunlin_sys::CopyKernel;

use crate::{Link, Payload};

/// Where a packet's payload comes from.
pub(super) trait Source: Copy {
    fn len(self) -> usize;

    /// Returns a word for the reader, which travels with any payload that does not fit its slot.
    ///
    /// # Safety
    /// `to` is writable for [`len`](Self::len) bytes.
    unsafe fn copy_to(self, to: *mut u8) -> u64;
}

impl Source for &[u8] {
    #[inline(always)]
    fn len(self) -> usize {
        <[u8]>::len(self)
    }

    #[inline(always)]
    unsafe fn copy_to(self, to: *mut u8) -> u64 {
        // SAFETY: `to` has room for the slice, and lies in a channel, which no slice of the program's does.
        unsafe { dunlin_sys::copy(to, self.as_ptr(), self.len()) };
        0
    }
}

impl Source for Payload<'_> {
    #[inline(always)]
    fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    unsafe fn copy_to(self, to: *mut u8) -> u64 {
        // SAFETY: `to` has room for the range, and lies outside the buffer.
        unsafe {
            if self.len < Link::LONG {
                self.buffer.pack_to(self.offset, to, self.len);
            } else {
                std::hint::cold_path();
                self.buffer.pack_with(CopyKernel::Outbound, self.offset, to, self.len);
            }
        }
        0
    }
}
