//! Matching in constant expected time, wildcards included (MPI 5.0, section 3.5).
//!
//! Both queues are hash tables of first-in, first-out lists. A receive is filed under its pattern, and an arrival goes
//! to the oldest of at most four heads: one for each *shape*, which says whether source and tag are wildcards. A message
//! is filed under its pattern of each shape that the program has searched for.
//!
//! Most receives are matched in the order of posting. So they wait in a plain list, and are filed only once an arrival
//! has passed them over. Every receive that is filed is older than all in the list.

mod storage;
mod table;
mod unexpected;

pub(crate) use self::storage::charge;
pub(crate) use self::table::Filed;
use self::table::Table;
pub use self::unexpected::MessageId;
pub(crate) use self::unexpected::{Body, Message, Unexpected};
use crate::{ANY_SOURCE, ANY_TAG, Context, Envelope, Pattern};

const SHAPES: usize = 4;
/// The sign bits of an address. Only wildcards are negative.
const SIGNS: u64 = 1 << 63 | 1 << 31;

/// A pattern in the form that is hashed and compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Key {
    context: u64,
    /// The tag above the source, as on the wire.
    address: u64,
}

impl Key {
    #[inline(always)]
    pub fn pattern(self) -> Pattern {
        Pattern {
            context: Context(self.context),
            source: self.address as i32,
            tag: (self.address >> 32) as i32,
        }
    }

    /// Of the envelope in a packet's first two words.
    #[inline(always)]
    pub fn from_words(context: u64, address: u64) -> Self {
        Self { context, address }
    }

    #[inline(always)]
    pub fn words(self) -> (u64, u64) {
        (self.context, self.address)
    }

    #[inline(always)]
    pub fn envelope(self, signature: u32) -> Envelope {
        let Pattern { context, source, tag } = self.pattern();
        Envelope { context, source, tag, signature }
    }

    /// Whether this pattern matches the envelope with the key `other`.
    #[inline(always)]
    pub fn accepts(self, other: Self) -> bool {
        // A negative half of the address becomes all ones.
        let wildcards = ((self.address & SIGNS) >> 31) * u64::from(u32::MAX);
        self.context == other.context && (self.address ^ other.address) & !wildcards == 0
    }

    /// Bit 0 is set for any source, and bit 1 for any tag.
    #[inline(always)]
    fn shape(self) -> usize {
        (self.address >> 31 & 1 | self.address >> 63 << 1) as usize
    }

    #[inline(always)]
    fn is_exact(self) -> bool {
        self.address & SIGNS == 0
    }

    /// The one pattern of `shape` that matches the envelope of which this is the key.
    #[inline(always)]
    fn widen(self, shape: usize) -> Self {
        let Pattern { context, source, tag } = self.pattern();
        let source = if shape & 1 == 0 { source } else { ANY_SOURCE };
        Self::from(&Pattern { context, source, tag: if shape & 2 == 0 { tag } else { ANY_TAG } })
    }

    /// Fibonacci hashing: the high bits are the good ones. The halves of the address are multiplied by the fractions
    /// of the golden ratio and of the root of 2, which spread runs of sources and of tags evenly.
    #[inline(always)]
    fn hash(self) -> u64 {
        (self.address ^ self.context).wrapping_mul(0x9e37_79b9_6a09_e667)
    }
}

impl From<&Pattern> for Key {
    #[inline(always)]
    fn from(&Pattern { context, source, tag }: &Pattern) -> Self {
        Self { context: context.0, address: u64::from(tag as u32) << 32 | u64::from(source as u32) }
    }
}

impl From<&Envelope> for Key {
    #[inline(always)]
    fn from(&Envelope { context, source, tag, .. }: &Envelope) -> Self {
        Self::from(&Pattern { context, source, tag })
    }
}

/// A pool of `R`, some of which are receives that wait for a message.
pub(crate) struct Posted<R> {
    pub pool: Table<R, 1>,
    len: usize,
    /// How many of the receives are filed, and how many of those have each shape.
    filed: usize,
    by_shape: [usize; SHAPES],
}

impl<R: Filed> Posted<R> {
    pub fn new(initial: usize, increment: usize) -> Self {
        Self { pool: Table::new(initial, increment), len: 0, filed: 0, by_shape: [0; _] }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.len
    }

    /// Queues a new entry, to which `fill` gives its key, and returns its place.
    #[inline(always)]
    pub fn push(&mut self, fill: impl FnOnce(&mut R)) -> u32 {
        self.len += 1;
        self.pool.push_listed(fill)
    }

    /// Takes the oldest receive that accepts the envelope with this key out of the queue.
    #[inline(always)]
    pub fn pop_match(&mut self, key: Key) -> Option<u32> {
        if self.len == 0 {
            return None;
        } else if self.filed == 0
            && let Some(place) = self.pool.pop_listed(|oldest| oldest.key() == key)
        {
            self.len -= 1;
            return Some(place);
        }
        std::hint::cold_path();
        self.search(key)
    }

    pub fn remove(&mut self, place: u32) {
        self.file_until(|_| false);
        self.unfile(place);
    }

    /// The queue's places, oldest first. It sorts them.
    pub fn places(&self) -> Vec<u32> {
        let mut places = self.pool.filed_in(0);
        places.extend(self.pool.listed());
        places
    }

    #[inline(never)]
    fn search(&mut self, key: Key) -> Option<u32> {
        let mut oldest = if self.by_shape[0] > 0 { self.pool.find(0, key) } else { None };
        if self.filed > self.by_shape[0] {
            for shape in 1..SHAPES {
                if self.by_shape[shape] > 0
                    && let Some(place) = self.pool.find(0, key.widen(shape))
                    && oldest.is_none_or(|other| self.pool.serial(place) < self.pool.serial(other))
                {
                    oldest = Some(place);
                }
            }
        }
        match oldest {
            Some(place) => self.unfile(place),
            None if self.len > self.filed => return self.file_until(|pattern| pattern.accepts(key)),
            None => {}
        }
        oldest
    }

    /// Files receives from the list up to the first whose pattern `is_wanted`, which leaves the queue.
    #[inline(never)]
    fn file_until(&mut self, is_wanted: impl Fn(Key) -> bool) -> Option<u32> {
        loop {
            let place = self.pool.pop_listed(|_| true)?;
            let pattern = self.pool[place].key();
            if is_wanted(pattern) {
                self.len -= 1;
                return Some(place);
            }
            self.filed += 1;
            self.by_shape[pattern.shape()] += 1;
            self.pool.file_as_newest(place, pattern);
        }
    }

    #[inline(always)]
    fn unfile(&mut self, place: u32) {
        let pattern = self.pool[place].key();
        self.pool.unfile(0, place, pattern);
        self.len -= 1;
        self.filed -= 1;
        self.by_shape[pattern.shape()] -= 1;
    }
}

#[cfg(test)]
mod tests {
    use dunlin_params::settings::engine::Engine as Settings;

    use super::*;
    use crate::wire::Eager;
    use crate::{Peer, RequestId};

    impl Filed for Key {
        fn key(&self) -> Key {
            *self
        }
    }

    fn accepts(Pattern { context, source, tag }: Pattern, envelope: &Envelope) -> bool {
        let accepts = context == envelope.context
            && [ANY_SOURCE, envelope.source].contains(&source)
            && [ANY_TAG, envelope.tag].contains(&tag);
        assert_eq!(Key::from(&Pattern { context, source, tag }).accepts(Key::from(envelope)), accepts);
        accepts
    }

    /// Removes the first entry of a naive queue that `accepts`, and returns its place.
    fn first<P, T>(model: &mut Vec<(P, T)>, accepts: impl Fn(&T) -> bool) -> Option<P> {
        model.iter().position(|(_, entry)| accepts(entry)).map(|index| model.remove(index).0)
    }

    /// Bursts of receives, arrivals and cancellations, long enough to grow the tables.
    #[test]
    fn both_queues_agree_with_a_linear_search() {
        let settings = Settings { free_list_num: 3, free_list_inc: 2, ..Settings::default() };
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) = (Posted::<Key>::new(0, 1), Unexpected::new(&settings));
            let (mut receives, mut messages) = (Vec::<(u32, Key)>::new(), Vec::new());
            let (mut bias, spread) = (0.5, random.i32(1..30));
            for step in 1..1000 {
                if step % 200 == 0 {
                    bias = random.f64();
                }
                let (context, source, tag) =
                    (Context(random.u64(0..2)), random.i32(0..spread), random.i32(0..spread));
                let envelope = Envelope { context, source, tag, signature: 0 };
                if random.u8(0..20) == 0 && !receives.is_empty() {
                    posted.remove(receives.remove(random.usize(..receives.len())).0);
                } else if random.f64() < bias {
                    let key = Key::from(&envelope).widen(random.usize(0..40).saturating_sub(36));
                    let found = unexpected.find(key);
                    assert_eq!(found, first(&mut messages, |message| accepts(key.pattern(), message)));
                    if let Some(message) = found {
                        unexpected.dequeue(message);
                        unexpected.take(message);
                    } else {
                        receives.push((posted.push(|entry| *entry = key), key));
                    }
                } else {
                    let found = posted.pop_match(Key::from(&envelope));
                    assert_eq!(found, first(&mut receives, |receive| accepts(receive.pattern(), &envelope)));
                    let eager = Eager {
                        peer: Peer(0),
                        key: Key::from(&envelope),
                        signature: 0,
                        waiting: RequestId::DONE,
                        data: &[],
                    };
                    match found {
                        Some(place) => _ = posted.pool.release(place),
                        None => messages.push((unexpected.push_eager(eager), envelope)),
                    }
                }
            }
            assert!(posted.places().into_iter().eq(receives.iter().map(|(place, _)| *place)));
            assert!(unexpected.iter().map(|(id, _)| id).eq(messages.iter().map(|(id, _)| *id)));
        }
    }
}
