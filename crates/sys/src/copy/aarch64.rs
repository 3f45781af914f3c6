//! The copy kernels of aarch64. Each needs more than a line, and otherwise what [`copy`](super::copy) needs.

use std::arch::aarch64::{vld1q_u8_x4, vst1q_u8_x4};
use std::arch::asm;

use super::CopyKernel;
use super::kernel::by_lines;

/// Asks for a cache line that this CPU will soon read. The address need not be valid.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Asks for a cache line that this CPU will soon write. The address need not be valid.
#[inline(always)]
pub fn prefetch_for_write(address: *const u8) {
    // SAFETY: a prefetch never faults.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Orders the stores of [`stream`](super::stream) before later ones.
#[inline]
pub fn end_streaming() {
    // SAFETY: a barrier has no conditions.
    unsafe { asm!("dmb ishst", options(nostack, preserves_flags)) }
}

#[inline(always)]
pub(super) unsafe fn braided(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { vectors(CopyKernel::Braided, to, from, len) }
}

pub(super) unsafe fn straight(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { vectors(CopyKernel::Straight, to, from, len) }
}

/// The C library's copy, which might use copy instructions, stores some bytes twice.
pub(super) unsafe fn string(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { straight(to, from, len) }
}

pub(super) unsafe fn streaming(to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `by_lines` gives whole lines.
    unsafe {
        by_lines(CopyKernel::Streaming, (to, from, len), |to, from| {
            let line = vld1q_u8_x4(from);
            asm!(
                "stnp {0:q}, {1:q}, [{to}]",
                "stnp {2:q}, {3:q}, [{to}, #32]",
                in(vreg) line.0,
                in(vreg) line.1,
                in(vreg) line.2,
                in(vreg) line.3,
                to = in(reg) to,
                options(nostack, preserves_flags)
            );
        });
    }
}

#[inline(always)]
unsafe fn vectors(kernel: CopyKernel, to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise, and `by_lines` gives whole lines.
    unsafe { by_lines(kernel, (to, from, len), |to, from| vst1q_u8_x4(to, vld1q_u8_x4(from))) }
}
