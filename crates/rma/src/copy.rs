//! Copies that store each byte once.
//!
//! The usual short copy covers a ragged length with overlapping moves. The target of a put may watch a word and clear
//! it as soon as it changes, and a second store would then bring the value back.

use std::mem::MaybeUninit;

use dunlin_datatype::{Buffer, Stride};
use dunlin_sys::{CopyKernel, copy_exactly};

/// How many bytes of a source with gaps are packed at a time. They stay in the first-level cache.
const STAGE: usize = 8192;

/// Copies `len` bytes. An array of aligned words is cut only between them, so that none is seen half written.
///
/// # Safety
/// `from` is readable and `to` writable for `len` bytes, and the two do not overlap.
#[inline(always)]
pub(crate) unsafe fn copy_once(kernel: CopyKernel, to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: each arm copies exactly the caller's bytes.
    unsafe {
        match len {
            8 => copy_exactly::<8>(to, from),
            4 => copy_exactly::<4>(to, from),
            _ => copy_any(kernel, to, from, len),
        }
    }
}

/// Stores the first `len` packed bytes of `source` as those of `target`.
#[inline(never)]
pub(crate) fn copy_buffer_once(target: &Buffer, source: &Buffer, len: usize) {
    assert!(len <= source.len());
    if let Some(from) = source.contiguous() {
        // SAFETY: the source was lent so many bytes.
        return unsafe { store_once_from(target, 0, from, len) };
    }
    let source = source.prefix(len).pipelined();
    let mut stage = MaybeUninit::<[u8; STAGE]>::uninit();
    let stage = stage.as_mut_ptr().cast::<u8>();
    for done in (0..len).step_by(STAGE) {
        let piece = STAGE.min(len - done);
        // SAFETY: the stage holds a piece, and is written before it is read.
        unsafe {
            source.pack_to(done, stage, piece);
            store_once_from(target, done, stage, piece);
        }
    }
}

/// Stores `data` as the packed bytes of `target` from `offset` on.
#[inline(always)]
pub(crate) fn store_once(target: &Buffer, offset: usize, data: &[u8]) {
    // SAFETY: a slice is readable.
    unsafe { store_once_from(target, offset, data.as_ptr(), data.len()) }
}

/// # Safety
/// `from` is readable for `len` bytes, none of them in `target`.
#[inline(always)]
unsafe fn store_once_from(target: &Buffer, offset: usize, mut from: *const u8, len: usize) {
    assert!(offset <= target.len() && len <= target.len() - offset, "range outside the buffer");
    let Some(layout) = target.layout() else {
        // SAFETY: the range lies within the memory that the buffer was lent.
        return unsafe { copy_once(CopyKernel::Outbound, target.base().add(offset), from, len) };
    };
    if let Some(device) = target.device() {
        // SAFETY: the range lies within the buffer, and the caller vouches for `from`.
        return unsafe { device.write(offset, from, len) };
    }
    layout.for_each_stride(offset, len, |Stride { place, count, step, block }| {
        let to = target.base().wrapping_offset(place);
        // SAFETY: the runs are the buffer's, and their packed bytes are the next of the caller's.
        unsafe { copy_strided((to, step), (from, block as isize), block, count) };
        from = from.wrapping_add(count * block);
    });
}

/// Copies `count` blocks of `len` bytes. Each side is its first block and the distance to the next.
///
/// # Safety
/// As for [`copy_once`], of every block.
#[inline]
pub(crate) unsafe fn copy_strided(to: (*mut u8, isize), from: (*const u8, isize), len: usize, count: usize) {
    #[inline(always)]
    fn each(to: (*mut u8, isize), from: (*const u8, isize), count: usize, copy: impl Fn(*mut u8, *const u8)) {
        for index in 0..count as isize {
            copy(to.0.wrapping_offset(index * to.1), from.0.wrapping_offset(index * from.1));
        }
    }
    // SAFETY: the caller's blocks. The constant lengths make each copy one move.
    unsafe {
        match len {
            1 => each(to, from, count, |to, from| copy_exactly::<1>(to, from)),
            2 => each(to, from, count, |to, from| copy_exactly::<2>(to, from)),
            4 => each(to, from, count, |to, from| copy_exactly::<4>(to, from)),
            8 => each(to, from, count, |to, from| copy_exactly::<8>(to, from)),
            16 => each(to, from, count, |to, from| copy_exactly::<16>(to, from)),
            _ => each(to, from, count, |to, from| dunlin_sys::copy_once(to, from, len)),
        }
    }
}

/// # Safety
/// As for [`copy_once`].
#[inline(never)]
unsafe fn copy_any(kernel: CopyKernel, to: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { kernel.copy(to, from, len) }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use dunlin_datatype::Layout;

    use super::*;

    #[test]
    fn every_length_and_alignment_copies_exactly() {
        let source: Vec<u8> = (0..700u32).map(|i| (i % 251 + 1) as u8).collect();
        for (len, shift) in (0..600).flat_map(|len| (0..64).step_by(3).map(move |shift| (len, shift))) {
            let (mut got, mut expected) = (vec![0; len + 128], vec![0; len + 128]);
            expected[shift..shift + len].copy_from_slice(&source[3..3 + len]);
            // SAFETY: both ranges lie within their vectors.
            unsafe {
                copy_once(CopyKernel::Outbound, got.as_mut_ptr().add(shift), source.as_ptr().add(3), len)
            };
            assert_eq!(got, expected, "{len} bytes at {shift}");
        }
    }

    #[test]
    fn buffers_with_gaps_get_what_the_usual_copy_gives_them() {
        let source: Vec<u8> = (0..40_000u32).map(|i| (i % 251 + 1) as u8).collect();
        for (block, source_gap) in [1, 2, 3, 4, 8, 16, 24, 70].into_iter().flat_map(|n| [(n, 0), (n, 2)]) {
            let layout = |gap| Arc::new(Layout::dense(block).with_extent((block + gap) as isize));
            let (count, mut memories) = (9000 / block, [vec![0; 60_000], vec![0; 60_000]]);
            // SAFETY: the vectors hold the items, and outlive the buffers.
            let ([got, expected], source) = unsafe {
                let targets =
                    memories.each_mut().map(|all| Buffer::typed(all.as_mut_ptr(), count, &layout(5)));
                (targets, Buffer::typed(source.as_ptr(), count, &layout(source_gap)))
            };
            copy_buffer_once(&got, &source, source.len() - 1);
            expected.copy_from(&source, source.len() - 1);
            assert!(memories[0] == memories[1], "blocks of {block}");
        }
    }
}
