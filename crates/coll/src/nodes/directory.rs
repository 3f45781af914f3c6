//! Which of a team's ranks share a node. Nodes are numbered in the order of their lowest ranks, and a node's ranks
//! are indexed in rising order.

use std::borrow::Cow;
use std::ops::Range;

use dunlin_boot::NodeMap;
use dunlin_transport::Peer;

use crate::Members;
use crate::subgroup::Subgroup;

/// The nodes as one rank sees them.
pub(crate) struct Nodes {
    pub(super) directory: Directory,
    /// This process's node, the ranks there, and its index among them.
    pub(super) node: usize,
    pub(super) here: Vec<u32>,
    pub(super) index: usize,
    /// The first rank of each node.
    pub(super) leaders: Vec<u32>,
    /// How many ranks the smallest node holds.
    pub(super) smallest: usize,
    /// Whether each node's ranks follow those of the node before.
    pub(super) is_consecutive: bool,
}

/// A team of the whole job borrows the job's map, so that it costs time and memory by the node and not by the rank.
pub(super) struct Directory {
    map: Cow<'static, NodeMap>,
    /// The ranks of a team that is scattered over the nodes, node after node: the map would be slow to find them.
    listed: Vec<u32>,
    /// How many ranks the nodes before each hold, and then all.
    starts: Vec<u32>,
}

impl Nodes {
    pub(super) fn new(directory: Directory, rank: usize) -> Self {
        let node = directory.node_of(rank);
        let here: Vec<_> = directory.ranks_of(node).map(|rank| rank as u32).collect();
        let spans = || directory.nodes().map(|node| (node, directory.span(node)));
        Self {
            node,
            index: here.partition_point(|&other| (other as usize) < rank),
            here,
            leaders: directory.one_of_each(|_| 0),
            smallest: spans().map(|(_, span)| span.len()).min().unwrap_or(0),
            is_consecutive: spans()
                .all(|(node, span)| directory.rank_at(node, span.len() - 1) == span.end - 1),
            directory,
        }
    }

    /// The ranks of `group` on this node.
    pub fn here<'a>(&'a self, group: Subgroup<'a>) -> Subgroup<'a> {
        group.among(&self.here, self.index)
    }

    /// Whether the nodes hold equally many of the team's `size` ranks.
    pub(super) fn is_even(&self, size: usize) -> bool {
        self.smallest * self.leaders.len() == size
    }
}

impl Directory {
    /// All `members` are of the job that `job` maps.
    pub fn new(job: &'static NodeMap, members: &Members) -> Self {
        let is_job = *members == Members::range(Peer(0), job.ranks() as usize);
        let map = match is_job {
            true => Cow::Borrowed(job),
            false => Cow::Owned(NodeMap::from_hosts(members.iter().map(|peer| job.node_of(peer.0)))),
        };
        let (mut starts, mut listed) = (vec![0; map.count() as usize + 1], Vec::new());
        if is_job && map.is_regular() {
            (0..map.count()).for_each(|node| starts[node as usize + 1] = map.size_of(node));
        } else {
            listed.extend(0..map.ranks());
            listed.sort_by_cached_key(|&rank| map.node_of(rank));
            listed.iter().for_each(|&rank| starts[map.node_of(rank) as usize + 1] += 1);
        }
        (1..starts.len()).for_each(|node| starts[node] += starts[node - 1]);
        Self { map, listed, starts }
    }

    /// The numbers of all nodes.
    pub fn nodes(&self) -> Range<usize> {
        0..self.starts.len() - 1
    }

    pub fn node_of(&self, rank: usize) -> usize {
        self.map.node_of(rank as u32) as usize
    }

    /// Where the ranks of `node` come in a list of all ranks, node after node.
    pub fn span(&self, node: usize) -> Range<usize> {
        self.starts[node] as usize..self.starts[node + 1] as usize
    }

    pub fn rank_at(&self, node: usize, index: usize) -> usize {
        let listed = self.listed.get(self.span(node).start + index).copied();
        listed.unwrap_or_else(|| self.map.rank_at(node as u32, index as u32)) as usize
    }

    pub fn ranks_of(&self, node: usize) -> impl Iterator<Item = usize> + Clone {
        (0..self.span(node).len()).map(move |index| self.rank_at(node, index))
    }

    /// All ranks, node after node.
    pub fn ranks(&self) -> impl Iterator<Item = usize> + Clone {
        self.nodes().flat_map(|node| self.ranks_of(node))
    }

    /// One rank of each node, whose index follows from the number of ranks there.
    pub fn one_of_each(&self, index: impl Fn(usize) -> usize) -> Vec<u32> {
        self.nodes().map(|node| self.rank_at(node, index(self.span(node).len())) as u32).collect()
    }
}
