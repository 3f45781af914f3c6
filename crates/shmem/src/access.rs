//! Contiguous puts and gets.
//!
//! Each routine first tries mapped memory, inline. All else, errors included, is behind one call, so that the
//! usual case saves no registers. That call is also what a profile sees: all but single words in mapped memory.

use dunlin_datatype::Buffer;
use dunlin_observer::{is_on, sent, span};
use dunlin_rma::{Atomic, Operation, Place, Word, mapped};

use crate::context::{ContextHandle, awaiting};
use crate::symmetric::{self, Spot};
use crate::{OrFail, atomic};

const SIGNAL_SET: i32 = 0;
const SIGNAL_ADD: i32 = 1;

/// When an operation's local buffer is free.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Completion {
    /// On return.
    Blocking,
    /// After the next quiet.
    Deferred,
}

#[inline(always)]
pub(crate) unsafe fn p<W: Word>(ctx: ContextHandle, dest: *mut u8, value: W, pe: i32) {
    #[inline(never)]
    unsafe fn by_request<W: Word>(ctx: ContextHandle, dest: *mut u8, value: W, pe: i32) {
        // SAFETY: the value outlives a blocking put.
        unsafe { put_any(Completion::Blocking, ctx, dest, (&raw const value).cast(), size_of::<W>(), pe) }
    }
    // SAFETY: the caller's handle; the address is mapped for a word.
    unsafe {
        let peer = ctx.peer("shmem_p", pe);
        let Some((at, bell)) = symmetric::mapped(dest, size_of::<W>(), peer) else {
            return by_request(ctx, dest, value, pe);
        };
        mapped::put(at, (&raw const value).cast(), size_of::<W>());
        bell.ring(peer);
    }
}

#[inline(always)]
pub(crate) unsafe fn g<W: Word>(ctx: ContextHandle, source: *mut u8, pe: i32) -> W {
    #[inline(never)]
    unsafe fn by_request<W: Word>(ctx: ContextHandle, source: *mut u8, pe: i32) -> W {
        let mut value = W::zeroed();
        // SAFETY: the value outlives a blocking get.
        unsafe { get_any(Completion::Blocking, ctx, (&raw mut value).cast(), source, size_of::<W>(), pe) };
        value
    }
    // SAFETY: the caller's handle; the address is mapped for a word.
    unsafe {
        let peer = ctx.peer("shmem_g", pe);
        let Some((at, _)) = symmetric::mapped(source, size_of::<W>(), peer) else {
            return by_request(ctx, source, pe);
        };
        let mut value = W::zeroed();
        mapped::get((&raw mut value).cast(), at, size_of::<W>());
        value
    }
}

#[inline(always)]
pub(crate) unsafe fn put<const SIZE: usize>(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    pe: i32,
) {
    // SAFETY: the caller's arguments.
    unsafe { put_bytes(completion, ctx, dest, source, count.saturating_mul(SIZE), pe) }
}

#[inline(always)]
pub(crate) unsafe fn get<const SIZE: usize>(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    pe: i32,
) {
    // SAFETY: the caller's arguments.
    unsafe { get_bytes(completion, ctx, dest, source, count.saturating_mul(SIZE), pe) }
}

/// Serves the nonblocking form too: the signal must wait for large data, and small data is copied at once.
#[inline(always)]
pub(crate) unsafe fn put_signal<const SIZE: usize>(
    ctx: ContextHandle,
    dest: *mut u8,
    source: *mut u8,
    count: usize,
    (address, value, op): (*mut u8, u64, i32),
    pe: i32,
) {
    // SAFETY: the caller's arguments.
    unsafe {
        put::<SIZE>(Completion::Blocking, ctx, dest, source, count, pe);
        signal(ctx, address, value, op, pe);
    }
}

#[inline(never)]
unsafe fn signal(ctx: ContextHandle, address: *mut u8, value: u64, op: i32, pe: i32) {
    const ROUTINE: &str = "shmem_put_signal";
    // SAFETY: the caller's arguments.
    unsafe {
        ctx.stream(ROUTINE).fence(None, awaiting(ROUTINE, None)).or_fail(ROUTINE);
        match op {
            SIGNAL_SET => atomic::apply(Atomic::Set, ctx, address, value, pe),
            SIGNAL_ADD => atomic::apply(Atomic::Add, ctx, address, value, pe),
            _ => fail!(ROUTINE, "{op} is neither SHMEM_SIGNAL_SET nor SHMEM_SIGNAL_ADD"),
        }
    }
}

#[inline(never)]
unsafe fn put_bytes(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
) {
    // SAFETY: the caller's arguments; the address is mapped for `len` bytes.
    unsafe {
        let peer = ctx.peer("shmem_put", pe);
        let Some((at, bell)) = symmetric::mapped(dest, len, peer).filter(|_| !is_on()) else {
            return put_any(completion, ctx, dest, source, len, pe);
        };
        mapped::put(at, source, len);
        bell.ring(peer);
    }
}

#[inline(never)]
unsafe fn get_bytes(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
) {
    // SAFETY: the caller's arguments; the address is mapped for `len` bytes.
    unsafe {
        let peer = ctx.peer("shmem_get", pe);
        let Some((at, _)) = symmetric::mapped(source, len, peer).filter(|_| !is_on()) else {
            return get_any(completion, ctx, dest, source, len, pe);
        };
        mapped::get(dest, at, len);
    }
}

#[inline(never)]
unsafe fn put_any(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
) {
    const ROUTINE: &str = "shmem_put";
    if len == 0 {
        return;
    }
    let _span = span!(ROUTINE);
    // SAFETY: the caller's arguments, and the spot is in a live segment.
    unsafe {
        let (stream, spot) = (ctx.stream(ROUTINE), Spot::require(ROUTINE, dest, len, ctx.peer(ROUTINE, pe)));
        sent(spot.peer().0, len);
        let source = Buffer::bytes(source, len);
        let started = stream.start(spot.target, Place::bytes(spot.offset, len), Operation::Put(&source));
        completion.finish(ROUTINE, stream, spot, started);
        spot.wake();
    }
}

#[inline(never)]
unsafe fn get_any(
    completion: Completion,
    ctx: ContextHandle,
    dest: *mut u8,
    source: *const u8,
    len: usize,
    pe: i32,
) {
    const ROUTINE: &str = "shmem_get";
    if len == 0 {
        return;
    }
    let _span = span!(ROUTINE);
    // SAFETY: the caller's arguments, and the spot is in a live segment.
    unsafe {
        let (stream, spot) =
            (ctx.stream(ROUTINE), Spot::require_readable(ROUTINE, source, len, ctx.peer(ROUTINE, pe)));
        sent(spot.peer().0, len);
        if let Some(at) = spot.mapped() {
            return mapped::get(dest, at, len);
        }
        let dest = Buffer::bytes(dest, len);
        let started = stream.start(spot.target, Place::bytes(spot.offset, len), Operation::Get(&dest));
        completion.finish(ROUTINE, stream, spot, started);
    }
}

impl Completion {
    /// Waits for an operation that has started, if it is a blocking one.
    #[inline]
    pub(crate) fn finish(
        self,
        routine: &'static str,
        stream: &dunlin_rma::Context,
        spot: Spot,
        started: dunlin_rma::Result<dunlin_rma::Ticket>,
    ) {
        let ticket = started.or_fail(routine);
        if self == Self::Blocking {
            stream.wait(spot.peer(), ticket, awaiting(routine, Some(spot.peer()))).or_fail(routine);
        }
    }
}
