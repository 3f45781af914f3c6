//! State for each peer that a process has dealt with.

use std::ops::{Index, IndexMut};

use crate::Peer;

/// Finds a peer's value with two loads. The table is zeroed memory that is never touched around unknown peers, so it
/// takes resident memory in proportion to the known ones, whatever the job's size.
pub struct PeerMap<V> {
    table: Vec<Option<Box<V>>>,
    known: Vec<Peer>,
}

impl<V> PeerMap<V> {
    #[inline(always)]
    pub fn get(&self, peer: Peer) -> Option<&V> {
        self.table.get(peer.index())?.as_deref()
    }

    #[inline(always)]
    pub fn get_mut(&mut self, peer: Peer) -> Option<&mut V> {
        self.table.get_mut(peer.index())?.as_deref_mut()
    }

    /// Sets the value of a peer that has none.
    pub fn insert(&mut self, peer: Peer, value: V) {
        if peer.index() >= self.table.len() {
            let mut table = bytemuck::zeroed_vec((peer.index() + 1).next_power_of_two());
            self.known.iter().for_each(|known| table[known.index()] = self.table[known.index()].take());
            self.table = table;
        }
        self.table[peer.index()] = Some(Box::new(value));
        self.known.push(peer);
    }

    /// In the order of insertion.
    pub fn iter(&self) -> impl Iterator<Item = (Peer, &V)> {
        self.known.iter().map(|&peer| (peer, &self[peer]))
    }
}

impl<V> Default for PeerMap<V> {
    fn default() -> Self {
        Self { table: Vec::new(), known: Vec::new() }
    }
}

impl<V> Index<Peer> for PeerMap<V> {
    type Output = V;

    #[inline(always)]
    fn index(&self, peer: Peer) -> &V {
        self.get(peer).expect("the peer is known")
    }
}

impl<V> IndexMut<Peer> for PeerMap<V> {
    #[inline(always)]
    fn index_mut(&mut self, peer: Peer) -> &mut V {
        self.get_mut(peer).expect("the peer is known")
    }
}
