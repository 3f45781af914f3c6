//! Gives the child of a `fork` its own copy of memory that the program takes for private, but that Dunlin shares with
//! the node.
//!
//! The copy is made before the fork, so that it has the values of that moment. `posix_spawn`, `vfork`, `system` and
//! `popen` run no fork handlers, and copy nothing. What there is no memory to copy is left out of the child.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use dunlin_sys::memory::{headroom, page_size};
use rustix::mm::{self, MapFlags, MremapFlags, ProtFlags};

const ACCESS: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

/// How much is copied between two looks at the free memory.
const STEP: usize = 4 << 20;

/// The length of each range, by its address. A forked child can unlock `std`'s mutex.
static RANGES: Mutex<BTreeMap<usize, usize>> = Mutex::new(BTreeMap::new());

thread_local! {
    static FORK: RefCell<Option<Fork>> = const { RefCell::new(None) };
}

/// A fork that is under way.
struct Fork {
    ranges: MutexGuard<'static, BTreeMap<usize, usize>>,
    snapshots: Vec<Snapshot>,
}

/// A private copy of the first `copied` of the `len` bytes at `base`.
struct Snapshot {
    base: *mut c_void,
    len: usize,
    copy: *mut c_void,
    copied: usize,
}

/// For as long as this lives, a forked child gets a private copy of some pages.
pub struct CopyOnFork {
    address: usize,
}

impl CopyOnFork {
    /// # Safety
    /// The `len` bytes at `base` are whole pages. They stay mapped, and have memory behind them, until the result is
    /// dropped. No other `CopyOnFork` covers them.
    pub unsafe fn new(base: *mut u8, len: usize) -> Self {
        static HANDLERS: Once = Once::new();
        HANDLERS.call_once(|| {
            // SAFETY: the handlers are functions of a library that stays loaded.
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        });
        ranges().insert(base.expose_provenance(), len);
        Self { address: base.addr() }
    }
}

impl Drop for CopyOnFork {
    fn drop(&mut self) {
        ranges().remove(&self.address);
    }
}

fn ranges() -> MutexGuard<'static, BTreeMap<usize, usize>> {
    RANGES.lock().unwrap_or_else(PoisonError::into_inner)
}

extern "C" fn prepare() {
    let ranges = ranges();
    let mut shortest_first: Vec<_> = ranges.iter().map(|(&address, &len)| (len, address)).collect();
    shortest_first.sort_unstable();
    // Other ranks may be forking too, and a copy that does not fit would get one of them killed.
    let (floor, mut taken) = (headroom() / 2, 0);
    let mut has_room = |len| {
        let is_due = taken + len > STEP;
        let has_room = !is_due || headroom() >= floor + STEP as u64;
        taken = if is_due && has_room { len } else { taken + len };
        has_room
    };
    let snapshots: Vec<_> = shortest_first
        .into_iter()
        // SAFETY: a range stays mapped while it is listed.
        .map(|(len, address)| unsafe { Snapshot::take(address as *mut c_void, len, &mut has_room) })
        .collect();
    if let missing @ 1.. = snapshots.iter().map(|it| it.len - it.copied).sum::<usize>() {
        // A closed standard error must not end the rank.
        let _ = writeln!(
            std::io::stderr(),
            "dunlin: rank {}: fork: too little memory is free to copy {} KiB of MPI's or OpenSHMEM's shared memory. \
             The child gets SIGSEGV if it touches that part. posix_spawn, system and popen need no copy",
            dunlin_runtime::job().rank,
            missing >> 10
        );
    }
    FORK.set(Some(Fork { ranges, snapshots }));
}

extern "C" fn in_parent() {
    for snapshot in FORK.take().iter().flat_map(|fork| &fork.snapshots).filter(|it| it.copied > 0) {
        // SAFETY: `prepare` mapped the copy for this fork alone.
        let _ = unsafe { mm::munmap(snapshot.copy, snapshot.copied) };
    }
}

extern "C" fn in_child() {
    let Some(Fork { mut ranges, snapshots }) = FORK.take() else { return };
    ranges.clear();
    // SAFETY: the child has one thread, and the ranges are the program's.
    if snapshots.iter().any(|snapshot| unsafe { snapshot.install() }.is_err()) {
        let message =
            b"dunlin: no memory for a forked child's copy of the memory that MPI or OpenSHMEM shares\n";
        // SAFETY: the message is readable, and neither call needs any lock of libc's.
        unsafe {
            libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
            libc::_exit(127);
        }
    }
}

impl Snapshot {
    /// Copies pages for as long as `has_room` grants each. Those that hold only zeros take no memory.
    ///
    /// # Safety
    /// The pages are readable.
    unsafe fn take(base: *mut c_void, len: usize, mut has_room: impl FnMut(usize) -> bool) -> Self {
        let (zeros, page) = (vec![0u8; page_size()], page_size());
        // SAFETY: the kernel picks an unused range, as long as the caller's pages.
        unsafe {
            let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
            let Ok(copy) = mm::mmap_anonymous(std::ptr::null_mut(), len, ACCESS, flags) else {
                return Self { base, len, copy: std::ptr::null_mut(), copied: 0 };
            };
            for at in (0..len).step_by(page) {
                if libc::memcmp(base.add(at), zeros.as_ptr().cast(), page) == 0 {
                    continue;
                } else if !has_room(page) {
                    let _ = mm::munmap(copy.add(at), len - at);
                    return Self { base, len, copy, copied: at };
                }
                dunlin_sys::copy(copy.add(at).cast(), base.add(at).cast(), page);
            }
            Self { base, len, copy, copied: len }
        }
    }

    /// Puts the copy in place of the pages, and makes the rest inaccessible.
    ///
    /// # Safety
    /// Nothing else uses the pages meanwhile.
    unsafe fn install(&self) -> rustix::io::Result<()> {
        let Self { base, len, copy, copied } = *self;
        // SAFETY: the pages are replaced by ones with the same contents, or by ones that fault.
        unsafe {
            if copied > 0 {
                mm::mremap_fixed(copy, copied, copied, MremapFlags::MAYMOVE, base)?;
            }
            if copied < len {
                let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
                mm::mmap_anonymous(base.add(copied), len - copied, ProtFlags::empty(), flags)?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_there_is_no_room_to_copy_is_not_shared() {
        let (page, mut room) = (page_size(), 1);
        // SAFETY: the pages are the test's own, and those that may fault are only given to the kernel.
        unsafe {
            let base = mm::mmap_anonymous(std::ptr::null_mut(), 3 * page, ACCESS, MapFlags::SHARED).unwrap();
            base.add(page).write_bytes(7, 2 * page);
            let snapshot = Snapshot::take(base, 3 * page, |_| std::mem::take(&mut room) > 0);
            base.write_bytes(9, 3 * page);
            snapshot.install().unwrap();
            assert_eq!([0, 2 * page - 1].map(|at| base.add(at).cast::<u8>().read()), [0, 7]);
            assert_eq!(libc::getrandom(base.add(2 * page), 1, 0), -1);
        }
    }
}
