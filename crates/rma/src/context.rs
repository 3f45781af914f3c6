//! Ordering and completion.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_engine::Peer;
use dunlin_runtime::Blocked;

use crate::marks::{Mark, Marks, Stage};
use crate::state::{self, Engine, State, UnderEngine};
use crate::{Result, mapped, order, rdma};

/// A stream of operations that is ordered and completed apart from others: a window's, or an OpenSHMEM context's.
pub struct Context {
    /// Whether there are marks. While all targets are mapped, completion costs a look at this and a fence.
    pending: AtomicBool,
    /// Whether the next request should leave without waiting for company.
    urgent: AtomicBool,
    /// Whether a mark may have an unordered request, so that a fence must look at them.
    unordered: AtomicBool,
    pub(crate) delivery: Delivery,
    marks: UnderEngine<Marks>,
    /// The number of the last RDMA transfer to each peer that may have some under way, and whether there is such a peer.
    pub(crate) transfers: UnderEngine<BTreeMap<Peer, u64>>,
    pub(crate) has_transfers: AtomicBool,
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

impl Context {
    pub const fn new(delivery: Delivery) -> Self {
        Self {
            pending: AtomicBool::new(false),
            urgent: AtomicBool::new(false),
            unordered: AtomicBool::new(false),
            delivery,
            marks: UnderEngine::new(Marks::new()),
            transfers: UnderEngine::new(BTreeMap::new()),
            has_transfers: AtomicBool::new(false),
        }
    }

    /// Waits until the operations on `peer`, or on all targets, are complete there, and so are this thread's stores.
    #[inline]
    pub fn quiet(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        let outcome = if self.is_idle() { Ok(()) } else { self.complete(peer, Stage::Remote, &why) };
        // Any sooner, the fence would hold a request back until the one before it had left the CPU.
        order::drain(true);
        outcome
    }

    /// Like [`quiet`](Self::quiet), but of the thread's stores it covers only those of operations that a context
    /// [started](Self::start).
    #[inline(always)]
    pub fn flush(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        let outcome = if self.is_idle() { Ok(()) } else { self.complete(peer, Stage::Remote, &why) };
        mapped::flush();
        outcome
    }

    /// [`flush`](Self::flush), if that need not wait.
    #[inline(always)]
    pub fn try_flush(&self) -> bool {
        self.is_idle().then(mapped::flush).is_some()
    }

    /// Whether no request or transfer is outstanding.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !(self.pending.load(Relaxed) | self.has_transfers.load(Relaxed))
    }

    /// Waits until the local buffers of the operations on `peer`, or on all targets, are free.
    #[inline]
    pub fn quiet_locally(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.complete(peer, Stage::Local, &why) }
    }

    /// Makes each target, or just `peer`, see earlier puts and updates before later ones.
    #[inline]
    pub fn fence(&self, peer: Option<Peer>, why: impl Fn() -> Blocked) -> Result<()> {
        order::separate();
        if self.is_idle() {
            return Ok(());
        }
        // What follows a fence is usually the flag that a peer awaits.
        self.hurry();
        if self.unordered.load(Relaxed) | self.has_transfers.load(Relaxed) {
            self.complete(peer, Stage::Ordered, &why)
        } else {
            Ok(())
        }
    }

    /// Makes the next request leave at once, with any that wait for company.
    #[inline]
    pub fn hurry(&self) {
        self.urgent.store(true, Relaxed);
    }

    /// Records a request, and tells whether it is urgent.
    #[inline(always)]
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
    fn complete(&self, peer: Option<Peer>, stage: Stage, why: &dyn Fn() -> Blocked) -> Result<()> {
        if self.has_transfers.load(Relaxed) {
            self.complete_transfers(peer, stage, why);
        }
        let Some(peer) = peer else { return self.complete_all(stage, why) };
        let number = state::with(|state, engine| self.ask(state, engine, peer, stage));
        self.await_number(peer, number, why)
    }

    /// Asks every peer before it waits for any.
    fn complete_all(&self, stage: Stage, why: &dyn Fn() -> Blocked) -> Result<()> {
        let asked: smallvec::SmallVec<[(Peer, u64); 8]> = state::with(|state, engine| {
            let mut peers: smallvec::SmallVec<_> = self.with_marks(engine, |marks| {
                marks
                    .iter()
                    .filter(|(_, mark)| mark.last_before(stage) > 0)
                    .map(|(peer, _)| (peer, 0))
                    .collect()
            });
            peers.iter_mut().for_each(|(peer, number)| *number = self.ask(state, engine, *peer, stage));
            peers
        });
        asked.into_iter().map(|(peer, number)| self.await_number(peer, number, why)).fold(Ok(()), Result::and)
    }

    /// The number of the last request that has yet to reach `stage`, for which an answer is now on its way.
    #[inline(always)]
    fn ask(&self, state: &mut State, engine: &mut Engine, peer: Peer, stage: Stage) -> u64 {
        let number =
            self.with_marks(engine, |marks| marks.get(peer).map_or(0, |mark| mark.last_before(stage)));
        if let Some(ping) = state.links.to(peer, engine).await_answer(number) {
            state.links.send_bytes(engine, peer, ping, &[]);
        }
        number
    }

    /// Waits for a request, and forgets the marks that it settles.
    #[inline]
    fn await_number(&self, peer: Peer, number: u64, why: &dyn Fn() -> Blocked) -> Result<()> {
        if number == 0 {
            return Ok(());
        }
        await_peer(peer, why, |state, engine| {
            let outcome = state.links.to(peer, engine).outcome(engine, number)?;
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
        let Some(number) = ticket.transfer() else { return self.await_number(peer, ticket.0, why) };
        await_peer(peer, why, |state, engine| rdma::has_ended(state, engine, peer, number).then_some(Ok(())))
    }

    #[inline(always)]
    fn with_marks<R>(&self, engine: &mut Engine, visit: impl FnOnce(&mut Marks) -> R) -> R {
        self.marks.with(engine, |marks, _| {
            let result = visit(marks);
            self.pending.store(!marks.is_empty(), Relaxed);
            if marks.is_empty() {
                self.unordered.store(false, Relaxed);
            }
            result
        })
    }
}

impl Ticket {
    /// The local buffers are free already.
    pub const DONE: Self = Self(0);
    /// Tells the number of an RDMA transfer from that of a request.
    const TRANSFER: u64 = 1 << 63;

    pub(crate) fn of_transfer(number: u64) -> Self {
        Self(number | Self::TRANSFER)
    }

    fn transfer(self) -> Option<u64> {
        self.0.checked_sub(Self::TRANSFER)
    }

    /// The outcome of an operation on `peer`, once its local buffers are free. It makes no progress.
    pub fn outcome(self, peer: Peer) -> Option<Result<()>> {
        dunlin_runtime::summon(peer);
        state::with(|state, engine| match self.transfer() {
            Some(number) => rdma::has_ended(state, engine, peer, number).then_some(Ok(())),
            None => state.links.to(peer, engine).outcome(engine, self.0),
        })
    }
}

/// Waits for something that takes a peer's progress, and calls its helper thread if that is late.
#[inline]
pub(crate) fn await_peer<R>(
    peer: Peer,
    why: &dyn Fn() -> Blocked,
    mut ready: impl FnMut(&mut State, &mut Engine) -> Option<R>,
) -> R {
    dunlin_runtime::wait_for_peer(
        peer,
        why,
        #[inline(always)]
        |engine| state::with_engine(engine, &mut ready),
    )
}
