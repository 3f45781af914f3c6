//! The copy kernels of x86-64. Each needs more than a line, and otherwise what [`copy`](super::copy) needs.

use std::arch::x86_64::*;
use std::arch::{asm, is_x86_feature_detected};

use super::CopyKernel;
use super::kernel::{by_lines, copy_exactly};
use crate::LINE;

/// Asks for a cache line that this CPU will soon read. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
}

/// Asks for a cache line that this CPU will soon write. The address need not be valid.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch never faults, and CPUs that lack this one run it as a no-op.
    unsafe { asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Orders the stores of [`stream`](super::stream) before later ones.
#[inline]
pub fn end_streaming() {
    // SAFETY: every x86-64 CPU has the instruction.
    unsafe { _mm_sfence() }
}

#[inline(always)]
pub(super) unsafe fn braided(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { vectors::<{ CopyKernel::Braided as usize }>(to, from, len) }
}

/// Processors that have AVX-512 but not its VBMI2 part lower their clock for milliseconds after one such instruction. That
/// would slow the program and every rival kernel alike, so no timing could show it.
pub(super) unsafe fn straight(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and the CPU has the instructions.
    unsafe {
        match is_x86_feature_detected!("avx512vbmi2") {
            true => avx512(to, from, len),
            false => vectors::<{ CopyKernel::Straight as usize }>(to, from, len),
        }
    }
}

pub(super) unsafe fn string(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise. A later store is ordered after all of this instruction's.
    unsafe {
        asm!(
            "rep movsb",
            inout("rdi") to => _,
            inout("rsi") from => _,
            inout("rcx") len => _,
            options(nostack, preserves_flags)
        );
    }
}

pub(super) unsafe fn streaming(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { vectors::<{ CopyKernel::Streaming as usize }>(to, from, len) }
}

#[inline(always)]
unsafe fn vectors<const KERNEL: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and the CPU has the instructions.
    unsafe {
        match is_x86_feature_detected!("avx2") {
            true => avx2::<KERNEL>(to, from, len),
            false => sse2(CopyKernel::ALL[KERNEL], to, from, len),
        }
    }
}

#[inline(never)]
unsafe fn sse2(kernel: CopyKernel, to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `by_lines` gives whole lines.
    unsafe { by_lines(kernel, (to, from, len), |to, from| copy_exactly::<LINE>(to, from)) }
}

#[target_feature(enable = "avx2")]
unsafe fn avx2<const KERNEL: usize>(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `by_lines` gives whole lines of which the first is aligned.
    unsafe {
        by_lines(CopyKernel::ALL[KERNEL], (to, from, len), |to, from| {
            let (low, high) = (_mm256_loadu_si256(from.cast()), _mm256_loadu_si256(from.add(32).cast()));
            if KERNEL == CopyKernel::Streaming as usize {
                _mm256_stream_si256(to.cast(), low);
                _mm256_stream_si256(to.add(32).cast(), high);
            } else {
                _mm256_store_si256(to.cast(), low);
                _mm256_store_si256(to.add(32).cast(), high);
            }
        });
    }
}

#[target_feature(enable = "avx512f")]
unsafe fn avx512(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: as in `avx2`.
    unsafe {
        by_lines(CopyKernel::Straight, (to, from, len), |to, from| {
            _mm512_store_si512(to.cast(), _mm512_loadu_si512(from.cast()));
        });
    }
}
