//! Which ranks share a node.

use std::collections::HashMap;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

/// Which ranks share a node.
///
/// Nodes are numbered in the order of their lowest ranks, and a node's ranks are indexed in rising
/// order. Placement by block or round robin takes one entry, whatever the job's size.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeMap {
    blocks: Vec<Block>,
    count: u32,
}

/// Consecutive ranks that go round consecutive nodes, `per_node` at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    pub first_rank: u32,
    pub ranks: u32,
    pub first_node: u32,
    pub nodes: u32,
    pub per_node: u32,
}

impl NodeMap {
    /// `ranks` ranks on one node.
    pub fn single(ranks: u32) -> Self {
        Self {
            blocks: vec![Block { first_rank: 0, ranks, first_node: 0, nodes: 1, per_node: ranks.max(1) }],
            count: 1,
        }
    }

    /// The map in which ranks share a node if they have the same host, given for each rank in order.
    pub fn from_hosts<H: Hash + Eq>(hosts: impl IntoIterator<Item = H>) -> Self {
        let mut numbers = HashMap::new();
        let mut blocks: Vec<Block> = Vec::new();
        for (rank, host) in (0..).zip(hosts) {
            let next = numbers.len() as u32;
            let node = *numbers.entry(host).or_insert(next);
            if !blocks.last_mut().is_some_and(|block| block.extend(node)) {
                blocks.push(Block { first_rank: rank, ranks: 1, first_node: node, nodes: 1, per_node: 1 });
            }
        }
        Self { blocks, count: numbers.len() as u32 }
    }

    /// The map of the first `size` ranks of `given`, whose own `first_rank`s do not count.
    pub(crate) fn from_blocks(mut given: impl Iterator<Item = Block>, size: u32) -> Self {
        let (mut map, mut is_ordered) = (Self { blocks: Vec::new(), count: 0 }, true);
        while let Some(block) = given.next().filter(|_| map.ranks() < size) {
            let (first_rank, ranks) = (map.ranks(), block.ranks.min(size - map.ranks()));
            is_ordered &= block.first_node <= map.count;
            map.count = map.count.max(block.first_node + block.nodes.min(ranks.div_ceil(block.per_node)));
            map.blocks.push(Block { first_rank, ranks, ..block });
        }
        if is_ordered { map } else { Self::from_hosts((0..size).map(|rank| map.node_of(rank))) }
    }

    /// The number of nodes.
    #[inline]
    pub fn count(&self) -> u32 {
        self.count
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.blocks.last().map_or(0, |block| block.first_rank + block.ranks)
    }

    /// Whether the ranks are placed by block or round robin, so that every look-up takes constant time.
    pub fn is_regular(&self) -> bool {
        self.blocks.len() <= 2
    }

    /// The node that holds `rank`.
    #[inline]
    pub fn node_of(&self, rank: u32) -> u32 {
        if self.count == 1 {
            return 0;
        }
        let block = &self.blocks[self.blocks.partition_point(|block| block.first_rank <= rank) - 1];
        block.node_at(rank - block.first_rank)
    }

    /// The place of `rank` among the ranks of its node.
    #[inline]
    pub fn local_index(&self, rank: u32) -> u32 {
        if self.count == 1 { rank } else { self.held_below(self.node_of(rank), rank) }
    }

    /// The number of ranks on `node`.
    pub fn size_of(&self, node: u32) -> u32 {
        self.held_below(node, self.ranks())
    }

    /// The rank at `index` among those of `node`.
    ///
    /// # Panics
    /// If the node has no such rank.
    pub fn rank_at(&self, node: u32, mut index: u32) -> u32 {
        for block in &self.blocks {
            let held = block.held(node, block.ranks);
            if index < held {
                let turn = index / block.per_node * block.nodes + (node - block.first_node);
                return block.first_rank + turn * block.per_node + index % block.per_node;
            }
            index -= held;
        }
        panic!("node {node} has too few ranks")
    }

    /// The ranks of `node`, in rising order.
    pub fn ranks_of(&self, node: u32) -> impl Iterator<Item = u32> {
        (0..self.size_of(node)).map(move |index| self.rank_at(node, index))
    }

    fn held_below(&self, node: u32, rank: u32) -> u32 {
        let begun = self.blocks.iter().take_while(|block| block.first_rank < rank);
        begun.map(|block| block.held(node, block.ranks.min(rank - block.first_rank))).sum()
    }
}

impl Block {
    #[inline]
    fn node_at(&self, offset: u32) -> u32 {
        self.first_node + offset / self.per_node % self.nodes
    }

    /// How many of the first `placed` ranks go to `node`.
    fn held(&self, node: u32, placed: u32) -> u32 {
        let Some(position) = node.checked_sub(self.first_node).filter(|position| *position < self.nodes)
        else {
            return 0;
        };
        let round = self.per_node * self.nodes;
        placed / round * self.per_node
            + (placed % round).saturating_sub(position * self.per_node).min(self.per_node)
    }

    /// Takes in the next rank if putting it on `node` continues the pattern.
    fn extend(&mut self, node: u32) -> bool {
        if self.nodes == 1 && node == self.first_node {
            self.per_node += 1;
        } else if self.ranks == self.per_node * self.nodes && node == self.first_node + self.nodes {
            self.nodes += 1;
        } else if node != self.node_at(self.ranks) {
            return false;
        }
        self.ranks += 1;
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_plain_list() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut hosts = Vec::new();
            for _ in 0..random.u32(1..5) {
                let (first, nodes, per_node) = (random.u32(..3), random.u32(1..4), random.u32(1..4));
                hosts.extend((0..random.u32(1..20)).map(|offset| first + offset / per_node % nodes));
            }
            let map = NodeMap::from_hosts(&hosts);
            assert_eq!(map.ranks() as usize, hosts.len());
            for (rank, host) in (0..).zip(&hosts) {
                let others: Vec<u32> =
                    (0..map.ranks()).filter(|other| hosts[*other as usize] == *host).collect();
                assert_eq!(map.ranks_of(map.node_of(rank)).collect::<Vec<_>>(), others, "{hosts:?}");
                assert_eq!(others[map.local_index(rank) as usize], rank, "{hosts:?}");
            }
        }
    }

    #[test]
    fn regular_placements_take_one_entry() {
        assert_eq!(NodeMap::from_hosts((0..128_000).map(|rank| rank / 128)).blocks.len(), 1);
        assert_eq!(NodeMap::from_hosts((0..128_000).map(|rank| rank % 1000)).blocks.len(), 1);
        assert_eq!(NodeMap::from_hosts([7; 5]), NodeMap::single(5));
    }
}
