//! Many short writes in few system calls, without touching the bytes between them.
//!
//! Data sieving would write the gaps back, and so undo what a program that takes no locks has written there
//! meanwhile. Instead the span is mapped, and the runs are copied into the page cache. The kernel does that copy,
//! so a full disk or a truncated file is an error, where a store of ours would be a `SIGBUS`.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The most runs that one system call takes.
const BATCH: usize = libc::UIO_MAXIOV as usize;

/// Copies `packed` to the ascending `runs`, at least one, which lie within the file. A failure may leave some done.
pub(super) fn write(file: &File, runs: &[Range<usize>], mut packed: &[u8]) -> io::Result<()> {
    let start = runs[0].start - runs[0].start % rustix::param::page_size();
    let mapping = Mapping::new(file, start..runs[runs.len() - 1].end)?;
    let mut targets = Vec::with_capacity(BATCH.min(runs.len()));
    for batch in runs.chunks(BATCH) {
        let target = |run: &Range<usize>| {
            assert!(run.start >= start && run.end - start <= mapping.len);
            libc::iovec { iov_base: mapping.base.wrapping_byte_add(run.start - start), iov_len: run.len() }
        };
        targets.clear();
        targets.extend(batch.iter().map(target));
        let bytes = packed.split_off(..batch.iter().map(Range::len).sum()).expect("data for every run");
        let source = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        // SAFETY: the targets lie in the mapping, which no reference covers, and the source is only read.
        let copied = unsafe {
            libc::process_vm_readv(libc::getpid(), targets.as_ptr(), targets.len() as _, &source, 1, 0)
        };
        if copied != bytes.len() as isize {
            return Err(io::ErrorKind::WriteZero.into());
        }
    }
    Ok(())
}

struct Mapping {
    base: *mut libc::c_void,
    len: usize,
}

impl Mapping {
    fn new(file: &File, span: Range<usize>) -> io::Result<Self> {
        let (len, access) = (span.len(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let base = unsafe { mmap(ptr::null_mut(), len, access, MapFlags::SHARED, file, span.start as u64) }?;
        Ok(Self { base, len })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the mapping is this object's own.
        unsafe { munmap(self.base, self.len) }.expect("a mapping can be removed");
    }
}
