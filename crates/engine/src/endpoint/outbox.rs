//! Parking what the transport has no room for, and the turns in which peers retry it.

use std::collections::VecDeque;

use dunlin_transport::Head;
use smallvec::SmallVec;

use super::{Endpoints, State};
use crate::rendezvous::Put;
use crate::wire::{self, Range};
use crate::{Busy, Pace, Peer, RequestId, Transport};

/// The work parked for one peer, in the order in which it is retried.
#[derive(Default)]
pub(crate) struct Outbox {
    controls: VecDeque<(Head, SmallVec<[u8; 48]>)>,
    pub puts: VecDeque<Put>,
    pub ordered: VecDeque<Ordered>,
    /// What the peer has asked to be sent as `FRAG`s.
    pub ranges: VecDeque<Range>,
}

/// Something that takes sequence numbers when it leaves.
pub(crate) enum Ordered {
    Send(RequestId),
    Packet(Head, Box<[u8]>),
}

impl Outbox {
    fn is_empty(&self) -> bool {
        self.controls.is_empty() && self.ordered.is_empty() && self.ranges.is_empty() && self.puts.is_empty()
    }
}

impl<T: Transport> Endpoints<T> {
    /// Sends an ordered packet now, or a copy of it later.
    #[inline]
    pub fn post_ordered(&mut self, peer: Peer, head: Head, data: &[u8]) {
        if self.connect(peer).has_parked_ordered()
            || wire::with_payload(data, |payload| self.send_ordered(peer, head, payload, Pace::Now)).is_err()
        {
            self.park(peer).ordered.push_back(Ordered::Packet(head, data.into()));
        }
    }

    /// Sends a control packet now or later.
    #[inline(never)]
    pub fn control(&mut self, peer: Peer, head: Head, data: &[u8]) {
        self.control_inline(peer, head, data);
    }

    /// [`control`](Self::control), for a packet that a peer is waiting for.
    #[inline(always)]
    pub fn control_inline(&mut self, peer: Peer, head: Head, data: &[u8]) {
        if self.try_control(peer, head, data).is_err() {
            self.parked_controls += 1;
            self.park(peer).controls.push_back((head, data.into()));
        }
    }

    pub fn parked_controls(&self) -> usize {
        self.parked_controls
    }

    /// The outbox of `peer`, which the next polls will look at.
    pub fn park(&mut self, peer: Peer) -> &mut Outbox {
        let endpoint = &mut self.table[peer];
        if !std::mem::replace(&mut endpoint.is_backlogged, true) {
            endpoint.inline_below = 0;
            self.backlog.push_back(peer);
            self.has_pending_work = true;
        }
        &mut endpoint.outbox
    }

    /// The outbox of `peer`, to take from or to put back what was taken.
    pub fn outbox(&mut self, peer: Peer) -> &mut Outbox {
        &mut self.table[peer].outbox
    }

    /// The peers with parked work. The first has the next turn.
    pub fn backlog(&self) -> &VecDeque<Peer> {
        &self.backlog
    }

    /// Moves the first peer of the backlog to its end, or out of it if nothing is left.
    pub fn end_turn(&mut self) {
        let peer = self.backlog.pop_front().expect("a peer had the turn");
        let endpoint = &mut self.table[peer];
        endpoint.is_backlogged = !endpoint.outbox.is_empty();
        if endpoint.is_backlogged {
            self.backlog.push_back(peer);
        } else if self.tagger.is_none() && endpoint.state == State::Open {
            endpoint.inline_below = endpoint.whole_below;
        }
    }

    pub fn retry_controls(&mut self, peer: Peer) -> Result<(), Busy> {
        while let Some((head, data)) = self.outbox(peer).controls.front().cloned() {
            self.try_control(peer, head, &data)?;
            self.outbox(peer).controls.pop_front();
            self.parked_controls -= 1;
        }
        Ok(())
    }

    #[inline(always)]
    fn try_control(&mut self, peer: Peer, head: Head, data: &[u8]) -> Result<(), Busy> {
        wire::with_payload(data, |payload| self.send_unordered(peer, head, payload, Pace::Control))
    }
}
