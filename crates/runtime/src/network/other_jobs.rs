//! Processes of other jobs, as peers. The transport that reaches them is opened on first need.

use std::collections::BTreeMap;

use dunlin_transport::OtherJobs;
use parking_lot::Mutex;

use crate::{Error, Outside, Peer, enter, expect_outside, job};

/// While another job's process is connected, no deadlock can be proven.
static CONNECTED: Mutex<BTreeMap<Peer, Outside>> = Mutex::new(BTreeMap::new());

/// What a process of another job needs to reach this one: at most 230 ASCII characters, none of them a space
/// or a semicolon. Whoever has it is let in.
pub fn contact() -> Result<String, Error> {
    with_transport(|transport| Ok(transport.contact()))
}

/// Numbers the process whose [`contact`] this is. The same process always gets the same number.
pub fn add_peer(contact: &str) -> Result<Peer, Error> {
    with_transport(|transport| transport.add_peer(contact))
}

/// From now on, takes the loss of `peer` for a failure of this process. Returns false if it is lost already.
pub fn connect(peer: Peer) -> bool {
    let is_there = ask(peer, |transport| {
        let is_there = !transport.is_lost(peer);
        transport.set_connected(peer, is_there);
        is_there
    });
    if is_there == Some(true) {
        CONNECTED.lock().insert(peer, expect_outside());
        if crate::failure::is_tolerated() {
            enter().watch(peer);
        }
    }
    is_there.unwrap_or(true)
}

/// Undoes [`connect`].
pub fn disconnect(peer: Peer) {
    CONNECTED.lock().remove(&peer);
    ask(peer, |transport| transport.set_connected(peer, false));
}

/// Whether `peer` is a process of another job that is [connected](connect).
pub fn is_connected(peer: Peer) -> bool {
    CONNECTED.lock().contains_key(&peer)
}

/// Whether `peer` is a process of another job that has ended or cannot be reached.
pub fn is_lost(peer: Peer) -> bool {
    ask(peer, |transport| transport.is_lost(peer)) == Some(true)
}

/// Gives nothing for a rank of this job. Any other peer has its number from the transport, which is thus open.
fn ask<R>(peer: Peer, action: impl FnOnce(&mut dyn OtherJobs) -> R) -> Option<R> {
    (peer.0 >= job().size).then(|| with_transport(|transport| Ok(action(transport))).ok())?
}

fn with_transport<R>(action: impl FnOnce(&mut dyn OtherJobs) -> Result<R, String>) -> Result<R, Error> {
    if super::is_offloaded() {
        return Err(Error("other jobs cannot be reached with DUNLIN_MATCHING=fabric".into()));
    }
    enter().transport().remote.get_or_insert_default().other_jobs().and_then(action).map_err(Error)
}
