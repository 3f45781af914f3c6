//! Eager messages that leave straight from the user's memory, on a transport that offers it.

use dunlin_transport::{Refusal, Region};

use crate::request::Phase;
use crate::storage::charge;
use crate::{Busy, Engine, Peer, RequestId, Transport, wire};

/// Marks the tokens of lent payloads. The rest is the request.
pub(crate) const LENT: u64 = 1 << 33;

impl<T: Transport> Engine<T> {
    /// Tries to send a standard message that has credit as one lent packet, and tells whether it did.
    #[inline]
    pub(crate) fn lend(&mut self, peer: Peer, id: RequestId) -> Result<bool, Busy> {
        let (request, state) = (&mut self.requests[id], &mut self.peers[peer]);
        let len = request.len;
        let is_possible = len <= state.link.fragment && !self.epoch.is_paused();
        let Some(base) = request.buffer.contiguous().filter(|_| is_possible) else { return Ok(false) };
        let mut head = wire::enveloped(wire::EAGER, &request.envelope);
        head.words[2] |= u64::from(state.sending as u32);
        // SAFETY: the send, and so its buffer, lasts until the token has come back.
        match unsafe {
            self.transport.send_zero_copy(peer, head, Region { base, len }, LENT | u64::from(id.to_raw()))
        } {
            Ok(()) => {}
            Err(Refusal::Busy) => return Err(Busy),
            Err(Refusal::Failed) => return Ok(false),
        }
        state.sending += 1;
        state.credit -= charge(len);
        self.counters.packets_sent += 1;
        self.counters.bytes_sent += len as u64;
        self.rendezvous.lent += 1;
        (request.phase, request.pending) = (Phase::Moving, len);
        Ok(true)
    }

    pub(crate) fn handle_returned(&mut self, id: RequestId) {
        self.rendezvous.lent -= 1;
        self.counters.transfers += 1;
        self.account(id, self.requests[id].len);
    }
}
