//! The channels that a rank reads, as the engine's express path sees them.

use std::ptr::NonNull;

use super::bounce::{BounceBuffer, BouncePool, WORTHWHILE};
use super::channel::{Arrival, Burst, Reader, Reply};
use super::{Local, Node};
use crate::Peer;

/// A channel that this rank reads.
pub struct Ring {
    pub(super) reader: Reader,
    /// Its writer; for the queue, this rank.
    pub(super) peer: Peer,
    pub(super) writer: Local,
    /// Its index among this rank's channels.
    pub(super) channel: usize,
    /// The reader's count when it last made room, and at the last review.
    pub(super) counted: u32,
    pub(super) reviewed: Option<u32>,
    pub(super) recalled: bool,
}

/// A ring while it is being read.
pub struct Inbox<'a> {
    pub(super) reader: &'a mut Reader,
    pub(super) parcels: &'a mut BouncePool,
    pub(super) reply: Reply,
}

impl Ring {
    pub(super) fn open(node: &Node, channel: usize, peer: Peer, writer: Local) -> Self {
        // SAFETY: each rank reads only its own channels, and reports when it closes one.
        let reader = unsafe { Reader::new(node.channel(node.me, channel)) };
        Self { counted: reader.count(), reviewed: None, recalled: false, reader, peer, writer, channel }
    }

    #[inline(always)]
    pub fn peer(&self) -> Peer {
        self.peer
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.reader.is_ready()
    }

    /// Fetches the start of the next payload, if it is like the last. It then comes with its slot, and not after it.
    #[inline(always)]
    pub fn anticipate(&self) {
        self.reader.watch_payload(self.reader.expected);
    }
}

impl Inbox<'_> {
    /// The next packet, which may be one of the transport's own.
    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        self.reader.peek()
    }

    /// Polls up to `polls` times for the next packet, and returns it if its payload is at most `room`.
    #[inline(always)]
    pub fn watch(&self, room: usize, mut polls: u32) -> Option<Arrival> {
        while !self.reader.is_ready() {
            polls = polls.checked_sub(1)?;
            std::hint::spin_loop();
            // So the payload comes over with its slot, and not after it.
            self.reader.watch_payload(Burst::one(room));
        }
        self.reader.peek_within(room)
    }

    /// Moves past the packet last seen. Its payload stays in place until the next advance or tidying.
    #[inline(always)]
    pub fn advance(&mut self, arrival: &Arrival) {
        self.reader.advance(arrival);
        if arrival.payload.len() >= WORTHWHILE {
            let parcel = NonNull::new(arrival.payload.cast::<u8>().cast_mut()).filter(|_| arrival.is_parcel);
            self.parcels.receive(parcel.map(BounceBuffer), arrival.payload.len());
        }
    }

    /// Once a packet has come, fetches what is likely to have come with it.
    #[inline(always)]
    pub fn look_ahead(&self) {
        self.reader.look_ahead();
    }

    /// Fetches the lines for an answer to a packet of `len` bytes that has just come.
    #[inline(always)]
    pub fn expect_reply(&self, len: usize) {
        self.reply.prefetch(Burst::one(len));
    }

    /// Prepares for an answer in kind to `burst`, which has just come, and then for its like.
    #[inline(always)]
    pub fn expect_more(&mut self, burst: Burst) {
        self.reply.prefetch(burst);
        self.reader.expected = burst;
    }

    /// Whether enough has been read to tell the writer of the room.
    #[inline(always)]
    pub fn needs_tidying(&self) -> bool {
        self.reader.is_report_due()
    }
}
