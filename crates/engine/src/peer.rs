//! What the engine keeps for each peer that it has dealt with.

use std::ops::{Index, IndexMut};

use dunlin_transport::Head;
use hashbrown::HashMap;

use crate::flow::Account;
use crate::outbox::Outbox;
use crate::storage::charge;
use crate::{Engine, Link, Peer, RequestId, Transport, wire};

/// A message is not cut into pieces smaller than this for the sake of overlap.
const MIN_PIECE: usize = 16 << 10;

pub(crate) struct PeerState {
    /// The sequence numbers of the next ordered packets to leave and to be handled.
    pub sending: u64,
    pub expecting: u64,
    /// The bytes that the peer has promised to hold for us.
    pub credit: usize,
    /// Messages shorter than this leave in one packet.
    pub single_below: usize,
    /// The same for those that need no request, which none under offload does without.
    pub inline_below: usize,
    /// Whether the outbox holds anything, and so the peer is in the backlog.
    pub backlogged: bool,
    pub account: Account,
    /// The receive that the peer's `MORE` packets belong to.
    pub streaming: RequestId,
    pub link: Link,
    pub outbox: Outbox,
    /// Ordered packets that overtook another, by sequence number.
    pub early: HashMap<u32, (Head, Box<[u8]>)>,
}

impl PeerState {
    /// Whether a packet is a whole message that comes in its turn.
    #[inline(always)]
    pub fn is_next_eager(&self, head: &Head) -> bool {
        head.kind == wire::EAGER && wire::sequence(head) == self.expecting as u32
    }

    /// Counts the next ordered packet, a whole message of `len` bytes that has gone to its receive.
    #[inline(always)]
    pub fn count_delivery(&mut self, len: usize) {
        self.expecting += 1;
        self.account.release(charge(len));
    }

    /// The size of the nearly equal pieces that a message of `len` bytes travels in.
    #[inline]
    pub fn piece(&self, len: usize) -> usize {
        let longest = (len / self.link.overlap).max(MIN_PIECE).min(self.link.fragment);
        len.div_ceil(len.div_ceil(longest).max(1)).max(1).next_multiple_of(64).min(self.link.fragment)
    }
}

#[derive(Default)]
pub(crate) struct Peers(Vec<Option<Box<PeerState>>>);

impl Peers {
    #[inline(always)]
    pub fn get(&mut self, peer: Peer) -> Option<&mut PeerState> {
        self.0.get_mut(peer.index())?.as_deref_mut()
    }

    /// Whether any peer from `first` on was met.
    pub fn has_beyond(&self, first: u32) -> bool {
        self.0.len() > first as usize
    }
}

impl Index<Peer> for Peers {
    type Output = PeerState;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &PeerState {
        self.0[peer.index()].as_deref().expect("the peer was met before")
    }
}

impl IndexMut<Peer> for Peers {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut PeerState {
        self.get(peer).expect("the peer was met before")
    }
}

impl<T: Transport> Engine<T> {
    /// The state for `peer`, which is made on first use.
    #[inline(always)]
    pub(crate) fn peer(&mut self, peer: Peer) -> &mut PeerState {
        if self.peers.get(peer).is_none() {
            self.meet(peer);
        }
        &mut self.peers[peer]
    }

    #[cold]
    fn meet(&mut self, peer: Peer) {
        let mut link = self.transport.link(peer);
        link.eager_limit = link.eager_limit.min(self.settings.eager_limit);
        if let Some(offload) = &self.offload {
            link.eager_limit = link.eager_limit.min(offload.limits.payload);
        }
        let single_below =
            if self.offload.is_some() { link.eager_limit } else { link.whole.min(link.eager_limit) } + 1;
        let credit = self.flow.starting_credit(peer.0 < self.identity.size);
        let table = &mut self.peers.0;
        table.resize_with(table.len().max(peer.index() + 1), || None);
        table[peer.index()] = Some(Box::new(PeerState {
            sending: 0,
            expecting: 0,
            credit,
            single_below,
            inline_below: if self.offload.is_some() { 0 } else { single_below },
            backlogged: false,
            account: Account::new(credit),
            streaming: RequestId::DONE,
            link,
            outbox: Outbox::default(),
            early: HashMap::new(),
        }));
    }
}
