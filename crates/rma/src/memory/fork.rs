//! Gives the child of a `fork` its own copy of memory that the program takes for private, but that Dunlin shares with
//! the node.
//!
//! The copy is made before the fork, so that it has the values of that moment. `posix_spawn`, `vfork`, `system` and
//! `popen` run no fork handlers, and copy nothing.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use dunlin_sys::memory::{headroom, page_size};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// The length and the file offset of each range, by its address. A forked child can unlock `std`'s mutex.
static RANGES: Mutex<Ranges> = Mutex::new(BTreeMap::new());

type Ranges = BTreeMap<usize, (usize, u64)>;

thread_local! {
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

/// A fork that is under way.
struct Fork {
    ranges: MutexGuard<'static, Ranges>,
    /// One for each range, unless there was no memory for it.
    copies: Vec<Option<*mut c_void>>,
}

/// For as long as this lives, a forked child gets a private copy of some pages.
pub struct CopyOnFork {
    address: usize,
}

impl CopyOnFork {
    /// # Safety
    /// The `len` bytes at `base` are whole pages that map the node's file from `offset` on. They stay so, and have
    /// memory behind them, until the result is dropped. No other `CopyOnFork` covers them.
    pub unsafe fn new(base: *mut u8, len: usize, offset: u64) -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers are functions of a library that stays loaded.
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        });
        ranges().insert(base.expose_provenance(), (len, offset));
        Self { address: base.addr() }
    }
}

impl Drop for CopyOnFork {
    fn drop(&mut self) {
        ranges().remove(&self.address);
    }
}

fn ranges() -> MutexGuard<'static, Ranges> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn prepare() {
    let ranges = ranges();
    // Every rank of the node may fork at once, and a copy that does not fit would get one of them killed.
    let job = dunlin_runtime::job();
    let mut room = (headroom() / u64::from(job.nodes.size_of(job.node()))) as usize;
    let copy = |(&address, &(len, _))| {
        room = room.checked_sub(len)?;
        // SAFETY: a range stays mapped while it is listed.
        unsafe { snapshot(std::ptr::with_exposed_provenance(address), len) }
    };
    let copies = ranges.iter().map(copy).collect();
    FORK.set(Some(Fork { ranges, copies }));
}

extern "C" fn in_parent() {
    let Some(Fork { ranges, copies }) = FORK.take() else { return };
    for (&(len, _), copy) in ranges.values().zip(copies) {
        // SAFETY: `prepare` mapped the copy for this fork alone.
        copy.map(|copy| unsafe { mm::munmap(copy, len) });
    }
}

extern "C" fn in_child() {
    let Some(Fork { mut ranges, copies }) = FORK.take() else { return };
    for ((address, (len, offset)), copy) in std::mem::take(&mut *ranges).into_iter().zip(copies) {
        let (base, private) =
            (address as *mut c_void, MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE);
        // SAFETY: the pages are replaced by ones with the same contents, and the child has one thread.
        let replaced = unsafe {
            match copy {
                Some(copy) => mm::mremap_fixed(copy, len, len, MremapFlags::MAYMOVE, base),
                // The kernel copies each page when the child first writes it.
                None => mm::mmap(base, len, ACCESS, private, dunlin_runtime::memory::file(), offset),
            }
        };
        if replaced.is_err() {
            let message =
                b"dunlin: no memory for a forked child's copy of the memory that MPI or OpenSHMEM shares\n";
            // SAFETY: the message is readable, and neither call needs any lock of libc's.
            unsafe {
                libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
                libc::_exit(127);
            }
        }
    }
}

/// A private copy of some pages. Those that hold only zeros take no memory.
///
/// # Safety
/// The pages are readable.
unsafe fn snapshot(base: *const u8, len: usize) -> Option<*mut c_void> {
    let zeros = vec![0u8; page_size()];
    // SAFETY: the kernel picks an unused range, as long as the caller's pages.
    unsafe {
        let copy = mm::mmap_anonymous(std::ptr::null_mut(), len, ACCESS, MapFlags::PRIVATE).ok()?;
        for at in (0..len).step_by(zeros.len()) {
            if libc::memcmp(base.add(at).cast(), zeros.as_ptr().cast(), zeros.len()) != 0 {
                dunlin_sys::copy(copy.cast::<u8>().add(at), base.add(at), zeros.len());
            }
        }
        Some(copy)
    }
}
