//! Noticing the death of another job's process that shares this node's memory.
//!
//! No launcher tells of it. So a connection that carries nothing is kept to that process, and breaks when it dies. The
//! transport knows the process by a number of its own, the *lifeline*.

use dunlin_transport::{Event, Peer};
use hashbrown::HashMap;

#[derive(Default)]
pub(super) struct Lifelines {
    /// By lifeline.
    peers: HashMap<Peer, Peer>,
    /// Each with the cause.
    broken: Vec<(Peer, Box<str>)>,
}

impl Lifelines {
    pub fn add(&mut self, lifeline: Peer, peer: Peer) {
        self.peers.insert(lifeline, peer);
    }

    /// Keeps the failure of a lifeline as that of its process, and passes any other on.
    pub fn intercept(&mut self, failed: Option<Peer>, cause: Box<str>) -> Option<Event> {
        let Some(&peer) = failed.and_then(|lifeline| self.peers.get(&lifeline)) else {
            return Some(Event::Failed { peer: failed, cause });
        };
        self.broken.push((peer, cause));
        None
    }

    #[inline]
    pub fn has_broken(&self) -> bool {
        !self.broken.is_empty()
    }

    pub fn take_broken(&mut self) -> Option<Event> {
        self.broken.pop().map(|(peer, cause)| Event::Failed { peer: Some(peer), cause })
    }
}
