//! Copying memory, and finding out how that is done best.
//!
//! Which loop is quickest differs several times over between processors, and with the distance between two CPUs. The C
//! library's `memcpy` cannot know the second, so long copies have [kernels](CopyKernel) and a [`Chooser`] among them.

mod chooser;
mod kernel;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod machine;
mod measured;

use std::ptr;

pub use self::chooser::{Chooser, Cost};
pub use self::kernel::{CopyKernel, copy_exactly};
pub use self::machine::{end_streaming, prefetch, prefetch_for_write};

/// A copy of this size would not stay in the caches anyway, so it is stored past them.
pub const UNCACHED: usize = 16 << 20;

/// Copies `len` bytes; up to a cache line, without a call and by two moves that may overlap.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and the two do not overlap.
#[inline(always)]
pub unsafe fn copy(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm stays within `len` bytes, which the caller vouches for.
    unsafe {
        if len <= 16 {
            if len >= 8 {
                ends::<8>(to, from, len);
            } else if len >= 4 {
                ends::<4>(to, from, len);
            } else if len >= 2 {
                ends::<2>(to, from, len);
            } else if len == 1 {
                *to = *from;
            }
        } else if len <= 32 {
            ends::<16>(to, from, len);
        } else if len <= 64 {
            ends::<32>(to, from, len);
        } else {
            long(to, from, len);
        }
    }
}

/// [`copy`] that stores each byte once, for memory whose owner may clear a word as soon as it changes. An array of
/// aligned words is cut only between them, so that none is seen half written.
///
/// # Safety
/// As for [`copy`].
#[inline(always)]
pub unsafe fn copy_once(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { if len <= crate::LINE { kernel::short(to, from, len) } else { long(to, from, len) } }
}

/// [`CopyKernel::Streaming`] without its fence, for one of several pieces.
///
/// # Safety
/// As for [`copy`]; and [`end_streaming`] comes before anything else touches the destination.
#[inline]
pub unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and the loop gets more than a line.
    unsafe { if len <= 256 { copy_once(to, from, len) } else { machine::streaming(to, from, len) } }
}

/// Copies the first and the last `N` bytes, which for `N <= len <= 2 * N` is all of them.
#[inline(always)]
unsafe fn ends<const N: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: `N <= len`, and the caller vouches for `len` bytes.
    unsafe {
        ptr::copy_nonoverlapping(from, to, N);
        ptr::copy_nonoverlapping(from.add(len - N), to.add(len - N), N);
    }
}

/// Copies more than 64 bytes.
#[inline(never)]
unsafe fn long(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe {
        if len < measured::SHORTEST {
            machine::braided(to, from, len)
        } else {
            measured::copy(measured::Sharing::Neither, to, from, len)
        }
    }
}
