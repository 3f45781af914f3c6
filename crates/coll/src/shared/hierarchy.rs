//! The ranks of a node as one tree of caches, NUMA nodes and packages. Every rank builds the same one alone.

use hashbrown::HashMap;

use crate::order::{Fragment, Merge, Tree};

/// The numbers of a rank's last-level cache, NUMA node and package.
pub(crate) type Domains = [u32; 3];

/// A domain with up to this many parts is one group. A rank then reads about 16 others on its way up.
const WIDEST: usize = 12;
/// A domain with more parts is first cut into runs of this many.
const RUN: usize = 8;

/// Level 0 has a group for each rank, each later level joins groups of the one before, and the last is one group.
pub(super) struct Hierarchy {
    pub levels: Vec<Level>,
}

pub(super) struct Level {
    pub groups: Vec<Group>,
    /// For each rank, its group and its place in that group's `ranks`.
    seats: Vec<(u32, u32)>,
}

pub(super) struct Group {
    /// The groups of the level below, in the order of their leaders.
    pub children: Vec<u32>,
    /// The lowest rank.
    pub leader: u32,
    /// In the order of the slices of a vector that they combine. It deals the children's ranks in turn, so that a
    /// rank's slice lies within the one that it had a level below if the children are equally large.
    pub ranks: Vec<u32>,
    pub fragments: Vec<Fragment>,
}

/// Whether a reduction brackets its operands by rank, or group by group.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Brackets {
    ByRank,
    ByGroup,
}

/// How to combine the partial results of some groups, for either sort of [`Brackets`].
pub(super) struct Merges([Merge; 2]);

impl Hierarchy {
    /// Follows the hardware.
    pub fn of(domains: &[Domains]) -> Self {
        let mut hierarchy = Self::leaves(domains.len());
        let [cache, numa, package] = [0, 1, 2].map(|depth| move |rank: u32| domains[rank as usize][depth]);
        hierarchy.join_all(&cache);
        // NUMA nodes matter only as a way to cut a package that has too many caches.
        if hierarchy.widest(&package) > WIDEST {
            hierarchy.join_all(&numa);
        }
        hierarchy.join_all(&package);
        hierarchy.join_all(&|_| 0);
        hierarchy
    }

    /// Ignores the hardware: runs of `run` leaves of the [`Tree`], if there are several, and then all ranks.
    pub fn of_runs(size: usize, run: usize) -> Self {
        let (mut hierarchy, tree) = (Self::leaves(size), Tree::new(size));
        if run < tree.leaves {
            hierarchy.join(&|rank| (tree.leaf_of(rank as usize) / run) as u32, usize::MAX);
        }
        hierarchy.join(&|_| 0, usize::MAX);
        hierarchy
    }

    /// The level of the one group that holds all ranks.
    pub fn height(&self) -> usize {
        self.levels.len() - 1
    }

    /// The most fragments that any group has.
    pub fn most_fragments(&self) -> usize {
        self.levels
            .iter()
            .flat_map(|level| &level.groups)
            .map(|group| group.fragments.len())
            .max()
            .unwrap_or(1)
    }

    /// The children of the group that holds `rank` at `level`.
    pub fn children(&self, level: usize, rank: usize) -> impl ExactSizeIterator<Item = &Group> + Clone {
        let below = &self.levels[level - 1].groups;
        self.levels[level].group_of(rank).children.iter().map(|&child| &below[child as usize])
    }

    fn leaves(size: usize) -> Self {
        let leaf = |rank: u32| Group {
            children: Vec::new(),
            leader: rank,
            ranks: vec![rank],
            fragments: vec![Tree::new(size).fragment(rank as usize)],
        };
        Self { levels: vec![Level::new((0..size as u32).map(leaf).collect(), size)] }
    }

    fn top(&self) -> &Level {
        &self.levels[self.height()]
    }

    /// The groups of the top level, sorted into the domains of their leaders.
    fn sorted(&self, domain_of: &dyn Fn(u32) -> u32) -> Vec<Vec<u32>> {
        let (mut places, mut domains) = (HashMap::new(), Vec::<Vec<u32>>::new());
        for (index, group) in (0..).zip(&self.top().groups) {
            let place = *places.entry(domain_of(group.leader)).or_insert(domains.len());
            domains.resize_with(domains.len().max(place + 1), Vec::new);
            domains[place].push(index);
        }
        domains
    }

    fn widest(&self, domain_of: &dyn Fn(u32) -> u32) -> usize {
        self.sorted(domain_of).iter().map(Vec::len).max().unwrap_or(0)
    }

    /// Adds levels until each domain is one group.
    fn join_all(&mut self, domain_of: &dyn Fn(u32) -> u32) {
        while let widest @ 2.. = self.widest(domain_of) {
            self.join(domain_of, if widest <= WIDEST { widest } else { RUN });
        }
    }

    /// Adds a level that joins up to `run` groups of the same domain.
    fn join(&mut self, domain_of: &dyn Fn(u32) -> u32, run: usize) {
        let (below, domains) = (self.top(), self.sorted(domain_of));
        let mut groups: Vec<_> =
            domains.iter().flat_map(|domain| domain.chunks(run)).map(|run| Group::new(run, below)).collect();
        groups.sort_unstable_by_key(|group| group.leader);
        self.levels.push(Level::new(groups, below.seats.len()));
    }
}

impl Level {
    fn new(groups: Vec<Group>, size: usize) -> Self {
        let mut seats = vec![(0, 0); size];
        for (index, group) in (0..).zip(&groups) {
            (0..).zip(&group.ranks).for_each(|(place, &rank)| seats[rank as usize] = (index, place));
        }
        Self { groups, seats }
    }

    #[inline]
    pub fn are_together(&self, rank: usize, other: usize) -> bool {
        self.seats[rank].0 == self.seats[other].0
    }

    #[inline]
    pub fn group_of(&self, rank: usize) -> &Group {
        &self.groups[self.seats[rank].0 as usize]
    }

    /// The place of `rank` in its group's `ranks`, and their number.
    #[inline]
    pub fn seat(&self, rank: usize) -> (usize, usize) {
        (self.seats[rank].1 as usize, self.group_of(rank).ranks.len())
    }
}

impl Group {
    fn new(children: &[u32], below: &Level) -> Self {
        let groups = || children.iter().map(|&child| &below.groups[child as usize]);
        let mut ranks: Vec<u32> = groups().flat_map(|group| group.ranks.iter().copied()).collect();
        // By the middle of each rank's slice a level below.
        ranks.sort_by(|&a, &b| {
            let [(a, a_count), (b, b_count)] = [a, b].map(|rank| below.seat(rank as usize));
            ((2 * a + 1) * b_count).cmp(&((2 * b + 1) * a_count))
        });
        Self {
            children: children.to_vec(),
            leader: below.groups[children[0] as usize].leader,
            ranks,
            fragments: Merge::new(groups().map(|group| &group.fragments[..])).outputs,
        }
    }
}

impl Merges {
    pub fn of<'a>(parts: impl Iterator<Item = &'a Group> + Clone) -> Self {
        Self([Merge::new(parts.clone().map(|group| &group.fragments[..])), Merge::whole(parts.count())])
    }

    #[inline]
    pub fn get(&self, brackets: Brackets) -> &Merge {
        &self.0[brackets as usize]
    }
}
