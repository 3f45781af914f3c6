//! The shape of a k-nomial tree. Its places count from the root, so that every subtree is a range of them.

use std::ops::Range;

use crate::subgroup::Subgroup;

/// One rank's position in the tree.
#[derive(Clone, Copy)]
pub(super) struct Position {
    root: usize,
    size: usize,
    radix: usize,
    place: usize,
    /// The subtree has up to `radix` to the power of this many places.
    height: u32,
}

impl Position {
    pub fn new(group: Subgroup<'_>, root: usize, radix: usize) -> Self {
        let place = group.before(root);
        let is_top =
            |height: &u32| radix.pow(*height) >= group.size || !place.is_multiple_of(radix.pow(height + 1));
        Self { root, size: group.size, radix, place, height: (0..).find(is_top).unwrap_or(0) }
    }

    /// This rank's place and those below it.
    pub fn subtree(self) -> Range<usize> {
        self.place..self.size.min(self.place + self.radix.pow(self.height))
    }

    pub fn parent(self) -> Option<usize> {
        (self.place > 0).then(|| self.rank_at(self.place - self.place % self.radix.pow(self.height + 1)))
    }

    /// Each child's rank and subtree, in the order of their places: the largest last.
    pub fn children(self) -> impl DoubleEndedIterator<Item = (usize, Range<usize>)> {
        let widths = (0..self.height).map(move |height| self.radix.pow(height));
        let subtrees =
            widths.flat_map(move |width| (1..self.radix).map(move |n| (self.place + n * width, width)));
        let present = subtrees.filter(move |&(place, _)| place < self.size);
        present.map(move |(place, width)| (self.rank_at(place), place..self.size.min(place + width)))
    }

    pub fn rank_at(self, place: usize) -> usize {
        (place + self.root) % self.size
    }
}
