//! Puts and gets on memory that this process maps. They write no word that another thread uses.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crossbeam_utils::CachePadded;

use dunlin_sys::CopyKernel;

use crate::copy::{copy_once, copy_strided};
use crate::order;

/// A program may spin on mapped memory while a peer needs it to answer, or needs its CPU. So one in this many
/// mapped reads makes progress.
const READS_PER_PROGRESS: u32 = 4096;

/// The thread that first exposed a segment, and its record. Thread-local storage costs a shared library a call.
static MAIN_THREAD: CachePadded<AtomicUsize> = CachePadded::new(AtomicUsize::new(0));
static MAIN: CachePadded<Accesses> = CachePadded::new(Accesses::new());

thread_local! {
    static OTHERS: Accesses = const { Accesses::new() };
}

/// What one thread has done to mapped memory.
struct Accesses {
    reads: AtomicU32,
    /// Whether it has stored since its last flush.
    has_stored: AtomicBool,
}

/// Stores each of `len` bytes once.
///
/// # Safety
/// `from` is readable and `at` writable for `len` bytes, and the two do not overlap.
#[inline(always)]
pub unsafe fn put(at: *mut u8, from: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_once(CopyKernel::Outbound, at, from, len) }
}

/// Loads each of `len` bytes once.
///
/// # Safety
/// `at` is readable and `to` writable for `len` bytes, and the two do not overlap.
#[inline(always)]
pub unsafe fn get(to: *mut u8, at: *const u8, len: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_once(CopyKernel::Inbound, to, at, len) };
    read(|| ());
}

/// [`put`] for `count` blocks. Each side is its first block and the distance to the next.
///
/// # Safety
/// As for `put`, of every block.
#[inline]
pub unsafe fn put_strided(at: (*mut u8, isize), from: (*const u8, isize), len: usize, count: usize) {
    // SAFETY: the caller's promise.
    unsafe { copy_strided(at, from, len, count) }
}

/// [`get`] for `count` blocks. Each side is its first block and the distance to the next.
///
/// # Safety
/// As for `get`, of every block.
#[inline]
pub unsafe fn get_strided(to: (*mut u8, isize), at: (*const u8, isize), len: usize, count: usize) {
    // SAFETY: the caller's promise.
    read(|| unsafe { copy_strided(to, at, len, count) });
}

/// Reads mapped memory: orders `load` before later accesses, and now and then makes progress.
#[inline(always)]
pub fn read<R>(load: impl FnOnce() -> R) -> R {
    let result = order::read(load);
    count_read();
    result
}

/// Follows an atomic instruction that reads mapped memory, and now and then makes progress.
#[inline(always)]
pub fn count_read() {
    with_accesses(
        #[inline(always)]
        |accesses| {
            let reads = accesses.reads.load(Relaxed).wrapping_add(1);
            accesses.reads.store(reads, Relaxed);
            if reads.is_multiple_of(READS_PER_PROGRESS) {
                progress();
            }
        },
    );
}

/// Tells this thread's next [`flush`] of a plain store.
#[inline(always)]
pub(crate) fn note_store() {
    with_accesses(|accesses| accesses.has_stored.store(true, Relaxed));
}

/// Completes this thread's [noted](note_store) stores. Without any, it saves the full fence.
#[inline(always)]
pub(crate) fn flush() {
    with_accesses(
        #[inline(always)]
        |accesses| {
            let has_stored = accesses.has_stored.load(Relaxed);
            accesses.has_stored.store(false, Relaxed);
            order::drain(has_stored);
        },
    );
}

/// Makes the caller the main thread, unless there is one.
pub(crate) fn adopt_thread() {
    if MAIN_THREAD.load(Relaxed) == 0 {
        let _ = MAIN_THREAD.compare_exchange(0, dunlin_sys::thread::identity(), Relaxed, Relaxed);
    }
}

impl Accesses {
    const fn new() -> Self {
        Self { reads: AtomicU32::new(0), has_stored: AtomicBool::new(false) }
    }
}

#[inline(always)]
fn with_accesses(visit: impl FnOnce(&Accesses)) {
    #[cold]
    #[inline(never)]
    fn on_other_thread(visit: impl FnOnce(&Accesses)) {
        OTHERS.with(visit);
    }
    if dunlin_sys::thread::identity() == MAIN_THREAD.load(Relaxed) {
        visit(&MAIN)
    } else {
        on_other_thread(visit)
    }
}

#[cold]
#[inline(never)]
fn progress() {
    dunlin_runtime::test(|| None::<()>);
}
