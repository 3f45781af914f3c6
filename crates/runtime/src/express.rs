//! The engine's express path, for the thread that owns it. Each function does all of its work, or nothing.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_engine::{Envelope, Pace, Pattern, Peer, RequestId, Status};

use crate::life::node;
use crate::lock::enter_as_owner;
use crate::{Engine, helper, wait};

/// How long a receive watches its sender's ring.
const POLLS: u32 = 128;
/// One receive in this many polls everything first, so that a run of direct ones starves nobody.
const FULL_POLL_EVERY: u32 = 256;

static RECEIVES: AtomicU32 = AtomicU32::new(0);

#[inline(always)]
pub fn send(peer: Peer, envelope: &Envelope, data: &[u8], pace: Pace) -> Option<()> {
    enter_as_owner()?.send_express(peer, envelope, data, pace).then_some(())
}

/// # Safety
/// `room` is lent until the request is done.
#[inline(always)]
pub unsafe fn irecv(pattern: &Pattern, room: *mut [u8]) -> Option<RequestId> {
    // SAFETY: the caller's promise.
    Some(unsafe { enter_as_owner()?.post_express(pattern, room) })
}

/// # Safety
/// `room` may be written.
#[inline(always)]
pub unsafe fn recv(from: Peer, pattern: &Pattern, room: *mut [u8]) -> Option<Status> {
    let mut engine = enter_as_owner()?;
    if !engine.tasks().is_empty() || is_full_poll_due() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe { engine.receive_express(from, pattern, room, if node().is_oversubscribed() { 0 } else { POLLS }) }
}

/// A probe that finds nothing.
#[inline(always)]
pub fn probe_in_vain() -> Option<()> {
    in_vain(Engine::has_nothing_to_probe)
}

/// A test of a request that stays pending.
#[inline(always)]
pub fn test_in_vain(id: RequestId) -> Option<()> {
    in_vain(|engine| engine.is_live(id) && !engine.is_done(id) && engine.is_idle())
}

#[inline(always)]
fn in_vain(is_fruitless: impl FnOnce(&Engine) -> bool) -> Option<()> {
    let mut engine = enter_as_owner()?;
    let is_idle = is_fruitless(&engine) && engine.tasks().is_empty() && !node().is_oversubscribed();
    (is_idle && wait::count_plain_test()).then(helper::stand_down)
}

/// Counts a blocking receive.
#[inline(always)]
pub(crate) fn is_full_poll_due() -> bool {
    let receives = RECEIVES.load(Relaxed) + 1;
    RECEIVES.store(receives, Relaxed);
    receives >= FULL_POLL_EVERY
}

pub(crate) fn restart_count() {
    RECEIVES.store(0, Relaxed);
}
