//! Waiting: spin, then yield, then sleep. One routine serves every call that blocks.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::life::node;
use crate::progress::{self, progress};
use crate::state::Listing;
use crate::{Blocked, Guard, enter, gamble, lock, stall, summon, yielding};

/// Fruitless polls before a rank with a CPU of its own starts to yield.
const SPINS: u32 = 1000;
/// Those for which it keeps the engine, and looks at nothing else.
const TIGHT_SPINS: u32 = 128;
/// Those before a thread yields that shares the engine with others. They last as long as a few context switches,
/// so threads that answer each other come to run at the same time.
const SHARED_SPINS: u32 = 256;
/// A sleep is short at first, in case its wake-up was missed, and never long, since a store into shared
/// memory may wake nobody.
const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// The longest while work is parked: a full queue does not wake all who wait for room in it.
const LONGEST_BUSY_NAP: Duration = Duration::from_millis(2);
/// After this long, a sender that has left its message unfinished is taken to be computing.
const SUMMON_AFTER: Duration = Duration::from_micros(300);
/// Tests between looks at the clock.
const TESTS_PER_LOOK: u32 = 64;
/// So many tests take about as long as a switch of processes.
const MOST_TESTS_PER_YIELD: u32 = 64;

/// In a row, while the node is crowded. Threads may lose one another's counts, which does no harm.
static FRUITLESS_TESTS: AtomicU32 = AtomicU32::new(0);

/// Makes progress until `ready` gives a value. `why` is asked only if the wait grows long.
#[inline(always)]
pub fn wait<R>(why: impl Fn() -> Blocked, mut ready: impl FnMut() -> Option<R>) -> R {
    let mut waiter = Waiter { polls: 0, is_gambling: false, idle: None };
    loop {
        if let Some(value) = ready() {
            return value;
        }
        waiter.step(&why);
    }
}

/// Like [`wait`], for what only the engine's input can bring about. The owner starts with a tighter loop.
#[inline(always)]
pub fn wait_for_input<R>(why: &dyn Fn() -> Blocked, mut ready: impl FnMut(&mut Guard) -> Option<R>) -> R {
    if let Some(mut engine) = lock::enter_as_owner() {
        if let Some(value) = ready(&mut engine) {
            return value;
        }
        if engine.tasks().is_empty() && !node().is_oversubscribed() {
            let (_waiter, mut polls) = (Waiter::begun(), TIGHT_SPINS);
            while engine.await_input(&mut polls) && progress::poll(&mut engine) {
                if let Some(value) = ready(&mut engine) {
                    return value;
                }
                dunlin_observer::polled();
                let Some(left) = polls.checked_sub(1) else { break };
                polls = left;
            }
        }
    }
    wait_out_of_line(why, &mut || ready(&mut enter()))
}

#[inline(never)]
fn wait_out_of_line<R>(why: &dyn Fn() -> Blocked, ready: &mut dyn FnMut() -> Option<R>) -> R {
    wait(why, ready)
}

/// Makes one step of progress, unless `ready` gives a value at once.
#[inline(always)]
pub fn test<R>(mut ready: impl FnMut() -> Option<R>) -> Option<R> {
    if let Some(value) = ready() {
        FRUITLESS_TESTS.store(0, Relaxed);
        return Some(value);
    }
    let is_look_due = node().own().count_test().is_multiple_of(TESTS_PER_LOOK);
    if progress() {
        FRUITLESS_TESTS.store(0, Relaxed);
        return ready();
    }
    if is_look_due {
        stall::polling();
    }
    if node().is_oversubscribed() && is_yield_due() {
        dunlin_observer::lingering();
        std::thread::yield_now();
    }
    None
}

/// Counts a fruitless test in a crowd. A program that only waits is mostly served after a few yields. One that goes
/// on testing is likely to work between its tests, and a switch of processes at each would dwarf that work.
fn is_yield_due() -> bool {
    let count = FRUITLESS_TESTS.load(Relaxed).wrapping_add(1);
    FRUITLESS_TESTS.store(count, Relaxed);
    count <= 4 || count.is_power_of_two() || count.is_multiple_of(MOST_TESTS_PER_YIELD)
}

/// Counts a test, unless it is one that should look at the clock.
#[inline(always)]
pub(crate) fn count_plain_test() -> bool {
    let own = node().own();
    let is_plain = !own.tests().wrapping_add(1).is_multiple_of(TESTS_PER_LOOK);
    is_plain.then(|| own.count_test()).is_some()
}

/// Whether spinning would keep another rank or thread from its work.
#[inline]
pub fn is_oversubscribed() -> bool {
    node().is_oversubscribed() || lock::is_shared()
}

struct Waiter {
    /// 0 before the first poll, and then one more than the fruitless polls in a row.
    polls: u32,
    /// Whether it spins in a crowd.
    is_gambling: bool,
    idle: Option<Idle>,
}

/// A stretch of a wait in which nothing happens.
struct Idle {
    /// The sum of all counts of activity, throughout the stretch.
    mark: u64,
    since: Instant,
    has_summoned: bool,
    sleeper: Option<Box<Sleeper>>,
}

struct Sleeper {
    /// `None` until the sleep is announced, after which the wait looks once more.
    nap: Option<Duration>,
    listing: Listing,
}

impl Waiter {
    #[inline(always)]
    fn begun() -> Self {
        node().own().set_waiting(true);
        Self { polls: 1, is_gambling: false, idle: None }
    }

    #[inline(never)]
    fn step(&mut self, why: &dyn Fn() -> Blocked) {
        if self.polls == 0 {
            node().own().set_waiting(true);
            self.is_gambling = node().is_oversubscribed() && gamble::is_due();
        }
        dunlin_observer::polled();
        if progress() {
            self.is_gambling &= self.polls != 0;
            self.polls = 1;
        } else if self.polls < self.spins() {
            self.polls += 1;
            if self.polls == SPINS / 2 {
                node().step_aside();
            }
            std::hint::spin_loop();
        } else {
            self.rest(why);
        }
    }

    /// How many fruitless polls are worth making before a rest.
    #[inline(always)]
    fn spins(&self) -> u32 {
        match node().is_oversubscribed() {
            true if self.is_gambling => gamble::STAKE,
            true => 0,
            false if lock::is_shared() => SHARED_SPINS,
            false => SPINS,
        }
    }

    #[inline(never)]
    fn rest(&mut self, why: &dyn Fn() -> Blocked) {
        dunlin_observer::lingering();
        if std::mem::take(&mut self.is_gambling) {
            gamble::settle(false);
        }
        let (mark, now) = (enter().activity() + progress::stirs(), Instant::now());
        let Some(idle) = self.idle.as_mut().filter(|idle| idle.mark == mark) else {
            (self.polls, self.idle) =
                (1, Some(Idle { mark, since: now, has_summoned: false, sleeper: None }));
            return yielding::try_yield(now).unwrap_or(());
        };
        self.polls = SPINS;
        let idle_for = now - idle.since;
        // In a crowd the sender more likely waits for a CPU, and its helper would only compete for one.
        let patience = if node().is_oversubscribed() { 10 * SUMMON_AFTER } else { SUMMON_AFTER };
        if idle_for >= patience && !idle.has_summoned {
            idle.has_summoned = summon_senders(now);
        }
        let may_yield = idle.sleeper.is_none() && idle_for < dunlin_params::get().runtime.sleep_after;
        if may_yield && yielding::try_yield(now).is_some() {
            return;
        }
        let sleeper =
            idle.sleeper.get_or_insert_with(|| Box::new(Sleeper { nap: None, listing: Listing::new(why()) }));
        sleeper.sleep(idle_for);
    }
}

/// Summons the peers whose data is on its way, and tells whether it did. Finding them visits every request,
/// which leaves the peers idle in turn, so it may take only a small share of the time.
fn summon_senders(now: Instant) -> bool {
    static NOT_BEFORE: parking_lot::Mutex<Option<Instant>> = parking_lot::Mutex::new(None);
    if NOT_BEFORE.lock().is_some_and(|earliest| now < earliest) {
        return false;
    }
    let senders = enter().awaited_senders();
    *NOT_BEFORE.lock() = Some(now + 20 * now.elapsed().min(LONGEST_NAP));
    senders.into_iter().for_each(summon);
    true
}

impl Drop for Waiter {
    #[inline(always)]
    fn drop(&mut self) {
        if self.polls != 0 {
            node().own().set_waiting(false);
            if self.is_gambling {
                gamble::settle(true);
            }
        }
    }
}

impl Sleeper {
    fn sleep(&mut self, idle_for: Duration) {
        let Some(nap) = self.nap.filter(|_| node().own().is_asleep()) else {
            self.nap = Some(FIRST_NAP);
            return node().prepare_sleep();
        };
        stall::blocked(&self.listing, idle_for);
        let mut engine = enter();
        // Sends what the tick has queued. If that finds anything, the flag is down and the sleep returns.
        progress::poll(&mut engine);
        let longest =
            if engine.has_parked_work() || engine.is_paused() { LONGEST_BUSY_NAP } else { LONGEST_NAP };
        drop(engine);
        node().sleep(nap.min(longest).min(crate::network::longest_nap(idle_for)));
        self.nap = Some((nap * 2).min(LONGEST_NAP));
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        stall::unblocked();
        node().wake_self();
    }
}
