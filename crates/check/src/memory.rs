//! The exact bytes that a buffer covers.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;
use std::sync::LazyLock;

use dunlin_datatype::Buffer;
use hashbrown::DefaultHashBuilder;
use rustix::io::Errno;
use rustix::mm::{MsyncFlags, msync};

/// Ranges of addresses, in rising order, of which no two touch.
pub(crate) struct Memory(Vec<Range<usize>>);

impl Memory {
    pub fn bytes(start: *const u8, len: usize) -> Self {
        Self(
            (len > 0)
                .then(|| start.expose_provenance()..start.addr().saturating_add(len))
                .into_iter()
                .collect(),
        )
    }

    pub fn of(buffers: &[Buffer]) -> Self {
        let mut runs = Vec::new();
        for buffer in buffers {
            buffer.for_each_run(0, buffer.len(), |start, len| {
                runs.push(start.expose_provenance()..start.addr().saturating_add(len));
            });
        }
        runs.sort_unstable_by_key(|run| run.start);
        runs.dedup_by(|next, run| {
            let touches = next.start <= run.end;
            if touches {
                run.end = run.end.max(next.end);
            }
            touches
        });
        Self(runs)
    }

    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// From the first byte to the last, unless there is none.
    pub fn span(&self) -> Option<Range<usize>> {
        Some(self.0.first()?.start..self.0.last()?.end)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (mut ours, mut theirs) = (&self.0[..], &other.0[..]);
        while let ([a, our_rest @ ..], [b, their_rest @ ..]) = (ours, theirs) {
            if a.end <= b.start {
                ours = our_rest;
            } else if b.end <= a.start {
                theirs = their_rest;
            } else {
                return true;
            }
        }
        false
    }

    /// Has AddressSanitizer check an access to all of it.
    pub fn probe(&self, is_written: bool) {
        self.0.iter().for_each(|run| dunlin_sys::sanitizer::probe(run, is_written));
    }

    pub fn is_mapped(&self) -> bool {
        self.span().is_none_or(|span| is_mapped(&span) || self.0.iter().all(is_mapped))
    }

    /// A hash of the bytes, unless some are not mapped or they are a GPU's.
    ///
    /// # Safety
    /// The program has lent the memory to the library for reading.
    pub unsafe fn hash(&self) -> Option<u64> {
        static SEED: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);
        let is_on_device = self.span().is_some_and(|span| dunlin_gpu::is_on_device(span.start as *const u8));
        (!is_on_device && self.is_mapped()).then(|| {
            let mut hasher = SEED.build_hasher();
            for run in &self.0 {
                // SAFETY: the run is mapped, and lent.
                hasher.write(unsafe {
                    std::slice::from_raw_parts(std::ptr::with_exposed_provenance(run.start), run.len())
                });
            }
            hasher.finish()
        })
    }
}

fn is_mapped(range: &Range<usize>) -> bool {
    let page = range.start - range.start % rustix::param::page_size();
    // SAFETY: an asynchronous `msync` does nothing on Linux but look for holes in the range.
    unsafe { msync(page as *mut _, range.end - page, MsyncFlags::ASYNC) != Err(Errno::NOMEM) }
}
