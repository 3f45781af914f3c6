//! The express path: short messages of contiguous bytes, between ranks that have a ring.
//!
//! Each function here either does all of its work with plain loads and stores, or does nothing and leaves it
//! to the general path. None calls out in the plain case, so a caller can inline it and keep its arguments in
//! registers for the fall-back.

use dunlin_datatype::Buffer;
use dunlin_transport::Head;
use dunlin_transport::shm::{Burst, Ring};

use crate::receive::{deliver, keep};
use crate::{Context, Engine, Envelope, Pace, Pattern, Peer, RequestId, Status, Transport, wire};

/// The most packets that one poll takes from a ring.
const BATCH: usize = 64;

impl<T: Transport> Engine<T> {
    /// Sends a message in standard mode, if it can leave at once.
    #[inline(always)]
    pub fn send_express(&mut self, peer: Peer, envelope: &Envelope, data: &[u8], pace: Pace) -> bool {
        self.send_inline(
            peer,
            envelope,
            data.len(),
            #[inline(always)]
            |transport, head| transport.send_express(peer, head, data, pace),
        )
    }

    /// Starts a receive, with no call if no message waits and the queue is plain.
    ///
    /// # Safety
    /// `room` is lent until the request is done.
    #[inline(always)]
    pub unsafe fn post_express(&mut self, pattern: &Pattern, room: *mut [u8]) -> RequestId {
        let is_plain =
            self.unexpected.is_empty() && !self.requests.queue.is_indexed() && self.offload.is_none();
        // SAFETY: the caller's promise.
        unsafe {
            match if is_plain { self.requests.queue.allocate_quickly() } else { None } {
                Some(place) => self.requests.post(place, pattern, Buffer::bytes(room.cast(), room.len())),
                None => self.irecv_out_of_line(pattern.context, pattern.source, pattern.tag, room),
            }
        }
    }

    /// Takes the pattern apart, so that it is passed in registers.
    #[inline(never)]
    unsafe fn irecv_out_of_line(
        &mut self,
        context: Context,
        source: i32,
        tag: i32,
        room: *mut [u8],
    ) -> RequestId {
        // SAFETY: the caller's promise.
        self.irecv(Pattern { context, source, tag }, &unsafe { Buffer::bytes(room.cast(), room.len()) })
    }

    /// Watches the ring from `peer` for up to `polls` polls, and takes its next packet if that is a whole
    /// message which matches and fits, and which no other receive could want.
    ///
    /// # Safety
    /// `room` may be written.
    #[inline(always)]
    pub unsafe fn receive_express(
        &mut self,
        peer: Peer,
        pattern: &Pattern,
        room: *mut [u8],
        polls: u32,
    ) -> Option<Status> {
        if self.has_chores || !self.requests.queue.is_empty() || self.rendezvous.has_exposed_sends() {
            return None;
        }
        if !self.unexpected.is_empty() && self.has_unexpected(pattern.context, pattern.source, pattern.tag) {
            return None;
        }
        // Now and then, the general path returns credit and room.
        let state = self.peers.get(peer).filter(|state| state.early.is_empty() && !state.account.is_due())?;
        let mut ring = self.transport.ring_from(peer).filter(|ring| !ring.needs_tidying())?;
        let packet = ring.watch(room.len(), polls)?;
        let (head, len) = (packet.head, packet.payload.len());
        ring.expect_reply(len);
        let envelope = wire::envelope(&head);
        if !state.is_next_eager(&head) || !pattern.matches(&envelope) {
            return None;
        }
        state.count_delivery(len);
        self.counters.count_received(1, len);
        ring.advance(&packet);
        // SAFETY: the payload stays in place until the ring is tidied, and fits the room.
        unsafe { dunlin_sys::copy(room.cast(), packet.payload.cast(), len) };
        Some(Status::of(&envelope, len, len))
    }

    /// Whether a few loads show that a poll would do nothing.
    #[inline(always)]
    pub fn is_idle(&self) -> bool {
        !self.has_chores && self.transport.is_silent()
    }

    /// Spins while the engine [is idle](Self::is_idle), counting `polls` down. Tells whether some were left.
    #[inline(always)]
    pub fn await_input(&self, polls: &mut u32) -> bool {
        while self.is_idle() {
            let Some(left) = polls.checked_sub(1) else { return false };
            *polls = left;
            std::hint::spin_loop();
            if let [ring] = self.transport.rings() {
                ring.anticipate();
            }
        }
        true
    }

    /// Whether a few loads show that a probe would find nothing, even after a poll.
    #[inline(always)]
    pub fn has_nothing_to_probe(&self) -> bool {
        self.unexpected.is_empty() && self.is_idle()
    }

    #[cold]
    fn has_unexpected(&mut self, context: Context, source: i32, tag: i32) -> bool {
        self.unexpected.find(&Pattern { context, source, tag }).is_some()
    }

    /// Takes the whole messages at the front of each ring.
    #[inline(always)]
    pub(crate) fn drain_rings(&mut self) -> bool {
        let mut moved = false;
        for index in 0..self.transport.rings().len() {
            if self.transport.rings().get(index).is_some_and(Ring::is_ready) {
                moved |= self.drain_ring(index);
            }
        }
        moved
    }

    /// Ends receives for as long as each packet is for the oldest, and all is plain.
    #[inline(never)]
    fn drain_ring(&mut self, index: usize) -> bool {
        let peer = self.transport.rings()[index].peer();
        let Some(state) = self.peers.get(peer).filter(|state| state.early.is_empty()) else { return false };
        let Some(mut ring) = self.transport.ring_from(peer) else { return false };
        ring.look_ahead();
        let mut burst = Burst::default();
        while burst.packets < BATCH
            && let Some(packet) = ring.peek()
            && state.is_next_eager(&packet.head)
            && let (envelope, len) = (wire::envelope(&packet.head), packet.payload.len())
            && let Some(room) = self.requests.end_oldest(peer, &envelope, len)
        {
            ring.advance(&packet);
            state.count_delivery(len);
            burst.add(len);
            // SAFETY: the payload stays in place until the ring is read on, and the receive lent this room.
            unsafe { dunlin_sys::copy(room, packet.payload.cast(), len) };
            if self.requests.queue.is_empty() {
                break;
            }
        }
        if burst.packets == 0 {
            return self.match_from_ring(peer);
        }
        ring.expect_more(burst);
        let chores = (ring.needs_tidying(), state.account.is_due());
        self.end_burst(peer, burst, chores)
    }

    /// Takes any whole messages at the front of a ring.
    #[inline(never)]
    fn match_from_ring(&mut self, peer: Peer) -> bool {
        let state = &mut self.peers[peer];
        let Some(mut ring) = self.transport.ring_from(peer) else { return false };
        let (mut burst, mut has_delivered) = (Burst::default(), false);
        while burst.packets < BATCH
            && let Some(packet) = ring.peek()
            && state.is_next_eager(&packet.head)
        {
            // SAFETY: the payload stays in place until the ring is read on.
            let (envelope, data) = (wire::envelope(&packet.head), unsafe { &*packet.payload });
            if deliver(&mut self.requests, peer, &envelope, data) {
                state.count_delivery(data.len());
                has_delivered = true;
            } else if !has_delivered {
                keep(&mut self.unexpected, &mut self.storage, peer, envelope, data);
                state.expecting += 1;
            } else {
                // The caller has something to go on with, and may post this one's receive meanwhile.
                break;
            }
            ring.advance(&packet);
            burst.add(data.len());
            if has_delivered && self.requests.queue.is_empty() {
                break;
            }
        }
        if burst.packets == 0 {
            return self.dispatch_from_ring(peer);
        }
        ring.expect_more(burst);
        let chores = (ring.needs_tidying(), state.account.is_due());
        self.end_burst(peer, burst, chores)
    }

    #[inline(always)]
    fn end_burst(&mut self, peer: Peer, burst: Burst, (needs_tidying, is_due): (bool, bool)) -> bool {
        self.counters.count_received(burst.packets as u64, burst.bytes);
        if needs_tidying {
            self.transport.tidy(peer);
        }
        if is_due {
            self.settle(peer);
        }
        true
    }

    /// Handles the other packets at the front of a ring, without the transport's general poll.
    #[inline(never)]
    fn dispatch_from_ring(&mut self, peer: Peer) -> bool {
        for packets in 0..BATCH {
            let state = &mut self.peers[peer];
            let Some(mut ring) = self.transport.ring_from(peer) else { return packets > 0 };
            // The caller has something to go on with, and may post a message's receive meanwhile.
            let can_wait = packets > 0 && self.requests.queue.is_empty();
            let is_next = |head: &Head| match head.kind {
                wire::SYNC | wire::OFFER if can_wait => false,
                wire::EAGER | wire::EPOCH | Head::RESERVED_KINDS.. => false,
                kind => !wire::is_ordered(kind) || wire::sequence(head) == state.expecting as u32,
            };
            let Some(packet) = ring.peek().filter(|packet| is_next(&packet.head)) else { return packets > 0 };
            ring.expect_reply(0);
            ring.advance(&packet);
            let (needs_tidying, kept) = (ring.needs_tidying(), self.unexpected.newest());
            state.expecting += u64::from(wire::is_ordered(packet.head.kind));
            self.counters.count_received(1, packet.payload.len());
            // SAFETY: the payload stays in place until the ring is read on.
            self.dispatch(peer, packet.head, unsafe { &*packet.payload });
            if needs_tidying {
                self.transport.tidy(peer);
            }
            // The caller may be about to post the receive, which spares the rest of the message a copy.
            if self.unexpected.newest() != kept {
                break;
            }
        }
        true
    }
}
