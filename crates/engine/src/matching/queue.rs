//! A pool of entries, some of which stand in a queue that has hash indexes only while it is long.

use std::ops::{Index, IndexMut};

use crate::Pattern;

/// A search gives up walking, and builds an index, after this many entries.
const WALK: usize = 8;
/// The place of no entry. Its node closes the queue into a circle, so linking needs no branch.
pub(crate) const NONE: u32 = 0;

/// Something that each of a queue's indexes files under one pattern. The default fills a free place.
pub(crate) trait Filed: Default {
    fn pattern(&self, index: usize) -> Pattern;
}

pub(crate) struct Queue<T, const INDEXES: usize> {
    nodes: Vec<Node<T, INDEXES>>,
    /// The first free node. Each names the next as its `newer`.
    free: u32,
    /// A bit for each index that is being kept.
    built: u8,
    /// A bit for each shape of pattern that the indexes may hold.
    shapes: u8,
    /// The length of the queue, while any index is kept.
    filed: usize,
    /// Each bucket lists, oldest first, the entries whose patterns hash to it.
    indexes: [Vec<Links>; INDEXES],
    increment: usize,
}

/// A search reads the links and the start of the value, so those share a cache line.
#[repr(C, align(64))]
struct Node<T, const INDEXES: usize> {
    all: Links,
    filed: [Links; INDEXES],
    value: T,
}

/// A node's neighbours. Those of a list's head are its newest and its oldest entry.
#[derive(Clone, Copy, Default)]
struct Links {
    older: u32,
    newer: u32,
}

/// The outcome of looking through the front of a queue.
pub(crate) enum Walk {
    Found(u32),
    Absent,
    TooLong,
}

impl<T: Filed, const INDEXES: usize> Queue<T, INDEXES> {
    pub fn new(initial: usize, increment: usize) -> Self {
        let indexes = std::array::from_fn(|_| Vec::new());
        let mut queue = Self {
            nodes: vec![Node::vacant(NONE)],
            free: NONE,
            built: 0,
            shapes: 0,
            filed: 0,
            indexes,
            increment,
        };
        queue.add_nodes(initial);
        queue
    }

    /// Takes a place from the pool. It holds whatever its last user left.
    #[inline(always)]
    pub fn allocate(&mut self) -> u32 {
        if self.free == NONE {
            self.add_nodes(self.increment);
        }
        self.allocate_quickly().expect("the pool has just grown")
    }

    /// Like [`allocate`](Self::allocate), unless the pool would have to grow.
    #[inline(always)]
    pub fn allocate_quickly(&mut self) -> Option<u32> {
        let place = Some(self.free).filter(|&free| free != NONE)?;
        self.free = self.node(place).all.newer;
        Some(place)
    }

    /// Gives back a place that is not in the queue.
    #[inline(always)]
    pub fn release(&mut self, place: u32) {
        self.nodes[place as usize].all.newer = self.free;
        self.free = place;
    }

    #[inline(always)]
    pub fn get(&self, place: u32) -> Option<&T> {
        self.nodes.get(place as usize).map(|node| &node.value)
    }

    /// Every entry of the pool, free or not.
    pub fn pool(&self) -> impl Iterator<Item = &T> {
        self.nodes.iter().map(|node| &node.value)
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.oldest() == NONE
    }

    /// The place at the end of the queue.
    #[inline(always)]
    pub fn newest(&mut self) -> u32 {
        self.node(NONE).all.older
    }

    #[inline(always)]
    pub fn is_indexed(&self) -> bool {
        self.built != 0
    }

    /// The queue's entries and their places, oldest first.
    pub fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        let places =
            std::iter::successors(Some(self.oldest()), |&place| Some(self.nodes[place as usize].all.newer));
        places.take_while(|&place| place != NONE).map(|place| (place, &self[place]))
    }

    /// Adds an entry at the end of the queue, and returns its place.
    #[inline(always)]
    pub fn push(&mut self, value: T) -> u32 {
        let place = self.allocate();
        // Entries that left out of order have scattered the free ones.
        let next = std::ptr::from_ref(self.node(self.free)).cast::<u8>();
        (0..size_of::<Node<T, INDEXES>>())
            .step_by(64)
            .for_each(|at| dunlin_sys::prefetch(next.wrapping_add(at)));
        self[place] = value;
        self.link(place);
        place
    }

    /// Puts an allocated place at the end of the queue.
    #[inline(always)]
    pub fn link(&mut self, place: u32) {
        let (newest, is_indexed) = (self.newest(), self.is_indexed());
        self.nodes[place as usize].all = Links { older: newest, newer: NONE };
        self.node(newest).all.newer = place;
        self.node(NONE).all.older = place;
        if is_indexed {
            self.file_everywhere(place);
        }
    }

    /// Takes a place out of the queue. It stays allocated.
    #[inline(always)]
    pub fn unlink(&mut self, place: u32) {
        let Links { older, newer } = self.nodes[place as usize].all;
        self.node(older).all.newer = newer;
        self.node(newer).all.older = older;
        if self.is_indexed() {
            self.unfile(place);
        }
    }

    /// Like [`unlink`](Self::unlink) of the oldest entry, if no index is kept and it `is_wanted`.
    #[inline(always)]
    pub fn unlink_oldest_if(&mut self, is_wanted: impl FnOnce(&T) -> bool) -> Option<&mut T> {
        let place = self.oldest();
        if place == NONE || self.is_indexed() || !is_wanted(&self.node(place).value) {
            return None;
        }
        let newer = self.node(place).all.newer;
        self.node(NONE).all.newer = newer;
        self.node(newer).all.older = NONE;
        Some(&mut self.node(place).value)
    }

    /// Looks for the oldest entry that `accepts`, among the first few.
    #[inline(always)]
    pub fn walk(&mut self, accepts: impl Fn(&T) -> bool) -> Walk {
        let (mut place, mut steps) = (self.oldest(), 1);
        while place != NONE {
            let node = self.node(place);
            if accepts(&node.value) {
                return Walk::Found(place);
            }
            (place, steps) = (node.all.newer, steps + 1);
            if steps > WALK || self.is_indexed() {
                return Walk::TooLong;
            }
        }
        Walk::Absent
    }

    /// Keeps an index from now until the queue is empty. Returns a bit for each shape that it may hold.
    #[inline]
    pub fn keep_index(&mut self, index: usize) -> u8 {
        if self.built & 1 << index == 0 {
            self.built |= 1 << index;
            self.build(index);
        }
        self.shapes
    }

    /// The oldest entry that a kept index files under `pattern`.
    #[inline]
    pub fn look_up(&mut self, index: usize, pattern: &Pattern) -> Option<u32> {
        let mut place = self.bucket(index, pattern).newer;
        while place != NONE && self.node(place).value.pattern(index) != *pattern {
            place = self.node(place).filed[index].newer;
        }
        (place != NONE).then_some(place)
    }

    #[inline(always)]
    fn oldest(&self) -> u32 {
        // SAFETY: there is always a first node.
        unsafe { self.nodes.get_unchecked(NONE as usize) }.all.newer
    }

    /// The node at a place that came from a link.
    #[inline(always)]
    fn node(&mut self, place: u32) -> &mut Node<T, INDEXES> {
        // SAFETY: only checked places are ever stored in links, and nodes are never removed.
        unsafe { self.nodes.get_unchecked_mut(place as usize) }
    }

    #[cold]
    fn add_nodes(&mut self, count: usize) {
        for _ in 0..count {
            self.nodes.push(Node::vacant(self.free));
            self.free = u32::try_from(self.nodes.len() - 1).expect("fewer than 2^32 entries");
        }
    }

    #[inline(always)]
    fn bucket(&mut self, index: usize, pattern: &Pattern) -> &mut Links {
        let buckets = &mut self.indexes[index];
        let mask = buckets.len() - 1;
        &mut buckets[pattern.hash() as usize & mask]
    }

    /// Files the whole queue afresh, in at least twice as many buckets.
    #[inline(never)]
    fn build(&mut self, index: usize) {
        self.filed = self.iter().count();
        // A large table that a long queue left behind is empty, and need not be cleared.
        if self.indexes[index].len() < 2 * self.filed.max(1) {
            self.indexes[index] = vec![Links::default(); (4 * self.filed).next_power_of_two()];
        }
        let mut place = self.oldest();
        while place != NONE {
            self.file(index, place);
            place = self.node(place).all.newer;
        }
    }

    #[inline(never)]
    fn file_everywhere(&mut self, place: u32) {
        self.filed += 1;
        for index in 0..INDEXES {
            match self.built & 1 << index {
                0 => {}
                _ if self.indexes[index].len() < self.filed => self.build(index),
                _ => self.file(index, place),
            }
        }
    }

    #[inline(always)]
    fn file(&mut self, index: usize, place: u32) {
        let pattern = self.node(place).value.pattern(index);
        self.shapes |= 1 << pattern.shape();
        let bucket = self.bucket(index, &pattern);
        let newest = std::mem::replace(&mut bucket.older, place);
        match newest {
            NONE => bucket.newer = place,
            _ => self.node(newest).filed[index].newer = place,
        }
        self.node(place).filed[index] = Links { older: newest, newer: NONE };
    }

    #[inline(never)]
    fn unfile(&mut self, place: u32) {
        let built = self.built;
        for index in (0..INDEXES).filter(|index| built & 1 << index != 0) {
            let (Links { older, newer }, pattern) =
                (self.node(place).filed[index], self.node(place).value.pattern(index));
            match older {
                NONE => self.bucket(index, &pattern).newer = newer,
                _ => self.node(older).filed[index].newer = newer,
            }
            match newer {
                NONE => self.bucket(index, &pattern).older = older,
                _ => self.node(newer).filed[index].older = older,
            }
        }
        self.filed -= 1;
        if self.filed == 0 {
            (self.built, self.shapes) = (0, 0);
        }
    }
}

impl<T: Default, const INDEXES: usize> Node<T, INDEXES> {
    fn vacant(next_free: u32) -> Self {
        Self {
            value: T::default(),
            all: Links { older: NONE, newer: next_free },
            filed: [Links::default(); INDEXES],
        }
    }
}

impl<T, const INDEXES: usize> Index<u32> for Queue<T, INDEXES> {
    type Output = T;

    #[inline(always)]
    fn index(&self, place: u32) -> &T {
        &self.nodes[place as usize].value
    }
}

impl<T, const INDEXES: usize> IndexMut<u32> for Queue<T, INDEXES> {
    #[inline(always)]
    fn index_mut(&mut self, place: u32) -> &mut T {
        &mut self.nodes[place as usize].value
    }
}
