//! Each segment's reader-writer lock. The ranks of its node take it without the owner's help; others ask the owner.

pub(crate) mod queue;
mod word;

use std::time::Duration;

use dunlin_engine::{Health, Interruption};
use dunlin_runtime::memory::{self, Local};
use dunlin_runtime::{Blocked, expect_outside};
use rustix::time::{ClockId, clock_gettime};

use self::word::Attempt;
pub(crate) use self::word::Lock;
pub use self::word::LockMode;
use crate::context::await_peer;
use crate::state::{self, Engine, State};
use crate::wire::{Header, Kind};
use crate::{Context, Target};

/// The waiter that stands for the owner's [`queue`]. The lower bits stand for the node's ranks, modulo their number.
const QUEUE: u64 = 1 << RANK_BITS;
const RANK_BITS: u32 = 63;

/// What the owner tells an origin that has asked for its lock.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reply {
    Granted,
    /// The lock is reserved for so many nanoseconds. The owner has no timer, so the origin reminds it then.
    RetryAfter(u64),
}

impl Target {
    /// Takes the segment's lock. It gives up a wait once `health` shows an interruption, since the holder may be dead.
    #[inline]
    pub fn lock(
        &self,
        mode: LockMode,
        health: &Health,
        why: impl Fn() -> Blocked,
    ) -> Result<(), Interruption> {
        let Some(control) = self.control() else { return self.request_lock(mode, health, &why) };
        dunlin_sys::prefetch_for_write((&raw const control.lock).cast());
        if control.lock.try_take(mode) { Ok(()) } else { self.await_lock(&control.lock, mode, health, &why) }
    }

    /// Whether [`Context::unlock`] is a request, which the target serves after the earlier ones.
    #[inline]
    pub fn unlocks_by_request(&self) -> bool {
        self.control().is_none()
    }

    #[inline(never)]
    fn await_lock(
        &self,
        lock: &Lock,
        mode: LockMode,
        health: &Health,
        why: &dyn Fn() -> Blocked,
    ) -> Result<(), Interruption> {
        let (waiter, since) = (1 << (memory::own_place() % RANK_BITS as usize), now());
        // A reservation ends by itself, so a wait for that is no deadlock.
        let mut _timer = None;
        let waiters = dunlin_runtime::wait(why, || {
            let attempt = lock.attempt(mode, waiter, since, now());
            _timer = matches!(attempt, Attempt::Reserved(_)).then(expect_outside);
            if let Attempt::Taken(waiters) = attempt {
                Some(Ok(waiters))
            } else {
                health.interruption().map(Err)
            }
        });
        waiters.map(|waiters| self.wake(waiters))
    }

    #[inline(never)]
    fn request_lock(
        &self,
        mode: LockMode,
        health: &Health,
        why: &dyn Fn() -> Blocked,
    ) -> Result<(), Interruption> {
        let take_reply = |state: &mut State, engine: &mut Engine| {
            let reply = state.links.to(self.peer(), engine).take_reply(self.segment);
            reply.map(Ok).or_else(|| health.interruption().map(Err))
        };
        // A reply that is there already belongs to a request that was given up.
        while state::with(take_reply).transpose()?.is_some() {}
        self.tell(Header { at: mode as u64, ..Header::new(Kind::Lock, self.segment) });
        let mut reply = await_peer(self.peer(), why, take_reply);
        while let Reply::RetryAfter(nanoseconds) = reply? {
            let (end, timer) = (now() + nanoseconds, expect_outside());
            let early = dunlin_runtime::wait(why, || {
                let early = state::with(take_reply);
                (early.is_some() || now() >= end).then_some(early)
            });
            drop(timer);
            reply = early.unwrap_or_else(|| {
                self.tell(Header::new(Kind::RetryLocks, self.segment));
                await_peer(self.peer(), why, take_reply)
            });
        }
        Ok(())
    }

    #[inline]
    fn wake(&self, waiters: u64) {
        if waiters == 0 {
            return;
        }
        wake_ranks(waiters);
        if waiters & QUEUE != 0 && self.peer().0 == dunlin_runtime::job().rank {
            state::with(|state, engine| queue::retry(state, engine, self.segment));
        } else if waiters & QUEUE != 0 {
            self.tell(Header::new(Kind::RetryLocks, self.segment));
            dunlin_runtime::summon(self.peer());
        }
    }

    /// Sends a packet that has no number and no answer.
    fn tell(&self, header: Header) {
        state::with(|state, engine| state.links.send_bytes(engine, self.peer(), header, &[]));
    }
}

impl Context {
    /// Gives back a lock that this process holds, without waiting. If that takes a request, `is_awaited` says that the
    /// caller is about to complete it.
    #[inline]
    pub fn unlock(&self, target: &Target, mode: LockMode, is_awaited: bool) {
        match target.control() {
            Some(control) => target.wake(control.lock.release(mode)),
            None => {
                let header = Header::new(Kind::Unlock, target.segment);
                self.hurry();
                self.request_bare(
                    target.peer(),
                    Header { at: mode as u64, is_answered: is_awaited, ..header },
                );
            }
        }
    }
}

impl LockMode {
    pub(crate) fn decode(word: u64) -> Self {
        if word == Self::Shared as u64 { Self::Shared } else { Self::Exclusive }
    }
}

impl Reply {
    fn encode(self) -> u64 {
        match self {
            Self::Granted => 0,
            Self::RetryAfter(nanoseconds) => nanoseconds.max(1),
        }
    }

    pub(crate) fn decode(word: u64) -> Self {
        if word == 0 { Self::Granted } else { Self::RetryAfter(word) }
    }
}

fn wake_ranks(waiters: u64) {
    let mut bits = waiters & !QUEUE;
    while bits != 0 {
        for place in (bits.trailing_zeros() as usize..memory::count_places()).step_by(RANK_BITS as usize) {
            dunlin_runtime::wake(memory::peer_at(Local(place as u16)));
        }
        bits &= bits - 1;
    }
}

fn now() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}
