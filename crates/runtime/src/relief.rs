//! Raising the budget for unexpected data on a rank that is stuck, without waiting for the whole job to be.
//!
//! A rank that holds a sender back cannot always tell whether its own wait depends on that sender. If it plainly does,
//! the budget is raised as soon as the rank counts as blocked. If not, the rank may be waiting for a slow third one, and a
//! flood should stay bounded; so it waits longer. Both times grow with the square of the budget, and so memory only with
//! the root of the time spent waiting.

use std::time::Duration;

use dunlin_engine::{ANY_SOURCE, Pattern, Peer};

use crate::enter;
use crate::life::node;
use crate::state::NAMER;

/// Up to this budget, the times do not grow.
const MODEST_BUDGET: usize = 256 << 20;
/// How many times longer a rank waits that cannot tell, and the least that it then adds, so that few raises are needed.
const IN_DOUBT: f64 = 10.0;
const LEAST_RAISE_IN_DOUBT: usize = MODEST_BUDGET / 4;

/// Called while a thread has been blocked for `idle_for`, in a call that `involves` some peers besides those of its receives.
pub(crate) fn consider(idle_for: Duration, involves: impl Fn(Peer) -> bool) {
    let engine = enter();
    if !engine.holds_senders() {
        return;
    }
    let (senders, wants): (Vec<_>, Vec<_>) =
        (engine.held_senders().collect(), engine.latest_wants().collect());
    let scale = (engine.budget() as f64 / MODEST_BUDGET as f64).max(1.0).powi(2);
    drop(engine);
    let is_needed =
        senders.iter().any(|&sender| involves(sender) || wants.iter().any(|want| accepts(want, sender)));
    let patience = dunlin_params::get().runtime.stall_time.as_secs_f64()
        * scale
        * if is_needed { 1.0 } else { IN_DOUBT };
    if idle_for.as_secs_f64() >= patience {
        enter().raise_budget(if is_needed { 0 } else { LEAST_RAISE_IN_DOUBT });
        announce();
    }
}

/// Tells the user, once for each node.
pub(crate) fn announce() {
    if node().is_first_to_raise_budget() {
        eprintln!(
            "dunlin: this program sends more than unexpected_budget ({} bytes a rank) ahead of its receives, and \
             stood still for that; the budget is raised as needed. Set DUNLIN_UNEXPECTED_BUDGET to avoid the pause.",
            dunlin_params::get().engine.unexpected_budget
        );
    }
}

/// Whether a receive is for a message from `sender`, among others.
fn accepts(want: &Pattern, sender: Peer) -> bool {
    want.source == ANY_SOURCE
        || NAMER.get().and_then(|namer| namer(want.context, want.source)?.1) == Some(sender)
}
