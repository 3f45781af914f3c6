//! Keeping the library's memory out of Valgrind's leak report.
//!
//! The engine and its threads last until the process ends. Memcheck calls a block possibly lost if every pointer to it is to
//! its inside, as those to a hash table and to a thread's storage are. So under Valgrind, a pointer to each start is kept.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::{Mutex, OnceLock, PoisonError};

/// The newest block. Only the holder of the lock follows the links.
static BLOCKS: Mutex<Newest> = Mutex::new(Newest(null_mut()));

/// The system's allocator, whose blocks are linked into a list under Valgrind.
pub struct Allocator;

struct Newest(*mut Links);

// SAFETY: the blocks belong to no thread.
unsafe impl Send for Newest {}

/// Begins each listed block.
struct Links {
    newer: *mut Links,
    older: *mut Links,
}

/// Whether Memcheck runs this process. It is decided before the first allocation, and without one.
#[inline]
pub fn is_running() -> bool {
    static IS_RUNNING: OnceLock<bool> = OnceLock::new();
    *IS_RUNNING.get_or_init(|| {
        // SAFETY: the result is null or a C string.
        let preloaded =
            unsafe { libc::getenv(c"LD_PRELOAD".as_ptr()).as_ref().map(|text| CStr::from_ptr(text)) };
        preloaded.and_then(|text| text.to_str().ok()).is_some_and(|text| text.contains("vgpreload_memcheck"))
    })
}

/// Has the storage of the program's ended threads freed at exit. Valgrind would ask glibc to do that, but must not while our
/// redirect library is loaded.
pub fn tidy_up_at_exit() {
    /// glibc caches the stacks of ended threads, with their storage, until they take 40 MiB.
    extern "C" fn overflow_stack_cache() {
        let _ =
            std::thread::Builder::new().stack_size(64 << 20).spawn(|| {}).map(std::thread::JoinHandle::join);
    }
    if is_running() {
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(overflow_stack_cache) };
    }
}

/// The start of the block in which glibc lists the calling thread's storage. The thread points to its second entry.
pub(crate) fn thread_storage() -> usize {
    const ENTRY: usize = 2 * size_of::<usize>();
    let table: usize;
    // SAFETY: the ABI gives every thread a control block with this word.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!("mov {}, fs:8", out(reg) table, options(nostack, readonly, preserves_flags));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("mrs {0}, tpidr_el0", "ldr {0}, [{0}]", out(reg) table, options(nostack, readonly, preserves_flags));
    }
    table.wrapping_sub(ENTRY)
}

// SAFETY: every block comes from `System`, and goes back with the layout that it was asked for.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { if is_running() { listed(layout, System::alloc) } else { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe {
            if is_running() { listed(layout, System::alloc_zeroed) } else { System.alloc_zeroed(layout) }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, data: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { if is_running() { unlist(data, layout) } else { System.dealloc(data, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, data: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, and the copy fits both blocks.
        unsafe {
            if !is_running() {
                return System.realloc(data, layout, size);
            }
            let new = listed(Layout::from_size_align_unchecked(size, layout.align()), System::alloc);
            if !new.is_null() {
                new.copy_from_nonoverlapping(data, size.min(layout.size()));
                unlist(data, layout);
            }
            new
        }
    }
}

#[cold]
unsafe fn listed(layout: Layout, allocate: unsafe fn(&System, Layout) -> *mut u8) -> *mut u8 {
    let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return null_mut() };
    // SAFETY: the block has room for its links, and those of the others are valid while the lock is held.
    unsafe {
        let block = allocate(&System, whole).cast::<Links>();
        if block.is_null() {
            return null_mut();
        }
        let older = &mut BLOCKS.lock().unwrap_or_else(PoisonError::into_inner).0;
        block.write(Links { newer: null_mut(), older: *older });
        if let Some(older) = older.as_mut() {
            older.newer = block;
        }
        *older = block;
        block.cast::<u8>().add(offset)
    }
}

#[cold]
unsafe fn unlist(data: *mut u8, layout: Layout) {
    let Ok((whole, offset)) = Layout::new::<Links>().extend(layout) else { return };
    // SAFETY: `listed` has put the links so far before the data, and they are valid while the lock is held.
    unsafe {
        let (block, mut newest) = (data.sub(offset), BLOCKS.lock().unwrap_or_else(PoisonError::into_inner));
        let Links { newer, older } = block.cast::<Links>().read();
        *newer.as_mut().map_or(&mut newest.0, |newer| &mut newer.older) = older;
        if let Some(older) = older.as_mut() {
            older.newer = newer;
        }
        System.dealloc(block, whole);
    }
}
