//! Receives, probes, and the arrival of envelopes and data.

use dunlin_datatype::Buffer;
use dunlin_sys::CopyKernel;
use dunlin_transport::{self as transport, Head, Link, Packet, Region};

use crate::matching::{Body, Key, Message, charge};
use crate::request::{Phase, Request, Role};
use crate::wire::{self, Eager, Range, Rts};
use crate::{Engine, Envelope, MessageId, Outcome, Pattern, Peer, RequestId, Status, Transport};

/// How far [`Engine::try_recv`] came.
pub enum Receipt {
    Received(Status),
    /// The receive has become this request.
    Posted(RequestId),
    /// Another message came.
    Other,
    /// Something may have come that takes a [full poll](Engine::poll_for).
    Unpolled,
    Nothing,
}

/// Where a whole message went.
pub(crate) enum Delivery {
    Posted(RequestId),
    Direct(Status),
    Unexpected,
}

impl<T: Transport> Engine<T> {
    #[inline(always)]
    pub fn irecv(&mut self, pattern: Pattern, buffer: &Buffer) -> RequestId {
        let (context, pattern) = (pattern.context, Key::from(&pattern));
        if self.unexpected.is_empty() && !self.special.may_hold(context) {
            self.requests.post(pattern, buffer.clone())
        } else {
            self.irecv_after_search(pattern, &buffer.clone())
        }
    }

    /// One step of a blocking receive, which needs no request if its message comes whole. It is younger than all
    /// posted receives. While there is no input, it looks again up to `spins` times.
    #[inline(always)]
    pub fn try_recv(&mut self, pattern: &Pattern, buffer: &Buffer, mut spins: u32) -> Receipt {
        let (context, pattern) = (pattern.context, Key::from(pattern));
        if self.special.may_hold(context) {
            return Receipt::Posted(self.irecv_after_search(pattern, &buffer.clone()));
        }
        if let Some(message) = self.unexpected.find(pattern) {
            let Message { key, signature, len, .. } = self.unexpected[message];
            return match self.recv_unexpected(message, &buffer.clone()) {
                Some(id) => Receipt::Posted(id),
                None => Receipt::Received(Status::of(&key.envelope(signature), len, buffer.len())),
            };
        }
        if self.endpoints.has_pending_work {
            return Receipt::Posted(self.post(pattern, &buffer.clone()));
        }
        while !self.endpoints.transport.has_input() {
            let Some(left) = spins.checked_sub(1) else { return Receipt::Nothing };
            spins = left;
            std::hint::spin_loop();
        }
        let Some(Packet { peer, head, payload }) = self.endpoints.transport.poll_inline() else {
            return Receipt::Unpolled;
        };
        // SAFETY: a payload stays in place until the next poll.
        match unsafe { &*payload } {
            data if data.len() <= Link::SHORT => {
                self.recv_packet::<true>(pattern, buffer, (peer, head, data))
            }
            data => self.recv_packet::<false>(pattern, buffer, (peer, head, data)),
        }
    }

    /// The end of [`try_recv`](Self::try_recv). Its copy for a `SHORT` payload needs no test of the length.
    #[inline(always)]
    fn recv_packet<const SHORT: bool>(
        &mut self,
        pattern: Key,
        buffer: &Buffer,
        (peer, head, data): (Peer, Head, &[u8]),
    ) -> Receipt {
        let data = if SHORT { &data[..data.len().min(Link::SHORT)] } else { data };
        let Some(message) = self.admit_eager(peer, head, data) else {
            std::hint::cold_path();
            let id = self.post(pattern, &buffer.clone());
            self.handle_packet(peer, head, data);
            return Receipt::Posted(id);
        };
        match self.handle_eager(message, Some((pattern, buffer))) {
            Delivery::Direct(status) => Receipt::Received(status),
            _ => Receipt::Other,
        }
    }

    /// Follows [`Receipt::Unpolled`]: polls for a message that is likeliest to come `from` that process. If anything has come,
    /// the receive is posted before that is handled.
    #[inline(never)]
    pub fn poll_for(&mut self, from: Peer, pattern: Pattern, buffer: &Buffer) -> Option<RequestId> {
        let event = self.endpoints.transport.poll_from(from)?;
        let id = self.post(Key::from(&pattern), buffer);
        // SAFETY: the event has just been polled, and posting does not poll.
        unsafe { self.handle_event(event) };
        Some(id)
    }

    #[inline(always)]
    pub fn probe(&mut self, pattern: Pattern) -> Option<Status> {
        let message = self.find_for_probe(&pattern)?;
        Some(self.unexpected[message].status())
    }

    /// [`probe`](Self::probe), or else the [obstacle](Self::obstacle) to waiting for a message.
    #[inline(always)]
    pub fn probe_or_fail(&mut self, pattern: Pattern) -> Option<Result<Status, Outcome>> {
        self.probe(pattern).map(Ok).or_else(|| self.obstacle(pattern).map(Err))
    }

    /// Follows a fruitless [`probe`](Self::probe): looks at the next packet, and leaves it with the transport. The receive
    /// that follows then takes it from there, as if there had been no probe.
    #[inline(always)]
    pub fn probe_input(&self, pattern: Pattern) -> Option<Status> {
        let Packet { peer, head, payload } = self.endpoints.transport.peek()?;
        let is_free = head.kind == wire::EAGER
            && !self.requests.has_posted()
            && !self.special.may_hold(pattern.context);
        let envelope = wire::envelope(&head);
        (is_free
            && Key::from(&pattern).accepts(Key::from(&envelope))
            && self.endpoints.would_admit(peer, &head))
        .then(|| Status::of(&envelope, payload.len(), payload.len()))
    }

    /// [`claim`](Self::claim), or else the [obstacle](Self::obstacle) to waiting for a message.
    #[inline(always)]
    pub fn claim_or_fail(&mut self, pattern: Pattern) -> Option<Result<(MessageId, Status), Outcome>> {
        self.claim(pattern).map(Ok).or_else(|| self.obstacle(pattern).map(Err))
    }

    /// Like [`probe`](Self::probe), but takes the message out of matching.
    #[inline(always)]
    pub fn claim(&mut self, pattern: Pattern) -> Option<(MessageId, Status)> {
        let message = self.find_for_probe(&pattern)?;
        self.dequeue(message);
        Some((message, self.unexpected[message].status()))
    }

    pub fn irecv_claimed(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        self.irecv_dequeued(message, buffer)
    }

    /// The one eager receive: gives a whole message to the oldest posted receive that accepts it, or else to the
    /// caller's `own`, or else keeps it.
    #[inline(always)]
    pub(crate) fn handle_eager(&mut self, message: Eager<'_>, own: Option<(Key, &Buffer)>) -> Delivery {
        let Eager { peer, key, signature, waiting, data } = message;
        if let Some(id) = self.requests.match_posted(key) {
            self.acknowledge(peer, waiting, data.len());
            self.requests.deliver(id, message, &mut self.endpoints.transport);
            Delivery::Posted(id)
        } else if let Some((pattern, buffer)) = own
            && pattern.accepts(key)
        {
            self.acknowledge(peer, waiting, data.len());
            let status = Status::of(&key.envelope(signature), data.len(), buffer.len());
            unpack(&mut self.endpoints.transport, buffer, 0, &data[..status.len]);
            Delivery::Direct(status)
        } else {
            std::hint::cold_path();
            self.keep_eager(peer, key, (signature, waiting), data);
            Delivery::Unexpected
        }
    }

    /// Follows the match of a message of `len` bytes that came unasked: tells a send that is `waiting` for that, and
    /// frees the credit.
    #[inline(always)]
    pub(crate) fn acknowledge(&mut self, peer: Peer, waiting: RequestId, len: usize) {
        if waiting != RequestId::DONE {
            std::hint::cold_path();
            self.send_fin(peer, waiting);
        }
        if self.endpoints[peer].account.release(charge(len)) {
            std::hint::cold_path();
            self.return_credit(peer, charge(len));
        }
    }

    pub(crate) fn handle_rts(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        rts: Rts,
        key: Option<transport::Key>,
    ) {
        if let Some(id) = self.requests.match_posted(Key::from(&envelope)) {
            return self.receive_rts(id, peer, envelope, rts, key);
        }
        let len = rts.len as usize;
        let message =
            self.unexpected.push(peer, Key::from(&envelope), envelope.signature, rts.waiting(), len);
        self.unexpected[message].body = Body::Kept { rts, key: key.map(Box::new) };
        if rts.has(Rts::STREAMED) {
            let id = self.start_unexpected_receive(message, true);
            self.expect_stream(id, rts.send);
            self.drop_if_closed(message);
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
        key: Option<transport::Key>,
    ) {
        let (request, len) = (&mut self.requests[id], rts.len as usize);
        request.describe(peer, &envelope, len);
        (request.phase, request.pending) = (Phase::Moving, len);
        if rts.has(Rts::STREAMED) {
            self.acknowledge(peer, rts.waiting(), len);
            return self.expect_stream(id, rts.send);
        }
        self.rendezvous.fetch(&mut self.endpoints, &mut self.requests, id, rts, key, true);
        if rts.has(Rts::HELD) {
            self.feed(peer, charge(len));
        }
    }

    /// Gives an unexpected message storage for its data, and returns the request that fills it.
    pub(crate) fn start_unexpected_receive(&mut self, message: MessageId, is_streamed: bool) -> RequestId {
        let Message { key, signature, peer, len, .. } = self.unexpected[message];
        let envelope = key.envelope(signature);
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
        let buffer = &self.requests[id].buffer;
        let fitting = &data[..data.len().min(buffer.len().saturating_sub(offset))];
        match buffer.contiguous() {
            _ if fitting.is_empty() => {}
            // The transport was told to expect them there.
            Some(base) if data.as_ptr() == base.wrapping_add(offset) => {}
            // This may be the end of a large put, which must store each byte once.
            Some(_) if fitting.len() < Link::LONG => buffer.unpack_with(CopyKernel::Braided, offset, fitting),
            _ => unpack(&mut self.endpoints.transport, buffer, offset, fitting),
        }
        self.requests.account(id, data.len());
    }

    pub(crate) fn cancel_receive(&mut self, id: RequestId) {
        if matches!(self.requests[id].phase, Phase::Waiting | Phase::Interrupted)
            && !self.recall_from_matcher(id)
        {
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

    #[inline(never)]
    fn send_fin(&mut self, peer: Peer, send: RequestId) {
        self.endpoints.control_inline(peer, Range::of_send(send, 1).head(wire::FIN), &[]);
    }

    #[inline(always)]
    fn dequeue(&mut self, message: MessageId) {
        self.unexpected.dequeue(message);
        if let Message { peer, body: Body::Kept { .. }, .. } = self.unexpected[message] {
            self.flow.unhold(peer, self.unexpected.serial(message));
        }
    }

    #[inline(never)]
    fn post(&mut self, pattern: Key, buffer: &Buffer) -> RequestId {
        let id = self.requests.post(pattern, buffer.clone());
        if self.offload.is_some() {
            self.offload_receive(id);
        } else if self.special.may_hold(pattern.pattern().context) {
            self.interrupt(id);
        }
        id
    }

    #[inline(always)]
    fn find_for_probe(&mut self, pattern: &Pattern) -> Option<MessageId> {
        let (context, pattern) = (pattern.context, Key::from(pattern));
        if self.special.may_hold(context) {
            self.find_special(pattern)
        } else {
            self.unexpected.find(pattern)
        }
    }

    #[cold]
    #[inline(never)]
    fn find_special(&mut self, pattern: Key) -> Option<MessageId> {
        let message = self.find_unless_closed(pattern);
        if message.is_none() && self.offload.is_some() {
            self.sweep_until_next_receive();
        }
        message
    }

    #[inline(always)]
    fn find_unless_closed(&mut self, pattern: Key) -> Option<MessageId> {
        if self.is_closed(pattern.pattern().context) { None } else { self.unexpected.find(pattern) }
    }

    #[inline(never)]
    fn keep_eager(&mut self, peer: Peer, key: Key, (signature, waiting): (u32, RequestId), data: &[u8]) {
        let message = self.unexpected.push_eager(Eager { peer, key, signature, waiting, data });
        self.drop_if_closed(message);
    }

    #[inline(never)]
    fn irecv_after_search(&mut self, pattern: Key, buffer: &Buffer) -> RequestId {
        let Some(message) = self.find_unless_closed(pattern) else { return self.post(pattern, buffer) };
        self.dequeue(message);
        self.irecv_dequeued(message, buffer)
    }

    #[inline(always)]
    fn irecv_dequeued(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        let Message { key, signature, peer, len, .. } = self.unexpected[message];
        let id = self.take_dequeued(message, buffer);
        id.unwrap_or_else(|| self.requests.insert_received(peer, &key.envelope(signature), len, buffer.len()))
    }

    #[inline(never)]
    fn recv_unexpected(&mut self, message: MessageId, buffer: &Buffer) -> Option<RequestId> {
        self.dequeue(message);
        self.take_dequeued(message, buffer)
    }

    /// Receives an unexpected message. Returns the request that does so, unless the message came whole and is copied now.
    #[inline(always)]
    fn take_dequeued(&mut self, message: MessageId, buffer: &Buffer) -> Option<RequestId> {
        let Message { peer, waiting, len, .. } = self.unexpected[message];
        if !self.unexpected.take_whole(message, buffer) {
            return Some(self.take_unfinished(message, buffer));
        }
        self.acknowledge(peer, waiting, len);
        None
    }

    #[inline(never)]
    fn take_unfinished(&mut self, message: MessageId, buffer: &Buffer) -> RequestId {
        let Message { key, signature, peer, waiting, len, .. } = self.unexpected[message];
        let envelope = key.envelope(signature);
        match self.unexpected.take(message) {
            Body::Arriving { block, request: id, is_streamed } => {
                // The request becomes the program's. Fetched data comes in any order, so all of the block is
                // copied, and what is still missing overwrites its part later.
                let request = &mut self.requests[id];
                let (arrived, phase) = (if is_streamed { len - request.pending } else { len }, request.phase);
                (request.role, request.buffer) = (Role::Receive, buffer.clone());
                self.unexpected.empty_into(block, buffer, arrived.min(buffer.len()));
                match phase {
                    Phase::Moving => {
                        request.pipeline();
                        self.expect_more(id, arrived)
                    }
                    Phase::Arrived => self.requests.complete(id),
                    failed => self.requests.end(id, failed),
                }
                self.acknowledge(peer, waiting, len);
                id
            }
            Body::Kept { rts, key } => {
                let id = self.requests.insert(Role::Receive, buffer.clone());
                self.requests[id].describe(peer, &envelope, len);
                self.rendezvous.fetch(
                    &mut self.endpoints,
                    &mut self.requests,
                    id,
                    rts,
                    key.map(|key| *key),
                    false,
                );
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
        self.requests[id].pipeline();
        self.endpoints[peer].streaming = id;
        self.expect_more(id, 0);
        self.requests.account(id, 0);
    }
}

/// Stores a payload, which the transport does itself if that is long.
#[inline(always)]
pub(crate) fn unpack(transport: &mut impl Transport, buffer: &Buffer, offset: usize, data: &[u8]) {
    if data.len() < Link::LONG {
        buffer.unpack(offset, data);
    } else {
        std::hint::cold_path();
        // The clone lets a short message's buffer stay in registers.
        transport.unpack(&buffer.clone(), offset, data);
    }
}
