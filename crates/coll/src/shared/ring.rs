//! The per-rank rings of a collective segment, and the protocol on them.
//!
//! A collective is a series of *steps*, which all ranks count alike. In a step a rank may publish one cell of its own
//! ring, and read the cells that others have published. The writer alone decides where its payload lies, and says so
//! in the cell: ranks that disagree about a length never misread each other's memory. It reuses a cell once the ranks
//! that had to read it have finished that step, which bounds how far a root runs ahead.
//!
//! No method blocks.

use std::cell::{Cell as Local, UnsafeCell};
use std::ptr::NonNull;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::access::{Access, AtomicU64, observe};
use dunlin_sys::LINE;

/// The number of a step, counted from the making of the segment.
pub type Step = u64;

pub const CELLS: usize = 32;
/// A payload up to this long lies in its cell, starting in the cache line of the stamp.
pub const INLINE: usize = 992;
/// Longer payloads take consecutive chunks.
const CHUNK: usize = 8 << 10;
const CHUNKS: usize = 32;
/// Three payloads of this length, and the gap where the chunks wrap, fit in a ring.
pub const MAX_PAYLOAD: usize = CHUNKS / 4 * CHUNK;
/// With more ranks on a node, a payload could not hold a cache line for each.
pub const MAX_RANKS: usize = MAX_PAYLOAD / LINE;

/// A byte for each class of long payloads.
pub type Advice = [AtomicU8; 256];

/// Memory that only its owner writes and that every rank of the team maps. All zeros is an empty ring.
#[repr(C, align(4096))]
pub struct Ring<const N: usize = CELLS> {
    cells: [Cell; N],
    chunks: UnsafeCell<[u8; CHUNKS * CHUNK]>,
    /// The owner has finished all steps before this one.
    done: Apart<AtomicU64>,
    /// One more than the last step in which the owner had no data, and the tag of that collective.
    skipped: Apart<[AtomicU64; 2]>,
    /// One more than the rank that keeps the owner from reusing a cell, or 0.
    held_up_by: Apart<AtomicU64>,
    /// How the owner wants long payloads written.
    pub advice: Apart<Advice>,
    /// One more than the CPU on which the owner last waited, if the node is oversubscribed.
    pub cpu: Apart<AtomicU64>,
    /// A bit for each rank that will not look at this ring again. The one field that others write.
    pub detached: Apart<[AtomicU64; MAX_RANKS / 64]>,
}

#[repr(C, align(1024))]
struct Cell {
    /// One more than the step last published here, above two bits for the [`Place`]. It releases the payload.
    stamp: AtomicU64,
    /// What the owner takes the collective to be.
    tag: AtomicU64,
    /// The payload, or else where that is, how long, and its [note](Rings::note).
    inline: UnsafeCell<[u8; INLINE]>,
    /// One more than the step whose result the owner has since put behind its payload.
    result_stamp: AtomicU64,
}

/// A value that no prefetcher takes along with its neighbours.
#[repr(C, align(1024))]
pub struct Apart<T>(pub T);

/// Where a payload lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Inline,
    /// In the writer's chunks.
    Chunks {
        offset: usize,
        len: usize,
    },
    /// In one of the node's bounce buffers, which passes to the reader.
    Bounce {
        number: usize,
        len: usize,
    },
}

/// Some ranks of a segment. It may include the rank that uses it, which is then passed over.
#[derive(Clone, Copy)]
pub enum Ranks<'a> {
    Run { first: usize, len: usize },
    Listed(&'a [u32]),
}

/// One rank's view of all rings, and its progress through the steps.
pub struct Rings<const N: usize = CELLS> {
    rings: Box<[NonNull<Ring<N>>]>,
    own: NonNull<Ring<N>>,
    rank: usize,
    /// The oldest step that this rank has not finished.
    step: Local<Step>,
    /// One more than the last step in which it published.
    published: Local<Step>,
    /// No rank needs what it published before this step.
    free: Local<Step>,
    /// One more than the last step that it published to all ranks.
    owed_by_all: Local<Step>,
    readers: Box<[Reader]>,
    /// The rank that last held it up, which is asked first.
    laggard: Local<usize>,
    next_chunk: Local<usize>,
    /// One more than the last step that used each chunk.
    chunk_users: [Local<Step>; CHUNKS],
}

/// What a writer knows of another rank.
#[derive(Default)]
struct Reader {
    /// One more than the last step that was published to that rank by name.
    owed: Local<Step>,
    /// Its `done`, when last read.
    seen: Local<Step>,
}

impl<const N: usize> Ring<N> {
    /// Makes the memory an empty ring.
    ///
    /// # Safety
    /// `ring` is valid for writes, and no rank uses it.
    pub unsafe fn clear(ring: *mut Self) {
        let zero = || AtomicU64::new(0);
        // SAFETY: the caller's promise. The flags need no dropping, and payloads are written before they are read.
        unsafe {
            for cell in (0..N).map(|index| &raw mut (*ring).cells[index]) {
                [&raw mut (*cell).stamp, &raw mut (*cell).tag, &raw mut (*cell).result_stamp]
                    .into_iter()
                    .for_each(|flag| flag.write(zero()));
            }
            (&raw mut (*ring).detached.0).write(std::array::from_fn(|_| zero()));
            (&raw mut (*ring).skipped.0).write([zero(), zero()]);
            (&raw mut (*ring).advice).write_bytes(0, 1);
            [&raw mut (*ring).done, &raw mut (*ring).held_up_by]
                .into_iter()
                .chain([&raw mut (*ring).cpu])
                .for_each(|flag| (&raw mut (*flag).0).write(zero()));
        }
    }

    #[inline(always)]
    fn cell(&self, step: Step) -> &Cell {
        &self.cells[step as usize % N]
    }
}

impl Ranks<'_> {
    pub const NONE: Self = Self::Run { first: 0, len: 0 };

    #[inline(always)]
    pub fn below(end: usize) -> Self {
        Self::Run { first: 0, len: end }
    }

    #[inline(always)]
    pub fn only(rank: usize) -> Self {
        Self::Run { first: rank, len: 1 }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        match self {
            Self::Run { len, .. } => len,
            Self::Listed(ranks) => ranks.len(),
        }
    }

    #[inline(always)]
    pub fn get(self, index: usize) -> usize {
        match self {
            Self::Run { first, .. } => first + index,
            Self::Listed(ranks) => ranks[index] as usize,
        }
    }

    #[inline(always)]
    pub fn contains(self, rank: usize) -> bool {
        match self {
            Self::Run { first, len } => (first..first + len).contains(&rank),
            Self::Listed(ranks) => ranks.contains(&(rank as u32)),
        }
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = usize> {
        (0..self.len()).map(move |index| self.get(index))
    }
}

impl<const N: usize> Rings<N> {
    /// # Safety
    /// The rings are empty and outlive the result. Each has one such view, whose `rank` is its place in `rings`.
    pub unsafe fn new(rings: Box<[NonNull<Ring<N>>]>, rank: usize) -> Self {
        Self {
            own: rings[rank],
            readers: rings.iter().map(|_| Reader::default()).collect(),
            rings,
            rank,
            step: Local::new(0),
            published: Local::new(0),
            free: Local::new(0),
            owed_by_all: Local::new(0),
            laggard: Local::new(0),
            next_chunk: Local::new(0),
            chunk_users: Default::default(),
        }
    }

    #[inline(always)]
    pub fn rank(&self) -> usize {
        self.rank
    }

    #[inline(always)]
    pub fn size(&self) -> usize {
        self.rings.len()
    }

    /// The oldest step that this rank has not finished.
    #[inline(always)]
    pub fn step(&self) -> Step {
        self.step.get()
    }

    #[inline(always)]
    pub fn of(&self, rank: usize) -> &Ring<N> {
        // SAFETY: `new` was promised that the ring outlives `self`.
        unsafe { self.rings[rank].as_ref() }
    }

    #[inline(always)]
    pub fn own(&self) -> &Ring<N> {
        // SAFETY: as in `of`.
        unsafe { self.own.as_ref() }
    }

    /// Whether this rank's cell of `step` may be written.
    #[inline(always)]
    pub fn is_vacant(&self, step: Step) -> bool {
        step < self.free.get() + N as Step || self.reclaim(step + 1 - N as Step)
    }

    /// Takes chunks for a payload of `len` bytes in `step`, once no rank needs what was in them.
    pub fn take_chunks(&self, step: Step, len: usize) -> Option<Place> {
        assert!(len <= MAX_PAYLOAD);
        let count = len.div_ceil(CHUNK);
        let first = Some(self.next_chunk.get()).filter(|first| first + count <= CHUNKS).unwrap_or(0);
        let users = &self.chunk_users[first..first + count];
        let needed = users.iter().map(Local::get).max().unwrap_or(0);
        if needed > self.free.get() && !self.reclaim(needed) {
            return None;
        }
        users.iter().for_each(|user| user.set(step + 1));
        self.next_chunk.set(first + count);
        Some(Place::Chunks { offset: first * CHUNK, len })
    }

    /// The memory of `ring` at `place`, which is not a bounce buffer.
    #[inline(always)]
    pub fn address(&self, ring: &Ring<N>, step: Step, place: Place) -> *mut u8 {
        match place {
            Place::Chunks { offset, .. } => ring.chunks.get().cast::<u8>().wrapping_add(offset),
            Place::Inline | Place::Bounce { .. } => ring.cell(step).inline.get().cast(),
        }
    }

    /// Where the cell of `step` in `ring` has the writer's note on a payload that lies outside it.
    pub fn note(&self, ring: &Ring<N>, step: Step) -> *mut u8 {
        ring.cell(step).inline.get().cast::<[usize; 2]>().wrapping_add(1).cast()
    }

    /// Lets `readers` read the payload at `place`.
    ///
    /// # Safety
    /// The cell [is vacant](Self::is_vacant).
    #[inline(always)]
    pub unsafe fn publish(&self, step: Step, place: Place, tag: u64, readers: Ranks<'_>) {
        let cell = self.own().cell(step);
        let describe = |bits, words: [usize; 2]| {
            observe(Access::Write, cell.inline.get(), size_of_val(&words));
            // SAFETY: no rank reads a vacant cell, and its bytes are aligned.
            unsafe { cell.inline.get().cast::<[usize; 2]>().write(words) };
            bits
        };
        let bits = match place {
            Place::Inline => 0,
            Place::Chunks { offset, len } => describe(1, [offset, len]),
            Place::Bounce { number, len } => describe(2, [number, len]),
        };
        observe(Access::Release, &cell.stamp, 1);
        cell.tag.store(tag, Relaxed);
        cell.stamp.store((step + 1) << 2 | bits, Release);
        self.published.set(step + 1);
        match readers.len() == self.size() {
            true => self.keep_for_all(step),
            false => readers.iter().for_each(|rank| self.readers[rank].owed.set(step + 1)),
        }
    }

    /// Keeps what it has published in `step` until every rank has finished that, and not just the readers.
    #[inline(always)]
    pub fn keep_for_all(&self, step: Step) {
        self.owed_by_all.set(step + 1);
    }

    /// Whether this rank has published in `step` or a later one.
    #[inline(always)]
    pub fn has_published(&self, step: Step) -> bool {
        self.published.get() > step
    }

    /// Tells any reader that this rank publishes nothing in `step`. That takes no cell, so it never has to wait.
    #[inline]
    pub fn skip(&self, step: Step, tag: u64) {
        let [skipped, skipped_tag] = &self.own().skipped.0;
        skipped_tag.store(tag, Relaxed);
        skipped.store(step + 1, Release);
    }

    /// The tag of `rank` in `step`, once it has published.
    #[inline(always)]
    pub fn arrival(&self, rank: usize, step: Step) -> Option<u64> {
        let cell = self.of(rank).cell(step);
        // Acquires the payload that `publish` released.
        (cell.stamp.load(Acquire) >> 2 == step + 1).then(|| {
            observe(Access::Acquire, &cell.stamp, 1);
            cell.tag.load(Relaxed)
        })
    }

    /// The tag of the last collective that `rank` has [skipped](Self::skip), if it has passed `step` in silence.
    #[inline(always)]
    pub fn absence(&self, rank: usize, step: Step) -> Option<u64> {
        let [skipped, tag] = &self.of(rank).skipped.0;
        // Acquires the stamps of the steps before the one that `skip` released.
        (skipped.load(Acquire) > step && self.arrival(rank, step).is_none()).then(|| tag.load(Relaxed))
    }

    /// Where `rank` has put its payload.
    ///
    /// # Safety
    /// It has [arrived](Self::arrival) in `step` with this rank among its readers, and `step` is not finished.
    #[inline(always)]
    pub unsafe fn place(&self, rank: usize, step: Step) -> Place {
        let cell = self.of(rank).cell(step);
        let bits = cell.stamp.load(Relaxed) & 3;
        if bits == 0 {
            return Place::Inline;
        }
        observe(Access::Read, cell.inline.get(), size_of::<[usize; 2]>());
        // SAFETY: `publish` wrote the words, and they stay until this rank has finished the step.
        let [at, len] = unsafe { cell.inline.get().cast::<[usize; 2]>().read() };
        if bits == 1 { Place::Chunks { offset: at, len } } else { Place::Bounce { number: at, len } }
    }

    /// Says that this rank has added a result to its payload of `step`.
    pub fn publish_result(&self, step: Step) {
        self.own().cell(step).result_stamp.store(step + 1, Release);
    }

    pub fn has_result(&self, rank: usize, step: Step) -> bool {
        // Acquires the result that `publish_result` released.
        self.of(rank).cell(step).result_stamp.load(Acquire) == step + 1
    }

    /// Tells the others that this rank has read all it needs up to the end of `step`.
    #[inline(always)]
    pub fn finish(&self, step: Step) {
        self.step.set(step + 1);
        observe(Access::Finish(step), &self.own().done, 1);
        self.own().done.0.store(step + 1, Release);
    }

    /// Gives up the current collective, and any later step in which this rank has published ahead.
    pub fn abandon(&self) {
        self.finish(self.step().max(self.published.get().saturating_sub(1)));
    }

    /// Records that every rank is known to have finished all steps before `step`, which saves asking them.
    #[inline(always)]
    pub fn mark_all_reached(&self, step: Step) {
        self.free.set(step.max(self.free.get()));
    }

    /// Whether `rank` waits for this one to finish steps.
    pub fn holds_up(&self, rank: usize) -> bool {
        self.of(rank).held_up_by.0.load(Relaxed) == self.rank as u64 + 1
    }

    /// Begins to take the cell of `step` back from its readers, as far as a payload of `len` bytes would fill it.
    /// Publishing then finds the lines at hand, which saves one of the two trips that a flag takes.
    #[inline(always)]
    pub fn prefetch_own(&self, step: Step, len: usize) {
        let cell = std::ptr::from_ref(self.own().cell(step)).cast::<u8>();
        let end = std::mem::offset_of!(Cell, inline) + if len <= INLINE { len } else { 0 };
        let mut at = 0;
        while at < end {
            dunlin_sys::prefetch_for_write(cell.wrapping_add(at));
            at += LINE;
        }
    }

    #[inline(always)]
    pub fn prefetch_stamp(&self, rank: usize, step: Step) {
        dunlin_sys::prefetch(std::ptr::from_ref(self.of(rank).cell(step)).cast());
    }

    /// Asks for the line after the stamp of `rank`, if `len` bytes inline reach it, so that both travel together.
    #[inline(always)]
    pub fn prefetch_payload(&self, rank: usize, step: Step, len: usize) {
        if (LINE - std::mem::offset_of!(Cell, inline) + 1..=INLINE).contains(&len) {
            dunlin_sys::prefetch(
                std::ptr::from_ref(self.of(rank).cell(step)).cast::<u8>().wrapping_add(LINE),
            );
        }
    }

    /// Whether all that was published before step `needed` has been read. It asks only ranks that had something to
    /// read, and while one of them lags, only that one.
    #[inline(never)]
    fn reclaim(&self, needed: Step) -> bool {
        debug_assert!(needed <= self.step(), "a rank's unfinished steps fit in its ring");
        let (laggard, mut free) = (self.laggard.get(), self.step());
        let tell = |held_up_by: u64| {
            if self.own().held_up_by.0.load(Relaxed) != held_up_by {
                self.own().held_up_by.0.store(held_up_by, Relaxed);
            }
        };
        for rank in (laggard..self.size()).chain(0..laggard).filter(|&rank| rank != self.rank) {
            let Reader { owed, seen } = &self.readers[rank];
            let owed = owed.get().max(self.owed_by_all.get());
            if seen.get() >= owed || self.free.get() >= owed {
                continue;
            }
            // Acquires the reads that `finish` released.
            seen.set(self.of(rank).done.0.load(Acquire));
            if seen.get() < owed.min(needed) {
                self.laggard.set(rank);
                tell(rank as u64 + 1);
                return false;
            }
            observe(Access::Reclaim(owed.min(needed) - 1), &self.of(rank).done, 1);
            if seen.get() < owed {
                free = free.min(seen.get());
            }
        }
        tell(0);
        self.free.set(free);
        true
    }
}
