//! Receives, probes, and the arrival of envelopes.

use dunlin_datatype::Buffer;
use dunlin_transport::{Event, Head, Key, Region};

use crate::matching::{Filed, Unexpected};
use crate::request::{Phase, Request, Requests, Role};
use crate::storage::{Block, INLINE, Storage, charge};
use crate::wire::{self, Offer, Range};
use crate::{Engine, Envelope, Pattern, Peer, RequestId, Status, Transport};

/// A message that a matched probe took out of the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MessageId(pub u32);

/// The outcome of [`Engine::receive_directly`].
pub enum Direct {
    Received(Status),
    Nothing,
    /// Something else came, so the receive was posted.
    Posted(RequestId),
}

/// A message that arrived before its receive.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Message {
    pub envelope: Envelope,
    pub peer: Peer,
    /// The sender's request, if the data came unasked and that waits to hear of the match.
    pub waiting: RequestId,
    pub len: usize,
    pub body: Body,
}

#[derive(Default)]
pub(crate) enum Body {
    /// The place in the pool holds no message.
    #[default]
    None,
    Inline([u8; INLINE]),
    Stored(Block),
    /// The data is on its way into the block, or has arrived, through a request of the engine's own.
    Landing {
        block: Block,
        request: RequestId,
        offer: Offer,
    },
    /// The sender keeps the data. `sequence` orders the messages that are held for want of credit.
    Offered {
        offer: Offer,
        key: Option<Box<Key>>,
        sequence: u64,
    },
}

impl Filed for Message {
    #[inline]
    fn pattern(&self, shape: usize) -> Pattern {
        Pattern::of(&self.envelope, shape)
    }
}

impl Message {
    fn status(&self) -> Status {
        Status::of(&self.envelope, self.len, self.len)
    }
}

/// Gives a whole message to the oldest posted receive that accepts it, if there is one.
#[inline(always)]
pub(crate) fn deliver(requests: &mut Requests, peer: Peer, envelope: &Envelope, data: &[u8]) -> bool {
    let Some(id) = requests.match_posted(envelope) else { return false };
    fill(requests, id, peer, envelope, data);
    true
}

/// Ends a receive with a whole message.
#[inline(always)]
pub(crate) fn fill(requests: &mut Requests, id: RequestId, peer: Peer, envelope: &Envelope, data: &[u8]) {
    let request = &mut requests[id];
    (request.envelope, request.len, request.peer) = (*envelope, data.len(), peer);
    request.buffer.unpack(0, &data[..data.len().min(request.buffer.len())]);
    requests.finish(id, Phase::Done);
}

/// Keeps a whole message that no receive accepts, and returns its place.
#[inline(never)]
pub(crate) fn keep(
    unexpected: &mut Unexpected<Message>,
    storage: &mut Storage,
    peer: Peer,
    envelope: Envelope,
    data: &[u8],
) -> u32 {
    let len = data.len();
    let body = if len <= storage.inline_limit {
        let mut inline = [0; INLINE];
        // SAFETY: the slice has checked the length.
        unsafe { dunlin_sys::copy(inline[..len].as_mut_ptr(), data.as_ptr(), len) };
        Body::Inline(inline)
    } else {
        let block = storage.allocate(len);
        block.buffer(len).unpack(0, data);
        Body::Stored(block)
    };
    unexpected.push(Message { envelope, peer, waiting: RequestId::DONE, len, body })
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub fn irecv(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        match self.unexpected.find(&pattern) {
            Some(place) => self.receive_unexpected(place, buffer),
            None => self.post(pattern, buffer),
        }
    }

    /// Whether nothing stands between a blocking receive and the next packet: no earlier receive, no message
    /// that it would match, no parked work.
    #[inline(always)]
    pub fn may_receive_directly(&mut self, pattern: &Pattern) -> bool {
        self.requests.queue.is_empty()
            && !self.has_chores
            && self.offload.is_none()
            && self.unexpected.find(pattern).is_none()
    }

    /// Polls once for a message from `from`, and takes it with no request.
    /// [`may_receive_directly`](Self::may_receive_directly) must hold, and goes on holding after `Nothing`.
    #[inline(always)]
    pub fn receive_directly(&mut self, from: Peer, pattern: &Pattern, buffer: &Buffer) -> Direct {
        let Some(event) = self.transport.poll_from(from) else { return Direct::Nothing };
        if let Event::Packet(packet) = event
            && let envelope = wire::envelope(&packet.head)
            && pattern.matches(&envelope)
            && self.admit(packet.peer, &packet.head, packet.payload.len())
        {
            // SAFETY: a payload stays in place until the next poll.
            let data = unsafe { &*packet.payload };
            let status = Status::of(&envelope, data.len(), buffer.len());
            buffer.unpack(0, &data[..status.len]);
            self.release(packet.peer, charge(data.len()));
            return Direct::Received(status);
        }
        Direct::Posted(self.post_and_handle(*pattern, buffer, event))
    }

    #[inline(always)]
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let place = self.find_for_probe(&pattern)?;
        Some(self.unexpected[place].status())
    }

    /// Like [`probe`](Self::probe), but only [`irecv_claimed`](Self::irecv_claimed) can then receive the message.
    #[inline(always)]
    pub fn claim(&mut self, pattern: Pattern) -> Option<(MessageId, Status)> {
        let place = self.find_for_probe(&pattern)?;
        self.dequeue(place);
        Some((MessageId(place), self.unexpected[place].status()))
    }

    #[inline(always)]
    fn find_for_probe(&mut self, pattern: &Pattern) -> Option<u32> {
        let place = self.unexpected.find(pattern);
        if place.is_none() {
            self.look_at_unmatched();
        }
        place
    }

    pub fn irecv_claimed(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        self.receive(message.0, buffer)
    }

    #[inline(always)]
    fn post(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        if self.offload.is_some() {
            return self.post_offloaded(pattern, buffer);
        }
        let place = self.requests.allocate();
        self.requests.post(place, &pattern, buffer.clone())
    }

    #[inline(never)]
    fn post_and_handle(&mut self, pattern: Pattern, buffer: &Buffer, event: Event) -> RequestId {
        let id = self.post(pattern, buffer);
        self.handle(event);
        id
    }

    pub(crate) fn cancel_receive(&mut self, id: RequestId) {
        if self.requests[id].phase == Phase::Waiting && !self.recall(id) {
            self.requests.queue.unlink(id.to_raw());
            self.requests.finish(id, Phase::Cancelled);
        }
    }

    #[inline(never)]
    fn receive_unexpected(&mut self, place: u32, buffer: &Buffer) -> RequestId {
        self.dequeue(place);
        self.receive(place, buffer)
    }

    #[inline(always)]
    fn dequeue(&mut self, place: u32) {
        self.unexpected.unlink(place);
        if let Message { peer, body: Body::Offered { sequence, .. }, .. } = self.unexpected[place] {
            self.unhold(peer, sequence);
        }
    }

    /// Frees the place of a message that is out of the queue, and returns its body.
    #[inline(always)]
    fn discard(&mut self, place: u32) -> Body {
        self.unexpected.release(place);
        std::mem::take(&mut self.unexpected[place].body)
    }

    #[inline(always)]
    fn receive(&mut self, place: u32, buffer: &Buffer) -> RequestId {
        let Message { envelope, peer, waiting, len, .. } = self.unexpected[place];
        let fitting = len.min(buffer.len());
        let request = |phase| Request::new(Role::Receive, phase, peer, envelope, buffer.clone(), len);
        let id = match self.discard(place) {
            Body::None => panic!("the message was received before"),
            Body::Inline(data) => {
                buffer.unpack(0, &data[..fitting]);
                self.requests.insert(request(Phase::Done))
            }
            Body::Stored(block) => {
                self.storage.empty_into(block, buffer, fitting);
                self.requests.insert(request(Phase::Done))
            }
            Body::Landing { block, request: id, offer } => {
                // The request becomes the user's. Held data comes in any order, so all of the block is
                // copied, and what is still missing overwrites its part later.
                let landing = &mut self.requests[id];
                let arrived = if offer.has(Offer::STREAMED) { len - landing.pending } else { len };
                (landing.role, landing.buffer) = (Role::Receive, buffer.clone());
                self.storage.empty_into(block, buffer, arrived.min(fitting));
                self.expect_more(peer, id, arrived);
                id
            }
            Body::Offered { offer, key, .. } => {
                let id = self.requests.insert(request(Phase::Moving));
                self.fetch(id, offer, key.map(|key| *key));
                return id;
            }
        };
        self.confirm(peer, waiting);
        self.release(peer, charge(len));
        id
    }

    #[inline(always)]
    pub(crate) fn handle_eager(&mut self, peer: Peer, envelope: Envelope, data: &[u8]) {
        if deliver(&mut self.requests, peer, &envelope, data) {
            self.release(peer, charge(data.len()));
        } else {
            keep(&mut self.unexpected, &mut self.storage, peer, envelope, data);
        }
    }

    pub(crate) fn handle_sync(&mut self, peer: Peer, envelope: Envelope, data: &[u8]) {
        let (waiting, envelope) =
            (RequestId::from_raw(envelope.signature), Envelope { signature: 0, ..envelope });
        if let Some(id) = self.requests.match_posted(&envelope) {
            self.confirm(peer, waiting);
            fill(&mut self.requests, id, peer, &envelope, data);
            self.release(peer, charge(data.len()));
        } else {
            let place = keep(&mut self.unexpected, &mut self.storage, peer, envelope, data);
            self.unexpected[place].waiting = waiting;
        }
    }

    pub(crate) fn handle_offer(&mut self, peer: Peer, envelope: Envelope, offer: Offer, key: Option<Key>) {
        let (len, is_streamed) = (offer.len as usize, offer.has(Offer::STREAMED));
        if let Some(id) = self.requests.match_posted(&envelope) {
            return self.receive_offer(id, peer, envelope, offer, key);
        }
        if is_streamed {
            let (body, id) = self.landing(peer, envelope, offer);
            self.unexpected.push(Message { envelope, peer, waiting: offer.waiting(), len, body });
            self.expect_stream(peer, id);
        } else {
            // Under offload, envelopes have no sequence number but are counted one by one.
            let sequence = self.peers[peer].expecting + self.counters.packets_received;
            let body = Body::Offered { offer, key: key.map(Box::new), sequence };
            let place = self.unexpected.push(Message { envelope, peer, waiting: RequestId::DONE, len, body });
            if offer.has(Offer::HELD) {
                self.hold(peer, sequence, place);
            }
        }
        if offer.has(Offer::HELD) {
            self.feed(peer, charge(len));
        }
    }

    pub(crate) fn receive_offer(
        &mut self,
        id: RequestId,
        peer: Peer,
        envelope: Envelope,
        offer: Offer,
        key: Option<Key>,
    ) {
        let len = offer.len as usize;
        let request = &mut self.requests[id];
        (request.phase, request.peer, request.link) = (Phase::Moving, peer, 0);
        (request.envelope, request.len, request.pending) = (envelope, len, len);
        if offer.has(Offer::STREAMED) {
            self.confirm(peer, offer.waiting());
            self.release(peer, charge(len));
            self.expect_stream(peer, id);
        } else {
            self.fetch(id, offer, key);
        }
        if offer.has(Offer::HELD) {
            self.feed(peer, charge(len));
        }
    }

    /// Storage for an offered message, and the request that fills it.
    pub(crate) fn landing(&mut self, peer: Peer, envelope: Envelope, offer: Offer) -> (Body, RequestId) {
        let (len, block) = (offer.len as usize, self.storage.allocate(offer.len as usize));
        let request = self.requests.insert(Request::new(
            Role::Landing,
            Phase::Moving,
            peer,
            envelope,
            block.buffer(len),
            len,
        ));
        (Body::Landing { block, request, offer }, request)
    }

    fn expect_stream(&mut self, peer: Peer, id: RequestId) {
        self.peers[peer].streaming = id;
        self.expect_more(peer, id, 0);
        self.account(id, 0);
    }

    /// Tells the transport where the next `MORE` belongs. A landing's storage may be freed before that comes.
    #[inline]
    pub(crate) fn expect_more(&mut self, peer: Peer, id: RequestId, offset: usize) {
        let Request { ref buffer, len, role, .. } = self.requests[id];
        if let (Some(base), Role::Receive, true) =
            (buffer.contiguous(), role, offset < len && len <= buffer.len())
        {
            let head = Head { kind: wire::MORE, words: [0, 0, u64::from(self.peers[peer].expecting as u32)] };
            // SAFETY: the receive, and so its buffer, lasts until these bytes are accounted for.
            unsafe {
                self.transport.expect(peer, head, Region { base: base.add(offset), len: len - offset })
            };
        }
    }

    /// Tells a send whose data came unasked of the match, unless it is done without that.
    #[inline]
    fn confirm(&mut self, peer: Peer, send: RequestId) {
        if send != RequestId::DONE {
            self.control(peer, Range::of_send(send, 1).head(wire::FIN), &[]);
        }
    }

    /// Stores the part of `data` that fits the receive's buffer.
    #[inline]
    pub(crate) fn handle_data(&mut self, id: RequestId, offset: usize, data: &[u8]) {
        let Request { ref buffer, len, .. } = self.requests[id];
        let fitting = &data[..data.len().min(buffer.len().saturating_sub(offset))];
        match buffer.contiguous() {
            _ if fitting.is_empty() => {}
            // The transport was told to expect them there.
            Some(base) if data.as_ptr() == base.wrapping_add(offset) => {}
            // SAFETY: `fitting` lies within the buffer, whose memory is lent.
            Some(base) if len >= dunlin_sys::UNCACHED => unsafe {
                dunlin_sys::copy_past_cache(base.add(offset), fitting.as_ptr(), fitting.len());
            },
            _ => buffer.unpack(offset, fitting),
        }
        self.account(id, data.len());
    }

    pub(crate) fn handle_cancel(&mut self, peer: Peer, send: RequestId) {
        // Only sends that are sure to be waiting for the match can be withdrawn.
        let is_it = |message: &Message| match &message.body {
            Body::Offered { offer, .. } => offer.send == send,
            _ => message.waiting == send,
        };
        let found = self.unexpected.iter().find(|(_, message)| message.peer == peer && is_it(message));
        let Some((place, &Message { len, .. })) = found else { return };
        self.dequeue(place);
        let body = self.discard(place);
        if let Body::Landing { request, .. } = body {
            self.requests.remove(request);
        }
        if !matches!(body, Body::Offered { .. }) {
            self.release(peer, charge(len));
        }
        self.control(peer, Range::of_send(send, 0).head(wire::CANCELLED), &[]);
    }
}
