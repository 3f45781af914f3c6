//! Matching in constant expected time, wildcards included (MPI 5.0, section 3.5).
//!
//! A receive is filed under its pattern, and a message under each of the four patterns that match it. Both
//! queues are searched from the front first, which ends at once when messages come in the order of their
//! receives.

mod queue;

pub(crate) use self::queue::Filed;
use self::queue::{Queue, Walk};
use crate::{Context, Envelope, Pattern};

/// Receives that wait for a message, each filed under its own pattern.
pub(crate) type Posted<R> = Queue<R, 1>;

/// Messages that wait for a receive. Index `n` files each under its pattern of shape `n`.
pub(crate) type Unexpected<M> = Queue<M, { Pattern::SHAPES }>;

pub(crate) trait Receive: Filed {
    /// Grows from each receive to the next.
    fn order(&self) -> u64;
}

impl<R: Receive> Posted<R> {
    /// The place of the oldest receive that accepts `envelope`.
    #[inline(always)]
    pub fn find_receive(&mut self, envelope: &Envelope) -> Option<u32> {
        match self.walk(|receive| receive.pattern(0).matches(envelope)) {
            Walk::Found(place) => Some(place),
            Walk::Absent => None,
            Walk::TooLong => self.oldest_of_heads(envelope.context, envelope.source, envelope.tag),
        }
    }

    #[inline(never)]
    fn oldest_of_heads(&mut self, context: Context, source: i32, tag: i32) -> Option<u32> {
        let (envelope, shapes) = (Envelope { context, source, tag, signature: 0 }, self.keep_index(0));
        if shapes.is_power_of_two() {
            return self.look_up(0, &Pattern::of(&envelope, shapes.ilog2() as usize));
        }
        let heads = (0..Pattern::SHAPES).filter(|shape| shapes & 1 << shape != 0).filter_map(|shape| {
            let place = self.look_up(0, &Pattern::of(&envelope, shape))?;
            Some((self[place].order(), place))
        });
        heads.min().map(|(_, place)| place)
    }
}

impl<M: Filed> Unexpected<M> {
    /// The place of the oldest message that `pattern` accepts.
    #[inline(always)]
    pub fn find(&mut self, pattern: &Pattern) -> Option<u32> {
        if self.is_empty() { None } else { self.search(pattern.context, pattern.source, pattern.tag) }
    }

    /// Takes the pattern apart, so that it is passed in registers.
    #[inline(never)]
    fn search(&mut self, context: Context, source: i32, tag: i32) -> Option<u32> {
        let pattern = Pattern { context, source, tag };
        let shape = pattern.shape();
        match self.walk(|message| message.pattern(shape) == pattern) {
            Walk::Found(place) => Some(place),
            Walk::Absent => None,
            Walk::TooLong => {
                self.keep_index(shape);
                self.look_up(shape, &pattern)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As a receive, an envelope holds its pattern, and its order as the signature.
    impl Filed for Envelope {
        fn pattern(&self, shape: usize) -> Pattern {
            Pattern::of(self, shape)
        }
    }

    impl Receive for Envelope {
        fn order(&self) -> u64 {
            self.signature.into()
        }
    }

    /// A queue, and the list that stands for it in the model.
    struct Both<const N: usize>(Queue<Envelope, N>, Vec<(u32, Envelope)>);

    impl<const N: usize> Both<N> {
        fn push(&mut self, envelope: Envelope) {
            self.1.push((self.0.push(envelope), envelope));
        }

        /// Checks that `found` is the first that `accepts`, and removes it.
        fn take(&mut self, found: Option<u32>, accepts: impl Fn(&Envelope) -> bool) -> bool {
            let expected = self.1.iter().position(|(_, envelope)| accepts(envelope));
            assert_eq!(found, expected.map(|index| self.1.remove(index).0));
            found.inspect(|&place| self.0.unlink(place)).inspect(|&place| self.0.release(place)).is_some()
        }
    }

    /// Bursts of receives, arrivals and cancellations, long enough to build, grow and drop the indexes.
    #[test]
    fn both_queues_agree_with_a_linear_search() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut posted, mut unexpected) =
                (Both(Posted::new(0, 1), vec![]), Both(Unexpected::new(3, 2), vec![]));
            let (mut bias, spread) = (0.5, random.i32(1..8));
            for signature in 1..1000 {
                if signature % 100 == 0 {
                    bias = random.f64();
                }
                let (context, source, tag) =
                    (Context(random.u64(0..2)), random.i32(0..spread), random.i32(0..spread));
                let envelope = Envelope { context, source, tag, signature };
                if let (0, Some(&(place, cancelled))) = (random.u8(0..20), random.choice(&posted.1)) {
                    posted.take(Some(place), |receive| *receive == cancelled);
                } else if random.f64() < bias {
                    let pattern = Pattern::of(&envelope, random.usize(0..8).saturating_sub(4));
                    let found = unexpected.0.find(&pattern);
                    if !unexpected.take(found, |message| pattern.matches(message)) {
                        posted.push(Envelope { source: pattern.source, tag: pattern.tag, ..envelope });
                    }
                } else {
                    let found = posted.0.find_receive(&envelope);
                    if !posted.take(found, |receive| receive.pattern(0).matches(&envelope)) {
                        unexpected.push(envelope);
                    }
                }
            }
            assert!(posted.0.iter().map(|(place, _)| place).eq(posted.1.iter().map(|(place, _)| *place)));
        }
    }
}
