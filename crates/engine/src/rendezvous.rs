//! Moving data that the sender kept: by copy, by get or by put.
//!
//! The receiver decides, range by range. A failed get becomes a put, and a put that keeps failing a copy.

use std::collections::VecDeque;

use dunlin_params::settings::engine::Engine as Settings;
use dunlin_transport::{Access, Bulk, Key, Presence, Refusal, Region, Started, Transfer};
use hashbrown::HashMap;

use crate::lend::LENT;
use crate::pool::Pool;
use crate::request::{Phase, Request};
use crate::wire::{self, Offer, Range};
use crate::{Busy, Engine, Pace, Payload, Peer, RequestId, Transport};

/// The polls for which a receiver hopes that an absent sender will come and share the copying: a few, and one for
/// so many bytes, up to a limit. That is a fraction of the time that it would take alone.
const PATIENCE: usize = 64;
const BYTES_PER_POLL: usize = 1024;
const MOST_PATIENCE: usize = 4096;
/// How many wanted ranges one poll looks at.
const TURNS: usize = 4;
/// Both ends copy a `FRAG`, and a transport may hold one for each peer. Longer ones would only take more memory.
const LONGEST_FRAG: usize = 256 << 10;
/// Marks the tokens of puts.
const PUSH: u64 = 1 << 32;

pub(crate) struct Rendezvous {
    /// Ranges that this rank wants and has not yet asked for.
    pub wanted: VecDeque<Want>,
    /// Gets under way, and puts asked for.
    pieces: Pool<Want>,
    /// Puts under way. A pool shared with `pieces` could be filled by ranks that wait for each other.
    pushes: Pool<Push>,
    gets_under_way: usize,
    /// The payloads that the transport has on loan.
    pub lent: usize,
    /// The keys of exposed sends.
    keys: HashMap<RequestId, Key>,
    last_offered: Peer,
}

#[derive(Clone, Copy)]
pub(crate) struct Want {
    peer: Peer,
    range: Range,
    method: Method,
    /// Of the sender's buffer; for a put that was asked for, of its place here.
    key: Key,
}

#[derive(Clone, Copy)]
enum Method {
    Undecided { polls: usize },
    Get,
    Put { failures: usize },
    Copy,
}

#[derive(Clone, Copy)]
pub(crate) struct Push {
    peer: Peer,
    range: Range,
    key: Key,
}

impl Rendezvous {
    pub fn new(settings: &Settings) -> Self {
        Self {
            wanted: VecDeque::new(),
            pieces: Pool::new(settings, settings.free_list_max),
            pushes: Pool::new(settings, settings.free_list_max),
            gets_under_way: 0,
            lent: 0,
            keys: HashMap::new(),
            last_offered: Peer(0),
        }
    }

    /// Whether a peer may be deciding how to fetch a send, for which it looks at what this rank is doing.
    #[inline(always)]
    pub fn has_exposed_sends(&self) -> bool {
        !self.keys.is_empty()
    }

    /// The gets and puts that the transport is carrying out for this rank.
    pub fn transfers_under_way(&self) -> usize {
        self.gets_under_way + self.pushes.len() + self.lent
    }
}

/// The receiver's side.
impl<T: Transport> Engine<T> {
    /// Starts to move an offered message into its receive.
    pub(crate) fn fetch(&mut self, id: RequestId, offer: Offer, key: Option<Key>) {
        let request = &mut self.requests[id];
        let (peer, len) = (request.peer, request.len.min(request.buffer.len()));
        let (excess, is_contiguous) = (request.len - len, request.buffer.contiguous().is_some());
        request.pending = len;
        if excess > 0 || len == 0 {
            self.control(peer, Range::of_send(offer.send, excess).head(wire::FIN), &[]);
        }
        if len == 0 {
            return self.requests.finish(id, Phase::Done);
        }
        let method = match (self.peers[peer].link.bulk, key) {
            _ if !is_contiguous || !offer.has(Offer::CONTIGUOUS) => Method::Copy,
            (Bulk::CopyOrGet, Some(_)) if offer.has(Offer::SPREAD) => Method::Get,
            (Bulk::CopyOrGet, Some(_)) => Method::Undecided { polls: 0 },
            (Bulk::Get, Some(_)) => Method::Get,
            (Bulk::Get | Bulk::Put, _) => Method::Put { failures: 0 },
            (Bulk::Copy | Bulk::CopyOrGet, _) => Method::Copy,
        };
        let range = Range { send: offer.send, receive: id.to_raw(), offset: 0, len };
        self.pursue(Want { peer, range, method, key: key.unwrap_or_default() });
    }

    pub(crate) fn retry_wanted(&mut self) {
        for _ in 0..self.rendezvous.wanted.len().min(TURNS) {
            let want = self.rendezvous.wanted.pop_front().expect("counted above");
            self.pursue(want);
        }
    }

    /// Asks for as much of a range as the pools and the pipeline allow, and parks the rest.
    fn pursue(&mut self, mut want: Want) {
        while want.range.len > 0 {
            if self.parked_controls >= self.settings.free_list_max || self.ask(&mut want).is_err() {
                return self.park_want(want);
            }
        }
    }

    fn park_want(&mut self, want: Want) {
        self.rendezvous.wanted.push_back(want);
        self.has_chores = true;
    }

    /// Takes one step: asks for the front of the range, or changes the method.
    fn ask(&mut self, want: &mut Want) -> Result<(), Busy> {
        match want.method {
            Method::Undecided { polls } => {
                match self.transport.presence(want.peer, &want.key, want.range.len) {
                    Presence::Polling => want.method = Method::Copy,
                    // The first look may be news of long ago.
                    Presence::Testing if polls > 0 => want.method = Method::Copy,
                    Presence::Testing | Presence::Computing
                        if polls < MOST_PATIENCE.min(PATIENCE + want.range.len / BYTES_PER_POLL) =>
                    {
                        want.method = Method::Undecided { polls: polls + 1 };
                        return Err(Busy);
                    }
                    _ => want.method = Method::Get,
                }
            }
            Method::Put { failures } if failures > self.settings.rdma_put_retries => {
                want.method = Method::Copy
            }
            Method::Copy => self.control(want.peer, want.range.advance(usize::MAX).head(wire::ACK), &[]),
            Method::Get | Method::Put { .. } => match self.start_piece(want) {
                Ok(len) => _ = want.range.advance(len),
                Err(Refusal::Busy) => return Err(Busy),
                Err(Refusal::Failed) => want.method = self.fallback(want),
            },
        }
        Ok(())
    }

    fn fallback(&self, failed: &Want) -> Method {
        match failed.method {
            Method::Get if self.peers[failed.peer].link.bulk == Bulk::Get => Method::Put { failures: 0 },
            Method::Put { failures } => Method::Put { failures: failures + 1 },
            _ => Method::Copy,
        }
    }

    /// Starts a get, or asks for a put, of the front of a range. Returns its length.
    fn start_piece(&mut self, want: &Want) -> Result<usize, Refusal> {
        let Want { peer, mut range, mut key, .. } = *want;
        let id = RequestId::from_raw(range.receive);
        let is_full = self.requests[id].link as usize >= self.settings.recv_pipeline_depth;
        if is_full || self.epoch.is_paused() || !self.rendezvous.pieces.has_room() {
            return Err(Refusal::Busy);
        }
        let range = range.advance(self.peers[peer].link.transfer_size);
        let (local, place) = (region(&self.requests[id], range), self.rendezvous.pieces.vacant_key());
        if let Method::Get = want.method {
            let get = Transfer { access: Access::Get, local, key, offset: range.offset, token: place as u64 };
            // SAFETY: the receive, and so its buffer, lasts until these bytes are accounted for.
            if unsafe { self.transport.transfer(peer, get) }? == Started::Done {
                self.got(peer, range);
                return Ok(range.len);
            }
            self.rendezvous.gets_under_way += 1;
        } else {
            // SAFETY: as above, and the key is withdrawn before that.
            key = unsafe { self.transport.expose(peer, local, Access::Put) }?;
            self.control(
                peer,
                Range { receive: place as u32, ..range }.head(wire::PUT),
                bytemuck::bytes_of(&key),
            );
        }
        self.rendezvous.pieces.insert(Want { range, key, ..*want });
        self.requests[id].link += 1;
        Ok(range.len)
    }

    fn got(&mut self, peer: Peer, range: Range) {
        self.counters.transfers += 1;
        self.control(peer, range.head(wire::FIN), &[]);
        self.account(RequestId::from_raw(range.receive), range.len);
    }

    /// Ends a get, or a put that this rank asked for.
    pub(crate) fn end_piece(&mut self, place: usize, succeeded: bool) {
        let piece = self.rendezvous.pieces.remove(place);
        let id = RequestId::from_raw(piece.range.receive);
        self.requests[id].link -= 1;
        match piece.method {
            Method::Get => self.rendezvous.gets_under_way -= 1,
            _ => self.transport.withdraw(piece.peer, piece.key),
        }
        match piece.method {
            _ if !succeeded => self.park_want(Want { method: self.fallback(&piece), ..piece }),
            Method::Get => self.got(piece.peer, piece.range),
            _ => self.account(id, piece.range.len),
        }
    }

    pub(crate) fn handle_transferred(&mut self, token: u64, succeeded: bool) {
        if token & LENT != 0 {
            return self.handle_returned(RequestId::from_raw(token as u32));
        }
        if token & PUSH == 0 {
            return self.end_piece(token as usize, succeeded);
        }
        let push = self.rendezvous.pushes.remove((token ^ PUSH) as usize);
        self.end_push(push, succeeded);
    }
}

/// The sender's side.
impl<T: Transport> Engine<T> {
    /// Sends a request's envelope without its data.
    pub(crate) fn offer(&mut self, peer: Peer, id: RequestId, is_held: bool) -> Result<(), Busy> {
        let (request, link) = (&self.requests[id], self.peers[peer].link);
        let (head, len) = (wire::enveloped(wire::OFFER, &request.envelope), request.len);
        let whole =
            request.buffer.contiguous().filter(|_| len > link.eager_limit).map(|base| Region { base, len });
        let key = whole.filter(|_| matches!(link.bulk, Bulk::Get | Bulk::CopyOrGet)).and_then(|region| {
            // SAFETY: the key is withdrawn when the send ends.
            unsafe { self.transport.expose(peer, region, Access::Get) }.ok()
        });
        let flags = if is_held { Offer::HELD } else { whole.map_or(0, |_| Offer::CONTIGUOUS) };
        let has_company = self.rendezvous.has_exposed_sends() && self.rendezvous.last_offered != peer;
        let spread = if has_company && self.requests.queue.is_empty() { Offer::SPREAD } else { 0 };
        let offer = Offer { len: len as u64, send: id, flags: flags | spread };
        if offer.encode(key, |payload| self.transmit_ordered(peer, head, payload, Pace::Now)).is_err() {
            key.into_iter().for_each(|key| self.transport.withdraw(peer, key));
            return Err(Busy);
        }
        self.rendezvous.keys.extend(key.map(|key| (id, key)));
        self.rendezvous.last_offered = peer;
        self.requests[id].phase = if key.is_some() { Phase::Exposed } else { Phase::Moving };
        self.counters.held_sends += u64::from(is_held);
        if is_held && self.offload.is_some() {
            self.insist(peer);
        }
        Ok(())
    }

    #[inline(never)]
    pub(crate) fn withdraw_send(&mut self, id: RequestId) {
        let key = self.rendezvous.keys.remove(&id).expect("an exposed send has a key");
        self.transport.withdraw(self.requests[id].peer, key);
    }

    /// Sends the oldest range that `peer` asked for, up to the pipeline's depth.
    pub(crate) fn send_fragments(&mut self, peer: Peer) -> Result<(), Busy> {
        for _ in 0..self.settings.send_pipeline_depth {
            let Some(mut rest) = self.peers[peer].outbox.ranges.front().copied() else { break };
            let buffer = self.requests[rest.send].buffer.clone();
            let range = rest.advance(self.peers[peer].piece(buffer.len()).min(LONGEST_FRAG));
            let payload = Payload { buffer: &buffer, offset: range.offset, len: range.len };
            self.transmit(peer, range.head(wire::FRAG), payload, Pace::Now)?;
            let ranges = &mut self.peers[peer].outbox.ranges;
            ranges[0] = rest;
            ranges.pop_front_if(|rest| rest.len == 0);
            self.account(range.send, range.len);
        }
        Ok(())
    }

    pub(crate) fn handle_put(&mut self, peer: Peer, range: Range, key: Key) {
        self.park(peer).puts.push_back(Push { peer, range, key });
    }

    pub(crate) fn start_puts(&mut self, peer: Peer) {
        while let Some(&push) = self.peers[peer].outbox.puts.front()
            && !self.epoch.is_paused()
            && self.rendezvous.pushes.has_room()
        {
            let local = region(&self.requests[push.range.send], push.range);
            let token = PUSH | self.rendezvous.pushes.vacant_key() as u64;
            let put = Transfer { access: Access::Put, local, key: push.key, offset: 0, token };
            // SAFETY: the send, and so its buffer, lasts until these bytes are accounted for.
            match unsafe { self.transport.transfer(peer, put) } {
                Err(Refusal::Busy) => return,
                Ok(Started::Pending) => _ = self.rendezvous.pushes.insert(push),
                outcome => self.end_push(push, outcome.is_ok()),
            }
            self.peers[peer].outbox.puts.pop_front();
        }
    }

    fn end_push(&mut self, Push { peer, range, .. }: Push, succeeded: bool) {
        self.counters.transfers += 1;
        self.control(peer, range.head(if succeeded { wire::PUT_DONE } else { wire::PUT_FAILED }), &[]);
        if succeeded {
            self.account(range.send, range.len);
        }
    }
}

fn region(request: &Request, range: Range) -> Region {
    let base = request.buffer.contiguous().expect("only contiguous buffers are got or put");
    assert!(range.offset <= request.buffer.len() && range.len <= request.buffer.len() - range.offset);
    Region { base: base.wrapping_add(range.offset), len: range.len }
}
