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
    let peer = with_transport(|transport| transport.add_peer(contact))?;
    if peer.0 >= job().size {
        CONNECTED.lock().insert(peer, expect_outside());
    }
    Ok(peer)
}

/// Stops taking the loss of another job's process for a failure, until it is added again.
pub fn disown(peer: Peer) {
    if CONNECTED.lock().remove(&peer).is_some() {
        // The transport is open, since the peer was added.
        let _ = with_transport(|transport| {
            transport.disown(peer);
            Ok(())
        });
    }
}

fn with_transport<R>(action: impl FnOnce(&mut dyn OtherJobs) -> Result<R, String>) -> Result<R, Error> {
    if super::is_offloaded() {
        return Err(Error("other jobs cannot be reached with DUNLIN_MATCHING=fabric".into()));
    }
    enter().transport().remote.get_or_insert_default().other_jobs().and_then(action).map_err(Error)
}
