//! The addresses that are attached to a dynamic segment.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Error, Result};

#[derive(Default)]
pub(crate) struct Attached {
    /// The end of each range by its start. No two overlap.
    disjoint: BTreeMap<usize, usize>,
    /// Those that overlapped another when they were attached. The standard forbids that, so they are few.
    overlapping: Vec<Range<usize>>,
}

impl Attached {
    /// Adds a range, or returns one that it overlaps.
    pub fn insert(&mut self, Range { start, end }: Range<usize>) -> Result<(), Range<usize>> {
        match self.disjoint.range(..end.max(start + 1)).next_back() {
            // An empty range holds no byte, so another may take its place.
            Some((&other, &other_end)) if other_end > start && end > start => return Err(other..other_end),
            Some((_, &other_end)) if other_end > start => {}
            _ => _ = self.disjoint.insert(start, end),
        }
        Ok(())
    }

    pub fn insert_overlapping(&mut self, range: Range<usize>) {
        self.overlapping.push(range);
    }

    /// Removes the newest range with this start, and tells whether there was one.
    pub fn remove(&mut self, start: usize) -> bool {
        let newest = self.overlapping.iter().rposition(|range| range.start == start);
        newest.map(|index| self.overlapping.remove(index)).is_some() || self.disjoint.remove(&start).is_some()
    }

    /// An access may run from one attached range into the next, if they abut.
    pub fn check(&self, Range { start, end }: Range<i128>) -> Result<()> {
        let mut covered = start;
        while covered < end {
            let address = covered as usize;
            let below = self.disjoint.range(..=address).next_back().map(|(&start, &end)| start..end);
            match below.iter().chain(&self.overlapping).find(|range| covered >= 0 && range.contains(&address))
            {
                Some(range) => covered = range.end as i128,
                None => return Err(self.outside(start..end, below)),
            }
        }
        Ok(())
    }

    #[cold]
    fn outside(&self, access: Range<i128>, below: Option<Range<usize>>) -> Error {
        let nearest = below.or_else(|| self.disjoint.first_key_value().map(|(&start, &end)| start..end));
        let nearest = nearest.map_or("it has none".into(), |range| format!("the nearest is {range:#x?}"));
        Error::new(format!(
            "the access to addresses {access:#x?} is outside the target's attached memory; {nearest}"
        ))
    }
}
