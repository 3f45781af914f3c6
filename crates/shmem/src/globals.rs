//! The executable's global and static variables, which are symmetric.
//!
//! To let the node's other PEs reach them with loads and stores, their pages are copied into shared memory, which
//! then takes their place. This is the only memory of the user's that Dunlin ever remaps. A store by another
//! thread between the copy and the swap would be lost, so with other threads running they stay where they are,
//! and are reached by messages. Dunlin's own state is in its shared library, and so not among them.

use std::ffi::{c_int, c_void};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::OnceLock;
use std::{ptr, slice};

use dunlin_rma::memory::CopyOnFork;
use dunlin_runtime::memory::{self, Block, Extent};
use dunlin_sys::memory::page_size;
use libc::{Elf64_Phdr, PF_W, PF_X, PT_GNU_RELRO, PT_LOAD, PT_NOTE};
use rustix::mm::{self, MremapFlags};

/// The running program, as its headers describe it.
pub(crate) struct Image {
    bias: usize,
    headers: &'static [Elf64_Phdr],
}

/// The block that has taken the variables' place, for the rest of the process's life.
static BLOCK: OnceLock<(Block, CopyOnFork)> = OnceLock::new();

impl Image {
    pub(crate) fn get() -> &'static Self {
        unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, image: *mut c_void) -> c_int {
            // SAFETY: the loader describes the program first, whose headers stay mapped; `image` is from below.
            unsafe {
                let headers = slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
                image.cast::<Image>().write(Image { bias: (*info).dlpi_addr as usize, headers });
            }
            1
        }
        static IMAGE: OnceLock<Image> = OnceLock::new();
        IMAGE.get_or_init(|| {
            let mut image = Self { bias: 0, headers: &[] };
            // SAFETY: the callback has the loader's type, and `image` outlives the call.
            unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut image).cast()) };
            image
        })
    }

    /// From the first byte that the program may write to the last.
    pub(crate) fn variables(&self) -> Range<usize> {
        let relocated = self.ranges(PT_GNU_RELRO, 0).map(|range| range.end).max().unwrap_or(0);
        let writable = || self.ranges(PT_LOAD, PF_W).filter(|range| range.end > relocated);
        let start = writable().map(|range| range.start.max(relocated)).min().unwrap_or(0);
        start..writable().map(|range| range.end).max().unwrap_or(0)
    }

    /// Whether `len` bytes at `address` are among the program's constants, which every PE has alike.
    pub(crate) fn has_constant(&self, address: usize, len: usize) -> bool {
        let holds = |range: Range<usize>| range.contains(&address) && len <= range.end - address;
        self.ranges(PT_LOAD, 0).any(holds) && !self.variables().contains(&address)
    }

    /// Equal in two processes only if their variables lie alike. It covers the build id, if the linker left one.
    pub(crate) fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for header in self.headers {
            (header.p_type, header.p_vaddr, header.p_filesz, header.p_memsz).hash(&mut hasher);
        }
        for notes in self.ranges(PT_NOTE, 0).filter(|notes| self.has_constant(notes.start, notes.len())) {
            // SAFETY: the range is loaded and never changes.
            unsafe { slice::from_raw_parts(notes.start as *const u8, notes.len()) }.hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Moves the variables into shared memory, unless they are there or cannot be moved. They start as far into
    /// the extent as they start into their page.
    pub(crate) fn share(&self) -> Option<Extent> {
        if BLOCK.get().is_none() {
            let pages = self.pages();
            let has_code =
                self.ranges(PT_LOAD, PF_X).any(|code| code.start < pages.end && pages.start < code.end);
            if pages.is_empty() || has_code || dunlin_sys::thread::others_run() {
                return None;
            }
            let block = memory::allocate(pages.len()).ok()?;
            // SAFETY: the block is as long as the pages, and nothing runs that could write them meanwhile. With
            // an old size of 0, `mremap` maps the same shared pages a second time.
            without_signals(|| unsafe {
                self.copy_pages(block.as_ptr());
                mm::mremap_fixed(
                    block.as_ptr().cast(),
                    0,
                    pages.len(),
                    MremapFlags::MAYMOVE,
                    pages.start as *mut c_void,
                )
            })
            .ok()?;
            // SAFETY: the pages now map the block, for good.
            let copy_on_fork = unsafe { CopyOnFork::new(pages.start as *mut u8, pages.len()) };
            BLOCK.get_or_init(|| (block, copy_on_fork));
        }
        BLOCK.get().map(|(block, _)| block.extent())
    }

    fn pages(&self) -> Range<usize> {
        let variables = self.variables();
        variables.start - variables.start % page_size()..variables.end.next_multiple_of(page_size())
    }

    /// The addresses of the segments of a type that have all of `flags`.
    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let headers = self
            .headers
            .iter()
            .filter(move |header| header.p_type == kind && header.p_flags & flags == flags);
        headers.map(|header| {
            let start = self.bias + header.p_vaddr as usize;
            start..start + header.p_memsz as usize
        })
    }

    /// Copies the variables' pages to zeroed memory, but for those that hold only zeros.
    ///
    /// # Safety
    /// `to` is writable for the length of the pages.
    unsafe fn copy_pages(&self, to: *mut u8) {
        let (pages, size) = (self.pages(), page_size());
        let zeros = vec![0u8; size];
        let loaded = self
            .ranges(PT_LOAD, 0)
            .flat_map(|range| (range.start - range.start % size..range.end).step_by(size));
        for page in loaded.filter(|page| pages.contains(page)) {
            // SAFETY: a loaded page, and its place in `to`.
            unsafe {
                if libc::memcmp(page as *const c_void, zeros.as_ptr().cast(), size) != 0 {
                    dunlin_sys::copy(to.add(page - pages.start), page as *const u8, size);
                }
            }
        }
    }
}

fn without_signals<R>(work: impl FnOnce() -> R) -> R {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: each set is filled in before it is read.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut());
        result
    }
}
