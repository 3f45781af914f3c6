//! The copy kernels.
//!
//! glibc's `memcpy` switches to `rep movsb` at a few KiB, which on some AMD cores is several times slower
//! than a vector loop when source and destination have nearly the same offset in their pages.

use std::ptr;

/// So much would not stay in the caches anyway, so it is stored past them.
pub const UNCACHED: usize = 16 << 20;

/// Copies `len` bytes; up to a cache line, without a call.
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
            long::<false>(to, from, len);
        }
    }
}

/// Like [`copy`], for a destination that is part of something too large to stay in the caches. The
/// stores are fenced on return.
///
/// # Safety
/// As for [`copy`].
#[inline]
pub unsafe fn copy_past_cache(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and the fence follows.
    unsafe { stream(to, from, len) };
    end_streaming();
}

/// [`copy_past_cache`] without the fence, for one of several pieces.
///
/// # Safety
/// As for [`copy`]; and [`end_streaming`] comes before anything else touches the destination.
#[inline]
pub unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `long` gets more than a line.
    unsafe { if len <= 256 { copy(to, from, len) } else { long::<true>(to, from, len) } }
}

/// Orders the stores of [`stream`] before later ones.
#[inline]
pub fn end_streaming() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}

/// Asks for a cache line that this CPU will soon write. The address need not be valid.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and CPUs that lack this one run it as a no-op.
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Asks for a cache line that this CPU will soon read. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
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
unsafe fn long<const STREAM: bool>(to: *mut u8, from: *const u8, len: usize) {
    #[cfg(target_arch = "x86_64")]
    if std::arch::is_x86_feature_detected!("avx2") {
        if !STREAM && len >= UNCACHED {
            // SAFETY: the caller's promise.
            return unsafe { copy_past_cache(to, from, len) };
        }
        // SAFETY: the CPU has AVX2, and the rest is the caller's promise.
        return unsafe { avx2::<STREAM>(to, from, len) };
    }
    // SAFETY: the caller's promise.
    unsafe { ptr::copy_nonoverlapping(from, to, len) }
}

/// Copies whole lines of the destination, and its two ragged ends unaligned.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
unsafe fn avx2<const STREAM: bool>(to: *mut u8, from: *const u8, len: usize) {
    const AHEAD: usize = 512;
    /// From this length on, three parts are copied in step, which keeps more lines on their way from a far cache.
    const BRAIDED: usize = 7 << 10;
    use std::arch::x86_64::{_mm256_loadu_si256, _mm256_store_si256, _mm256_stream_si256};
    // SAFETY: `len > 64`; every line lies within `len` bytes, and `to + at` is aligned to 64.
    unsafe {
        let line = |at: usize| {
            let low = _mm256_loadu_si256(from.add(at).cast());
            let high = _mm256_loadu_si256(from.add(at + 32).cast());
            if STREAM {
                _mm256_stream_si256(to.add(at).cast(), low);
                _mm256_stream_si256(to.add(at + 32).cast(), high);
            } else {
                _mm256_store_si256(to.add(at).cast(), low);
                _mm256_store_si256(to.add(at + 32).cast(), high);
            }
            // Keeps the optimiser from turning a loop back into `memcpy`.
            std::arch::asm!("", options(nostack, preserves_flags));
        };
        let mut at = to.align_offset(64);
        if at != 0 {
            ptr::copy_nonoverlapping(from, to, 64);
        }
        if len >= BRAIDED {
            // An odd number of lines keeps the strands in different sets of the cache.
            let strand = (((len - at) / 3 / 64 - 1) | 1) * 64;
            for at in (at..at + strand).step_by(64) {
                [at, at + strand, at + 2 * strand].into_iter().for_each(line);
            }
            at += 3 * strand;
        }
        // The CPU prefetches for loads, but takes over the lines of a run of stores one by one.
        while !STREAM && at + AHEAD < len {
            prefetch_for_write(to.add(at + AHEAD));
            line(at);
            at += 64;
        }
        while at + 64 <= len {
            line(at);
            at += 64;
        }
        if at != len {
            ptr::copy_nonoverlapping(from.add(len - 64), to.add(len - 64), 64);
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_length_and_alignment_copies_exactly() {
        let source: Vec<u8> = (0..10_000u32).map(|i| (i % 251 + 1) as u8).collect();
        for kernel in [super::copy, super::copy_past_cache] {
            for (len, shift) in
                (0..600).chain(7100..7600).flat_map(|len| [0, 1, 16, 31, 48, 63].map(|shift| (len, shift)))
            {
                let (mut got, mut expected) = (vec![0; len + 128], vec![0; len + 128]);
                expected[shift..shift + len].copy_from_slice(&source[3..3 + len]);
                // SAFETY: both ranges lie within their vectors.
                unsafe { kernel(got.as_mut_ptr().add(shift), source.as_ptr().add(3), len) };
                assert_eq!(got, expected, "{len} bytes at {shift}");
            }
        }
    }
}
