//! Many short writes in few system calls, without touching the bytes between them.
//!
//! Data sieving would write the gaps back, and so undo what a program that takes no locks has written there
//! meanwhile. Instead the span is mapped, and the runs are copied into the page cache. The kernel does that copy,
//! so a full disk or a truncated file is an error, where a store of ours would be a `SIGBUS`.

use std::fs::File;
use std::io;
use std::ops::Range;

use dunlin_sys::memory::{Mapping, page_size};

/// The most runs that one system call takes.
const BATCH: usize = libc::UIO_MAXIOV as usize;

/// Copies `packed` to the ascending `runs`, at least one, which lie within the file. A failure may leave some done.
pub(super) fn write(file: &File, runs: &[Range<usize>], mut packed: &[u8]) -> io::Result<()> {
    let start = runs[0].start - runs[0].start % page_size();
    let mapping = Mapping::new(file, start as u64, runs[runs.len() - 1].end - start)?;
    let mut targets = Vec::with_capacity(BATCH.min(runs.len()));
    for batch in runs.chunks(BATCH) {
        let target = |run: &Range<usize>| {
            assert!(run.start >= start && run.end - start <= mapping.size());
            libc::iovec {
                iov_base: mapping.as_ptr().wrapping_add(run.start - start).cast(),
                iov_len: run.len(),
            }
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
