//! How long a caller waits for a step. The waiting itself is the runtime's.

use std::cell::Cell;

use dunlin_runtime::Blocked;
use dunlin_runtime::{spin_briefly, spin_for_running_peers};

use crate::subgroup::Watch;

pub(crate) trait Wait: Copy {
    /// The value of `ready`, unless the caller gives up first, as it does once the team is interrupted.
    fn until<R>(self, health: &Watch, ready: impl FnMut() -> Option<R>) -> Option<R>;

    /// Comes before [`until`](Self::until) on an oversubscribed node. If the other ranks of this CPU wait too,
    /// yielding to them gains nothing, whereas the rank that stays can go straight on to its next collective.
    #[inline(always)]
    fn keep_cpu<R>(
        self,
        is_last_on_cpu: impl FnOnce() -> bool,
        ready: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        if is_last_on_cpu() { spin_for_running_peers(ready) } else { None }
    }
}

/// A blocking call, with what a report of a hang says about it.
#[derive(Clone, Copy)]
pub(crate) struct ToTheEnd<'a>(pub &'a dyn Fn() -> Blocked);

/// The start of a nonblocking call, which waits for less time than making a request would take. The cell tells that it
/// has spent that time.
#[derive(Clone, Copy)]
pub(crate) struct Briefly<'a>(pub &'a Cell<bool>);

/// A simulated rank, which shares its thread with those that it would wait for.
#[cfg(test)]
#[derive(Clone, Copy)]
pub(crate) struct NotAtAll;

impl Wait for ToTheEnd<'_> {
    #[expect(clippy::redundant_closure, reason = "a reference to a closure is not inlined")]
    #[inline(always)]
    fn until<R>(self, health: &Watch, mut ready: impl FnMut() -> Option<R>) -> Option<R> {
        #[inline(never)]
        fn wait<R>(
            why: &dyn Fn() -> Blocked,
            health: &Watch,
            mut ready: impl FnMut() -> Option<R>,
        ) -> Option<R> {
            dunlin_runtime::wait(why, || ready().map(Some).or_else(|| health.interruption().map(|_| None)))
        }
        match spin_briefly(
            #[inline(always)]
            || ready(),
        ) {
            None => wait(self.0, health, ready),
            value => value,
        }
    }
}

impl Wait for Briefly<'_> {
    #[inline(always)]
    fn until<R>(self, _: &Watch, ready: impl FnMut() -> Option<R>) -> Option<R> {
        let value = spin_briefly(ready);
        self.0.set(value.is_none());
        value
    }
}

#[cfg(test)]
impl Wait for NotAtAll {
    #[inline(always)]
    fn until<R>(self, _: &Watch, mut ready: impl FnMut() -> Option<R>) -> Option<R> {
        ready()
    }

    #[inline(always)]
    fn keep_cpu<R>(self, _: impl FnOnce() -> bool, _: impl FnMut() -> Option<R>) -> Option<R> {
        None
    }
}
