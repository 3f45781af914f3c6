//! Requests: the state of one send or receive, from its start until its status is taken.

use std::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;

use crate::matching::{Filed, Posted, Receive};
use crate::{Context, Engine, Envelope, Mode, Pattern, Peer, Status, Transport};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct RequestId(u32);

impl RequestId {
    /// A send that left inline. It takes no memory, and may be taken any number of times.
    pub const DONE: Self = Self(0);
    /// Every id is below this.
    pub const LIMIT: u32 = 1 << 25;

    #[inline]
    pub const fn to_raw(self) -> u32 {
        self.0
    }

    #[inline]
    pub const fn from_raw(raw: u32) -> Self {
        Self(raw)
    }
}

pub(crate) struct Request {
    pub buffer: Buffer,
    /// Until a receive is matched, its pattern.
    pub envelope: Envelope,
    /// The length of the message.
    pub len: usize,
    /// The bytes not yet accounted for. The request is done when they are.
    pub pending: usize,
    pub peer: Peer,
    /// For a streaming send the bytes sent; for a moving receive, its gets and puts under way.
    pub link: u32,
    /// Orders posted receives.
    order: u64,
    pub phase: Phase,
    pub role: Role,
    /// Nobody will take the status.
    pub detached: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The place in the pool holds no request.
    Free,
    /// A receive without a message, or a send whose envelope has not left.
    Waiting,
    /// A send with `MORE` packets to go.
    Streaming,
    Moving,
    /// A moving send whose buffer has a key.
    Exposed,
    Done,
    Cancelled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Send(Mode),
    Receive,
    /// Receives an unexpected message into storage, until a real receive takes it over.
    Landing,
}

impl Request {
    #[inline]
    pub fn new(role: Role, phase: Phase, peer: Peer, envelope: Envelope, buffer: Buffer, len: usize) -> Self {
        Self { buffer, envelope, len, pending: len, peer, link: 0, order: 0, phase, role, detached: false }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        matches!(self.phase, Phase::Done | Phase::Cancelled)
    }

    #[inline]
    fn status(&self) -> Status {
        match (self.phase, self.role) {
            (Phase::Done, Role::Receive) => Status::of(&self.envelope, self.len, self.buffer.len()),
            _ => Status { cancelled: self.phase == Phase::Cancelled, ..Status::EMPTY },
        }
    }
}

impl Default for Request {
    fn default() -> Self {
        Self::new(Role::Receive, Phase::Free, Peer(0), Envelope::default(), Buffer::EMPTY, 0)
    }
}

impl Filed for Request {
    #[inline(always)]
    fn pattern(&self, _index: usize) -> Pattern {
        Pattern::of(&self.envelope, 0)
    }
}

impl Receive for Request {
    #[inline]
    fn order(&self) -> u64 {
        self.order
    }
}

/// The pool of requests, whose queue is the posted receives. An id is a place in it.
///
/// A program may need all its requests at once to end any, so this pool's only limit is that of ids.
pub(crate) struct Requests {
    pub queue: Posted<Request>,
    posted: u64,
    pub detached_sends: usize,
}

impl Requests {
    pub fn new(settings: &Settings) -> Self {
        Self {
            queue: Posted::new(settings.free_list_num, settings.free_list_inc),
            posted: 0,
            detached_sends: 0,
        }
    }

    #[inline(always)]
    pub fn allocate(&mut self) -> u32 {
        let place = self.queue.allocate();
        // The express path takes what is left of the last increment unchecked, so stop an increment short.
        assert!(
            place < RequestId::LIMIT - (1 << 20),
            "more than 32 million requests are pending on this rank"
        );
        place
    }

    #[inline(always)]
    pub fn insert(&mut self, request: Request) -> RequestId {
        let place = self.allocate();
        self.queue[place] = request;
        RequestId(place)
    }

    /// Makes an allocated place a posted receive. The other fields are set when it is matched.
    #[inline(always)]
    pub fn post(&mut self, place: u32, pattern: &Pattern, buffer: Buffer) -> RequestId {
        self.posted += 1;
        let request = &mut self.queue[place];
        let Envelope { context, source, tag, .. } = &mut request.envelope;
        (*context, *source, *tag) = (pattern.context, pattern.source, pattern.tag);
        (request.phase, request.role, request.detached) = (Phase::Waiting, Role::Receive, false);
        request.order = self.posted;
        // A free request holds no layout, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut request.buffer, buffer));
        self.queue.link(place);
        RequestId(place)
    }

    /// Takes the oldest posted receive that accepts `envelope` out of the queue.
    #[inline(always)]
    pub fn match_posted(&mut self, envelope: &Envelope) -> Option<RequestId> {
        let place = self.queue.find_receive(envelope)?;
        self.queue.unlink(place);
        Some(RequestId(place))
    }

    /// Ends the oldest posted receive with a message of `len` bytes, if it accepts that and nothing about it is
    /// unusual. Returns where the caller must put the data.
    #[inline(always)]
    pub fn end_oldest(&mut self, peer: Peer, envelope: &Envelope, len: usize) -> Option<*mut u8> {
        let request = self.queue.unlink_oldest_if(
            #[inline(always)]
            |request| {
                let Request { buffer, detached, .. } = request;
                request.pattern(0).matches(envelope)
                    && buffer.layout().is_none()
                    && len <= buffer.len()
                    && !detached
            },
        )?;
        (request.envelope, request.len, request.peer, request.phase) = (*envelope, len, peer, Phase::Done);
        Some(request.buffer.base())
    }

    #[inline]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.queue.get(id.0).filter(|request| request.phase != Phase::Free)
    }

    #[inline(always)]
    pub fn remove(&mut self, id: RequestId) {
        let request = &mut self[id];
        request.phase = Phase::Free;
        if request.buffer.layout().is_some() {
            request.buffer = Buffer::EMPTY;
        }
        self.queue.release(id.0);
    }

    #[inline(always)]
    pub fn finish(&mut self, id: RequestId, phase: Phase) {
        let request = &mut self[id];
        request.phase = phase;
        if request.detached {
            self.drop_detached(id);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Request> {
        self.queue.pool().filter(|request| request.phase != Phase::Free)
    }

    #[cold]
    fn drop_detached(&mut self, id: RequestId) {
        self.detached_sends -= usize::from(matches!(self[id].role, Role::Send(_)));
        self.remove(id);
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.queue[id.0]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.queue[id.0]
    }
}

impl<T: Transport> Engine<T> {
    /// Whether `id` names a request that has been neither taken nor detached. Other methods require that.
    #[inline]
    pub fn is_live(&self, id: RequestId) -> bool {
        id == RequestId::DONE
            || self.requests.get(id).is_some_and(|request| !request.detached && request.role != Role::Landing)
    }

    #[inline]
    pub fn is_done(&self, id: RequestId) -> bool {
        id == RequestId::DONE || self.requests[id].is_done()
    }

    /// The status of a request that is done.
    #[inline]
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        if id == RequestId::DONE {
            return Some(Status::EMPTY);
        }
        let request = &self.requests[id];
        request.is_done().then(|| request.status())
    }

    /// Like [`peek`](Self::peek), but a request that is done is freed.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        let status = self.peek(id)?;
        if id != RequestId::DONE {
            self.requests.remove(id);
        }
        Some(status)
    }

    /// Like [`take`](Self::take), for any id at all, but only if the request has ended without incident
    /// and has no layout to drop.
    #[inline(always)]
    pub fn take_plain(&mut self, id: RequestId) -> Option<Status> {
        if id == RequestId::DONE {
            return Some(Status::EMPTY);
        }
        let request = self
            .requests
            .queue
            .get(id.0)
            .filter(|request| request.phase == Phase::Done && request.buffer.layout().is_none())?;
        let status = match request.role {
            Role::Receive if request.len <= request.buffer.len() => {
                Status::of(&request.envelope, request.len, request.len)
            }
            Role::Send(_) => Status::EMPTY,
            _ => return None,
        };
        self.requests.remove(id);
        Some(status)
    }

    /// Lets a request run on, and frees it when it is done.
    pub fn detach(&mut self, id: RequestId) {
        if self.take(id).is_none() {
            let request = &mut self.requests[id];
            request.detached = true;
            self.requests.detached_sends += usize::from(request.role != Role::Receive);
        }
    }

    /// Ends a request early unless it is already matched. Its status tells which.
    pub fn cancel(&mut self, id: RequestId) {
        if !self.is_done(id) {
            match self.requests[id].role {
                Role::Send(_) => self.cancel_send(id),
                _ => self.cancel_receive(id),
            }
        }
    }

    #[inline]
    pub fn context_of(&self, id: RequestId) -> Option<Context> {
        self.requests.get(id).map(|request| request.envelope.context)
    }

    /// The other end of a request that is done, unless it was cancelled.
    pub fn peer_of(&self, id: RequestId) -> Option<Peer> {
        self.requests.get(id).filter(|request| request.phase == Phase::Done).map(|request| request.peer)
    }

    /// Whether a detached send may still read its buffer.
    pub fn has_detached_sends(&self) -> bool {
        self.requests.detached_sends > 0
    }

    /// Counts `len` more bytes of a request as moved.
    #[inline]
    pub(crate) fn account(&mut self, id: RequestId, len: usize) {
        let request = &mut self.requests[id];
        request.pending -= len;
        if request.pending == 0 {
            self.finish(id, Phase::Done);
        }
    }

    #[inline]
    pub(crate) fn finish(&mut self, id: RequestId, phase: Phase) {
        if self.requests[id].phase == Phase::Exposed {
            self.withdraw_send(id);
        }
        self.requests.finish(id, phase);
    }
}
