//! An ordered set of processes.

use std::sync::{Arc, OnceLock};

use dunlin_transport::Peer;

/// The processes of a group or team, in rank order. Cloning is cheap.
///
/// A job's world, a node, a row or a column is a stride and takes no memory of its own; anything else
/// is a list. Each set has one form, so equal sets compare equal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Members(Form);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Form {
    Strided { first: u32, stride: i32, len: u32 },
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    peers: Box<[Peer]>,
    /// The ranks, ordered by their peers; sorted when first searched.
    by_peer: OnceLock<Box<[u32]>>,
}

impl Members {
    /// Nobody.
    pub const EMPTY: Self = Self::range(Peer(0), 0);

    /// `len` consecutive peers.
    pub const fn range(first: Peer, len: usize) -> Self {
        Self::strided(first, 1, len)
    }

    /// `len` peers, each `stride` after the one before. The stride may be negative.
    pub const fn strided(first: Peer, stride: i32, len: usize) -> Self {
        assert!(stride != 0 || len < 2, "a process is a member only once");
        Self(Form::Strided {
            first: if len == 0 { 0 } else { first.0 },
            stride: if len < 2 { 1 } else { stride },
            len: len as u32,
        })
    }

    #[inline]
    pub fn len(&self) -> usize {
        match &self.0 {
            Form::Strided { len, .. } => *len as usize,
            Form::Listed(list) => list.peers.len(),
        }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The process at `rank`, which is less than [`len`](Self::len).
    #[inline]
    pub fn peer(&self, rank: usize) -> Peer {
        debug_assert!(rank < self.len());
        match &self.0 {
            Form::Strided { first, stride, .. } => Peer(first.wrapping_add_signed(stride * rank as i32)),
            Form::Listed(list) => list.peers[rank],
        }
    }

    /// The process at `rank`, if there is one.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<Peer> {
        (rank < self.len()).then(|| self.peer(rank))
    }

    /// The rank of `peer`, if it is a member.
    #[inline]
    pub fn rank_of(&self, peer: Peer) -> Option<usize> {
        match &self.0 {
            &Form::Strided { first, stride: 1, len } => {
                peer.0.checked_sub(first).filter(|rank| *rank < len).map(|rank| rank as usize)
            }
            &Form::Strided { first, stride, len } => {
                let (distance, stride) = (i64::from(peer.0) - i64::from(first), i64::from(stride));
                let rank = distance / stride;
                (distance % stride == 0 && (0..i64::from(len)).contains(&rank)).then_some(rank as usize)
            }
            Form::Listed(list) => list.rank_of(peer),
        }
    }

    /// The processes in rank order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Peer> + Clone + '_ {
        (0..self.len()).map(|rank| self.peer(rank))
    }

    /// The members at `ranks`, in that order.
    pub fn select(&self, ranks: impl IntoIterator<Item = usize>) -> Self {
        ranks.into_iter().map(|rank| self.peer(rank)).collect()
    }

    /// Whether the number of every peer is less than `end`.
    pub fn are_below(&self, end: u32) -> bool {
        match &self.0 {
            Form::Strided { first, .. } => self.is_empty() || (*first).max(self.peer(self.len() - 1).0) < end,
            Form::Listed(list) => list.peers.iter().all(|peer| peer.0 < end),
        }
    }

    /// The first peer and the stride, if the members are evenly spaced.
    pub fn as_strided(&self) -> Option<(Peer, i32)> {
        match self.0 {
            Form::Strided { first, stride, .. } => Some((Peer(first), stride)),
            Form::Listed(_) => None,
        }
    }
}

/// The peers must differ from one another.
impl FromIterator<Peer> for Members {
    fn from_iter<I: IntoIterator<Item = Peer>>(peers: I) -> Self {
        let mut peers = peers.into_iter();
        let Some(first) = peers.next() else { return Self::EMPTY };
        let Some(second) = peers.next() else { return Self::range(first, 1) };
        let stride = second.0.wrapping_sub(first.0) as i32;
        let (mut last, mut len) = (second, 2);
        while let Some(peer) = peers.next() {
            if peer.0 != last.0.wrapping_add_signed(stride) {
                let peers = Self::strided(first, stride, len).iter().chain([peer]).chain(peers).collect();
                return Self(Form::Listed(Arc::new(List { peers, by_peer: OnceLock::new() })));
            }
            (last, len) = (peer, len + 1);
        }
        Self::strided(first, stride, len)
    }
}

impl List {
    fn rank_of(&self, peer: Peer) -> Option<usize> {
        let by_peer = self.by_peer.get_or_init(|| {
            let mut ranks: Box<[u32]> = (0..self.peers.len() as u32).collect();
            ranks.sort_unstable_by_key(|&rank| self.peers[rank as usize]);
            ranks
        });
        let found = by_peer.binary_search_by_key(&peer, |&rank| self.peers[rank as usize]).ok()?;
        Some(by_peer[found] as usize)
    }
}

impl PartialEq for List {
    fn eq(&self, other: &Self) -> bool {
        self.peers == other.peers
    }
}

impl Eq for List {}

#[cfg(test)]
mod tests {
    use super::*;

    fn members(peers: &[u32]) -> Members {
        peers.iter().copied().map(Peer).collect()
    }

    #[test]
    fn any_order_maps_both_ways() {
        for peers in [&[][..], &[7], &[2, 5, 8], &[9, 6, 3, 0], &[1, 2, 3, 0], &[4, 0, 9, 2]] {
            let members = members(peers);
            assert!(members.iter().map(|peer| peer.0).eq(peers.iter().copied()));
            for peer in 0..12 {
                assert_eq!(members.rank_of(Peer(peer)), peers.iter().position(|&p| p == peer));
            }
        }
    }

    #[test]
    fn evenly_spaced_peers_become_a_stride() {
        assert_eq!(members(&[9, 6, 3]), Members::strided(Peer(9), -3, 3));
        assert_eq!(members(&[4, 0, 9, 2]).select([1, 3, 0]), Members::strided(Peer(0), 2, 3));
        assert_eq!(members(&[5]), Members::strided(Peer(5), 8, 1));
        assert_eq!(members(&[0, 1, 3]).as_strided(), None);
    }
}
