//! An empty shared library, loaded only to be the last in the loader's list.
//!
//! To hold on to the program's own last library instead would keep its `dlclose` from unloading that.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use libloading::os::unix::Library;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::loaded::LinkMap;

/// Each takes a page and a file descriptor for good, since another thread may still be reading its `link_map`.
const MOST: usize = 16;

/// Loads a new sentinel, unless there are too many or the system forbids it.
pub(crate) fn append() -> Option<&'static LinkMap> {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    if COUNT.fetch_add(1, Relaxed) >= MOST {
        return None;
    }
    let mut file = File::from(memfd_create("dunlin-sentinel", MemfdFlags::CLOEXEC).ok()?);
    file.write_all(bytemuck::cast_slice(&image())).ok()?;
    // A debugger opens the library by this name, so it names the process, and the descriptor stays open.
    let path = format!("/proc/{}/fd/{}", std::fs::read_link("/proc/self").ok()?.display(), file.as_raw_fd());
    let mut map = std::ptr::null::<LinkMap>();
    // SAFETY: the library has no code. It is never closed, so the `link_map` that `dlinfo` stores stays.
    unsafe {
        let library = Library::open(Some(path), libc::RTLD_LAZY).ok()?.into_raw();
        std::mem::forget(file);
        libc::dlinfo(library, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
        map.as_ref()
    }
}

/// A little-endian ELF64 shared object with no symbols and no code.
fn image() -> Vec<u64> {
    const HEADER: u64 = 64;
    const SEGMENT: u64 = 56;
    const SYMBOL: u64 = 24;
    const DYNAMIC: u64 = HEADER + 3 * SEGMENT;
    const SYMBOLS: u64 = DYNAMIC + 5 * 16;
    const STRINGS: u64 = SYMBOLS + SYMBOL;
    const END: u64 = STRINGS + 8;
    let machine = if cfg!(target_arch = "aarch64") { libc::EM_AARCH64 } else { libc::EM_X86_64 };
    let halves = |halves: [u16; 4]| bytemuck::cast::<_, u64>(halves);
    let segment = |kind: u32, start, end: u64, alignment| {
        let flags = libc::PF_R | libc::PF_W;
        [bytemuck::cast([kind, flags]), start, start, start, end - start, end - start, alignment]
    };
    [
        // e_ident; e_type, e_machine and e_version; e_entry; e_phoff; e_shoff.
        &[
            u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"),
            0,
            halves([libc::ET_DYN, machine, 1, 0]),
            0,
            HEADER,
            0,
        ][..],
        // e_flags, e_ehsize and e_phentsize; e_phnum, and no sections.
        &[halves([0, 0, HEADER as u16, SEGMENT as u16]), halves([3, 0, 0, 0])],
        &segment(libc::PT_LOAD, 0, END, rustix::param::page_size() as u64),
        &segment(libc::PT_DYNAMIC, DYNAMIC, SYMBOLS, 8),
        // Without this one, the loader would make the stacks executable.
        &segment(libc::PT_GNU_STACK, 0, 0, 16),
        // DT_STRTAB, DT_SYMTAB, DT_STRSZ, DT_SYMENT and DT_NULL.
        &[5, STRINGS, 6, SYMBOLS, 10, 1, 11, SYMBOL, 0, 0],
        // The null symbol and the empty string.
        &[0; 4],
    ]
    .concat()
}
