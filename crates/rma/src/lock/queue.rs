//! The owner's side of a segment's lock: it waits on behalf of the origins that cannot map the lock.
//!
//! A request that must wait causes no traffic, so a cycle of locks shows as a deadlock.

use std::collections::VecDeque;

use dunlin_engine::Peer;

use super::word::Attempt;
use super::{LockMode, QUEUE, Reply, now, wake_ranks};
use crate::segment::SegmentId;
use crate::state::{Engine, State};
use crate::wire::{Header, Kind};

/// The oldest first.
pub(crate) type Queue = VecDeque<Waiting>;

pub(crate) struct Waiting {
    peer: Peer,
    mode: LockMode,
    since: u64,
    /// The end of the last reservation that the origin was told of.
    told: u64,
}

pub(crate) fn handle_lock(state: &mut State, engine: &mut Engine, peer: Peer, id: SegmentId, mode: LockMode) {
    match state.segments.get_mut(id) {
        Some(segment) if !segment.control().lock.try_take(mode) => {
            segment.queue.push_back(Waiting { peer, mode, since: now(), told: 0 });
            let newest = segment.queue.len() - 1;
            retry_from(state, engine, id, newest);
        }
        // Where the segment is gone, the origin's next operation reports that.
        _ => state.links.send_bytes(engine, peer, reply(id, Reply::Granted), &[]),
    }
}

pub(crate) fn handle_unlock(state: &mut State, engine: &mut Engine, id: SegmentId, mode: LockMode) {
    let waiters = state.segments.get_mut(id).map_or(0, |segment| segment.control().lock.release(mode));
    wake_ranks(waiters);
    if waiters & QUEUE != 0 {
        retry(state, engine, id);
    }
}

/// Grants the lock to every waiting request that can have it.
pub(crate) fn retry(state: &mut State, engine: &mut Engine, id: SegmentId) {
    retry_from(state, engine, id, 0);
}

fn retry_from(state: &mut State, engine: &mut Engine, id: SegmentId, mut index: usize) {
    let Some(segment) = state.segments.get_mut(id) else { return };
    let now = now();
    while let Some(&Waiting { peer, mode, since, told }) = segment.queue.get(index) {
        match segment.control().lock.attempt(mode, QUEUE, since, now) {
            Attempt::Taken(waiters) => {
                segment.queue.remove(index);
                state.links.send_bytes(engine, peer, reply(id, Reply::Granted), &[]);
                wake_ranks(waiters);
                // Those passed over may have lost their wake-up, and need another attempt.
                index = if waiters & QUEUE == 0 { index } else { 0 };
                continue;
            }
            Attempt::Held if segment.control().lock.has_writer() => return,
            Attempt::Reserved(end) if end != told => {
                segment.queue[index].told = end;
                state.links.send_bytes(engine, peer, reply(id, Reply::RetryAfter(end - now)), &[]);
            }
            Attempt::Held | Attempt::Reserved(_) => {}
        }
        index += 1;
    }
}

fn reply(segment: SegmentId, reply: Reply) -> Header {
    Header { at: reply.encode(), ..Header::new(Kind::LockReply, segment) }
}
