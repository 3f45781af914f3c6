//! Threads that wait for their own requests while another polls.
//!
//! A follower leaves the engine alone and watches a word of its own. Whichever thread completes its request changes that.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use dunlin_engine::RequestId;
use dunlin_sys::futex;

use crate::{Engine, Guard};

/// The states of a place.
const WATCHING: u32 = 0;
const ASLEEP: u32 = 1;
const TOLD: u32 = 2;

/// A bit for each place in use. It is set only under the engine's lock, which also orders all that a follower goes on
/// to read.
static TAKEN: AtomicU64 = AtomicU64::new(0);
static PLACES: [Place; u64::BITS as usize] =
    [const { Place { request: AtomicU32::new(0), state: AtomicU32::new(TOLD) } }; _];

#[repr(align(128))]
struct Place {
    /// [`RequestId::DONE`] stands for any news at all.
    request: AtomicU32,
    state: AtomicU32,
}

/// A place among the followers.
pub(super) struct Follower(usize);

impl Follower {
    /// `None` if there is no place, or the request has ended. Without a request it is told of whatever happens.
    pub fn new(engine: &Guard, request: Option<RequestId>) -> Option<Self> {
        let index = TAKEN.load(Relaxed).trailing_ones() as usize;
        let place = PLACES.get(index).filter(|_| request.is_none_or(|id| engine.is_pending(id)))?;
        place.request.store(request.unwrap_or(RequestId::DONE).to_raw(), Relaxed);
        place.state.store(WATCHING, Relaxed);
        TAKEN.fetch_or(1 << index, Relaxed);
        Some(Self(index))
    }

    pub fn is_told(&self) -> bool {
        PLACES[self.0].state.load(Relaxed) == TOLD
    }

    /// Sleeps until it is told, for `limit` at most.
    pub fn sleep(&self, limit: Duration) {
        let state = &PLACES[self.0].state;
        if state.compare_exchange(WATCHING, ASLEEP, Relaxed, Relaxed).is_ok() {
            futex::wait(state, ASLEEP, limit);
        }
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        TAKEN.fetch_and(!(1 << self.0), Relaxed);
    }
}

/// Tells the followers whose requests have ended.
#[inline(always)]
pub(crate) fn tell_followers(engine: &Engine) {
    #[cold]
    fn tell(engine: &Engine, mut taken: u64) {
        while taken != 0 {
            let Place { request, state } = &PLACES[taken.trailing_zeros() as usize];
            let id = RequestId::from_raw(request.load(Relaxed));
            let is_due = state.load(Relaxed) != TOLD && (id == RequestId::DONE || !engine.is_pending(id));
            if is_due && state.swap(TOLD, Relaxed) == ASLEEP {
                futex::wake(state);
            }
            taken &= taken - 1;
        }
    }
    if let taken @ 1.. = TAKEN.load(Relaxed) {
        tell(engine, taken);
    }
}
