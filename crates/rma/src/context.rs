//! Ordering and completion.

use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, fence};

use dunlin_engine::Peer;
use dunlin_runtime::Blocked;

use crate::Result;
use crate::marks::{Mark, Marks};
use crate::station::{self, Engine, Locked, Station};

/// A program may spin on mapped memory while a peer needs it to answer, or needs its CPU. So one in this many
/// mapped reads makes progress.
const READS_PER_PROGRESS: u32 = 4096;

/// How many polls an answer may take before it is late: those that spin, or those that yield the CPU.
const PATIENCE: u32 = 512;
const CROWDED_PATIENCE: u32 = 4;

/// A stream of operations that is ordered and completed apart from others: a window's, or an OpenSHMEM context's.
pub struct Context {
    /// Whether there are marks. While all targets are mapped, completion costs a look at this and a fence.
    pending: AtomicBool,
    /// Whether the next request should leave without waiting for company.
    urgent: AtomicBool,
    /// Whether a mark may have an unordered request, so that a fence must look at them.
    unordered: AtomicBool,
    /// Threads may lose each other's counts, which does no harm.
    reads: AtomicU32,
    pub(crate) delivery: Delivery,
    marks: Locked<Marks>,
}

/// When a target that computes must serve an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivery {
    /// Soon, even if nobody waits for it.
    Prompt,
    /// Once the origin waits for it.
    OnCompletion,
}

/// Names an operation until its local buffers are free: its result has come, or its source has been read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Ticket(pub(crate) u64);

/// Picks the request to wait for.
type Pick = fn(&Mark) -> u64;

impl Context {
    pub const fn new(delivery: Delivery) -> Self {
        Self {
            pending: AtomicBool::new(false),
            urgent: AtomicBool::new(false),
            unordered: AtomicBool::new(false),
            reads: AtomicU32::new(0),
            delivery,
            marks: Locked::new(Marks::new()),
        }
    }

    /// Waits until the operations on `peer`, or on all targets, are complete there.
    #[inline]
    pub fn quiet(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        let outcome = if self.is_idle() { Ok(()) } else { self.complete(peer, |mark| mark.remote, &why) };
        // Mapped stores must be visible before any later load, here or in a peer that we then tell. Any sooner,
        // the fence would hold a request back until the one before it had left the CPU.
        fence(SeqCst);
        outcome
    }

    /// Whether no request is outstanding.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.pending.load(Relaxed)
    }

    /// Waits until the local buffers of the operations on `peer`, or on all targets, are free.
    #[inline]
    pub fn quiet_locally(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        if self.pending.load(Relaxed) { self.complete(peer, |mark| mark.local, &why) } else { Ok(()) }
    }

    /// Makes each target see earlier puts and updates before later ones.
    #[inline]
    pub fn fence(&self, why: impl Fn() -> Blocked) -> Result<()> {
        fence(Release);
        if !self.pending.load(Relaxed) {
            return Ok(());
        }
        // What follows a fence is usually the flag that a peer awaits.
        self.hurry();
        if self.unordered.load(Relaxed) { self.complete(None, |mark| mark.unordered, &why) } else { Ok(()) }
    }

    /// Makes the next request leave at once, with any that wait for company.
    #[inline]
    pub fn hurry(&self) {
        self.urgent.store(true, Relaxed);
    }

    /// Counts a read of mapped memory, and now and then makes progress.
    #[inline(always)]
    pub fn count_read(&self) {
        let reads = self.reads.load(Relaxed).wrapping_add(1);
        self.reads.store(reads, Relaxed);
        if reads.is_multiple_of(READS_PER_PROGRESS) {
            progress();
        }
    }

    /// Records a request, and tells whether it is urgent.
    #[inline]
    pub(crate) fn note(&self, engine: &mut Engine, peer: Peer, new: Mark) -> bool {
        self.with_marks(engine, |marks| {
            let mark = marks.entry(peer);
            *mark = Mark {
                local: new.local.max(mark.local),
                unordered: new.unordered.max(mark.unordered),
                ..new
            };
        });
        if new.unordered > 0 {
            self.unordered.store(true, Relaxed);
        }
        let urgent = self.urgent.load(Relaxed);
        self.urgent.store(false, Relaxed);
        urgent
    }

    #[inline(never)]
    fn complete(&self, peer: Option<Peer>, pick: Pick, why: &dyn Fn() -> Blocked) -> Result<()> {
        let Some(peer) = peer else { return self.complete_all(pick, why) };
        let number = station::with(|station, engine| self.ask(station, engine, peer, pick));
        self.await_number(peer, number, why)
    }

    /// Asks every peer before it waits for any.
    fn complete_all(&self, pick: Pick, why: &dyn Fn() -> Blocked) -> Result<()> {
        let asked: smallvec::SmallVec<[(Peer, u64); 8]> = station::with(|station, engine| {
            let mut peers: smallvec::SmallVec<_> = self.with_marks(engine, |marks| {
                marks.iter().filter(|(_, mark)| pick(mark) > 0).map(|(peer, _)| (peer, 0)).collect()
            });
            peers.iter_mut().for_each(|(peer, number)| *number = self.ask(station, engine, *peer, pick));
            peers
        });
        asked.into_iter().map(|(peer, number)| self.await_number(peer, number, why)).fold(Ok(()), Result::and)
    }

    /// The number of the picked request, for which an answer is now on its way.
    #[inline]
    fn ask(&self, station: &mut Station, engine: &mut Engine, peer: Peer, pick: Pick) -> u64 {
        let number = self.with_marks(engine, |marks| marks.get(peer).map_or(0, |mark| pick(mark)));
        if let Some(ping) = station.links.to(peer, engine).await_answer(number) {
            station.links.send_bytes(engine, peer, ping, &[]);
        }
        number
    }

    /// Waits for a request, and forgets the marks that it settles.
    #[inline]
    fn await_number(&self, peer: Peer, number: u64, why: &dyn Fn() -> Blocked) -> Result<()> {
        if number == 0 {
            return Ok(());
        }
        await_peer(peer, why, |station, engine| {
            let outcome = station.links.to(peer, engine).outcome(engine, number)?;
            self.with_marks(engine, |marks| match marks.get(peer) {
                Some(mark) if mark.remote > number => {
                    let open = |other| if other > number { other } else { 0 };
                    (mark.local, mark.unordered) = (open(mark.local), open(mark.unordered));
                }
                _ => marks.remove(peer),
            });
            Some(outcome)
        })
    }

    /// Waits until the local buffers of an operation on `peer` are free.
    #[inline(always)]
    pub fn wait(&self, peer: Peer, ticket: Ticket, why: impl Fn() -> Blocked) -> Result<()> {
        if ticket == Ticket::DONE { Ok(()) } else { self.wait_for_answer(peer, ticket, &why) }
    }

    #[inline(never)]
    fn wait_for_answer(&self, peer: Peer, ticket: Ticket, why: &dyn Fn() -> Blocked) -> Result<()> {
        self.await_number(peer, ticket.0, why)
    }

    #[inline]
    fn with_marks<R>(&self, _held: &mut Engine, visit: impl FnOnce(&mut Marks) -> R) -> R {
        // SAFETY: the engine is borrowed for as long as the reference lives, so there is no other.
        let marks = unsafe { self.marks.get() };
        let result = visit(marks);
        self.pending.store(!marks.is_empty(), Relaxed);
        if marks.is_empty() {
            self.unordered.store(false, Relaxed);
        }
        result
    }
}

impl Ticket {
    /// The local buffers are free already.
    pub const DONE: Self = Self(0);

    /// The outcome of an operation on `peer`, once its local buffers are free. It makes no progress.
    pub fn outcome(self, peer: Peer) -> Option<Result<()>> {
        dunlin_runtime::summon(peer);
        station::with(|station, engine| station.links.to(peer, engine).outcome(engine, self.0))
    }
}

/// Waits for something that takes a peer's progress, and calls its helper thread if that is late.
#[inline]
pub(crate) fn await_peer<R>(
    peer: Peer,
    why: &dyn Fn() -> Blocked,
    mut ready: impl FnMut(&mut Station, &mut Engine) -> Option<R>,
) -> R {
    let mut polls = 0u32;
    dunlin_runtime::wait_for_input(why, |engine| {
        polls = polls.saturating_add(1);
        if polls > PATIENCE || polls > CROWDED_PATIENCE && dunlin_runtime::is_oversubscribed() {
            dunlin_runtime::summon(peer);
        }
        station::held(engine, &mut ready)
    })
}

#[cold]
#[inline(never)]
fn progress() {
    dunlin_runtime::test(|| None::<()>);
}
