//! The unused ranges of the heap's file. One list serves the node, so that neighbouring ranges join whichever ranks
//! freed them, and the file stays within `ulimit -f`.

use bytemuck::{Pod, Zeroable};

use super::Extent;

const CAPACITY: usize = 4095;

/// The gaps below the top of the heap, by rising offset. No two touch, and none touches the top. All zeros is an
/// empty list.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Gaps {
    len: usize,
    gaps: [Extent; CAPACITY],
}

impl Gaps {
    /// Takes `len` bytes from the lowest gap that holds them, or else raises `top`. Returns their offset.
    pub fn take(&mut self, len: u64, top: &mut u64) -> u64 {
        let Some(index) = self.gaps[..self.len].iter().position(|gap| gap.len >= len) else {
            *top += len;
            return *top - len;
        };
        let gap = self.remove(index);
        if gap.len > len {
            self.insert(Extent { offset: gap.offset + len, len: gap.len - len });
        }
        gap.offset
    }

    /// Takes back a range, and lowers `top` if the range ends there.
    pub fn give_back(&mut self, mut freed: Extent, top: &mut u64) {
        let next = self.index_of(freed);
        if next < self.len && self.gaps[next].offset == freed.end() {
            freed.len += self.remove(next).len;
        }
        if next > 0 && self.gaps[next - 1].end() == freed.offset {
            let before = self.remove(next - 1);
            freed = Extent { offset: before.offset, len: before.len + freed.len };
        }
        if freed.end() == *top { *top = freed.offset } else { self.insert(freed) }
    }

    fn index_of(&self, range: Extent) -> usize {
        self.gaps[..self.len].partition_point(|gap| gap.offset < range.offset)
    }

    /// A full list forgets its smallest gap, which loses offsets but no memory.
    fn insert(&mut self, gap: Extent) {
        if self.len == CAPACITY {
            self.remove((0..CAPACITY).min_by_key(|&index| self.gaps[index].len).unwrap_or(0));
        }
        let index = self.index_of(gap);
        self.gaps.copy_within(index..self.len, index + 1);
        self.gaps[index] = gap;
        self.len += 1;
    }

    fn remove(&mut self, index: usize) -> Extent {
        let gap = self.gaps[index];
        self.gaps.copy_within(index + 1..self.len, index);
        self.len -= 1;
        gap
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_stay_apart_and_all_space_comes_back() {
        let (mut gaps, mut top, mut random) = (Gaps::zeroed(), 0, fastrand::Rng::with_seed(5));
        let mut live: Vec<Extent> = Vec::new();
        for _ in 0..5000 {
            if live.len() > random.usize(..60) {
                gaps.give_back(live.swap_remove(random.usize(..live.len())), &mut top);
                continue;
            }
            let len = random.u64(1..1000);
            let new = Extent { offset: gaps.take(len, &mut top), len };
            assert!(live.iter().all(|old| old.end() <= new.offset || new.end() <= old.offset));
            assert!(new.end() <= top && top < 60 * 1000);
            live.push(new);
        }
        live.into_iter().for_each(|range| gaps.give_back(range, &mut top));
        assert_eq!((top, gaps.len), (0, 0));
    }

    #[test]
    fn a_full_list_keeps_its_largest_gaps() {
        let (mut gaps, mut top) = (Gaps::zeroed(), u64::MAX);
        gaps.give_back(Extent { offset: 0, len: 9 }, &mut top);
        (1..=CAPACITY as u64).for_each(|n| gaps.give_back(Extent { offset: 10 * n, len: 1 }, &mut top));
        assert_eq!((gaps.len, gaps.take(9, &mut top)), (CAPACITY, 0));
    }
}
