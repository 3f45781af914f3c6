//! Groups of processes (MPI 5.0, section 7.3).

use std::sync::Arc;

use dunlin_coll::Members;
use dunlin_engine::Peer;

use crate::{PROC_NULL, Result, Session};

/// An ordered set of processes. Cloning is cheap.
#[derive(Clone, Debug)]
pub struct Group {
    members: Members,
    /// The session that it derives from; none in the world model.
    session: Option<Arc<Session>>,
}

/// How alike two groups or communicators are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Similarity {
    Identical,
    /// Two communicators with the same members in the same order.
    Congruent,
    /// The same members in another order.
    Similar,
    Unequal,
}

impl Group {
    pub const EMPTY: Self = Self::new(Members::EMPTY);

    pub const fn new(members: Members) -> Self {
        Self { members, session: None }
    }

    pub(crate) fn of_session(members: Members, session: Arc<Session>) -> Self {
        Self { members, session: Some(session) }
    }

    pub fn session(&self) -> Option<&Session> {
        self.session.as_deref()
    }

    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// This process's rank, if it is a member.
    pub fn rank(&self) -> Option<usize> {
        if self.members.is_empty() { None } else { self.members.rank_of(crate::me()) }
    }

    /// The rank in `other` of the process at `rank`, if it is in both. [`PROC_NULL`] stays as it is.
    #[inline]
    pub fn translate(&self, rank: i32, other: &Group) -> Result<Option<i32>> {
        if rank == PROC_NULL {
            return Ok(Some(PROC_NULL));
        }
        Ok(other.members.rank_of(self.members.peer(self.check(rank.into())?)).map(|rank| rank as i32))
    }

    pub fn compare(&self, other: &Group) -> Similarity {
        if self.members == other.members {
            Similarity::Identical
        } else if self.size() == other.size() && self.is_subset_of(other) {
            Similarity::Similar
        } else {
            Similarity::Unequal
        }
    }

    pub fn is_subset_of(&self, other: &Group) -> bool {
        self.members == other.members || self.members.iter().all(|peer| other.contains(peer))
    }

    pub fn union(&self, other: &Group) -> Group {
        let origin = if self.size() == 0 { other } else { self };
        origin.collect(self.members.iter().chain(other.members.iter().filter(|&peer| !self.contains(peer))))
    }

    pub fn intersection(&self, other: &Group) -> Group {
        self.collect(self.members.iter().filter(|&peer| other.contains(peer)))
    }

    pub fn difference(&self, other: &Group) -> Group {
        self.collect(self.members.iter().filter(|&peer| !other.contains(peer)))
    }

    pub fn include(&self, ranks: &[i32]) -> Result<Group> {
        self.mark(ranks)?;
        Ok(self.collect(ranks.iter().map(|&rank| self.members.peer(rank as usize))))
    }

    pub fn exclude(&self, ranks: &[i32]) -> Result<Group> {
        let marked = self.mark(ranks)?;
        Ok(self.collect(self.members.iter().zip(marked).filter(|(_, marked)| !marked).map(|(peer, _)| peer)))
    }

    /// Each range is a first rank, a last rank and a stride.
    pub fn include_ranges(&self, ranges: &[[i32; 3]]) -> Result<Group> {
        self.include(&self.expand(ranges)?)
    }

    pub fn exclude_ranges(&self, ranges: &[[i32; 3]]) -> Result<Group> {
        self.exclude(&self.expand(ranges)?)
    }

    /// A group with other members, derived from the same session or from the world model.
    pub(crate) fn derive(&self, members: Members) -> Group {
        Group { members, session: self.session.clone() }
    }

    fn collect(&self, peers: impl Iterator<Item = Peer>) -> Group {
        self.derive(peers.collect())
    }

    pub(crate) fn contains(&self, peer: Peer) -> bool {
        self.members.rank_of(peer).is_some()
    }

    #[inline]
    pub(crate) fn check(&self, rank: i64) -> Result<usize> {
        let size = self.size();
        ensure!((0..size as i64).contains(&rank), Rank, "rank {rank} is not in a group of {size}");
        Ok(rank as usize)
    }

    /// Tells for each member whether `ranks` names it, which they may do only once.
    fn mark(&self, ranks: &[i32]) -> Result<Vec<bool>> {
        let mut marked = vec![false; self.size()];
        for &rank in ranks {
            let twice = std::mem::replace(&mut marked[self.check(rank.into())?], true);
            ensure!(!twice, Rank, "rank {rank} is named twice");
        }
        Ok(marked)
    }

    fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for range in ranges {
            let [first, last, stride] = range.map(i64::from);
            ensure!(stride != 0, Arg, "the range from {first} to {last} has a stride of 0");
            ensure!(
                (last - first) * stride >= 0,
                Arg,
                "a stride of {stride} never gets from {first} to {last}"
            );
            let steps = (last - first) / stride;
            self.check(first)?;
            self.check(first + steps * stride)?;
            ranks.extend((0..=steps).map(|step| (first + step * stride) as i32));
            ensure!(ranks.len() <= self.size(), Rank, "the ranges name a rank twice");
        }
        Ok(ranks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(peers: &[u32]) -> Group {
        Group::new(peers.iter().copied().map(Peer).collect())
    }

    fn peers(group: &Group) -> Vec<u32> {
        group.members.iter().map(|peer| peer.0).collect()
    }

    #[test]
    fn set_operations_keep_the_first_groups_order() {
        let (a, b) = (group(&[4, 0, 2]), group(&[2, 9, 4]));
        assert_eq!(peers(&a.union(&b)), [4, 0, 2, 9]);
        assert_eq!(peers(&a.intersection(&b)), [4, 2]);
        assert_eq!(peers(&a.difference(&b)), [0]);
        assert_eq!(a.compare(&group(&[0, 2, 4])), Similarity::Similar);
    }

    #[test]
    fn ranges_may_run_backwards_and_overshoot_but_not_overlap() {
        let all = group(&[0, 1, 2, 3, 4, 5]);
        assert_eq!(peers(&all.include_ranges(&[[5, 0, -2], [0, 6, 4]]).unwrap()), [5, 3, 1, 0, 4]);
        assert_eq!(peers(&all.exclude_ranges(&[[1, 4, 1]]).unwrap()), [0, 5]);
        for bad in [&[[0, 3, 1], [3, 4, 1]][..], &[[0, 6, 1]], &[[0, 1, 0]], &[[3, 1, 1]]] {
            assert!(all.include_ranges(bad).is_err(), "{bad:?}");
        }
    }
}
