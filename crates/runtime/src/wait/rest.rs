//! What a wait does once spinning has stopped paying: yield, call on the peers that it needs, and sleep.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::yielding;
use crate::life::node;
use crate::state::Listing;
use crate::{Blocked, Peer, enter, helper, progress, stall, summon};

/// A sleep is short at first, in case its wake-up was missed, and never long, since a store into shared
/// memory may wake nobody.
const FIRST_NAP: Duration = Duration::from_micros(100);
const LONGEST_NAP: Duration = Duration::from_millis(100);
/// The longest while work is parked: a full queue does not wake all who wait for room in it.
const LONGEST_BUSY_NAP: Duration = Duration::from_millis(2);
/// After this long, a peer that has left a message unfinished is taken to be computing.
const SUMMON_AFTER: Duration = Duration::from_micros(300);

pub(super) struct Rest {
    /// The sum of all counts of activity, throughout the present stretch in which nothing has happened.
    mark: u64,
    since: Instant,
    has_summoned: bool,
    /// Kept from the first sleep to the end of the wait.
    sleeper: Option<Box<Sleeper>>,
}

struct Sleeper {
    /// `None` until a sleep is announced, after which the wait looks once more.
    nap: Option<Duration>,
    listing: Listing,
}

impl Rest {
    /// Gives up the CPU once. Tells whether something had happened since the last time, so that spinning may pay again.
    pub fn take(rest: &mut Option<Self>, peer: Option<Peer>, why: &dyn Fn() -> Blocked) -> bool {
        let (mark, now) = (enter().activity() + progress::stirs(), Instant::now());
        if let Some(rest) = rest.as_mut().filter(|rest| rest.mark == mark) {
            peer.into_iter().for_each(summon);
            rest.go_on(now, why);
            return false;
        }
        let mut sleeper = rest.take().and_then(|rest| rest.sleeper);
        sleeper.iter_mut().for_each(|sleeper| sleeper.wake());
        *rest = Some(Self { mark, since: now, has_summoned: false, sleeper });
        if !node().is_oversubscribed() {
            peer.into_iter().for_each(summon);
            node().step_aside();
        }
        yielding::try_yield(now);
        true
    }

    fn go_on(&mut self, now: Instant, why: &dyn Fn() -> Blocked) {
        let idle_for = now - self.since;
        // With more ranks than CPUs the peer more likely waits for one, and its helper would only compete for that.
        let patience = if node().is_oversubscribed() { 10 * SUMMON_AFTER } else { SUMMON_AFTER };
        if idle_for >= patience && !self.has_summoned {
            self.has_summoned = summon_awaited(now);
        }
        let is_napping = self.sleeper.as_ref().is_some_and(|sleeper| sleeper.nap.is_some());
        if !is_napping && idle_for < dunlin_params::get().runtime.sleep_after && yielding::try_yield(now) {
            return;
        }
        match &mut self.sleeper {
            Some(sleeper) if is_napping => self.has_summoned &= !sleeper.sleep(idle_for),
            sleeper => {
                // The new listing is made before the old one is dropped, so that the call never goes unlisted.
                *sleeper = Some(Box::new(Sleeper { nap: Some(FIRST_NAP), listing: Listing::new(why()) }));
                node().prepare_sleep();
            }
        }
    }
}

impl Sleeper {
    /// Sleeps once, and tells whether this rank has parked work.
    fn sleep(&mut self, idle_for: Duration) -> bool {
        let Some(nap) = self.nap.filter(|_| node().own().is_asleep()) else {
            self.nap = Some(FIRST_NAP);
            node().prepare_sleep();
            return false;
        };
        stall::blocked(&self.listing, idle_for);
        let mut engine = enter();
        // Sends what the tick has queued. If that finds anything, the flag is down and the sleep returns.
        progress::poll(&mut engine);
        let has_parked_work = engine.has_parked_work();
        let longest = if has_parked_work || engine.is_paused() { LONGEST_BUSY_NAP } else { LONGEST_NAP };
        drop(engine);
        node().sleep(nap.min(longest).min(crate::network::longest_nap(idle_for)));
        self.nap = Some((nap * 2).min(LONGEST_NAP));
        has_parked_work
    }

    /// Ends a stretch of naps.
    fn wake(&mut self) {
        if self.nap.take().is_some() {
            stall::unblocked();
            node().wake_self();
        }
    }
}

impl Drop for Sleeper {
    fn drop(&mut self) {
        self.wake();
    }
}

/// Summons the peers whose polls this rank needs, disconnects those that have exited, and tells whether it did. Finding
/// them visits every request, which leaves the peers idle in turn, so it may take only a small share of the time.
fn summon_awaited(now: Instant) -> bool {
    static NOT_BEFORE: Mutex<Option<Instant>> = Mutex::new(None);
    if NOT_BEFORE.lock().is_some_and(|earliest| now < earliest) {
        return false;
    }
    let peers = enter().awaited_peers();
    *NOT_BEFORE.lock() = Some(now + 20 * now.elapsed().min(LONGEST_NAP));
    for peer in peers {
        if helper::has_exited(peer) { enter().disconnect(peer) } else { summon(peer) }
    }
    true
}
