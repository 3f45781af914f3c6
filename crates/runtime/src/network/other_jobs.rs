//! Processes of other jobs, as peers. The transport that reaches them is opened on first need.

use std::collections::BTreeMap;

use dunlin_transport::OtherJobs;
use parking_lot::Mutex;

use crate::life::node;
use crate::{Error, Outside, Peer, enter, expect_outside, guests, helper, job, memory};

/// While another job's process is connected, no deadlock can be proven.
static CONNECTED: Mutex<BTreeMap<Peer, Outside>> = Mutex::new(BTreeMap::new());

/// What a process of another job needs to reach this one: see [`OtherJobs::contact`].
pub fn contact() -> Result<String, Error> {
    with_transport(|transport| Ok(transport.contact())).inspect(|contact| node().own().set_contact(contact))
}

/// Numbers the process whose [`contact`] this is. The same process always gets the same number.
pub fn add_peer(contact: &str) -> Result<Peer, Error> {
    // A process in this node's memory finds this one's contact there.
    self::contact()?;
    let peer = with_transport(|transport| transport.add_peer(contact))?;
    Ok(guests::find(contact).filter(|_| memory::is_allowed()).unwrap_or(peer))
}

/// From now on, takes the loss of `peer` for a failure of this process. Returns false if it is lost already.
pub fn connect(peer: Peer) -> bool {
    let Some(lifeline) = lifeline_of(peer) else { return true };
    let is_there = !is_lost(peer) && set_connected(lifeline, true);
    if is_there {
        CONNECTED.lock().insert(peer, expect_outside());
        if crate::failure::is_tolerated() || lifeline != peer {
            enter().watch(lifeline);
        }
    }
    is_there
}

/// Undoes [`connect`].
pub fn disconnect(peer: Peer) {
    CONNECTED.lock().remove(&peer);
    lifeline_of(peer).map(|lifeline| set_connected(lifeline, false));
}

/// Whether `peer` is a process of another job that is [connected](connect).
pub fn is_connected(peer: Peer) -> bool {
    CONNECTED.lock().contains_key(&peer)
}

/// Whether `peer` is a process of another job that has ended or cannot be reached.
pub fn is_lost(peer: Peer) -> bool {
    match guests::place_of(peer) {
        Some(_) => helper::is_gone(peer),
        None => {
            peer.0 >= job().size && with_transport(|transport| Ok(transport.is_lost(peer))).is_ok_and(|is| is)
        }
    }
}

/// The transport's number for a process of another job. Gives nothing for a rank of this job.
fn lifeline_of(peer: Peer) -> Option<Peer> {
    let Some(place) = guests::place_of(peer) else { return Some(peer).filter(|peer| peer.0 >= job().size) };
    let lifeline =
        with_transport(|transport| transport.add_peer(&node().control_block(place).contact())).ok()?;
    enter().transport().remote.as_mut()?.lifelines.add(lifeline, peer);
    Some(lifeline)
}

/// Returns false if the process is lost, which then stays unconnected.
fn set_connected(lifeline: Peer, is_connected: bool) -> bool {
    let set = |transport: &mut dyn OtherJobs| {
        let is_there = !transport.is_lost(lifeline);
        transport.set_connected(lifeline, is_connected && is_there);
        Ok(is_there)
    };
    with_transport(set).unwrap_or(true)
}

fn with_transport<R>(action: impl FnOnce(&mut dyn OtherJobs) -> Result<R, String>) -> Result<R, Error> {
    if super::is_offloaded() {
        return Err(Error("other jobs cannot be reached with DUNLIN_MATCHING=fabric".into()));
    }
    enter().transport().remote.get_or_insert_default().other_jobs().and_then(action).map_err(Error)
}
