//! Hands out ranges of offsets. Its choices depend only on the calls so far, so all PEs make the same ones, and
//! its books lie outside the heap, where no put can reach them.

use std::collections::{BTreeMap, BTreeSet};

/// Allocations take whole cache lines, so that two never share one.
const LINE: usize = dunlin_sys::LINE;

#[derive(Default)]
pub(crate) struct Arena {
    /// The requested size of each allocation, by its offset.
    live: BTreeMap<usize, usize>,
    /// The length and offset of each space between allocations.
    gaps: BTreeSet<(usize, usize)>,
    /// The sum of the requested sizes.
    used: usize,
}

impl Arena {
    pub(crate) fn used(&self) -> usize {
        self.used
    }

    /// The end of the last allocation.
    pub(crate) fn top(&self) -> usize {
        self.end_before(usize::MAX)
    }

    pub(crate) fn size_at(&self, offset: usize) -> Option<usize> {
        self.live.get(&offset).copied()
    }

    /// Where `size` bytes would go: in the smallest gap that is sure to hold them, or else on top.
    pub(crate) fn find(&self, size: usize, alignment: usize) -> usize {
        let needed = size.saturating_add(alignment.saturating_sub(LINE));
        let start = self.gaps.range((needed, 0)..).next().map_or(self.top(), |&(_, start)| start);
        start.next_multiple_of(alignment)
    }

    /// Whether the allocation at `offset` could have `size` bytes where it is.
    pub(crate) fn can_resize(&self, offset: usize, size: usize) -> bool {
        self.start_after(offset).is_none_or(|next| size <= next - offset)
    }

    pub(crate) fn insert(&mut self, offset: usize, size: usize) {
        self.account(offset, size, false);
        self.live.insert(offset, size);
        self.used += size;
    }

    pub(crate) fn remove(&mut self, offset: usize) {
        let size = self.live.remove(&offset).expect("an allocation");
        self.account(offset, size, true);
        self.used -= size;
    }

    /// Joins or splits the gaps around an allocation that is not in `live`.
    fn account(&mut self, offset: usize, size: usize, freed: bool) {
        let (before, next) = (self.end_before(offset), self.start_after(offset));
        let end = offset + size.next_multiple_of(LINE);
        let gaps = [
            (Some(before..offset), !freed),
            (next.map(|next| end..next), !freed),
            (next.map(|next| before..next), freed),
        ];
        for (gap, exists) in gaps {
            match gap.filter(|gap| !gap.is_empty()) {
                Some(gap) if exists => self.gaps.insert((gap.len(), gap.start)),
                Some(gap) => self.gaps.remove(&(gap.len(), gap.start)),
                None => continue,
            };
        }
    }

    fn end_before(&self, offset: usize) -> usize {
        self.live.range(..offset).next_back().map_or(0, |(start, size)| start + size.next_multiple_of(LINE))
    }

    fn start_after(&self, offset: usize) -> Option<usize> {
        self.live.range(offset + 1..).next().map(|(&start, _)| start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocations_stay_apart_and_all_space_comes_back() {
        let (mut arena, mut random) = (Arena::default(), fastrand::Rng::with_seed(3));
        let mut model: Vec<(usize, usize)> = Vec::new();
        for _ in 0..5000 {
            if model.len() > random.usize(..100) {
                arena.remove(model.swap_remove(random.usize(..model.len())).0);
                continue;
            }
            let (size, alignment) = (random.usize(1..3000), 1 << random.usize(..11));
            let offset = arena.find(size, alignment);
            assert_eq!(offset % alignment.max(LINE), 0);
            assert!(model.iter().all(|&(start, len)| offset + size <= start || start + len <= offset));
            arena.insert(offset, size);
            model.push((offset, size));
            assert!(arena.top() < 200 * 3000, "gaps are not being reused");
        }
        model.iter().for_each(|&(offset, _)| arena.remove(offset));
        assert_eq!((arena.top(), arena.used(), arena.gaps.len()), (0, 0, 0));
    }
}
