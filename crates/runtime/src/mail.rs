//! Messages of the observers between the ranks of a job, apart from the program's.

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Mode, Outcome, Pace, Pattern, Peer};

use crate::{Blocked, complete, enter, job, wait_for_input};

/// Tag 0 is that of the last barrier.
pub(crate) const PROFILE: i32 = 1;
pub(crate) const TRACE: i32 = 2;
/// The tags from this one on are the checker's.
pub const CHECK: i32 = 3;

/// Starts to send `bytes`, and never waits: they need not be received. The request stays in the engine.
pub fn post(peer: Peer, tag: i32, bytes: &'static [u8]) {
    // SAFETY: the memory lasts for ever, and is only read.
    let buffer = unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) };
    let _ = enter().start_send(peer, envelope(tag), &buffer, Mode::Standard, Pace::Now);
}

pub(crate) fn send(peer: Peer, tag: i32, bytes: &[u8], why: impl Fn() -> Blocked) {
    // SAFETY: the send is over when the call returns.
    let buffer = unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) };
    crate::send(peer, envelope(tag), &buffer, Mode::Standard, why);
}

/// Receives a message of any length, unless a rank of the job has died. No other thread may ask for the same tag of the
/// same peer.
pub fn receive(peer: Peer, tag: i32, why: impl Fn() -> Blocked + Copy) -> Option<Vec<u8>> {
    let pattern = Pattern { context: Context::RUNTIME, source: peer.0 as i32, tag };
    let mut bytes = vec![0; wait_for_input(&why, |engine| engine.probe_or_fail(pattern)).ok()?.sent];
    // SAFETY: the receive is over before the vector is used.
    let request = enter().irecv(pattern, &unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) });
    (complete(request, why).outcome == Outcome::Completed).then_some(bytes)
}

fn envelope(tag: i32) -> Envelope {
    Envelope { context: Context::RUNTIME, source: job().rank as i32, tag, signature: 0 }
}
