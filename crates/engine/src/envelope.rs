//! What messages are matched by, and what a finished one reports.

use crate::Peer;

/// In a [`Pattern`], matches every source.
pub const ANY_SOURCE: i32 = -1;
/// In a [`Pattern`], matches every tag. No message has a negative tag.
pub const ANY_TAG: i32 = -2;

/// Keeps one communicator's messages from another's. None is ever reused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Context(pub u64);

/// The kinds of traffic on a communicator, which never match each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subcontext {
    /// The program's messages. This is the communicator's context itself.
    User,
    Collective,
    /// Collectives over both groups of an intercommunicator as if they were one.
    BothGroups,
    /// The library's own messages between two members.
    Private,
}

impl Context {
    pub(crate) const SUB_BITS: u32 = 2;
    const ALLOCATED: u64 = 1 << 63;
    /// For the runtime's own messages.
    pub const RUNTIME: Self = Self::predefined(u32::MAX).sub(Subcontext::Collective);

    /// A context that all ranks know without being told.
    pub const fn predefined(number: u32) -> Self {
        Self((number as u64) << Self::SUB_BITS)
    }

    pub(crate) fn allocated(serial: u64) -> Self {
        Self(Self::ALLOCATED | serial << Self::SUB_BITS)
    }

    /// A hash of this context and `words`: the same in every process that passes the same.
    pub fn derive(self, words: impl IntoIterator<Item = u64>) -> Self {
        Self(words.into_iter().fold(mix(self.0), |hash, word| mix(hash ^ word))).sub(Subcontext::User)
    }

    /// One of the four contexts that come with this one.
    #[inline]
    pub const fn sub(self, which: Subcontext) -> Self {
        Self(self.0 >> Self::SUB_BITS << Self::SUB_BITS | which as u64)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub context: Context,
    /// The sender's rank in the communicator.
    pub source: i32,
    pub tag: i32,
    /// Reaches the receiver's [`Status`] at no cost, and plays no part in matching. Collectives compare it.
    pub signature: u32,
}

/// The envelopes that a receive accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    pub context: Context,
    pub source: i32,
    pub tag: i32,
}

/// When a send ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Once its buffer is free.
    Standard,
    /// Once a receive has matched it too.
    Synchronous,
}

/// How a request ended, or what a probe found. That of a send has only its outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    pub signature: u32,
    pub outcome: Outcome,
    /// The bytes stored.
    pub len: usize,
    /// The bytes sent; more than `len` if the message was truncated.
    pub sent: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Completed,
    Cancelled,
    /// This process failed before the message had moved.
    Failed(Peer),
    /// The subcontext was closed before the message was matched.
    Revoked,
    /// This process has failed, and may be the one that a wildcard receive waits for. The receive stays posted.
    FailurePending(Peer),
}

impl Status {
    pub const EMPTY: Self =
        Self { source: ANY_SOURCE, tag: ANY_TAG, signature: 0, outcome: Outcome::Completed, len: 0, sent: 0 };

    /// Of a message of `sent` bytes received into `room` bytes.
    #[inline(always)]
    pub(crate) fn of(envelope: &Envelope, sent: usize, room: usize) -> Self {
        let Envelope { source, tag, signature, .. } = *envelope;
        Self { source, tag, signature, outcome: Outcome::Completed, len: sent.min(room), sent }
    }
}

/// SplitMix64's step: a bijection in which each bit of the input affects every bit of the output.
fn mix(word: u64) -> u64 {
    let word = word.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let word = (word ^ (word >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ (word >> 31)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn a_family_tree_has_no_context_twice() {
        let (mut seen, mut parent) = (HashSet::new(), Context(0));
        for _generation in 0..100 {
            for (serial, color) in (0..30).flat_map(|serial| (0..30).map(move |color| (serial, color))) {
                assert!(seen.insert(parent.derive([serial, color])));
            }
            parent = parent.derive([0, 0]);
        }
    }
}
