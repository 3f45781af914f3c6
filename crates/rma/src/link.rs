//! The one-sided traffic between this process and one peer, in both directions.

use std::collections::VecDeque;

use dunlin_datatype::Buffer;
use dunlin_engine::{Pace, Payload, Peer, RequestId};

use crate::copy::store_once;
use crate::lock::Reply;
use crate::rdma::Transfers;
use crate::segment::SegmentId;
use crate::state::{Engine, HANDLER};
use crate::wire::{self, Header, Kind};
use crate::{Error, Result};

/// Requests to the peer are numbered from 1.
pub(crate) struct Link {
    peer: Peer,
    /// The most payload of one packet.
    pub fragment: usize,
    /// Whether the peer may have mapped segments too, on which an operation would overtake requests.
    pub is_near: bool,
    /// The number of the last request.
    pub issued: u64,
    /// That of the last one that changes the peer's memory.
    last_write: u64,
    pub transfers: Transfers,
    /// The last request that was waited for, and whether the one before it was too. A program that completes each
    /// put by itself has the next one ask for its answer, which saves a packet.
    awaited: u64,
    pub is_stepwise: bool,
    /// Every request up to this one is complete.
    completed: u64,
    /// Requests that have an answer coming, or an engine message to finish.
    active: VecDeque<Active>,
    /// How many of those have had their answer.
    answered: usize,
    /// Packets that could not leave yet, in order.
    parked: VecDeque<Bounce>,
    /// Why the peer refused requests, until a completion reports it.
    pub refusal: Vec<u8>,
    /// The peer's replies about its segments' locks, until the threads that asked take them.
    pub replies: Vec<(SegmentId, Reply)>,
}

/// What is left to do for a request when its answer comes.
pub(crate) enum Sink {
    Nothing,
    /// Store the answer at this offset.
    Store(Buffer, usize),
    /// Wait for this message too.
    Message(RequestId),
}

impl Sink {
    /// Stores the answer in `buffer` from `offset` on, unless the buffer is empty.
    #[inline(always)]
    pub(crate) fn store(buffer: &Buffer, offset: usize) -> Self {
        if buffer.is_empty() { Self::Nothing } else { Self::Store(buffer.clone(), offset) }
    }
}

struct Active {
    number: u64,
    sink: Sink,
}

/// A copy of a packet.
struct Bounce {
    header: Header,
    payload: Vec<u8>,
    /// A receive that must end before the packet may leave.
    after: Option<RequestId>,
}

impl Link {
    pub(crate) fn new(peer: Peer, engine: &mut Engine) -> Self {
        Self {
            peer,
            fragment: engine.link(peer).fragment.min(wire::MAX_LEN),
            is_near: crate::can_map(peer),
            issued: 0,
            last_write: 0,
            transfers: Transfers::default(),
            awaited: 0,
            is_stepwise: false,
            completed: 0,
            active: VecDeque::new(),
            answered: 0,
            parked: VecDeque::new(),
            refusal: Vec::new(),
            replies: Vec::new(),
        }
    }

    /// Numbers a request that is about to be sent.
    #[inline(always)]
    pub(crate) fn number(&mut self, header: Header, sink: Sink) -> u64 {
        self.issued += 1;
        if header.kind.writes() {
            self.last_write = self.issued;
        }
        if header.is_answered {
            self.active.push_back(Active { number: self.issued, sink });
        }
        self.issued
    }

    /// Sends a packet now, if nothing must go before it and the transport takes it.
    #[inline(always)]
    pub(crate) fn try_send(
        &mut self,
        engine: &mut Engine,
        header: Header,
        payload: Payload,
        pace: Pace,
    ) -> bool {
        self.parked.is_empty()
            && engine.send_active(self.peer, HANDLER, header.encode(), payload, pace).is_ok()
    }

    pub(crate) fn park(&mut self, header: Header, payload: Payload, after: Option<RequestId>) {
        let mut copy = vec![0; payload.len];
        payload.buffer.pack(payload.offset, &mut copy);
        self.parked.push_back(Bounce { header, payload: copy, after });
    }

    #[inline]
    pub(crate) fn parked(&self) -> usize {
        self.parked.len()
    }

    /// Sends as many parked packets as can go, and counts them.
    pub(crate) fn unpark(&mut self, engine: &mut Engine) -> usize {
        let before = self.parked.len();
        while let Some(bounce) = self.parked.front_mut() {
            bounce.after.take_if(|receive| engine.take(*receive).is_some());
            // SAFETY: the copy outlives the buffer.
            let payload = unsafe { Buffer::bytes(bounce.payload.as_ptr(), bounce.payload.len()) };
            let words = bounce.header.encode();
            if bounce.after.is_some()
                || engine.send_active(self.peer, HANDLER, words, Payload::all(&payload), Pace::Now).is_err()
            {
                break;
            }
            self.parked.pop_front();
        }
        before - self.parked.len()
    }

    /// Takes the answer to the oldest request that awaits one.
    #[inline(always)]
    pub(crate) fn handle_answer(&mut self, engine: &mut Engine, data: &[u8]) {
        let Active { number, sink } = &self.active[self.answered];
        if let Sink::Store(buffer, offset) = sink {
            store_once(buffer, *offset, data);
        }
        if self.answered == 0 && !matches!(sink, Sink::Message(_)) {
            self.completed = *number;
            self.active.pop_front();
            if self.active.is_empty() {
                engine.end_batch();
            }
        } else {
            self.answered += 1;
            self.settle(engine);
        }
    }

    /// How many requests are under way, of those that get an answer.
    #[inline(always)]
    pub(crate) fn active(&mut self, engine: &mut Engine) -> usize {
        self.settle(engine);
        if !self.active.is_empty() && engine.has_failed(self.peer) {
            (self.answered, self.active) = Default::default();
        }
        self.active.len()
    }

    /// Prepares to wait for request `number`. Unless an answer has come or will come that confirms it, returns a
    /// request for one, which must be sent.
    #[inline(always)]
    pub(crate) fn await_answer(&mut self, number: u64) -> Option<Header> {
        let is_confirmed = self.active.back().map_or(self.completed, |last| last.number) >= number;
        let ping = (!is_confirmed).then_some(Header::bare(Kind::Ping));
        self.is_stepwise |= number == self.awaited + 1;
        self.awaited = self.awaited.max(ping.map_or(number, |ping| self.number(ping, Sink::Nothing)));
        ping
    }

    /// The outcome of the requests up to `number`, once they are complete or never will be.
    #[inline(always)]
    pub(crate) fn outcome(&mut self, engine: &mut Engine, number: u64) -> Option<Result<()>> {
        self.settle(engine);
        if self.completed < number {
            return engine.has_failed(self.peer).then(|| Err(Error::failed(self.peer)));
        }
        Some(if self.refusal.is_empty() { Ok(()) } else { Err(self.take_refusal()) })
    }

    pub(crate) fn has_unconfirmed_writes(&mut self, engine: &mut Engine) -> bool {
        self.settle(engine);
        self.last_write > self.completed
    }

    pub(crate) fn forget_repeated_transfers(&mut self, engine: &mut Engine) {
        self.settle(engine);
        self.transfers.forget_repeated(self.completed);
    }

    pub(crate) fn take_reply(&mut self, segment: SegmentId) -> Option<Reply> {
        let index = self.replies.iter().position(|(about, _)| *about == segment)?;
        Some(self.replies.remove(index).1)
    }

    #[cold]
    fn take_refusal(&mut self) -> Error {
        let text = std::mem::take(&mut self.refusal);
        Error::new(String::from_utf8_lossy(&text).lines().next().unwrap_or_default().to_owned())
    }

    #[inline(always)]
    fn settle(&mut self, engine: &mut Engine) {
        if self.answered > 0 {
            self.settle_messages(engine);
        }
    }

    /// Completes the answered requests, up to the first whose message is still under way.
    #[inline(never)]
    fn settle_messages(&mut self, engine: &mut Engine) {
        while self.answered > 0 {
            if let Sink::Message(request) = self.active[0].sink
                && engine.take(request).is_none()
            {
                return;
            }
            self.completed = self.active[0].number;
            self.active.pop_front();
            self.answered -= 1;
        }
    }
}
