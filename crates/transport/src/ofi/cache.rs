//! Registrations of the user's memory, and which of them may outlast their use.
//!
//! A registration of memory that has since been unmapped leads to the old pages. Learning of that takes
//! hooks in libc, so only memory that is declared cacheable is cached, unless the user vouches for all of it.

use std::collections::BTreeMap;

use slab::Slab;

use crate::Region;

/// How many registrations that are not in use are kept, at most: NICs have room for only so many.
const MAX_IDLE: usize = 1024;

/// A cache of `R`, a registration on every rail.
pub(super) struct Cache<R> {
    entries: Slab<Entry<R>>,
    /// The entries that may be used again, by access and start.
    index: BTreeMap<(u64, usize), usize>,
    /// Those of them that are not in use, by when they last were.
    idle: BTreeMap<u64, usize>,
    idle_bytes: usize,
    clock: u64,
    /// How often each range (start, end) was declared cacheable.
    cacheable: BTreeMap<(usize, usize), usize>,
    leave_pinned: bool,
    budget: usize,
}

pub(super) struct Entry<R> {
    pub registrations: R,
    pub start: usize,
    end: usize,
    access: u64,
    users: usize,
    released_at: u64,
}

impl<R> Cache<R> {
    pub fn new(leave_pinned: bool, budget: usize) -> Self {
        let (index, idle, cacheable) = Default::default();
        Self { entries: Slab::new(), index, idle, idle_bytes: 0, clock: 0, cacheable, leave_pinned, budget }
    }

    /// Finds or makes an entry that covers `memory`.
    pub fn acquire<E>(
        &mut self,
        memory: Region,
        access: u64,
        mut register: impl FnMut() -> Result<R, E>,
    ) -> Result<usize, E> {
        let (start, end) = bounds(memory);
        let nearest = self.index.range((access, 0)..=(access, start)).next_back();
        if let Some((_, &id)) = nearest.filter(|&(_, &id)| self.entries[id].end >= end) {
            self.take_from_idle(id);
            self.entries[id].users += 1;
            return Ok(id);
        }
        let registrations = match register() {
            // What is cached may be what uses up the NIC's or the kernel's allowance.
            Err(_) if !self.idle.is_empty() => {
                self.trim(0, 0);
                register()?
            }
            other => other?,
        };
        let id = self.entries.insert(Entry { registrations, start, end, access, users: 1, released_at: 0 });
        let nearest = self.cacheable.range(..=(start, usize::MAX)).next_back();
        if self.leave_pinned || nearest.is_some_and(|(&(_, lasts_to), _)| lasts_to >= end) {
            self.forget((access, start));
            self.index.insert((access, start), id);
        }
        Ok(id)
    }

    pub fn get(&self, id: usize) -> &Entry<R> {
        &self.entries[id]
    }

    pub fn release(&mut self, id: usize) {
        let entry = &mut self.entries[id];
        entry.users -= 1;
        if entry.users > 0 {
            return;
        }
        if self.index.get(&(entry.access, entry.start)) != Some(&id) {
            return drop(self.entries.remove(id));
        }
        self.clock += 1;
        entry.released_at = self.clock;
        self.idle_bytes += entry.end - entry.start;
        self.idle.insert(self.clock, id);
        self.trim(MAX_IDLE, self.budget);
    }

    /// Whether any entry is in use.
    pub fn is_busy(&self) -> bool {
        self.entries.len() > self.idle.len()
    }

    /// Notes that `memory` stays mapped until [`Self::end_cacheable`].
    pub fn begin_cacheable(&mut self, memory: Region) {
        *self.cacheable.entry(bounds(memory)).or_default() += 1;
    }

    pub fn end_cacheable(&mut self, memory: Region) {
        let (start, end) = bounds(memory);
        match self.cacheable.get_mut(&(start, end)) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.cacheable.remove(&(start, end))),
        }
        let overlapping = self
            .index
            .iter()
            .filter(|&(_, &id)| self.entries[id].start < end && start < self.entries[id].end);
        overlapping
            .map(|(&place, _)| place)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|place| self.forget(place));
    }

    /// Closes every registration.
    pub fn clear(&mut self) {
        *self = Self {
            cacheable: std::mem::take(&mut self.cacheable),
            ..Self::new(self.leave_pinned, self.budget)
        };
    }

    fn trim(&mut self, count: usize, bytes: usize) {
        while let Some((_, &oldest)) =
            self.idle.first_key_value().filter(|_| self.idle.len() > count || self.idle_bytes > bytes)
        {
            self.forget((self.entries[oldest].access, self.entries[oldest].start));
        }
    }

    /// Keeps an entry from being used again.
    fn forget(&mut self, place: (u64, usize)) {
        if let Some(id) = self.index.remove(&place)
            && self.take_from_idle(id)
        {
            self.entries.remove(id);
        }
    }

    fn take_from_idle(&mut self, id: usize) -> bool {
        let Entry { start, end, users: 0, released_at, .. } = self.entries[id] else { return false };
        self.idle.remove(&released_at);
        self.idle_bytes -= end - start;
        true
    }
}

fn bounds(memory: Region) -> (usize, usize) {
    (memory.base.addr(), memory.base.addr() + memory.len)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn region(start: usize, len: usize) -> Region {
        Region { base: std::ptr::without_provenance_mut(start), len }
    }

    /// Uses the memory once, and tells whether that took a registration.
    fn misses(cache: &mut Cache<()>, memory: Region, access: u64) -> bool {
        let mut missed = false;
        let id = cache.acquire(memory, access, || {
            missed = true;
            Ok::<_, ()>(())
        });
        cache.release(id.unwrap());
        missed
    }

    #[test]
    fn only_cacheable_memory_is_cached_and_only_while_it_lasts() {
        let mut cache = Cache::new(false, usize::MAX);
        cache.begin_cacheable(region(1000, 1000));
        for outside in [region(500, 100), region(1900, 200)] {
            assert!(misses(&mut cache, outside, 1) && misses(&mut cache, outside, 1));
        }
        assert!(misses(&mut cache, region(1100, 500), 1) && !misses(&mut cache, region(1200, 400), 1));
        assert!(misses(&mut cache, region(1200, 400), 2) && misses(&mut cache, region(1200, 401), 1));

        let held = cache.acquire(region(1100, 10), 1, || Err(())).unwrap();
        cache.end_cacheable(region(1000, 1000));
        assert!(misses(&mut cache, region(1100, 10), 1));
        cache.release(held);
        assert!(cache.entries.is_empty());
    }

    #[test]
    fn the_oldest_go_when_over_budget_and_all_when_registering_fails() {
        let mut cache = Cache::new(true, 250);
        let [a, b, c] = [0, 1000, 2000].map(|start| region(start, 100));
        assert_eq!(
            [a, b, a, c, a, b].map(|memory| misses(&mut cache, memory, 1)),
            [true, true, false, true, false, true]
        );
        cache.acquire(c, 1, || Err(())).unwrap_err();
        assert!(cache.entries.is_empty() && !cache.is_busy());
    }
}
