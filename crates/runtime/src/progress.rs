//! One step of everything that moves by being polled, and news of what moved otherwise.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_engine::{Notice, Status};
use dunlin_transport::shm::ControlBlock;

use crate::life::node;
use crate::wait::tell_followers;
use crate::{Guard, Peer, abort, enter, helper, job, lock, memory, orders, stall, task};

/// Counts what happens without the engine. Threads may lose each other's counts, but it still changes.
static STIRS: AtomicU64 = AtomicU64::new(0);

/// Polls the engine and the tasks once, and tells whether anything happened.
#[inline(always)]
pub fn progress() -> bool {
    progress_with(enter())
}

/// [`progress`] for a caller that holds the engine.
#[inline(always)]
pub(crate) fn progress_with(mut engine: Guard) -> bool {
    let moved = poll(&mut engine);
    if !moved && !engine.has_parked_work() {
        helper::stand_down();
    }
    if engine.tasks().is_empty() { moved } else { task::poll_all(engine) | moved }
}

/// Notes that a wait has come closer to its end by way of shared memory, which no packet count shows.
#[inline(always)]
pub fn stir() {
    STIRS.store(STIRS.load(Relaxed) + 1, Relaxed);
}

/// Follows a store into shared memory that `peer`, which may be this rank, could be waiting for.
#[inline]
pub fn wake(peer: Peer) {
    stir();
    if let Some(local) = memory::local(peer) {
        node().wake(local);
    }
}

/// [`wake`] for each of `peers`. While no rank of the node sleeps, it looks at none of them.
#[inline]
pub fn wake_all(peers: &[Peer]) {
    stir();
    if has_sleepers() {
        peers.iter().copied().for_each(wake);
    }
}

/// Whether any rank of the node sleeps, and so may need to be [woken](wake) after a store.
#[inline(always)]
pub fn has_sleepers() -> bool {
    node().has_sleepers()
}

/// [`wake`] for one peer, looked up beforehand, so that a ring is a single load unless the peer sleeps.
#[derive(Clone, Copy)]
pub struct Bell(&'static ControlBlock);

impl Bell {
    /// A peer on another node has no bell here: its packets wake it. This rank's own stands in.
    pub fn of(peer: Peer) -> Self {
        Self(memory::local(peer).map_or(node().own(), |local| node().control_block(local)))
    }

    /// `peer` is the one that the bell was made for.
    #[inline(always)]
    pub fn ring(self, peer: Peer) {
        #[cold]
        #[inline(never)]
        fn rouse(peer: Peer) {
            wake(peer);
        }
        if self.0.is_asleep() {
            rouse(peer);
        }
    }
}

pub(crate) fn stirs() -> u64 {
    STIRS.load(Relaxed)
}

/// Polls the engine alone.
#[inline(always)]
pub(crate) fn poll(engine: &mut Guard) -> bool {
    let moved = engine.progress();
    if moved {
        follow_up(engine);
    }
    moved
}

/// Acts on what a poll found: this may have been what another thread sleeps for.
#[inline(always)]
pub(crate) fn follow_up(engine: &mut Guard) {
    node().wake_self();
    tell_followers(engine);
    if engine.has_notice() {
        heed(engine);
    }
}

/// Makes a piece of a long copy, while other threads have the engine.
fn copy(engine: &mut Guard) {
    let Some(piece) = engine.take_copy() else { return };
    lock::POLLER.give_up();
    let copied = engine.unlocked(|| piece.run());
    engine.end_copy(copied);
    node().wake_self();
    tell_followers(engine);
}

#[cold]
fn heed(engine: &mut Guard) {
    while let Some(notice) = engine.next_notice() {
        match notice {
            Notice::Failed { cause, .. } => abort(1, &cause),
            Notice::Truncated(Status { source, tag, len, sent, .. }) => {
                let what = format!(
                    "the message from rank {source} with tag {tag} has {sent} bytes, but the buffer holds only {len}"
                );
                abort(
                    1,
                    &format!(
                        "rank {}: a receive that was freed with MPI_Request_free has failed: {what}",
                        job().rank
                    ),
                )
            }
            Notice::BudgetRaised => stall::budget_raised(engine),
            Notice::Stalled(certainty) => stall::stalled(certainty),
            Notice::Copy => copy(engine),
            Notice::Drained => orders::drained(),
            Notice::Summon(peer) => helper::summon(peer),
        }
    }
}
