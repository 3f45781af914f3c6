//! Waiting: spin, then yield, then sleep. One routine, the [`Waiter`], serves every call that blocks.

mod adaptive;
mod flags;
mod polling;
mod rest;
mod yielding;

use std::mem::ManuallyDrop;

use dunlin_transport::shm::ControlBlock;

pub use self::flags::{spin_briefly, spin_for_running_peers};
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

/// Makes progress until `ready` gives a value. `why` is asked only if the wait grows long.
#[inline(always)]
pub fn wait<R>(why: impl Fn() -> Blocked, mut ready: impl FnMut() -> Option<R>) -> R {
    let mut waiter = Waiter::new(None);
    loop {
        if let Some(value) = ready() {
            return value;
        }
        waiter.step(enter(), &why);
    }
}

/// [`wait`] for a condition of the engine's.
#[inline(always)]
pub fn wait_for_input<R>(why: &dyn Fn() -> Blocked, ready: impl FnMut(&mut Engine) -> Option<R>) -> R {
    Waiter::new(None).until(why, ready)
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
    /// This rank's, once a poll has been fruitless and the node has been told that the rank waits.
    control_block: Option<&'static ControlBlock>,
    /// The fruitless polls in a row that are worth making before a rest, and how many of them are left.
    spins: u32,
    spins_left: u32,
    /// Whether it spins although ranks outnumber CPUs.
    is_adaptive: bool,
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
        if abort_on_panic(
            #[inline(always)]
            || progress_with(engine),
        ) {
            dunlin_observer::polled();
            self.spins_left = self.spins;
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
        self.spins = if self.is_adaptive { adaptive::SPINS } else { spins() };
        self.spins_left = self.spins;
        self.spins_left > 0
    }

    #[inline(never)]
    fn end(&mut self) {
        if self.is_adaptive {
            adaptive::record(true);
        }
        *self.rest = None;
    }

    #[inline(never)]
    fn rest(&mut self, why: &dyn Fn() -> Blocked) {
        dunlin_observer::lingering();
        if std::mem::take(&mut self.is_adaptive) {
            adaptive::record(false);
        }
        self.spins = spins();
        if Rest::take(&mut self.rest, self.peer, why) {
            self.spins_left = self.spins;
        }
    }
}

impl Drop for Waiter {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(control_block) = self.control_block {
            control_block.set_waiting(false);
            if self.is_adaptive || self.rest.is_some() {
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
