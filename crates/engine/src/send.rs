//! Starting sends, and choosing their protocol.

use dunlin_datatype::Buffer;
use dunlin_transport::Head;

use crate::outbox::Ordered;
use crate::request::{Phase, Request, Role};
use crate::storage::charge;
use crate::wire::{self, Offer};
use crate::{Busy, Engine, Envelope, Mode, Pace, Payload, Peer, RequestId, Transport};

impl<T: Transport> Engine<T> {
    /// Starts a send. On a network it may wait for company until the next poll.
    #[inline(always)]
    pub fn isend(&mut self, peer: Peer, envelope: Envelope, buffer: &Buffer, mode: Mode) -> RequestId {
        self.start_send(peer, envelope, buffer, mode, Pace::Batched)
    }

    /// [`isend`](Self::isend) at a chosen pace.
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
            && self.send_inline(
                peer,
                &envelope,
                buffer.len(),
                #[inline(always)]
                |transport, head| transport.send(peer, head, Payload::all(buffer), pace).is_ok(),
            )
        {
            return RequestId::DONE;
        }
        self.send_with_request(peer, envelope, buffer, mode, pace)
    }

    /// The mode of a user's standard send.
    #[inline]
    pub fn standard_mode(&self) -> Mode {
        if self.settings.strict { Mode::Synchronous } else { Mode::Standard }
    }

    /// Has `send` put a message of `len` bytes in one packet, if nothing stands in its way.
    #[inline(always)]
    pub(crate) fn send_inline(
        &mut self,
        peer: Peer,
        envelope: &Envelope,
        len: usize,
        send: impl FnOnce(&mut T, Head) -> bool,
    ) -> bool {
        let Some(state) = self.peers.get(peer) else { return false };
        if len >= state.inline_below
            || state.backlogged
            || state.credit < charge(len)
            || self.epoch.is_paused()
        {
            return false;
        }
        let mut head = wire::enveloped(wire::EAGER, envelope);
        head.words[2] |= u64::from(state.sending as u32);
        if !send(&mut self.transport, head) {
            return false;
        }
        state.sending += 1;
        state.credit -= charge(len);
        self.counters.packets_sent += 1;
        self.counters.bytes_sent += len as u64;
        true
    }

    #[inline(never)]
    fn send_with_request(
        &mut self,
        peer: Peer,
        envelope: Envelope,
        buffer: &Buffer,
        mode: Mode,
        pace: Pace,
    ) -> RequestId {
        let (len, state) = (buffer.len(), self.peer(peer));
        // More credit may be waiting to be read, so a send that lacks it is decided after the next poll.
        let lacks_credit = len <= state.link.eager_limit && state.credit < charge(len);
        let must_wait = lacks_credit || !state.outbox.ordered.is_empty();
        let id = self.requests.insert(Request::new(
            Role::Send(mode),
            Phase::Waiting,
            peer,
            envelope,
            buffer.clone(),
            len,
        ));
        if must_wait || self.advance_send(peer, id, pace).is_err() {
            self.park(peer).ordered.push_back(Ordered::Send(id));
        }
        id
    }

    /// Sends as many of a request's ordered packets as there is room for, the last one at `pace`.
    pub(crate) fn advance_send(&mut self, peer: Peer, id: RequestId, pace: Pace) -> Result<(), Busy> {
        let request = &self.requests[id];
        let (buffer, synchronous) = (request.buffer.clone(), request.role == Role::Send(Mode::Synchronous));
        if request.phase == Phase::Waiting {
            let (envelope, len, state) = (request.envelope, buffer.len(), &self.peers[peer]);
            let is_eager = len <= state.link.eager_limit;
            // Nothing can be streamed behind an envelope that the fabric may leave unseen.
            if !is_eager || state.credit < charge(len) || synchronous && self.offload.is_some() {
                return self.offer(peer, id, is_eager && !synchronous);
            }
            if len < state.single_below && (!synchronous || envelope.signature == 0) {
                let head = match synchronous {
                    true => wire::enveloped(wire::SYNC, &Envelope { signature: id.to_raw(), ..envelope }),
                    false => wire::enveloped(wire::EAGER, &envelope),
                };
                self.transmit_ordered(peer, head, Payload::all(&buffer), pace)?;
                self.peers[peer].credit -= charge(len);
                let request = &mut self.requests[id];
                (request.phase, request.pending) = (Phase::Moving, usize::from(synchronous));
                self.account(id, 0);
                return Ok(());
            }
            if !synchronous && self.lend(peer, id)? {
                return Ok(());
            }
            let flags = Offer::STREAMED | if synchronous { Offer::SYNCHRONOUS } else { 0 };
            let (head, pace) =
                (wire::enveloped(wire::OFFER, &envelope), if len == 0 { pace } else { Pace::Followed });
            Offer { len: len as u64, send: id, flags }
                .encode(None, |offer| self.transmit_ordered(peer, head, offer, pace))?;
            self.peers[peer].credit -= charge(len);
            // The news of the match counts as one more byte.
            let request = &mut self.requests[id];
            (request.phase, request.pending) = (Phase::Streaming, len + usize::from(synchronous));
        }
        self.stream(peer, id, &buffer, pace)
    }

    /// Sends the rest of a streamed message. The request's `link` counts the bytes sent.
    fn stream(&mut self, peer: Peer, id: RequestId, buffer: &Buffer, pace: Pace) -> Result<(), Busy> {
        let piece = self.peers[peer].piece(buffer.len());
        for offset in (self.requests[id].link as usize..buffer.len()).step_by(piece) {
            let len = piece.min(buffer.len() - offset);
            let pace = if offset + len < buffer.len() { Pace::Followed } else { pace };
            self.transmit_ordered(
                peer,
                Head { kind: wire::MORE, words: [0; 3] },
                Payload { buffer, offset, len },
                pace,
            )?;
            self.requests[id].link += len as u32;
        }
        self.requests[id].phase = Phase::Moving;
        self.account(id, buffer.len());
        Ok(())
    }

    pub(crate) fn cancel_send(&mut self, id: RequestId) {
        let Request { peer, phase, role, .. } = self.requests[id];
        if phase == Phase::Waiting {
            self.peers[peer]
                .outbox
                .ordered
                .retain(|parked| !matches!(parked, Ordered::Send(send) if *send == id));
            self.requests.finish(id, Phase::Cancelled);
        } else if phase != Phase::Streaming || role == Role::Send(Mode::Synchronous) {
            // Should the request end first and its id be used again, that offer comes after this packet.
            self.post_ordered(peer, wire::word(wire::CANCEL, id.to_raw().into()), &[]);
        }
    }
}
