//! Receives, probes, and the arrival of envelopes and data.

use dunlin_datatype::Buffer;
use dunlin_transport::{Event, Head, Key, Region};

use crate::matching::{Body, Message, charge};
use crate::request::{Phase, Request, Role};
use crate::wire::{self, Eager, Range, Rts};
use crate::{Engine, Envelope, MessageId, Pattern, Peer, RequestId, Status, Transport};

/// How far [`Engine::try_recv`] came.
pub enum Receipt {
    Received(Status),
    /// The receive has become this request.
    Posted(RequestId),
    /// Another message came.
    Other,
    Nothing,
}

/// Where a whole message went.
pub(crate) enum Delivery {
    Posted,
    Direct(Status),
    Unexpected,
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub fn irecv(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        match self.unexpected.find(&pattern) {
            Some(message) => self.irecv_unexpected(message, buffer.clone(), true),
            None => self.post(&pattern, buffer.clone()),
        }
    }

    /// One step of a blocking receive, which needs no request if its message comes whole. It is younger than all
    /// posted receives. `from` is the process that the message is likeliest to come from.
    #[inline(always)]
    pub fn try_recv(&mut self, from: Peer, pattern: &Pattern, buffer: &Buffer) -> Receipt {
        if let Some(message) = self.unexpected.find(pattern) {
            return self.recv_unexpected(message, buffer.clone());
        }
        if self.endpoints.has_pending_work || self.offload.is_some() {
            return Receipt::Posted(self.post_and_handle(*pattern, buffer.clone(), None));
        }
        if !self.endpoints.transport.has_input() {
            return Receipt::Nothing;
        }
        let Some(event) = self.endpoints.transport.poll_from(from) else { return Receipt::Nothing };
        // SAFETY: the event has just been polled.
        let Some(message) = (unsafe { self.admit_eager(&event) }) else {
            return Receipt::Posted(self.post_and_handle(*pattern, buffer.clone(), Some(event)));
        };
        match self.handle_eager(message, Some((pattern, buffer))) {
            Delivery::Direct(status) => Receipt::Received(status),
            _ => Receipt::Other,
        }
    }

    #[inline(always)]
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let message = self.find_for_probe(&pattern)?;
        Some(self.unexpected[message].status())
    }

    /// Like [`probe`](Self::probe), but takes the message out of matching.
    #[inline(always)]
    pub fn claim(&mut self, pattern: Pattern) -> Option<(MessageId, Status)> {
        let message = self.find_for_probe(&pattern)?;
        self.dequeue(message);
        Some((message, self.unexpected[message].status()))
    }

    pub fn irecv_claimed(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        self.irecv_unexpected(message, buffer.clone(), false)
    }

    /// The one eager receive: gives a whole message to the oldest posted receive that accepts it, or else to the
    /// caller's own, or else keeps it.
    #[inline(always)]
    pub(crate) fn handle_eager(&mut self, message: Eager<'_>, own: Option<(&Pattern, &Buffer)>) -> Delivery {
        let Eager { peer, ref envelope, waiting, data } = message;
        let delivery = if let Some(id) = self.requests.match_posted(envelope) {
            self.requests.deliver(id, message);
            Delivery::Posted
        } else if let Some((pattern, buffer)) = own
            && pattern.matches(envelope)
        {
            let status = Status::of(envelope, data.len(), buffer.len());
            buffer.unpack(0, &data[..status.len]);
            Delivery::Direct(status)
        } else {
            self.keep_eager(message);
            return Delivery::Unexpected;
        };
        self.acknowledge(peer, waiting, data.len());
        delivery
    }

    /// Follows the match of a message of `len` bytes that came unasked: tells a send that is `waiting` for that, and
    /// frees the credit.
    #[inline(always)]
    pub(crate) fn acknowledge(&mut self, peer: Peer, waiting: RequestId, len: usize) {
        if waiting != RequestId::DONE {
            self.send_fin(peer, waiting);
        }
        if self.endpoints[peer].account.release(charge(len)) {
            self.return_credit(peer, charge(len));
        }
    }

    pub(crate) fn handle_rts(&mut self, peer: Peer, envelope: Envelope, rts: Rts, key: Option<Key>) {
        if let Some(id) = self.requests.match_posted(&envelope) {
            return self.receive_rts(id, peer, envelope, rts, key);
        }
        let (len, body) = (rts.len as usize, Body::Kept { rts, key: key.map(Box::new) });
        let message = self.unexpected.push(Message { envelope, peer, waiting: rts.waiting(), len, body });
        if rts.has(Rts::STREAMED) {
            let id = self.start_unexpected_receive(message, true);
            self.expect_stream(id, rts.send);
        } else if rts.has(Rts::HELD) {
            self.flow.hold(peer, self.unexpected.serial(message), message);
            self.feed(peer, charge(len));
        }
    }

    /// Starts to move a message into the receive that its RTS has matched.
    pub(crate) fn receive_rts(
        &mut self,
        id: RequestId,
        peer: Peer,
        envelope: Envelope,
        rts: Rts,
        key: Option<Key>,
    ) {
        let (request, len) = (&mut self.requests[id], rts.len as usize);
        request.describe(peer, &envelope, len);
        (request.phase, request.pending) = (Phase::Moving, len);
        if rts.has(Rts::STREAMED) {
            self.acknowledge(peer, rts.waiting(), len);
            return self.expect_stream(id, rts.send);
        }
        self.rendezvous.fetch(&mut self.endpoints, &mut self.requests, id, rts, key);
        if rts.has(Rts::HELD) {
            self.feed(peer, charge(len));
        }
    }

    /// Gives an unexpected message storage for its data, and returns the request that fills it.
    pub(crate) fn start_unexpected_receive(&mut self, message: MessageId, is_streamed: bool) -> RequestId {
        let Message { envelope, peer, len, .. } = self.unexpected[message];
        let block = self.unexpected.allocate(len);
        // SAFETY: whoever takes the block out of the message also removes the request, or gives it another buffer.
        let id = self.requests.insert(Role::Unexpected, unsafe { block.buffer(len) });
        let request = &mut self.requests[id];
        request.describe(peer, &envelope, len);
        (request.phase, request.pending) = (Phase::Moving, len);
        self.unexpected[message].body = Body::Arriving { block, request: id, is_streamed };
        id
    }

    /// Tells the transport where the next `MORE` belongs. An unexpected receive's storage may be freed before that comes.
    #[inline]
    pub(crate) fn expect_more(&mut self, id: RequestId, offset: usize) {
        let Request { ref buffer, len, role, peer, .. } = self.requests[id];
        if let Some(base) = buffer.contiguous()
            && role == Role::Receive
            && offset < len
            && len <= buffer.len()
        {
            let sequence = wire::sequence(self.endpoints[peer].sequencer.count());
            let head = Head { kind: wire::MORE, words: [0, 0, sequence.into()] };
            let place = Region { base: base.wrapping_add(offset), len: len - offset };
            // SAFETY: the receive, and so its buffer, lasts until these bytes are accounted for.
            unsafe { self.endpoints.transport.expect(peer, head, place) };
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
            // SAFETY: `fitting` lies within the buffer, whose memory is the request's to write.
            Some(base) if len >= dunlin_sys::UNCACHED => unsafe {
                dunlin_sys::copy_past_cache(base.add(offset), fitting.as_ptr(), fitting.len());
            },
            _ => buffer.unpack(offset, fitting),
        }
        self.requests.account(id, data.len());
    }

    pub(crate) fn cancel_receive(&mut self, id: RequestId) {
        if self.requests[id].phase == Phase::Waiting && !self.recall_from_matcher(id) {
            self.requests.unpost(id);
            self.requests.end(id, Phase::Cancelled);
        }
    }

    pub(crate) fn handle_cancel(&mut self, peer: Peer, send: RequestId) {
        // Only sends that are sure to be waiting for the match can be withdrawn.
        let is_it = |message: &Message| match &message.body {
            Body::Kept { rts, .. } => rts.send == send,
            _ => message.waiting == send,
        };
        let found = self.unexpected.iter().find(|(_, message)| message.peer == peer && is_it(message));
        let Some((message, &Message { len, .. })) = found else { return };
        self.dequeue(message);
        let body = self.unexpected.take(message);
        if let Body::Arriving { request, .. } = body {
            self.requests.remove(request);
        }
        if !matches!(body, Body::Kept { .. }) {
            self.acknowledge(peer, RequestId::DONE, len);
        }
        self.endpoints.control(peer, Range::of_send(send, 0).head(wire::CANCELLED), &[]);
    }

    #[inline(always)]
    fn post(&mut self, pattern: &Pattern, buffer: Buffer) -> RequestId {
        let id = self.requests.post(pattern, buffer);
        if self.offload.is_some() {
            self.offload_receive(id);
        }
        id
    }

    #[inline(never)]
    fn post_and_handle(&mut self, pattern: Pattern, buffer: Buffer, polled: Option<Event>) -> RequestId {
        let id = self.post(&pattern, buffer);
        // SAFETY: the caller has just polled the event, and posting does not poll.
        polled.into_iter().for_each(|event| unsafe { self.handle_event(event) });
        id
    }

    #[inline(always)]
    fn find_for_probe(&mut self, pattern: &Pattern) -> Option<MessageId> {
        let message = self.unexpected.find(pattern);
        if message.is_none() && self.offload.is_some() {
            self.sweep_until_next_receive();
        }
        message
    }

    #[inline(never)]
    fn keep_eager(&mut self, message: Eager<'_>) {
        self.unexpected.push_eager(message);
    }

    #[inline(never)]
    fn send_fin(&mut self, peer: Peer, send: RequestId) {
        self.endpoints.control(peer, Range::of_send(send, 1).head(wire::FIN), &[]);
    }

    #[inline(always)]
    fn dequeue(&mut self, message: MessageId) {
        self.unexpected.dequeue(message);
        if let Message { peer, body: Body::Kept { .. }, .. } = self.unexpected[message] {
            self.flow.unhold(peer, self.unexpected.serial(message));
        }
    }

    #[inline(never)]
    fn recv_unexpected(&mut self, message: MessageId, buffer: Buffer) -> Receipt {
        let Message { envelope, len, .. } = self.unexpected[message];
        match self.take_unexpected(message, &buffer, true) {
            Some(id) => Receipt::Posted(id),
            None => Receipt::Received(Status::of(&envelope, len, buffer.len())),
        }
    }

    #[inline(never)]
    fn irecv_unexpected(&mut self, message: MessageId, buffer: Buffer, is_queued: bool) -> RequestId {
        let Message { envelope, peer, len, .. } = self.unexpected[message];
        self.take_unexpected(message, &buffer, is_queued).unwrap_or_else(|| {
            let id = self.requests.insert(Role::Receive, buffer);
            self.requests[id].describe(peer, &envelope, len);
            self.requests.complete(id);
            id
        })
    }

    /// Receives an unexpected message. Returns the request that does so, unless the message came whole and is copied now.
    #[inline(always)]
    fn take_unexpected(&mut self, message: MessageId, buffer: &Buffer, is_queued: bool) -> Option<RequestId> {
        if is_queued {
            self.dequeue(message);
        }
        let Message { peer, waiting, len, .. } = self.unexpected[message];
        if !self.unexpected.take_whole(message, buffer) {
            return Some(self.take_unfinished(message, buffer));
        }
        self.acknowledge(peer, waiting, len);
        None
    }

    #[inline(never)]
    fn take_unfinished(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        let Message { envelope, peer, waiting, len, .. } = self.unexpected[message];
        match self.unexpected.take(message) {
            Body::Arriving { block, request: id, is_streamed } => {
                // The request becomes the program's. Fetched data comes in any order, so all of the block is
                // copied, and what is still missing overwrites its part later.
                let request = &mut self.requests[id];
                let (arrived, phase) = (if is_streamed { len - request.pending } else { len }, request.phase);
                (request.role, request.buffer) = (Role::Receive, buffer.clone());
                self.unexpected.empty_into(block, buffer, arrived.min(buffer.len()));
                match phase {
                    Phase::Moving => self.expect_more(id, arrived),
                    Phase::Arrived => self.requests.complete(id),
                    failed => self.requests.end(id, failed),
                }
                self.acknowledge(peer, waiting, len);
                id
            }
            Body::Kept { rts, key } => {
                let id = self.requests.insert(Role::Receive, buffer.clone());
                self.requests[id].describe(peer, &envelope, len);
                self.rendezvous.fetch(&mut self.endpoints, &mut self.requests, id, rts, key.map(|key| *key));
                id
            }
            _ => unreachable!("the message did not come whole"),
        }
    }

    /// Has a receive take the data that follows the RTS of `send`.
    fn expect_stream(&mut self, id: RequestId, send: RequestId) {
        let Request { peer, len, .. } = self.requests[id];
        if peer == self.identity.rank {
            return self.rendezvous.copy_locally(&mut self.endpoints, &mut self.requests, id, send, len);
        }
        self.endpoints[peer].streaming = id;
        self.expect_more(id, 0);
        self.requests.account(id, 0);
    }
}
