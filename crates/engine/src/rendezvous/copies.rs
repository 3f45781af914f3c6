//! Long copies that the engine leaves to its owner, so that other threads can use the engine meanwhile.
//!
//! They are handed out in pieces. Threads that poll then share the work, and none is kept long from its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_transport::LongCopy;
use slab::Slab;

use crate::{Engine, RequestId, Transport};

/// A shorter copy takes about as long as a thread's turn at the engine anyway.
const SHORTEST: usize = 128 << 10;
const PIECE: usize = 512 << 10;

#[derive(Default)]
pub(crate) struct Copies {
    is_enabled: bool,
    jobs: Slab<Job>,
    /// The pieces that nobody has taken, as the rest of each job.
    untaken: VecDeque<(usize, Range<usize>)>,
}

struct Job {
    copy: Arc<dyn LongCopy>,
    purpose: Purpose,
    /// The bytes whose pieces have not come back.
    pending: usize,
    succeeded: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// A get or put with this token.
    Transfer(u64),
    /// A message of `len` bytes to this rank itself.
    Local { receive: RequestId, send: RequestId, len: usize },
}

/// A piece of a long copy. Its request cannot end until it has been [run](Self::run) and handed back.
#[must_use]
pub struct CopyPiece {
    job: usize,
    copy: Arc<dyn LongCopy>,
    range: Range<usize>,
}

/// A [`CopyPiece`] that has been run.
#[must_use]
pub struct Copied {
    job: usize,
    len: usize,
    succeeded: bool,
}

/// From one buffer of this rank to another.
pub(super) struct Between {
    pub to: Buffer,
    pub from: Buffer,
}

impl LongCopy for Between {
    unsafe fn run(&self, range: Range<usize>) -> bool {
        self.to.copy_range(range.start, &self.from, range.start, range.len());
        true
    }
}

impl CopyPiece {
    pub fn run(self) -> Copied {
        // SAFETY: the piece lies within its job, whose requests last until it is back.
        let succeeded = unsafe { self.copy.run(self.range.clone()) };
        Copied { job: self.job, len: self.range.len(), succeeded }
    }
}

impl Copies {
    #[inline]
    pub fn is_enabled(&self) -> bool {
        self.is_enabled
    }

    /// Whether a copy of `len` bytes should be [added](Self::add), and not made at once.
    #[inline]
    pub(super) fn wants(&self, len: usize) -> bool {
        self.is_enabled && len > SHORTEST
    }

    #[inline]
    pub fn has_untaken(&self) -> bool {
        !self.untaken.is_empty()
    }

    pub(super) fn add(&mut self, copy: Arc<dyn LongCopy>, len: usize, purpose: Purpose) {
        let job = self.jobs.insert(Job { copy, purpose, pending: len, succeeded: true });
        self.untaken.push_back((job, 0..len));
    }
}

impl<T: Transport> Engine<T> {
    /// From now on, a poll that has long copies to make gives [`Notice::Copy`](crate::Notice::Copy) instead.
    pub fn hand_out_copies(&mut self) {
        self.rendezvous.copies.is_enabled = true;
    }

    /// Whether a long copy has yet to end.
    pub fn is_copying(&self) -> bool {
        !self.rendezvous.copies.jobs.is_empty()
    }

    pub fn take_copy(&mut self) -> Option<CopyPiece> {
        let Copies { jobs, untaken, .. } = &mut self.rendezvous.copies;
        let (job, rest) = untaken.pop_front()?;
        let end = rest.end.min(rest.start + PIECE);
        // A short message does not wait for the whole of a long one.
        untaken.extend((end < rest.end).then_some((job, end..rest.end)));
        Some(CopyPiece { job, copy: jobs[job].copy.clone(), range: rest.start..end })
    }

    pub fn end_copy(&mut self, copied: Copied) {
        let Self { rendezvous, endpoints, requests, .. } = self;
        let job = &mut rendezvous.copies.jobs[copied.job];
        (job.pending, job.succeeded) = (job.pending - copied.len, job.succeeded && copied.succeeded);
        endpoints.counters.transfers += 1;
        if job.pending > 0 {
            return;
        }
        let Job { purpose, succeeded, .. } = rendezvous.copies.jobs.remove(copied.job);
        match purpose {
            Purpose::Transfer(token) => rendezvous.handle_transferred(endpoints, requests, token, succeeded),
            Purpose::Local { receive, send, len } => {
                rendezvous.under_way -= 1;
                [receive, send].into_iter().for_each(|id| requests[id].transfers -= 1);
                rendezvous.end_local_copy(endpoints, requests, receive, send, len);
            }
        }
    }
}
