//! The sender's side of a rendezvous, and sends that leave straight from the user's memory.

use dunlin_transport::{Access, Bulk, Key, Refusal, Region, Started, Transfer};

use super::{PUT, Rendezvous, ZERO_COPY, expose, is_reachable, region};
use crate::endpoint::Endpoints;
use crate::offload::Tagger;
use crate::request::{Phase, Request, Requests};
use crate::wire::{self, Eager, Range, Rts};
use crate::{Busy, Pace, Payload, Peer, RequestId, Transport};

/// Both ends copy a `FRAG`, and a transport may hold one for each peer. Longer ones would only take more memory.
const LONGEST_FRAG: usize = 256 << 10;
/// The receiver's device runs one `FRAG` behind the sender's. A message from a device has this many, unless they would
/// then be under half as long as the longest.
const DEVICE_FRAGS: usize = 32;

/// A range that a receiver has asked to be put at `key`.
#[derive(Clone, Copy)]
pub(crate) struct Put {
    peer: Peer,
    pub(super) range: Range,
    key: Key,
}

impl Rendezvous {
    /// Sends a request's envelope without its data. It `is_held` if only credit was lacking.
    pub fn send_rts<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        id: RequestId,
        is_held: bool,
    ) -> Result<(), Busy> {
        let Request { peer, len, ref buffer, .. } = requests[id];
        let (head, link) = (wire::enveloped(wire::RTS, &requests[id].envelope()), endpoints[peer].link);
        let is_long = len > link.eager_limit && peer != self.me;
        let whole =
            (is_long && is_reachable(&mut endpoints.transport, peer, buffer)).then(|| region(buffer, 0, len));
        let key = whole.filter(|_| matches!(link.bulk, Bulk::Get | Bulk::CopyOrGet)).and_then(|region| {
            // SAFETY: the key is withdrawn when the send ends.
            unsafe { expose(&mut endpoints.transport, peer, buffer, region, Access::Get) }.ok()
        });
        let flags = match whole {
            _ if is_held => Rts::HELD,
            Some(_) => Rts::CONTIGUOUS,
            None => buffer.device().map_or(0, |_| Rts::ON_DEVICE),
        };
        let is_spread = !self.keys.is_empty() && self.last_destination != peer && !requests.has_posted();
        let rts = Rts { len: len as u64, send: id, flags: flags | if is_spread { Rts::SPREAD } else { 0 } };
        if rts.encode(key, |payload| endpoints.send_ordered(peer, head, payload, Pace::Now)).is_err() {
            key.into_iter().for_each(|key| endpoints.transport.withdraw(peer, key));
            return Err(Busy);
        }
        self.keys.extend(key.map(|key| (id, key)));
        self.last_destination = peer;
        (requests[id].phase, requests[id].pending) = (Phase::Moving, len);
        endpoints.counters.held_sends += u64::from(is_held);
        if is_held && endpoints.tagger.is_some() {
            Tagger::insist(endpoints, peer);
        }
        Ok(())
    }

    /// Tries to send a standard message that has credit as one packet with no copy, and tells whether it did.
    #[inline]
    pub fn send_zero_copy<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        request: &mut Request,
        id: RequestId,
    ) -> Result<bool, Busy> {
        let Some(base) = request.buffer.contiguous().filter(|_| request.peer != self.me) else {
            return Ok(false);
        };
        let (head, payload) =
            (Eager::head(&request.envelope(), RequestId::DONE), Region { base, len: request.len });
        // SAFETY: the send, and so its buffer, lasts until the token has come back.
        match unsafe {
            endpoints.send_zero_copy(request.peer, head, payload, ZERO_COPY | u64::from(id.to_raw()))
        } {
            Ok(()) => {}
            Err(Refusal::Busy) => return Err(Busy),
            Err(Refusal::Failed) => return Ok(false),
        }
        self.under_way += 1;
        (request.phase, request.pending, request.transfers) = (Phase::Moving, request.len, 1);
        Ok(true)
    }

    /// Counts `len` more bytes of a send as moved.
    #[inline]
    pub fn account_send<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        id: RequestId,
        len: usize,
    ) {
        let peer = requests[id].peer;
        if requests.account(id, len) {
            self.withdraw(endpoints, peer, id);
        }
    }

    /// Ends a request before its data has moved.
    pub fn abort<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        id: RequestId,
        phase: Phase,
    ) {
        self.withdraw(endpoints, requests[id].peer, id);
        requests.end(id, phase);
    }

    /// Sends the oldest range that `peer` asked for, up to the pipeline's depth.
    pub fn send_fragments<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        peer: Peer,
    ) -> Result<(), Busy> {
        for left in (0..self.settings.send_pipeline_depth).rev() {
            let Some(mut rest) = endpoints.outbox(peer).ranges.front().copied() else { break };
            let buffer = &requests[rest.send].buffer;
            let share = buffer.device().map_or(usize::MAX, |_| buffer.len() / DEVICE_FRAGS);
            let longest = share.clamp(LONGEST_FRAG / 2, LONGEST_FRAG);
            let range = rest.advance(endpoints.piece(peer, buffer).min(longest));
            let payload = Payload { buffer, offset: range.offset, len: range.len };
            let pace = if left > 0 && rest.len > 0 { Pace::Followed } else { Pace::Now };
            endpoints.send_unordered(peer, range.head(wire::FRAG), payload, pace)?;
            let ranges = &mut endpoints.outbox(peer).ranges;
            ranges[0] = rest;
            ranges.pop_front_if(|rest| rest.len == 0);
            self.account_send(endpoints, requests, range.send, range.len);
        }
        Ok(())
    }

    pub fn handle_put<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        peer: Peer,
        range: Range,
        key: Key,
    ) {
        endpoints.park(peer).puts.push_back(Put { peer, range, key });
    }

    pub fn start_puts<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        peer: Peer,
    ) {
        while let Some(&put) = endpoints.outbox(peer).puts.front()
            && !endpoints.is_paused
            && self.puts.has_room()
        {
            let buffer = &requests[put.range.send].buffer;
            let (local, token) =
                (region(buffer, put.range.offset, put.range.len), PUT | self.puts.vacant_key() as u64);
            let transfer = Transfer { access: Access::Put, local, key: put.key, offset: 0, token };
            // SAFETY: the send, and so its buffer, lasts until these bytes are accounted for.
            match unsafe { self.transfer(endpoints, peer, buffer, transfer) } {
                Err(Refusal::Busy) => return,
                Ok(Started::Pending) => {
                    self.puts.insert(put);
                    self.under_way += 1;
                    requests[put.range.send].transfers += 1;
                }
                outcome => self.end_put(endpoints, requests, put, outcome.is_ok()),
            }
            endpoints.outbox(peer).puts.pop_front();
        }
    }

    pub(super) fn end_put<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        Put { peer, range, .. }: Put,
        succeeded: bool,
    ) {
        endpoints.counters.transfers += 1;
        endpoints.control(peer, range.head(if succeeded { wire::PUT_DONE } else { wire::PUT_FAILED }), &[]);
        if endpoints[peer].has_failed() && requests[range.send].transfers == 0 {
            self.abort(endpoints, requests, range.send, Phase::Failed);
        } else if succeeded {
            self.account_send(endpoints, requests, range.send, range.len);
        }
    }

    /// Withdraws the key of a send that has ended, if it has one.
    #[inline]
    fn withdraw<T: Transport>(&mut self, endpoints: &mut Endpoints<T>, peer: Peer, id: RequestId) {
        if !self.keys.is_empty()
            && let Some(key) = self.keys.remove(&id)
        {
            endpoints.transport.withdraw(peer, key);
        }
    }
}
