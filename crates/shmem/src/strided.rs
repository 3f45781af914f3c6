//! Strided and block-strided puts and gets.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Layout};
use dunlin_observer::{sent, span};
use dunlin_rma::{Operation, Place, mapped};

use crate::access::Completion::Blocking;
use crate::context::ContextHandle;
use crate::symmetric::Spot;

/// Blocks of equal length, with their distances on each side, all in bytes.
#[derive(Clone, Copy)]
pub(crate) struct Blocks {
    len: usize,
    count: usize,
    dest_stride: isize,
    source_stride: isize,
}

impl Blocks {
    /// From the arguments of a routine, which count elements of `size` bytes. What overflows fails the range check.
    #[inline(always)]
    pub(crate) fn new(size: usize, dst: isize, sst: isize, block: usize, count: usize) -> Self {
        let [dest_stride, source_stride] = [dst, sst].map(|stride| stride.saturating_mul(size as isize));
        Self { len: block.saturating_mul(size), count, dest_stride, source_stride }
    }

    /// Finds the symmetric side, whose blocks are `stride` apart, and gives the spot of its first block.
    #[inline]
    fn locate(self, first: *mut u8, stride: isize, require: impl FnOnce(*const u8, usize) -> Spot) -> Spot {
        let reach = stride.unsigned_abs().saturating_mul(self.count - 1);
        let below = if stride < 0 { reach } else { 0 };
        let mut spot = require(first.wrapping_sub(below), reach.saturating_add(self.len));
        spot.offset += below;
        spot
    }
}

/// Items of `len` bytes, `stride` apart.
pub(crate) fn layout(len: usize, stride: isize) -> Arc<Layout> {
    Arc::new(Layout::dense(len).with_extent(stride))
}

pub(crate) unsafe fn put(ctx: ContextHandle, dest: *mut u8, source: *mut u8, blocks: Blocks, pe: i32) {
    const ROUTINE: &str = "shmem_iput";
    let Blocks { len: len @ 1.., count: count @ 1.., dest_stride, source_stride } = blocks else { return };
    let _span = span!(ROUTINE);
    // SAFETY: the caller's arguments, and every block lies in the spot's segment.
    unsafe {
        let (stream, peer) = (ctx.stream(ROUTINE), ctx.peer(ROUTINE, pe));
        let spot = blocks.locate(dest, dest_stride, |start, len| Spot::require(ROUTINE, start, len, peer));
        sent(peer.0, len.saturating_mul(count));
        if let Some(at) = spot.mapped() {
            mapped::put_strided((at, dest_stride), (source, source_stride), len, count);
            return spot.wake();
        }
        let (there, source) =
            (layout(len, dest_stride), Buffer::typed(source, count, &layout(len, source_stride)));
        let started =
            stream.start(spot.target, Place::typed(spot.offset, count, &there), Operation::Put(&source));
        Blocking.finish(ROUTINE, stream, spot, started);
    }
}

pub(crate) unsafe fn get(ctx: ContextHandle, dest: *mut u8, source: *mut u8, blocks: Blocks, pe: i32) {
    const ROUTINE: &str = "shmem_iget";
    let Blocks { len: len @ 1.., count: count @ 1.., dest_stride, source_stride } = blocks else { return };
    let _span = span!(ROUTINE);
    // SAFETY: the caller's arguments, and every block lies in the spot's segment.
    unsafe {
        let (stream, peer) = (ctx.stream(ROUTINE), ctx.peer(ROUTINE, pe));
        let spot = blocks
            .locate(source, source_stride, |start, len| Spot::require_readable(ROUTINE, start, len, peer));
        sent(peer.0, len.saturating_mul(count));
        if let Some(at) = spot.mapped() {
            return mapped::get_strided((dest, dest_stride), (at, source_stride), len, count);
        }
        let (there, dest) =
            (layout(len, source_stride), Buffer::typed(dest, count, &layout(len, dest_stride)));
        let started =
            stream.start(spot.target, Place::typed(spot.offset, count, &there), Operation::Get(&dest));
        Blocking.finish(ROUTINE, stream, spot, started);
    }
}
