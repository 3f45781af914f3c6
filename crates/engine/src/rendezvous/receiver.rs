//! The receiver's side of a rendezvous: it chooses how each range moves, and asks for it.

use dunlin_transport::{Access, Bulk, Key, Presence, Refusal, Started, Transfer};

use super::invitation::INVITING;
use super::{Rendezvous, device, expose, is_reachable, region};
use crate::endpoint::Endpoints;
use crate::request::{Phase, Requests};
use crate::wire::{self, Range, Rts};
use crate::{Busy, Peer, RequestId, Transport};

/// How many wanted ranges one poll looks at.
const TURNS: usize = 4;

/// A range that this rank wants.
#[derive(Clone, Copy)]
pub(super) struct Want {
    pub peer: Peer,
    range: Range,
    method: Method,
    /// Of the sender's buffer; for a put that was asked for, of its place here.
    key: Key,
    /// Whether a `CTS` for it invites the sender.
    invites: bool,
}

#[derive(Clone, Copy)]
enum Method {
    /// A copy if the sender comes to share the work, and a get if it stays away. The transport has been asked so often.
    Undecided {
        polls: usize,
    },
    Get,
    Put {
        failures: usize,
    },
    Copy,
}

impl Want {
    pub fn is_get(&self) -> bool {
        matches!(self.method, Method::Get)
    }
}

impl Rendezvous {
    /// Starts to move the data of an RTS into the receive that it has matched, which `was_posted` when the RTS came.
    pub fn fetch<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        id: RequestId,
        rts: Rts,
        key: Option<Key>,
        was_posted: bool,
    ) {
        let request = &mut requests[id];
        let (peer, sent, len) = (request.peer, request.len, request.len.min(request.buffer.len()));
        let is_contiguous =
            rts.has(Rts::CONTIGUOUS) && is_reachable(&mut endpoints.transport, peer, &request.buffer);
        (request.phase, request.pending) = (Phase::Moving, len);
        if peer == self.me {
            return self.copy_locally(endpoints, requests, id, rts.send, sent);
        } else if endpoints[peer].has_failed() {
            return requests.end(id, Phase::Failed);
        }
        if sent > len || len == 0 {
            endpoints.control(peer, Range::of_send(rts.send, sent - len).head(wire::FIN), &[]);
        }
        if len == 0 {
            return requests.complete(id);
        }
        requests[id].pipeline();
        let range = Range { send: rts.send, receive: id.to_raw(), offset: 0, len };
        if rts.has(Rts::ON_DEVICE)
            && let Some(handle) = device::export(&endpoints[peer].link, &requests[id].buffer)
        {
            return endpoints.control(peer, range.head(wire::CTS), bytemuck::bytes_of(&handle));
        }
        let method = match (endpoints[peer].link.bulk, key) {
            _ if !is_contiguous => Method::Copy,
            (Bulk::CopyOrGet, Some(_)) if rts.has(Rts::SPREAD) => Method::Get,
            (Bulk::CopyOrGet, Some(_)) => Method::Undecided { polls: 0 },
            (Bulk::Get, Some(_)) => Method::Get,
            (Bulk::Get | Bulk::Put, _) => Method::Put { failures: 0 },
            (Bulk::Copy | Bulk::CopyOrGet, _) => Method::Copy,
        };
        // Without a key, nothing has shown that the sender stays.
        let invites = was_posted && matches!(method, Method::Undecided { .. });
        self.pursue(endpoints, requests, Want { peer, range, method, key: key.unwrap_or_default(), invites });
    }

    pub fn retry_wanted<T: Transport>(&mut self, endpoints: &mut Endpoints<T>, requests: &mut Requests) {
        for _ in 0..self.wanted.len().min(TURNS) {
            let want = self.wanted.pop_front().expect("counted above");
            self.pursue(endpoints, requests, want);
        }
    }

    /// Ends a get, or a put that this rank asked for. `None` if there is no such piece.
    pub fn end_piece<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        place: usize,
        succeeded: bool,
    ) -> Option<()> {
        let piece = self.pieces.try_remove(place)?;
        let id = RequestId::from_raw(piece.range.receive);
        requests[id].transfers -= 1;
        if !piece.is_get() {
            endpoints.transport.withdraw(piece.peer, piece.key);
        }
        if endpoints[piece.peer].has_failed() {
            if requests[id].transfers == 0 {
                requests.end(id, Phase::Failed);
            }
        } else if !succeeded {
            self.park(endpoints, Want { method: fallback(endpoints, &piece), ..piece });
        } else if piece.is_get() {
            got(endpoints, requests, piece.peer, piece.range);
        } else {
            requests.account(id, piece.range.len);
        }
        Some(())
    }

    /// Asks for as much of a range as the pools and the pipeline allow, and parks the rest.
    fn pursue<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        mut want: Want,
    ) {
        while want.range.len > 0 {
            if endpoints.parked_controls() >= self.settings.free_list_max
                || self.ask(endpoints, requests, &mut want).is_err()
            {
                return self.park(endpoints, want);
            }
        }
    }

    fn park<T>(&mut self, endpoints: &mut Endpoints<T>, want: Want) {
        self.wanted.push_back(want);
        endpoints.has_pending_work = true;
    }

    /// Takes one step: asks for the front of the range, or changes the method.
    fn ask<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        want: &mut Want,
    ) -> Result<(), Busy> {
        match want.method {
            Method::Undecided { polls } => {
                match endpoints.transport.presence(want.peer, &want.key, want.range.len, polls) {
                    Presence::Present => want.method = Method::Copy,
                    // While this rank sends too, both ends are busy anyway, and halves only add a round trip.
                    Presence::Sharing if self.has_exposed_sends() => want.method = Method::Get,
                    Presence::Sharing => {
                        let mut back = Want { method: Method::Put { failures: 0 }, ..*want };
                        (want.range, want.method) = (back.range.advance(back.range.len / 2), Method::Get);
                        self.pursue(endpoints, requests, back);
                    }
                    Presence::Absent => want.method = Method::Get,
                    Presence::Expected => {
                        want.method = Method::Undecided { polls: polls + 1 };
                        return Err(Busy);
                    }
                }
            }
            Method::Put { failures } if failures > self.settings.rdma_put_retries => {
                want.method = Method::Copy
            }
            Method::Copy => {
                let head = want.range.advance(usize::MAX).head(wire::CTS);
                endpoints.control(want.peer, head, if want.invites { INVITING } else { &[] });
            }
            Method::Get | Method::Put { .. } => match self.start_piece(endpoints, requests, want) {
                Ok(len) => _ = want.range.advance(len),
                Err(Refusal::Busy) => return Err(Busy),
                Err(Refusal::Failed) => want.method = fallback(endpoints, want),
            },
        }
        Ok(())
    }

    /// Starts a get, or asks for a put, of the front of a range. Returns its length.
    fn start_piece<T: Transport>(
        &mut self,
        endpoints: &mut Endpoints<T>,
        requests: &mut Requests,
        want: &Want,
    ) -> Result<usize, Refusal> {
        let Want { peer, mut range, mut key, .. } = *want;
        let id = RequestId::from_raw(range.receive);
        let is_full = requests[id].transfers as usize >= self.settings.recv_pipeline_depth;
        if is_full || endpoints.is_paused || !self.pieces.has_room() {
            return Err(Refusal::Busy);
        }
        let range = range.advance(endpoints[peer].link.transfer_size);
        let buffer = &requests[id].buffer;
        let (local, place) = (region(buffer, range.offset, range.len), self.pieces.vacant_key());
        if want.is_get() {
            let get = Transfer { access: Access::Get, local, key, offset: range.offset, token: place as u64 };
            // SAFETY: the receive, and so its buffer, lasts until these bytes are accounted for.
            if unsafe { self.transfer(endpoints, peer, buffer, get) }? == Started::Done {
                got(endpoints, requests, peer, range);
                return Ok(range.len);
            }
            self.under_way += 1;
        } else {
            // SAFETY: the receive lasts until these bytes are accounted for, and the key is withdrawn before that.
            key = unsafe { expose(&mut endpoints.transport, peer, buffer, local, Access::Put) }?;
            let head = Range { receive: place as u32, ..range }.head(wire::PUT);
            endpoints.control(peer, head, bytemuck::bytes_of(&key));
        }
        self.pieces.insert(Want { range, key, ..*want });
        requests[id].transfers += 1;
        Ok(range.len)
    }
}

/// The method to try after that of `failed`.
fn fallback<T>(endpoints: &Endpoints<T>, failed: &Want) -> Method {
    match failed.method {
        Method::Get if endpoints[failed.peer].link.bulk == Bulk::Get => Method::Put { failures: 0 },
        Method::Put { failures } => Method::Put { failures: failures + 1 },
        _ => Method::Copy,
    }
}

fn got<T: Transport>(endpoints: &mut Endpoints<T>, requests: &mut Requests, peer: Peer, range: Range) {
    endpoints.counters.transfers += 1;
    endpoints.control(peer, range.head(wire::FIN), &[]);
    requests.account(RequestId::from_raw(range.receive), range.len);
}
