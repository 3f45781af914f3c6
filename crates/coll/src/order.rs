//! The order in which reductions combine the ranks' operands.
//!
//! Floating-point sums depend on where the brackets go. The [`Tree`] puts them in places that follow from the number
//! of ranks alone. A set of ranks that is no subtree keeps to it by passing on several partial results, its
//! *fragments*: one for each largest subtree that lies within the set.

use std::ops::Range;

use dunlin_datatype::Reduction;

/// A perfect binary tree over the ranks, in order. If their number is no power of two, the first few
/// leaves hold two ranks each: six ranks give `((0 1) (2 3)) (4 5)`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tree {
    pub leaves: usize,
    /// How many leaves hold two ranks.
    pairs: usize,
}

impl Tree {
    #[inline]
    pub fn new(size: usize) -> Self {
        let leaves = 1 << size.ilog2();
        Self { leaves, pairs: size - leaves }
    }

    /// The lowest rank of `leaf`, which stands for it.
    #[inline]
    pub fn first(self, leaf: usize) -> usize {
        leaf + leaf.min(self.pairs)
    }

    #[inline]
    pub fn leaf_of(self, rank: usize) -> usize {
        if rank < 2 * self.pairs { rank / 2 } else { rank - self.pairs }
    }

    /// The other rank of `rank`'s leaf.
    pub fn twin(self, rank: usize) -> Option<usize> {
        (rank < 2 * self.pairs).then_some(rank ^ 1)
    }

    /// The ranks of the subtree that is `width` leaves wide and holds `leaf`.
    #[inline]
    pub fn subtree(self, leaf: usize, width: usize) -> Range<usize> {
        let start = leaf & !(width - 1);
        self.first(start)..self.first(start + width)
    }

    /// The subtree that is `rank` alone.
    pub fn fragment(self, rank: usize) -> Fragment {
        let leaf = (self.leaves + self.leaf_of(rank)) as u32;
        Fragment(if self.twin(rank).is_some() { 2 * leaf + rank as u32 % 2 } else { leaf })
    }

    /// Every combination of two subtrees, from the bottom up, as the lowest rank of the left and of the right one.
    pub fn joins(self) -> impl Iterator<Item = (usize, usize)> {
        let twins = (0..self.pairs).map(|leaf| (2 * leaf, 2 * leaf + 1));
        let level = move |width| {
            (0..self.leaves).step_by(2 * width).map(move |leaf| (self.first(leaf), self.first(leaf + width)))
        };
        twins.chain(powers(self.leaves).flat_map(level))
    }

    /// From `rank` up to the top: the ranks of the subtree that holds it, and of the one it is combined with.
    pub fn path(self, rank: usize) -> impl Iterator<Item = (Range<usize>, Range<usize>)> {
        let leaf = self.leaf_of(rank);
        let pair = self.twin(rank).map(|twin| (rank..rank + 1, twin..twin + 1));
        let above = powers(self.leaves).map(move |w| (self.subtree(leaf, w), self.subtree(leaf ^ w, w)));
        pair.into_iter().chain(above)
    }
}

/// A subtree, numbered as in a binary heap: the whole is 1, and the halves of `n` are `2n` and `2n + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Fragment(u32);

/// How to make the fragments of a set of ranks from those of its parts, as a program for a stack.
#[derive(Clone, Debug)]
pub(crate) struct Merge {
    /// In rank order.
    pub inputs: Vec<Input>,
    pub outputs: Vec<Fragment>,
}

/// One fragment of one part.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Input {
    pub part: u32,
    /// Its place among the fragments of its part.
    pub index: u32,
    pub then: Then,
}

/// What follows pushing an operand on the stack.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Then {
    /// How often the top two are replaced by their combination.
    pub combines: u8,
    /// Whether the one value that is then left is the next output.
    pub emits: bool,
}

impl Merge {
    pub fn new<'a>(parts: impl IntoIterator<Item = &'a [Fragment]>) -> Self {
        let mut all = Vec::new();
        for (part, fragments) in (0..).zip(parts) {
            all.extend((0..).zip(fragments).map(|(index, fragment)| (fragment.0, part, index)));
        }
        all.sort_unstable_by_key(|(node, ..)| node << node.leading_zeros());
        // Each subtree so far, with the last input that belongs to it.
        let (mut inputs, mut stack) = (Vec::with_capacity(all.len()), Vec::<(u32, usize)>::new());
        for (mut node, part, index) in all {
            let mut combines = 0;
            while stack.pop_if(|(left, _)| *left == node ^ 1).is_some() {
                (node, combines) = (node / 2, combines + 1);
            }
            stack.push((node, inputs.len()));
            inputs.push(Input { part, index, then: Then { combines, emits: false } });
        }
        stack.iter().for_each(|&(_, last)| inputs[last].then.emits = true);
        Self { inputs, outputs: stack.into_iter().map(|(node, _)| Fragment(node)).collect() }
    }

    /// Combines one operand from each of `count` parts into one, as if the parts were ranks.
    pub fn whole(count: usize) -> Self {
        let ranks: Vec<_> = (0..count).map(|rank| Tree::new(count).fragment(rank)).collect();
        Self::new(ranks.chunks(1))
    }
}

/// Whether the result of `op` is known not to depend on the brackets.
pub(crate) fn is_exact(op: &Reduction) -> bool {
    matches!(op, Reduction::Kernel(kernel) if kernel.element().is_integer())
}

/// The powers of two below `limit`, rising.
pub(crate) fn powers(limit: usize) -> impl DoubleEndedIterator<Item = usize> {
    (0..limit.next_power_of_two().ilog2()).map(|exponent| 1 << exponent)
}
