//! A job that goes on when ranks die. The launcher alone says who has, since only it can tell dead from slow.

use std::sync::OnceLock;

use dunlin_boot::protocol::Gone;
use dunlin_engine::{Context, Decision, Members, Roll, Subcontext};

use crate::life::node;
use crate::{Blocked, Engine, Error, Guard, Peer, abort, boot, enter, helper, job, memory, progress, wait};

/// Enough to take in all that a dead rank can have sent, and a bound if others go on sending.
const LAST_POLLS: usize = 1000;

/// Names a part of the program that cannot do without any rank.
static INTOLERANT: OnceLock<&str> = OnceLock::new();

#[inline]
pub fn is_tolerated() -> bool {
    dunlin_params::get().engine.fault_tolerance
}

/// Has the first failure end the job after all, since `user` would wait for the dead.
pub fn require_all_ranks(user: &'static str) {
    INTOLERANT.get_or_init(|| user);
}

/// Whether `peer` is a rank of this node whose death some rank of the node has heard of.
pub fn is_known_dead(peer: Peer) -> bool {
    crate::has_started() && memory::local(peer).is_some_and(|local| node().control_block(local).has_failed())
}

/// Like [`is_known_dead`], for a rank that has started. It needs no news, and so serves while the engine is held.
pub fn has_died(peer: Peer) -> bool {
    is_tolerated() && (is_known_dead(peer) || helper::is_gone(peer))
}

/// Agrees on `flag` with the survivors of a communicator.
pub fn agree(context: Context, flag: u32, why: &dyn Fn() -> Blocked) -> Decision {
    let number = enter().start_agreement(context, flag);
    wait(why, || take_decision(context, number))
}

/// A decision may tell of failures, and so end what other threads wait for.
pub fn take_decision(context: Context, number: u64) -> Option<Decision> {
    let mut engine = enter();
    engine.take_decision(context, number).inspect(|_| progress::follow_up(&mut engine))
}

/// Revokes a communicator, and wakes whoever waits on it.
pub fn revoke(context: Context) {
    let mut engine = enter();
    engine.revoke(context);
    progress::follow_up(&mut engine);
}

pub(crate) fn prepare(engine: &mut Engine) -> Result<(), Error> {
    if !is_tolerated() {
        return Ok(());
    } else if boot().control().is_none() && job().size > 1 {
        return Err(Error("fault_tolerance needs Dunlin's own mpiexec, which tells who has died".into()));
    } else if crate::network::is_offloaded() {
        return Err(Error("fault_tolerance cannot be combined with DUNLIN_MATCHING=fabric".into()));
    }
    let (everyone, rank) = (Members::range(Peer(0), job().size as usize), job().rank as usize);
    let roll = Roll { sources: 0..everyone.len(), everyone, rank };
    engine.open_scope(Context::RUNTIME.sub(Subcontext::User), roll, Default::default());
    Ok(())
}

/// Acts on the launcher's list of the ranks that have ended.
pub(crate) fn handle_gone(engine: &mut Guard, Gone { departed, failed }: &Gone) {
    let peers =
        |ranks: &[std::ops::Range<u32>]| ranks.iter().cloned().flatten().map(Peer).collect::<Vec<_>>();
    let (departed, failed) = (peers(departed), peers(failed));
    if let (Some(user), Some(Peer(rank))) = (INTOLERANT.get(), failed.first()) {
        abort(1, &format!("{user} cannot go on without rank {rank}"));
    }
    if is_tolerated() && !engine.is_paused() {
        (0..LAST_POLLS).take_while(|_| progress::poll(engine)).count();
    }
    failed.iter().for_each(|&peer| engine.declare_failed(peer));
    engine.transport().excuse(&departed);
    engine.exclude(departed.iter().chain(&failed).copied());
    // A wait for room at one of them is over.
    progress::follow_up(engine);
}
