//! Peers that leave the job, in good order or by failing.

use std::collections::BTreeSet;

use crate::endpoint::State;
use crate::request::Role;
use crate::{Engine, Notice, Peer, Transport};

impl<T: Transport> Engine<T> {
    /// Drops all packets for a process that has exited in good order. What it sent can still be received.
    pub fn disconnect(&mut self, peer: Peer) {
        if self.endpoints.state(peer) == State::Open {
            self.endpoints.close(peer, State::Departed);
            self.handle_gone(peer, false);
        }
    }

    /// Disconnects ranks of the job that have exited or failed, and has epochs do without them. All remaining ranks must be given
    /// the same sets in the same order; each may repeat the one before.
    pub fn exclude(&mut self, ranks: impl IntoIterator<Item = Peer> + Clone) {
        ranks.clone().into_iter().for_each(|rank| self.disconnect(rank));
        self.epoch.exclude(ranks);
        self.follow_epoch();
    }

    /// Ends every send to `peer`, and every receive that has matched a message of its but lacks data, as
    /// [failed](crate::Outcome::Failed); now and from now on.
    pub fn fail(&mut self, peer: Peer) {
        self.endpoints.connect(peer);
        self.endpoints.close(peer, State::Failed);
        let outbox = self.endpoints.outbox(peer);
        outbox.ordered.clear();
        outbox.ranges.clear();
        outbox.puts.clear();
        self.rendezvous.fail(&mut self.endpoints, &mut self.requests, peer);
    }

    /// Stops using the memory of every request, since the program has left the library for good. Posted receives are
    /// cancelled, and a peer with which a message is still under way counts as [failed](Self::fail).
    pub fn abandon_requests(&mut self) {
        self.requests.posted().for_each(|id| self.cancel_receive(id));
        let stranded = self
            .requests
            .iter()
            .filter(|(_, request)| request.is_under_way() && request.role != Role::Unexpected);
        stranded
            .map(|(_, request)| request.peer)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .for_each(|peer| self.fail(peer));
    }

    pub(crate) fn handle_failure(&mut self, peer: Option<Peer>, cause: Box<str>) {
        peer.into_iter().for_each(|peer| self.fail(peer));
        self.notices.push_back(Notice::Failed { peer, cause });
    }
}
