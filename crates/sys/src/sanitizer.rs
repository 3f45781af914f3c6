//! The sanitizer that a program was compiled with, if any. It has not instrumented this library, and sees only those of
//! its accesses that go through the C library.

use std::cell::Cell;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::ops::Range;
use std::sync::LazyLock;

type Search = unsafe extern "C" fn(address: usize, len: usize) -> usize;
type Probe = unsafe extern "C" fn(address: usize, len: usize);
type Annotation = unsafe extern "C" fn(file: *const c_char, line: c_int);
type Edge = unsafe extern "C" fn(object: *const c_void);

// SAFETY: AddressSanitizer's interface gives them these types.
static ADDRESS: LazyLock<Option<(Search, [Probe; 2])>> = LazyLock::new(|| unsafe {
    Some((function(c"__asan_region_is_poisoned")?, [function(c"__asan_loadN")?, function(c"__asan_storeN")?]))
});
// SAFETY: ThreadSanitizer's interface gives them these types.
static THREAD: LazyLock<Option<ThreadSanitizer>> = LazyLock::new(|| unsafe {
    Some(ThreadSanitizer {
        release: function(c"__tsan_release")?,
        acquire: function(c"__tsan_acquire")?,
        begin_ignoring: function(c"AnnotateIgnoreWritesBegin")?,
        end_ignoring: function(c"AnnotateIgnoreWritesEnd")?,
    })
});

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

struct ThreadSanitizer {
    release: Edge,
    acquire: Edge,
    /// In spite of their names, these cover reads too.
    begin_ignoring: Annotation,
    end_ignoring: Annotation,
}

pub fn checks_addresses() -> bool {
    ADDRESS.is_some()
}

pub fn checks_threads() -> bool {
    THREAD.is_some()
}

/// Has AddressSanitizer report if the program may not read, or write, all of these addresses.
pub fn probe(addresses: &Range<usize>, is_written: bool) {
    let Some((first_poisoned, probes)) = *ADDRESS else { return };
    // SAFETY: these read only the sanitizer's own record of the addresses.
    unsafe {
        // It names the kind of a fault by the first byte of the access.
        if let start @ 1.. = first_poisoned(addresses.start, addresses.len()) {
            probes[usize::from(is_written)](start, addresses.end - start);
        }
    }
}

/// Hides the thread's accesses from ThreadSanitizer, which cannot see the library's locks, until it [leaves](leave). What
/// the thread did before comes before what any thread does after leaving. Tells whether the thread was outside.
pub fn enter() -> bool {
    let Some(sanitizer) = THREAD.as_ref().filter(|_| !IS_INSIDE.replace(true)) else { return false };
    // SAFETY: the object is only a name, and so is the file.
    unsafe {
        (sanitizer.release)((&raw const THREAD).cast());
        (sanitizer.begin_ignoring)(c"dunlin".as_ptr(), 0);
    }
    true
}

/// Does nothing outside the library. A thread must have left before it ends.
pub fn leave() {
    if let Some(sanitizer) = THREAD.as_ref().filter(|_| IS_INSIDE.replace(false)) {
        // SAFETY: as in `enter`.
        unsafe {
            (sanitizer.end_ignoring)(c"dunlin".as_ptr(), 0);
            (sanitizer.acquire)((&raw const THREAD).cast());
        }
    }
}

/// # Safety
/// `F` is the type of a pointer to the function of this name.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: the name is a C string, and the caller vouches for the type.
    unsafe {
        let address = libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
        if address.is_null() {
            // The program's next `dlerror` must not tell of this.
            libc::dlerror();
            return None;
        }
        Some(std::mem::transmute_copy(&address))
    }
}
