//! Waiting: spin, then yield, then sleep. One routine, the [`Waiter`], serves every call that blocks.
//!
//! Of the threads whose waits have grown long, one polls and the others [follow](followers).

mod adaptive;
mod flags;
mod followers;
mod polling;
mod rest;
mod yielding;

use std::mem::ManuallyDrop;
use std::time::Duration;

use dunlin_engine::RequestId;
use dunlin_transport::shm::ControlBlock;

pub use self::flags::{let_senders_ahead, pause, spin_briefly, spin_for_running_peers};
use self::followers::Follower;
pub(crate) use self::followers::tell_followers;
pub use self::polling::{test, test_for_input};
use self::rest::Rest;
use crate::life::node;
use crate::progress::progress_with;
use crate::{Blocked, Engine, Guard, Peer, abort_on_panic, enter, lock};

/// The fruitless polls in a row after which a thread with a CPU of its own starts to yield.
const SPINS: u32 = 1000;
/// Those of a thread that shares the engine with others. They last as long as a few context switches, so threads that
/// answer each other come to run at the same time.
const CONTENDED_SPINS: u32 = 256;
/// A thread that has its CPU and the engine to itself keeps the engine for so many polls, which makes them tighter.
const HELD_SPINS: u32 = 64;
/// Where there are other threads, a wait keeps its turn at the engine for so many polls: about a round trip in a node.
const OWN_SPINS: u32 = 32;
/// A thread sleeps while others receive. They may stop at any time, so its naps are short, and grow to the longest.
const FIRST_NAP: Duration = Duration::from_micros(50);
const MOST_DOUBLINGS: u32 = 4;

/// Makes progress until `ready` gives a value. `why` is asked only if the wait grows long.
#[inline(always)]
pub fn wait<R>(why: impl Fn() -> Blocked, mut ready: impl FnMut() -> Option<R>) -> R {
    let mut waiter = Waiter::new(None);
    waiter.watches_memory = true;
    loop {
        if let Some(value) = ready() {
            return value;
        }
        if !(waiter.is_long && lock::POLLER.is_anothers() && waiter.spin()) {
            waiter.step(enter(), &why);
        }
    }
}

/// [`wait`] for a condition of the engine's.
#[inline(always)]
pub fn wait_for_input<R>(why: &dyn Fn() -> Blocked, ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
    Waiter::new(None).until(why, ready)
}

/// [`wait_for_input`] for a condition that holds once `request`, if there is one, has ended.
#[inline(always)]
pub fn wait_for_request<R>(
    request: Option<RequestId>,
    why: &dyn Fn() -> Blocked,
    ready: impl FnMut(&mut Engine) -> Option<R>,
) -> R {
    let mut waiter = Waiter::new(None);
    waiter.request = request;
    waiter.until(why, ready)
}

/// [`wait_for_input`] that takes an answer from `peer`, whose helper thread is summoned if that is late.
#[inline(always)]
pub fn wait_for_peer<R>(
    peer: Peer,
    why: &dyn Fn() -> Blocked,
    ready: impl FnMut(&mut Engine) -> Option<R>,
) -> R {
    Waiter::new(Some(peer)).until(why, ready)
}

/// Whether spinning would keep another rank or thread from its work.
#[inline]
pub fn is_oversubscribed() -> bool {
    node().is_oversubscribed() || lock::is_contended()
}

pub(crate) struct Waiter {
    /// This rank's, once the node has been told that the rank waits.
    control_block: Option<&'static ControlBlock>,
    /// The fruitless polls in a row that are worth making before a rest, and how many of them are left.
    spins: u32,
    spins_left: u32,
    /// Whether it spins although ranks outnumber CPUs.
    is_adaptive: bool,
    /// Whether it has begun to share the polling with other threads.
    is_long: bool,
    /// Whether it may end with no news from the engine.
    watches_memory: bool,
    /// The one request that it waits for.
    pub request: Option<RequestId>,
    /// The packets that had come at its last rest, unless its own polls have found any since; and how many rests in a
    /// row have shown that other threads receive.
    received: Option<(u64, u32)>,
    peer: Option<Peer>,
    rest: ManuallyDrop<Option<Rest>>,
}

impl Waiter {
    #[inline(always)]
    pub fn new(peer: Option<Peer>) -> Self {
        Self {
            control_block: None,
            spins: 0,
            spins_left: 0,
            is_adaptive: false,
            is_long: false,
            watches_memory: false,
            request: None,
            received: None,
            peer,
            rest: ManuallyDrop::new(None),
        }
    }

    #[inline(always)]
    pub fn until<R>(
        &mut self,
        why: &dyn Fn() -> Blocked,
        mut ready: impl FnMut(&mut Engine) -> Option<R>,
    ) -> R {
        loop {
            let mut engine = enter();
            if let Some(value) = ready(&mut engine) {
                return value;
            }
            self.step(engine, why);
        }
    }

    /// Follows a fruitless poll with a short pause, unless it is time to give up the CPU.
    #[inline(always)]
    pub fn spin(&mut self) -> bool {
        if self.spins_left == 0 && !self.begin() {
            return false;
        }
        self.spins_left -= 1;
        dunlin_observer::polled();
        std::hint::spin_loop();
        true
    }

    /// How many polls in a row the caller may make without letting go of the engine.
    #[inline(always)]
    pub fn take_spins(&mut self) -> u32 {
        let spins = if self.spins == SPINS { self.spins_left.min(HELD_SPINS) } else { 0 };
        self.spins_left -= spins;
        spins
    }

    #[inline(always)]
    pub fn return_spins(&mut self, spins: u32) {
        self.spins_left += spins;
    }

    /// Polls once, and pauses if nothing happened.
    #[inline(never)]
    fn step(&mut self, engine: Guard, why: &dyn Fn() -> Blocked) {
        if engine.has_exposed_sends() {
            // Its receivers must know that this rank stays, even if every poll finds work.
            self.begin();
        }
        if abort_on_panic(
            #[inline(always)]
            || progress_with(engine),
        ) {
            dunlin_observer::polled();
            (self.spins_left, self.received) = (self.spins, None);
        } else if !self.spin() {
            self.rest(why);
        }
    }

    /// Starts to wait in earnest, and tells whether to spin. Only the first call does anything.
    #[inline(never)]
    fn begin(&mut self) -> bool {
        if self.control_block.is_some() {
            return false;
        }
        self.control_block.insert(node().own()).set_waiting(true);
        self.is_adaptive = node().is_oversubscribed() && adaptive::is_due();
        self.spins = if self.is_adaptive { adaptive::spins() } else { spins() };
        if lock::has_rivals() {
            self.spins = self.spins.min(OWN_SPINS);
        }
        self.spins_left = self.spins;
        self.spins_left > 0
    }

    #[inline(never)]
    fn end(&mut self) {
        if self.is_adaptive {
            adaptive::record(true);
        }
        lock::POLLER.give_up();
        *self.rest = None;
    }

    #[inline(never)]
    fn rest(&mut self, why: &dyn Fn() -> Blocked) {
        dunlin_observer::lingering();
        if std::mem::take(&mut self.is_adaptive) {
            adaptive::record(false);
        }
        self.spins = spins();
        if lock::has_rivals() && self.share() {
            return;
        }
        if Rest::take(&mut self.rest, self.peer, why) {
            self.spins_left = self.spins;
            if self.is_long && self.spins > 0 {
                self.poll_or_follow();
            }
        }
    }

    /// Comes before a rest where there are other threads. Tells whether the wait should look again instead.
    #[cold]
    fn share(&mut self) -> bool {
        if !std::mem::replace(&mut self.is_long, true) && self.spins > 0 {
            self.spins_left = self.spins;
            self.poll_or_follow();
            return true;
        }
        lock::POLLER.give_up();
        let Some(request) = self.request else { return false };
        let engine = enter();
        let received = engine.counters().packets_received;
        let rests = self.received.filter(|&(before, _)| before != received).map_or(0, |(_, rests)| rests + 1);
        self.received = Some((received, rests));
        let Some(doublings) = rests.checked_sub(2) else { return false };
        let follower = Follower::new(&engine, Some(request));
        drop(engine);
        follower.inspect(|follower| follower.sleep(FIRST_NAP * (1 << doublings.min(MOST_DOUBLINGS))));
        true
    }

    /// Makes this thread the one that polls. If another is, it spends its spins on watching for its request.
    fn poll_or_follow(&mut self) {
        if lock::POLLER.is_anothers()
            && !self.watches_memory
            && let Some(follower) = { Follower::new(&enter(), self.request) }
        {
            while !follower.is_told() && lock::POLLER.is_anothers() && self.spin() {}
            // If the wait is not over, it decides again after one poll.
            (self.is_long, self.spins_left) = (self.spins_left == 0, 0);
        } else if !lock::POLLER.is_anothers() {
            lock::POLLER.take();
        }
    }
}

impl Drop for Waiter {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(control_block) = self.control_block {
            control_block.set_waiting(false);
            if self.is_adaptive | self.is_long || self.rest.is_some() {
                self.end();
            }
        }
    }
}

fn spins() -> u32 {
    match node().is_oversubscribed() {
        true => 0,
        false if lock::is_contended() => CONTENDED_SPINS,
        false => SPINS,
    }
}
