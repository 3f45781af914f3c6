//! Starting sends, and choosing their protocol.

use dunlin_datatype::Buffer;
use dunlin_transport::Head;

use crate::endpoint::Ordered;
use crate::matching::{Key, charge};
use crate::request::{Phase, Request, Role};
use crate::wire::{self, Eager, Rts};
use crate::{Busy, Engine, Envelope, Link, Mode, Pace, Payload, Peer, RequestId, Transport};

impl<T: Transport> Engine<T> {
    /// Starts a send. On a network it may wait for company until the next poll.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, envelope: Envelope, buffer: &Buffer, mode: Mode) -> RequestId {
        self.start_send(peer, envelope, buffer, mode, Pace::Batched)
    }

    /// [`isend`](Self::isend) at a chosen pace. A short standard send that can leave at once makes no call.
    #[inline(always)]
    pub fn start_send(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
        pace: Pace,
    ) -> RequestId {
        if mode == Mode::Standard
            && self.send_short(peer, Eager::head(&envelope, RequestId::DONE), buffer, pace)
        {
            return RequestId::DONE;
        }
        self.send_any(peer, Key::from(&envelope), envelope.signature, &buffer.clone(), (mode, pace))
    }

    /// Sends a message in standard mode if it can leave at once, and tells whether it did.
    #[inline(always)]
    pub fn try_send(&mut self, peer: Peer, envelope: &Envelope, buffer: &Buffer, pace: Pace) -> bool {
        let (head, payload) = (Eager::head(envelope, RequestId::DONE), Payload::all(buffer));
        self.endpoints.send_inline(
            peer,
            head,
            payload.len,
            #[inline(always)]
            |transport, head| transport.send(peer, head, payload, pace),
        )
    }

    #[inline(always)]
    fn send_short(&mut self, peer: Peer, head: Head, buffer: &Buffer, pace: Pace) -> bool {
        let Some(base) = buffer.contiguous().filter(|_| buffer.len() <= Link::SHORT) else { return false };
        // SAFETY: a buffer's memory may be read, and an empty one's address is not used.
        let data = unsafe {
            std::slice::from_raw_parts(
                if buffer.is_empty() { std::ptr::dangling() } else { base },
                buffer.len(),
            )
        };
        self.endpoints.send_inline(
            peer,
            head,
            data.len(),
            #[inline(always)]
            |transport, head| transport.send_short(peer, head, data, pace),
        )
    }

    /// The arguments are such as fit registers, so that the caller's inline attempt keeps nothing in memory for this.
    #[inline(never)]
    fn send_any(
        &mut self,
        peer: Peer,
        key: Key,
        signature: u32,
        buffer: &Buffer,
        (mode, pace): (Mode, Pace),
    ) -> RequestId {
        if mode == Mode::Standard && self.try_send(peer, &key.envelope(signature), buffer, pace) {
            return RequestId::DONE;
        }
        self.send_with_request(peer, key, signature, buffer, (mode, pace))
    }

    #[inline(never)]
    fn send_with_request(
        &mut self,
        peer: Peer,
        key: Key,
        signature: u32,
        buffer: &Buffer,
        (mode, pace): (Mode, Pace),
    ) -> RequestId {
        let (envelope, len) = (key.envelope(signature), buffer.len());
        let id = self.requests.insert(Role::Send(mode), buffer.pipelined());
        if self.is_closed(envelope.context) {
            self.requests[id].describe(peer, &envelope, len);
            self.requests.end(id, Phase::Revoked);
            return id;
        }
        let has_left = mode == Mode::Synchronous
            && signature == 0
            && self.send_short(peer, Eager::head(&envelope, id), buffer, pace);
        let request = &mut self.requests[id];
        request.describe(peer, &envelope, len);
        if has_left {
            (request.phase, request.pending) = (Phase::Moving, 1);
            return id;
        }
        let endpoint = self.endpoints.connect(peer);
        // More credit may be waiting to be read, so a send that lacks it is decided after the next poll.
        let lacks_credit = len <= endpoint.link.eager_limit && endpoint.credit < charge(len);
        if endpoint.has_failed() {
            self.requests.end(id, Phase::Failed);
        } else if lacks_credit || endpoint.has_parked_ordered() || self.advance_send(id, pace).is_err() {
            self.endpoints.park(peer).ordered.push_back(Ordered::Send(id));
        }
        id
    }

    /// Sends the ordered packets that are parked for `peer`, for as long as there is room.
    pub(crate) fn retry_ordered(&mut self, peer: Peer) -> Result<(), Busy> {
        while let Some(next) = self.endpoints.outbox(peer).ordered.pop_front() {
            let pace = if self.endpoints[peer].has_parked_ordered() { Pace::Batched } else { Pace::Now };
            let outcome = match &next {
                Ordered::Send(id) => self.advance_send(*id, pace),
                Ordered::Packet(head, data) => wire::with_payload(data, |payload| {
                    self.endpoints.send_ordered(peer, *head, payload, pace)
                }),
            };
            outcome.inspect_err(|Busy| self.endpoints.outbox(peer).ordered.push_front(next))?;
        }
        Ok(())
    }

    /// Sends as many of a request's ordered packets as there is room for, the last one at `pace`.
    fn advance_send(&mut self, id: RequestId, pace: Pace) -> Result<(), Busy> {
        let request = &mut self.requests[id];
        if request.phase == Phase::Streaming {
            return self.stream(id, pace);
        }
        let (peer, envelope, len) = (request.peer, request.envelope(), request.len);
        let (endpoint, is_synchronous) =
            (&self.endpoints[peer], request.role == Role::Send(Mode::Synchronous));
        let is_eager = len <= endpoint.link.eager_limit;
        let is_invited = !is_eager
            && endpoint.invitation.covers(len, endpoint.link.eager_limit, pace)
            && request.buffer.device().is_none()
            && self.offload.is_none();
        // Nothing can be streamed behind an envelope that the fabric may leave unseen.
        if !(is_eager || is_invited)
            || endpoint.credit < charge(len)
            || is_synchronous && self.offload.is_some()
        {
            if !is_eager {
                self.endpoints[peer].invitation.lapse(pace);
            }
            let is_held = is_eager && !is_synchronous;
            return self.rendezvous.send_rts(&mut self.endpoints, &mut self.requests, id, is_held);
        }
        // A synchronous send counts the news of its match as one more byte.
        let match_news = usize::from(is_synchronous);
        let is_whole = len < endpoint.whole_below || self.endpoints.is_one_piece(peer, &request.buffer);
        if is_whole && (!is_synchronous || envelope.signature == 0) {
            let head = Eager::head(&envelope, if is_synchronous { id } else { RequestId::DONE });
            self.endpoints.send_ordered(peer, head, Payload::all(&request.buffer), pace)?;
            self.endpoints[peer].credit -= charge(len);
            (request.phase, request.pending) = (Phase::Moving, match_news);
            self.requests.account(id, 0);
            return Ok(());
        }
        if !is_synchronous && self.rendezvous.send_zero_copy(&mut self.endpoints, request, id)? {
            self.endpoints[peer].credit -= charge(len);
            return Ok(());
        }
        let is_to_self = peer == self.identity.rank;
        let rts = Rts {
            len: len as u64,
            send: id,
            flags: Rts::STREAMED | if is_synchronous { Rts::SYNCHRONOUS } else { 0 },
        };
        let (head, first) = (
            wire::enveloped(wire::RTS, &envelope),
            if len == 0 || is_to_self { pace } else { Pace::Followed },
        );
        rts.encode(None, |rts| self.endpoints.send_ordered(peer, head, rts, first))?;
        self.endpoints[peer].credit -= charge(len);
        if is_invited {
            self.endpoints[peer].invitation.spend();
        }
        request.pending = len + match_news;
        // The data of a message to this rank stays where it is until its RTS is read, and is then copied once.
        request.phase = if is_to_self { Phase::Moving } else { Phase::Streaming };
        if is_to_self { Ok(()) } else { self.stream(id, pace) }
    }

    /// Sends the rest of a streamed message.
    fn stream(&mut self, id: RequestId, pace: Pace) -> Result<(), Busy> {
        let Request { ref buffer, peer, len, .. } = self.requests[id];
        let piece = self.endpoints.piece(peer, buffer);
        while let offset = self.endpoints[peer].streamed
            && offset < len
        {
            let payload = Payload { buffer, offset, len: piece.min(len - offset) };
            let pace = if offset + payload.len < len { Pace::Followed } else { pace };
            self.endpoints.send_ordered(peer, wire::word(wire::MORE, 0), payload, pace)?;
            self.endpoints[peer].streamed += payload.len;
        }
        (self.endpoints[peer].streamed, self.requests[id].phase) = (0, Phase::Moving);
        self.requests.account(id, len);
        Ok(())
    }

    pub(crate) fn cancel_send(&mut self, id: RequestId) {
        let Request { peer, phase, role, .. } = self.requests[id];
        if phase == Phase::Waiting {
            let ordered = &mut self.endpoints.outbox(peer).ordered;
            ordered.retain(|parked| !matches!(parked, Ordered::Send(send) if *send == id));
            self.requests.end(id, self.withdrawn(id));
        } else if phase != Phase::Streaming || role == Role::Send(Mode::Synchronous) {
            // Should the request end first and its id be used again, that RTS comes after this packet.
            self.endpoints.post_ordered(peer, wire::word(wire::CANCEL, id.to_raw().into()), &[]);
        }
    }
}
