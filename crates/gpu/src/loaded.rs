//! Which drivers the program has loaded. It may load one at any time, and the loader tells nobody.
//!
//! The loader appends each new library to its list of `link_map`s. So while the `l_next` of the list's last entry is
//! null, nothing has been loaded, and testing that word is all that a call pays. The entry must be one that nobody
//! can unload: the loader's own if that is last, and else a [sentinel](crate::sentinel).

use std::ffi::{CStr, CString, OsStr, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::ptr::{from_ref, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libloading::os::unix::Library;
use parking_lot::Mutex;

use crate::driver::{Driver, Vendor};
use crate::sentinel;

/// From `<dlfcn.h>`.
const RTLD_DL_LINKMAP: c_int = 2;

/// Stands for an `l_next` that is not null.
static RAISED: AtomicUsize = AtomicUsize::new(1);
/// Its word is 0 only if no library has come since the last search.
static TAIL: Watch = Watch::new();
/// Its word is 0 only if, besides, that search found no driver.
static GATE: Watch = Watch::new();
/// The loader's count of all libraries ever loaded, at the last search.
static SEARCHED: Mutex<u64> = Mutex::new(0);
/// By vendor. `None` if the library lacks a function.
static DRIVERS: [OnceLock<Option<Driver>>; Vendor::ALL.len()] = [const { OnceLock::new() }; _];

/// The public part of glibc's `struct link_map`.
#[repr(C)]
pub(crate) struct LinkMap {
    address: usize,
    name: usize,
    dynamic: usize,
    pub next: AtomicUsize,
}

/// Points to a word that lasts as long as the process.
struct Watch(AtomicPtr<AtomicUsize>);

/// False if the program has loaded no driver. It costs two loads.
#[inline(always)]
pub fn may_be_loaded() -> bool {
    GATE.is_raised()
}

/// Whether the program has loaded a driver.
#[inline(always)]
pub fn is_loaded() -> bool {
    #[cold]
    #[inline(never)]
    fn has_driver() -> bool {
        drivers().next().is_some()
    }
    may_be_loaded() && has_driver()
}

pub(crate) fn drivers() -> impl Iterator<Item = &'static Driver> {
    if TAIL.is_raised() {
        search();
    }
    known_drivers()
}

fn known_drivers() -> impl Iterator<Item = &'static Driver> {
    DRIVERS.iter().filter_map(|driver| driver.get()?.as_ref())
}

#[cold]
fn search() {
    static NEVER: AtomicUsize = AtomicUsize::new(0);
    if !dunlin_params::get().gpu.support {
        return [&TAIL, &GATE].into_iter().for_each(|watch| watch.set(&NEVER));
    }
    let mut searched = SEARCHED.lock();
    if *searched == count_loads() {
        return;
    }
    // The tail is taken first, so that a library which comes during the search raises it. Without one, each call
    // compares the count of loads.
    let tail = loader().filter(|map| map.next.load(Relaxed) == 0).or_else(sentinel::append);
    let tail = tail.map_or(&RAISED, |map| &map.next);
    *searched = count_loads();
    for (vendor, path) in find_libraries() {
        // SAFETY: the library is loaded already, so no initialiser runs.
        let library = unsafe {
            Library::open(Some(OsStr::from_bytes(path.as_bytes())), libc::RTLD_LAZY | libc::RTLD_NOLOAD)
        };
        let Ok(library) = library else { continue };
        DRIVERS[vendor as usize].get_or_init(|| {
            Driver::new(vendor, library).inspect_err(|error| eprintln!("dunlin: {error}")).ok()
        });
    }
    GATE.set(if known_drivers().next().is_some() { &RAISED } else { tail });
    TAIL.set(tail);
}

fn loader() -> Option<&'static LinkMap> {
    let (mut info, mut map) = (std::mem::MaybeUninit::uninit(), null_mut());
    // SAFETY: `dladdr1` takes any address, and stores a `link_map`, which for the loader is never freed.
    unsafe {
        let base = libc::getauxval(libc::AT_BASE) as *const c_void;
        libc::dladdr1(base, info.as_mut_ptr(), &mut map, RTLD_DL_LINKMAP);
        map.cast::<LinkMap>().as_ref()
    }
}

fn count_loads() -> u64 {
    let mut count = 0;
    visit_libraries(&mut |library| {
        count = library.dlpi_adds;
        false
    });
    count
}

/// The paths of the loaded libraries that are drivers.
fn find_libraries() -> Vec<(Vendor, CString)> {
    let mut found = Vec::new();
    visit_libraries(&mut |library| {
        // SAFETY: the loader gives every library a name, if only an empty one.
        let path = unsafe { CStr::from_ptr(library.dlpi_name) };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        found.extend(Vendor::of_library(file).map(|vendor| (vendor, path.to_owned())));
        true
    });
    found
}

/// Calls `each` until it returns false.
fn visit_libraries(mut each: &mut dyn FnMut(&libc::dl_phdr_info) -> bool) {
    unsafe extern "C" fn visit(library: *mut libc::dl_phdr_info, _: usize, each: *mut c_void) -> c_int {
        // SAFETY: `each` is the closure passed below, and the loader describes a library.
        c_int::from(!unsafe { (*each.cast::<&mut dyn FnMut(&libc::dl_phdr_info) -> bool>())(&*library) })
    }
    // SAFETY: the closure outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut each).cast()) };
}

impl Watch {
    const fn new() -> Self {
        Self(AtomicPtr::new(from_ref(&RAISED).cast_mut()))
    }

    #[inline(always)]
    fn is_raised(&self) -> bool {
        // SAFETY: the pointer always comes from a static reference.
        unsafe { &*self.0.load(Acquire) }.load(Relaxed) != 0
    }

    fn set(&self, word: &'static AtomicUsize) {
        self.0.store(from_ref(word).cast_mut(), Release);
    }
}
