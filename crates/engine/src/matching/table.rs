//! A pool of entries with hash indexes over some of them, and a list of others. The entries under one key keep their order.

use std::ops::{Index, IndexMut};

use super::Key;

/// The place of no entry. The first node is never given out.
const NONE: u32 = 0;
const LEAST_BUCKETS: usize = 256;

/// An entry of a [`Table`]. The default fills a free place.
pub(crate) trait Filed: Default {
    /// The most places, and what the job is told past that.
    const LIMIT: (u32, &str) =
        (u32::MAX, "more than 4 billion messages wait for their receives on this rank");

    /// What index 0 files the entry under. Index `n` files it under that key widened to shape `n`.
    fn key(&self) -> Key;
}

pub(crate) struct Table<T, const INDEXES: usize> {
    nodes: Vec<Node<T, INDEXES>>,
    /// The first free node. Each names the next as its `newer` in index 0.
    free: u32,
    /// The newest entry of a list that is in no index. The first node names the oldest as its `newer`.
    last_listed: u32,
    /// Turns a hash into a bucket. There are at least twice as many buckets as nodes.
    shift: u32,
    buckets: Vec<[Bucket; INDEXES]>,
    serial: u64,
    increment: usize,
}

#[repr(C, align(64))]
struct Node<T, const INDEXES: usize> {
    links: [Links; INDEXES],
    value: T,
    serial: u64,
}

/// `newest` means nothing while the bucket is empty.
#[derive(Clone, Copy, Default)]
struct Bucket {
    oldest: u32,
    newest: u32,
}

/// `older` means nothing in the oldest entry of a bucket.
#[derive(Clone, Copy, Default)]
struct Links {
    older: u32,
    newer: u32,
}

impl<T: Filed, const INDEXES: usize> Table<T, INDEXES> {
    pub fn new(initial: usize, increment: usize) -> Self {
        let nodes = vec![Node::vacant(NONE)];
        let mut table = Self {
            nodes,
            free: NONE,
            last_listed: NONE,
            shift: 0,
            buckets: Vec::new(),
            serial: 0,
            increment,
        };
        table.grow(initial);
        table
    }

    /// Takes a place from the pool, and has `fill` turn what its last user left there into a new entry.
    #[inline(always)]
    pub fn allocate(&mut self, fill: impl FnOnce(&mut T)) -> u32 {
        if self.free == NONE {
            self.grow(self.increment);
        }
        let place = self.free;
        self.free = self.linked(place).links[0].newer;
        fill(&mut self.linked(place).value);
        place
    }

    /// Allocates an entry, and files it under `key` in index 0.
    #[inline(always)]
    pub fn push(&mut self, key: Key, fill: impl FnOnce(&mut T)) -> u32 {
        let place = self.allocate(fill);
        self.file_as_newest(place, key);
        place
    }

    /// Allocates an entry at the end of the list.
    #[inline(always)]
    pub fn push_listed(&mut self, fill: impl FnOnce(&mut T)) -> u32 {
        if self.free == NONE {
            self.grow(self.increment);
        }
        let (place, nodes) = (self.free, self.nodes.as_mut_ptr());
        let last = std::mem::replace(&mut self.last_listed, place);
        // SAFETY: as in `linked`. A free place is not the list's last.
        let (last, node) = unsafe { (&mut *nodes.add(last as usize), &mut *nodes.add(place as usize)) };
        self.free = std::mem::replace(&mut node.links[0].newer, NONE);
        last.links[0].newer = place;
        fill(&mut node.value);
        place
    }

    /// Takes the oldest entry off the list, if it `is_wanted`.
    #[inline(always)]
    pub fn pop_listed(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<u32> {
        let place = self.linked(NONE).links[0].newer;
        let node = self.linked(place);
        if place == NONE || !is_wanted(&node.value) {
            return None;
        }
        let next = node.links[0].newer;
        self.linked(NONE).links[0].newer = next;
        if next == NONE {
            self.last_listed = NONE;
        }
        Some(place)
    }

    /// The places in the list, oldest first.
    pub fn listed(&self) -> impl Iterator<Item = u32> {
        self.chain(0, self.nodes[NONE as usize].links[0].newer)
    }

    /// Files an entry under `key` in index 0, with the next [serial](Self::serial).
    #[inline(always)]
    pub fn file_as_newest(&mut self, place: u32, key: Key) {
        self.serial += 1;
        self.nodes[place as usize].serial = self.serial;
        self.append(0, place, key);
    }

    /// Gives back a place that is in no index, and returns what is left in it.
    #[inline(always)]
    pub fn release(&mut self, place: u32) -> &mut T {
        let node = &mut self.nodes[place as usize];
        node.links[0].newer = std::mem::replace(&mut self.free, place);
        &mut node.value
    }

    #[inline(always)]
    pub fn get(&self, place: u32) -> Option<&T> {
        self.nodes.get(place as usize).map(|node| &node.value)
    }

    /// Every entry, free or not, with its place.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        (0..).zip(self.nodes.iter().map(|node| &node.value))
    }

    /// Grows from each entry that is filed to the next.
    #[inline(always)]
    pub fn serial(&self, place: u32) -> u64 {
        self.nodes[place as usize].serial
    }

    /// Files an entry behind all others with its `key`.
    #[inline(always)]
    pub fn file(&mut self, index: usize, place: u32, key: Key) {
        assert!((place as usize) < self.nodes.len());
        self.append(index, place, key);
    }

    /// [`file`](Self::file) for a place that is known to exist.
    #[inline(always)]
    fn append(&mut self, index: usize, place: u32, key: Key) {
        let bucket = self.bucket(index, key);
        let older = std::mem::replace(&mut bucket.newest, place);
        match bucket.oldest {
            NONE => bucket.oldest = place,
            _ => self.linked(older).links[index].newer = place,
        }
        self.linked(place).links[index] = Links { older, newer: NONE };
    }

    /// Takes out of an index an entry that it files under `key`.
    #[inline(always)]
    pub fn unfile(&mut self, index: usize, place: u32, key: Key) {
        let oldest = self.bucket(index, key).oldest;
        if oldest == place {
            self.bucket(index, key).oldest = self.linked(oldest).links[index].newer;
            return;
        }
        let Links { older, newer } = self.nodes[place as usize].links[index];
        let bucket = self.bucket(index, key);
        match newer {
            NONE => bucket.newest = older,
            _ => self.linked(newer).links[index].older = older,
        }
        self.linked(older).links[index].newer = newer;
    }

    /// The oldest entry that an index files under `key`.
    #[inline(always)]
    pub fn find(&mut self, index: usize, key: Key) -> Option<u32> {
        let mut place = self.bucket(index, key).oldest;
        while place != NONE {
            let node = self.linked(place);
            if node.value.key().widen(index) == key {
                return Some(place);
            }
            place = node.links[index].newer;
        }
        None
    }

    /// The places in an index, oldest first.
    pub fn filed_in(&self, index: usize) -> Vec<u32> {
        let mut places: Vec<_> =
            self.buckets.iter().flat_map(|bucket| self.chain(index, bucket[index].oldest)).collect();
        places.sort_unstable_by_key(|&place| self.serial(place));
        places
    }

    /// Files `places`, in their order, in an index that has none of them.
    pub fn file_all(&mut self, index: usize, places: &[u32]) {
        places.iter().for_each(|&place| self.file(index, place, self[place].key().widen(index)));
    }

    fn chain(&self, index: usize, oldest: u32) -> impl Iterator<Item = u32> {
        let next = move |&place: &u32| Some(self.nodes[place as usize].links[index].newer);
        std::iter::successors(Some(oldest), next).take_while(|&place| place != NONE)
    }

    #[inline(always)]
    fn bucket(&mut self, index: usize, key: Key) -> &mut Bucket {
        // SAFETY: `grow` keeps the shift such that every hash names a bucket.
        let buckets = unsafe { self.buckets.get_unchecked_mut((key.hash() >> self.shift) as usize) };
        &mut buckets[index]
    }

    /// The node at a place that came from a link, a bucket or the free list.
    #[inline(always)]
    fn linked(&mut self, place: u32) -> &mut Node<T, INDEXES> {
        // SAFETY: only checked places are ever stored there, and nodes are never removed.
        unsafe { self.nodes.get_unchecked_mut(place as usize) }
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        let (first, end) = (self.nodes.len(), self.nodes.len() + count);
        let end = u32::try_from(end).ok().filter(|&end| end <= T::LIMIT.0).expect(T::LIMIT.1);
        // The new places are handed out in ascending order, which the CPU's prefetcher follows.
        self.nodes.extend(
            (first as u32..end).map(|place| Node::vacant(if place + 1 < end { place + 1 } else { NONE })),
        );
        self.free = if count > 0 { first as u32 } else { NONE };
        let buckets = (2 * self.nodes.len()).next_power_of_two().max(LEAST_BUCKETS);
        if buckets > self.buckets.len() {
            let filed: [_; INDEXES] = std::array::from_fn(|index| self.filed_in(index));
            (self.buckets, self.shift) = (vec![[Bucket::default(); INDEXES]; buckets], 64 - buckets.ilog2());
            filed.iter().enumerate().for_each(|(index, places)| self.file_all(index, places));
        }
    }
}

impl<T: Default, const INDEXES: usize> Node<T, INDEXES> {
    fn vacant(next_free: u32) -> Self {
        Self { links: [Links { older: NONE, newer: next_free }; INDEXES], value: T::default(), serial: 0 }
    }
}

impl<T, const INDEXES: usize> Index<u32> for Table<T, INDEXES> {
    type Output = T;

    #[inline(always)]
    fn index(&self, place: u32) -> &T {
        &self.nodes[place as usize].value
    }
}

impl<T, const INDEXES: usize> IndexMut<u32> for Table<T, INDEXES> {
    #[inline(always)]
    fn index_mut(&mut self, place: u32) -> &mut T {
        &mut self.nodes[place as usize].value
    }
}
