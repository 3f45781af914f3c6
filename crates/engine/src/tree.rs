//! The tree that epochs and agreements run on: a binary heap of ranks, with those that are gone spliced out.

use std::collections::BTreeSet;

use crate::Peer;

pub(crate) struct Tree {
    me: u32,
    size: u32,
    gone: BTreeSet<u32>,
    /// The lowest rank that is left. It adopts every rank that has no ancestor left.
    root: u32,
    children: Vec<Peer>,
}

impl Tree {
    pub fn new(me: Peer, size: u32) -> Self {
        let mut tree = Self { me: me.0, size, gone: BTreeSet::new(), root: 0, children: Vec::new() };
        tree.exclude([]);
        tree
    }

    /// Tells apart the trees that the job has had, since the set of ranks that are gone only grows.
    pub fn view(&self) -> u32 {
        self.gone.len() as u32
    }

    pub fn contains(&self, peer: Peer) -> bool {
        peer.0 < self.size && !self.gone.contains(&peer.0)
    }

    pub fn len(&self) -> u32 {
        self.size - self.view()
    }

    pub fn root(&self) -> Peer {
        Peer(self.root)
    }

    /// `None` at the root.
    pub fn parent(&self) -> Option<Peer> {
        let mut ancestors =
            std::iter::successors(Some(self.me), |rank| Some(rank.checked_sub(1)? / 2)).skip(1);
        let parent = ancestors.find(|rank| !self.gone.contains(rank)).unwrap_or(self.root);
        (self.me != self.root).then_some(Peer(parent))
    }

    pub fn children(&self) -> &[Peer] {
        &self.children
    }

    pub fn exclude(&mut self, ranks: impl IntoIterator<Item = Peer>) {
        self.gone.extend(ranks.into_iter().map(|rank| rank.0).filter(|&rank| rank != self.me));
        self.root = (0..self.size).find(|rank| !self.gone.contains(rank)).expect("this rank is left");
        self.children.clear();
        let mut open = vec![u64::from(if self.me == self.root { 0 } else { self.me })];
        while let Some(rank) = open.pop() {
            match u32::try_from(rank).ok().filter(|&rank| rank < self.size) {
                Some(left) if left != self.me && !self.gone.contains(&left) => self.children.push(Peer(left)),
                Some(_) => open.extend([2 * rank + 2, 2 * rank + 1]),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_rank_that_is_left_is_a_child_of_its_parent_and_of_no_other() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (size, share) = (random.u32(1..40), random.f64());
            let (gone, left): (Vec<_>, Vec<_>) = (0..size).map(Peer).partition(|_| random.f64() < share);
            let tree = |rank| {
                let mut tree = Tree::new(rank, size);
                tree.exclude(gone.iter().copied());
                tree
            };
            for &rank in &left {
                let parents: Vec<_> =
                    left.iter().copied().filter(|&other| tree(other).children().contains(&rank)).collect();
                assert_eq!(parents, Vec::from_iter(tree(rank).parent()), "seed {seed}");
                assert_eq!(parents.is_empty(), rank == left[0], "seed {seed}");
            }
        }
    }
}
