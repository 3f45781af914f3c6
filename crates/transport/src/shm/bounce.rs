//! Buffers that change hands with the data in them.
//!
//! A CPU that has read a line which another wrote now holds that line, and writes it without asking anybody.
//! So the reader of a long payload keeps the buffer that it came in, a *bounce buffer*, for its own next payload. Where
//! data flows both ways, each line then crosses between caches once, and not twice as a ring's does.
//!
//! They are never waited for: a rank that has none writes to the ring.

use std::ptr::NonNull;
use std::sync::Arc;

use super::Node;

/// The capacity of a buffer, which no payload exceeds.
pub const SIZE: usize = 32 << 10;
/// A shorter payload is quicker in the ring, where its reader can fetch it together with the slot.
pub const WORTHWHILE: usize = 384;

/// [`SIZE`] bytes of the node's memory, which belong to whoever has this value.
#[derive(Debug)]
pub struct BounceBuffer(pub(super) NonNull<u8>);

impl BounceBuffer {
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_ptr()
    }
}

/// The buffers that one rank holds.
pub struct BouncePool {
    node: Arc<Node>,
    /// Each with the number of bytes that this rank read from it; the most recent last.
    warm: Vec<(BounceBuffer, usize)>,
    /// That of the last long packet, whose payload may still be in use.
    in_hand: Option<(BounceBuffer, usize)>,
    /// How many bytes this rank may write to buffers that are not warm. It earns them by reading long payloads that came
    /// without one, so a rank that only sends never uses any.
    allowance: usize,
    /// A bit for each of this rank's own buffers that has memory behind it.
    reserved: u64,
}

impl BouncePool {
    pub(super) fn new(node: Arc<Node>) -> Self {
        Self { node, warm: Vec::new(), in_hand: None, allowance: 0, reserved: 0 }
    }

    /// Whether [`take`](Self::take) is sure to give no buffer, as it is for a rank that only sends.
    #[inline(always)]
    pub(super) fn is_empty(&self) -> bool {
        self.warm.is_empty() && self.allowance < WORTHWHILE
    }

    /// A buffer for a payload of `len` bytes, if that is likely to pay.
    #[inline]
    pub fn take(&mut self, len: usize) -> Option<BounceBuffer> {
        let newest =
            |longest: usize| self.warm.iter().rposition(|(_, read)| (len - len / 4..longest).contains(read));
        if let Some(index) = newest(2 * len).or_else(|| newest(usize::MAX)) {
            return Some(self.warm.remove(index).0);
        }
        self.allowance = self.allowance.checked_sub(len)?;
        let oldest = |warm: &mut Vec<(BounceBuffer, _)>, kept| (warm.len() > kept).then(|| warm.remove(0).0);
        oldest(&mut self.warm, self.node.bounce_buffers / 2)
            .or_else(|| self.node.draw_bounce_buffer(&mut self.reserved))
            .or_else(|| oldest(&mut self.warm, 0))
    }

    /// Follows reading a long payload of `len` bytes to its end, out of `buffer` if it came in one.
    #[inline]
    pub fn keep(&mut self, buffer: Option<BounceBuffer>, len: usize) {
        let Some(buffer) = buffer else {
            self.allowance = (self.allowance + len).min(self.node.bounce_buffers * SIZE);
            return;
        };
        // The oldest makes room: it may have come with a length that is no longer sent.
        if self.warm.len() >= self.node.bounce_buffers {
            self.node.return_bounce_buffer(self.warm.remove(0).0);
        }
        self.warm.push((buffer, len));
    }

    /// Like [`keep`](Self::keep), for a payload that stays in use until the next has come.
    #[inline(never)]
    pub(super) fn receive(&mut self, buffer: Option<BounceBuffer>, len: usize) {
        if let Some((earlier, read)) = self.in_hand.take() {
            self.keep(Some(earlier), read);
        }
        match buffer {
            Some(buffer) => self.in_hand = Some((buffer, len)),
            None => self.keep(None, len),
        }
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use std::collections::HashSet;

    use dunlin_params::settings::shm::Shm as Settings;

    use super::*;
    use crate::shm::Places;

    /// Passes a message of `pieces` payloads of `len` bytes from one rank to the other. Returns the numbers of its buffers.
    fn pass(pools: &mut [BouncePool; 2], from: usize, pieces: usize, len: usize) -> HashSet<usize> {
        let [sender, receiver] = pools.get_disjoint_mut([from, 1 - from]).unwrap();
        let numbers: Vec<_> =
            (0..pieces).map(|_| sender.take(len).map(|buffer| sender.node.number_of(&buffer))).collect();
        for number in &numbers {
            // SAFETY: the sender has let go of it.
            receiver.keep(number.map(|number| unsafe { receiver.node.bounce_buffer(number) }), len);
        }
        numbers.into_iter().flatten().collect()
    }

    #[test]
    fn an_answer_goes_in_the_buffers_just_read_whatever_was_sent_before() {
        let (memory, settings) = (dunlin_boot::new_node_memory().unwrap(), Settings::default());
        let mut pools = [0, 1].map(|rank| {
            let places = Places { founders: 2, spare: 0 };
            BouncePool::new(Arc::new(
                Node::join(memory.try_clone().unwrap(), rank, places, &settings).unwrap(),
            ))
        });
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (pieces, len) = (random.usize(1..=settings.parcels), SIZE >> random.usize(..7));
            let turns: Vec<_> = (0..10).map(|turn| pass(&mut pools, turn % 2, pieces, len)).collect();
            assert_eq!(turns[8].intersection(&turns[9]).count(), pieces, "{len} bytes each");
        }
    }
}
