//! The candidate loops for a long copy.

use super::measured::{self, Sharing};
use super::{UNCACHED, end_streaming, machine, prefetch, prefetch_for_write, stream};
use crate::LINE;

/// A way to copy. Each stores every byte once, as [`copy_once`](super::copy_once) does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CopyKernel {
    /// Vectors, in three parts at once, which keeps more lines on their way from a far cache. Short copies take it.
    Braided,
    /// The widest vectors, from front to back.
    Straight,
    /// The processor's string instruction, which may take over whole lines without reading them first.
    String,
    /// Stores that go past the caches, and a fence.
    Streaming,
    /// Whichever of the first three this thread has found quickest for memory that another CPU will read.
    Outbound,
    /// Likewise, for memory that another CPU has written.
    Inbound,
}

impl CopyKernel {
    /// Those that are a loop of their own.
    pub const ALL: [Self; 4] = [Self::Braided, Self::Straight, Self::String, Self::Streaming];

    /// What a chooser keeps unless another is clearly quicker. The others read the destination into the cache, at a cost to
    /// the program that no timing of the copy shows.
    pub const FIRST_GUESS: Self = Self::String;

    /// The kernel for any part of a destination of `len` bytes: `cached`, unless no cache would hold that.
    #[inline]
    pub fn for_whole(len: usize, cached: Self) -> Self {
        if len < UNCACHED { cached } else { Self::Streaming }
    }

    /// # Safety
    /// As for [`copy`](super::copy).
    #[inline]
    pub unsafe fn copy(self, to: *mut u8, from: *const u8, len: usize) {
        // SAFETY: the caller's promise. The loops get more than a line, and streaming has its fence.
        unsafe {
            match self {
                _ if len <= LINE => short(to, from, len),
                Self::Braided => machine::braided(to, from, len),
                Self::Straight => machine::straight(to, from, len),
                Self::String => whole_lines_by_string(to, from, len),
                Self::Outbound => measured::copy(Sharing::Destination, to, from, len),
                Self::Inbound => measured::copy(Sharing::Source, to, from, len),
                Self::Streaming => {
                    stream(to, from, len);
                    end_streaming();
                }
            }
        }
    }
}

/// Copies up to a line with stores that do not overlap. Without optimisation `copy_nonoverlapping` is the C library's
/// `memcpy`, which may store a word twice; so is an assignment of over 32 bytes.
///
/// # Safety
/// As for [`copy`](super::copy), of `N` bytes.
#[inline(always)]
pub unsafe fn copy_exactly<const N: usize>(to: *mut u8, from: *const u8) {
    // SAFETY: the caller vouches for `N` bytes, and arrays of bytes need no alignment.
    unsafe {
        if N == LINE {
            *to.cast::<[u8; 32]>() = *from.cast();
            *to.add(32).cast::<[u8; 32]>() = *from.add(32).cast();
        } else {
            *to.cast::<[u8; N]>() = *from.cast();
        }
    }
}

/// Makes one move for each of the listed bits that `$len` has, at the offset that `$at` gives for its size.
macro_rules! moves {
    ($to:ident, $from:ident, $len:ident, $at:expr, $($size:literal)+) => {$(
        if $len & $size != 0 {
            copy_exactly::<$size>($to.add($at($size)), $from.add($at($size)));
        }
    )+};
}

/// Copies up to a line, the longest moves first.
///
/// # Safety
/// As for [`copy`](super::copy).
#[inline(always)]
pub(super) unsafe fn short(to: *mut u8, from: *const u8, len: usize) {
    let at = |size: usize| len & !(2 * size - 1);
    // SAFETY: each move starts at the sum of the longer ones, so it ends within `len`.
    unsafe {
        moves!(to, from, len, at, 64 32 16 8);
        if !len.is_multiple_of(8) {
            moves!(to, from, len, at, 4 2 1);
        }
    }
}

/// Copies less than a line, the shortest moves first. If that ends at a line's start, every move is aligned.
#[inline(always)]
unsafe fn head(to: *mut u8, from: *const u8, len: usize) {
    let at = |size: usize| len & (size - 1);
    // SAFETY: each move starts at the sum of the shorter ones, so it ends within the caller's `len` bytes.
    unsafe {
        if !len.is_multiple_of(16) {
            moves!(to, from, len, at, 1 2 4 8);
        }
        moves!(to, from, len, at, 16 32);
    }
}

/// The string instruction gets only whole lines of the destination, since it may cover ragged ends twice.
///
/// # Safety
/// As for [`copy`](super::copy), with `len` above a line.
unsafe fn whole_lines_by_string(to: *mut u8, from: *const u8, len: usize) {
    let start = to.align_offset(LINE);
    let end = len - (len - start) % LINE;
    // SAFETY: the three parts make up the caller's bytes.
    unsafe {
        head(to, from, start);
        if end - start > LINE {
            machine::string(to.add(start), from.add(start), end - start);
        } else {
            short(to.add(start), from.add(start), end - start);
        }
        short(to.add(end), from.add(end), len - end);
    }
}

/// Has `copy_line` fill each whole line of the destination, and copies its two ragged ends.
///
/// # Safety
/// As for [`copy`](super::copy), with `len` above a line.
#[inline(always)]
pub(super) unsafe fn by_lines(
    kernel: CopyKernel,
    (to, from, len): (*mut u8, *const u8, usize),
    copy_line: impl Fn(*mut u8, *const u8),
) {
    const AHEAD: usize = 512;
    const FAR_AHEAD: usize = 2048;
    /// Shorter strands end before the processor's prefetcher has caught on to them.
    const LEAST_BRAIDED: usize = 7 << 10;
    // SAFETY: every line lies within `len` bytes, and `to + at` is aligned to one.
    unsafe {
        let line = |at: usize| {
            copy_line(to.add(at), from.add(at));
            // Keeps the optimiser from turning a loop back into `memcpy`.
            std::arch::asm!("", options(nostack, preserves_flags));
        };
        let mut at = to.align_offset(LINE);
        if at != 0 {
            head(to, from, at);
        }
        if kernel != CopyKernel::Straight && len >= LEAST_BRAIDED {
            // An odd number of lines keeps the strands in different sets of the cache.
            let strand = (((len - at) / 3 / LINE - 1) | 1) * LINE;
            for at in (at..at + strand).step_by(LINE) {
                line(at);
                line(at + strand);
                line(at + 2 * strand);
            }
            at += 3 * strand;
        }
        // The CPU's own prefetches stop at each page, and are too few for a far cache.
        while kernel == CopyKernel::Straight && at + FAR_AHEAD < len {
            prefetch(from.add(at + FAR_AHEAD));
            prefetch_for_write(to.add(at + AHEAD));
            line(at);
            at += LINE;
        }
        // The CPU prefetches for loads, but takes over the lines of a run of stores one by one.
        while kernel != CopyKernel::Streaming && at + AHEAD < len {
            prefetch_for_write(to.add(at + AHEAD));
            line(at);
            at += LINE;
        }
        while at + LINE <= len {
            line(at);
            at += LINE;
        }
        if at != len {
            short(to.add(at), from.add(at), (len - at) % LINE);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kernel_copies_every_length_and_alignment_exactly() {
        let source: Vec<u8> = (0..10_000u32).map(|i| (i % 251 + 1) as u8).collect();
        for kernel in CopyKernel::ALL {
            for (len, shift) in
                (0..600).chain(7100..7600).flat_map(|len| [0, 1, 16, 31, 48, 63].map(|shift| (len, shift)))
            {
                let (mut got, mut expected) = (vec![0; len + 128], vec![0; len + 128]);
                expected[shift..shift + len].copy_from_slice(&source[3..3 + len]);
                // SAFETY: both ranges lie within their vectors.
                unsafe { kernel.copy(got.as_mut_ptr().add(shift), source.as_ptr().add(3), len) };
                assert_eq!(got, expected, "{kernel:?}: {len} bytes at {shift}");
            }
        }
    }

    #[test]
    fn the_ragged_ends_stay_out_of_the_whole_lines() {
        let (source, mut target) = ([1; 400], [0u8; 400 + 2 * LINE]);
        for (len, shift) in (LINE + 1..400).flat_map(|len| (0..LINE).map(move |shift| (len, shift))) {
            target.fill(0);
            let (start, lines) = (target.as_ptr().align_offset(LINE) + shift, std::cell::Cell::new(0));
            let copy = (target[start..].as_mut_ptr(), source.as_ptr(), len);
            // SAFETY: both ranges lie within their arrays.
            unsafe { by_lines(CopyKernel::Braided, copy, |_, _| lines.update(|lines| lines + 1)) };
            assert_eq!(target.iter().filter(|&&byte| byte == 1).count() + lines.get() * LINE, len);
        }
    }
}
