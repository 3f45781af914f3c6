//! Atomic operations. A float is set, swapped and fetched as its bits.
//!
//! Whether the origin applies an operation to mapped memory or the target applies it on request, a CPU does it,
//! so all are atomic to each other.

use std::ptr;

use dunlin_datatype::Buffer;
use dunlin_rma::{Atomic, Word, mapped};

use crate::access::Completion;
use crate::context::ContextHandle;
use crate::symmetric::{self, Spot};

const ROUTINE: &str = "shmem_atomic";

#[inline(always)]
pub(crate) unsafe fn apply<W: Word>(atomic: Atomic, ctx: ContextHandle, dest: *mut u8, value: W, pe: i32) {
    // SAFETY: the caller's arguments; the address is mapped and aligned for a word.
    unsafe {
        let peer = ctx.peer(ROUTINE, pe);
        let Some((at, bell)) =
            symmetric::mapped(dest, size_of::<W>(), peer).filter(|_| is_aligned::<W>(dest))
        else {
            return request(Completion::Deferred, atomic, ctx, ptr::null_mut(), dest, value, pe);
        };
        if atomic == Atomic::Set {
            W::store(at, value);
        } else {
            W::update(at, atomic, value);
        }
        bell.ring(peer);
    }
}

#[inline(always)]
pub(crate) unsafe fn fetch<W: Word>(
    atomic: Atomic,
    ctx: ContextHandle,
    dest: *mut u8,
    value: W,
    pe: i32,
) -> W {
    #[inline(never)]
    unsafe fn by_request<W: Word>(atomic: Atomic, ctx: ContextHandle, dest: *mut u8, value: W, pe: i32) -> W {
        let mut old = W::zeroed();
        // SAFETY: `old` outlives a blocking operation.
        unsafe { request(Completion::Blocking, atomic, ctx, (&raw mut old).cast(), dest, value, pe) };
        old
    }
    // SAFETY: the caller's arguments.
    unsafe {
        fetch_mapped(atomic, ctx, dest, value, pe).unwrap_or_else(|| by_request(atomic, ctx, dest, value, pe))
    }
}

#[inline(always)]
pub(crate) unsafe fn fetch_nbi<W: Word>(
    atomic: Atomic,
    ctx: ContextHandle,
    old: *mut u8,
    dest: *mut u8,
    value: W,
    pe: i32,
) {
    // SAFETY: the caller's arguments.
    unsafe {
        match fetch_mapped(atomic, ctx, dest, value, pe) {
            Some(found) => old.cast::<W>().write_unaligned(found),
            None => request(Completion::Deferred, atomic, ctx, old, dest, value, pe),
        }
    }
}

#[inline(always)]
unsafe fn fetch_mapped<W: Word>(
    atomic: Atomic,
    ctx: ContextHandle,
    dest: *mut u8,
    value: W,
    pe: i32,
) -> Option<W> {
    // SAFETY: the caller's arguments; the address is mapped and aligned for a word.
    unsafe {
        let peer = ctx.peer(ROUTINE, pe);
        let (at, bell) = symmetric::mapped(dest, size_of::<W>(), peer).filter(|_| is_aligned::<W>(dest))?;
        let old = W::update(at, atomic, value);
        if atomic != Atomic::Load {
            bell.ring(peer);
        }
        mapped::count_read();
        Some(old)
    }
}

/// `old` may be null.
#[inline(never)]
unsafe fn request<W: Word>(
    completion: Completion,
    atomic: Atomic,
    ctx: ContextHandle,
    old: *mut u8,
    dest: *mut u8,
    value: W,
    pe: i32,
) {
    let size = size_of::<W>();
    if !is_aligned::<W>(dest) {
        fail!(ROUTINE, "{dest:p} is not aligned for an atomic operation on {size} bytes");
    }
    let _span = dunlin_observer::span!(ROUTINE);
    let require = if atomic == Atomic::Load { Spot::require_readable } else { Spot::require };
    // SAFETY: the caller's arguments, and the spot is in a live segment.
    unsafe {
        let (stream, spot) = (ctx.stream(ROUTINE), require(ROUTINE, dest, size, ctx.peer(ROUTINE, pe)));
        dunlin_observer::sent(spot.peer().0, size);
        // Of mapped memory, only a constant comes this way.
        if let Some(at) = spot.mapped() {
            return mapped::get(old, at, size);
        }
        let old = if old.is_null() { Buffer::EMPTY } else { Buffer::bytes(old, size) };
        completion.finish(
            ROUTINE,
            stream,
            spot,
            stream.start_atomic(spot.target, spot.offset, atomic, value, &old),
        );
    }
}

#[inline(always)]
fn is_aligned<W>(address: *mut u8) -> bool {
    address.cast::<W>().is_aligned()
}
