//! Putting one peer's ordered packets back into the order in which they left.

use dunlin_transport::Head;
use hashbrown::HashMap;

use crate::wire;

#[derive(Default)]
#[repr(C)]
pub(crate) struct Sequencer {
    /// The ordered packets that have been handled.
    count: u64,
    /// Those that overtook another, by sequence number.
    early: HashMap<u32, (Head, Box<[u8]>)>,
}

impl Sequencer {
    pub fn count(&self) -> u64 {
        self.count
    }

    /// Whether a packet is the next, no credit rides on it, and no early one waits behind it.
    #[inline(always)]
    pub fn is_next_alone(&self, head: &Head) -> bool {
        head.words[2] as u32 == wire::sequence(self.count) && self.early.is_empty()
    }

    /// Counts a packet if it [is the next](Self::is_next_alone).
    #[inline(always)]
    pub fn admit_alone(&mut self, head: &Head) -> bool {
        let is_next = self.is_next_alone(head);
        if is_next {
            self.count += 1;
        }
        is_next
    }

    /// Counts a packet if it is the next. Otherwise keeps a copy until its turn, and returns false.
    #[inline]
    pub fn admit(&mut self, head: Head, data: &[u8]) -> bool {
        let sequence = wire::sequence(head.words[2]);
        if sequence != wire::sequence(self.count) {
            self.early.insert(sequence, (head, data.into()));
            return false;
        }
        self.count += 1;
        true
    }

    /// Counts and returns the early packet whose turn has come, if there is one.
    #[inline]
    pub fn next_early(&mut self) -> Option<(Head, Box<[u8]>)> {
        if self.early.is_empty() {
            return None;
        }
        self.early.remove(&wire::sequence(self.count)).inspect(|_| self.count += 1)
    }
}
