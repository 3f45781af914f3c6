//! Requests: the state of one send or receive, from its start until its status is taken.

use std::ops::{Index, IndexMut};

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_params::settings::engine::Engine as Settings;

use crate::matching::{Filed, Key, Posted};
use crate::receive::unpack;
use crate::wire::Eager;
use crate::{Context, Engine, Envelope, Link, Mode, Outcome, Pattern, Peer, Status, Subcontext, Transport};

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

/// What a short message touches comes first, in one cache line with the queue's links.
#[repr(C)]
pub(crate) struct Request {
    /// Until a receive is matched, its pattern.
    key: Key,
    /// It has no layout once the request has ended.
    pub buffer: Buffer,
    /// The length of the message.
    pub len: usize,
    signature: u32,
    pub phase: Phase,
    pub role: Role,
    /// Nobody will take the status.
    is_detached: bool,
    pub peer: Peer,
    /// The gets, puts and zero-copy sends that the transport has under way for it.
    pub transfers: u32,
    /// The bytes not yet accounted for. The request is done when they are. Once it is truncated, those that were lost.
    pub pending: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The place in the pool holds no request.
    Free,
    /// A receive without a message, or a send whose envelope has not left.
    Waiting,
    /// A wildcard receive that is posted, and whose sender may have failed.
    Interrupted,
    /// A send with `MORE` packets to go.
    Streaming,
    Moving,
    /// An unexpected receive that has all its data.
    Arrived,
    /// A receive has stored its whole message.
    Received,
    /// A receive has filled its buffer with the start of its message.
    Truncated,
    Sent,
    Cancelled,
    Failed,
    Revoked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Send(Mode),
    Receive,
    /// Receives an unexpected message into storage, until the program's receive takes the request over.
    Unexpected,
}

impl Request {
    #[inline(always)]
    pub fn envelope(&self) -> Envelope {
        self.key.envelope(self.signature)
    }

    /// Makes a free place a request that waits.
    #[inline(always)]
    fn start(&mut self, role: Role, buffer: Buffer) {
        (self.phase, self.role, self.is_detached) = (Phase::Waiting, role, false);
        // A free request holds no layout, so there is nothing to drop.
        std::mem::forget(std::mem::replace(&mut self.buffer, buffer));
    }

    /// Lets a device store a matched receive's pieces while more arrive. The request's end waits for the last.
    #[inline]
    pub fn pipeline(&mut self) {
        if self.buffer.device().is_some() {
            self.buffer = self.buffer.prefix(self.len.min(self.buffer.len())).pipelined();
        }
    }

    /// Of a receive that is not matched.
    pub fn pattern(&self) -> Pattern {
        self.key.pattern()
    }

    /// Sets what a receive learns from its match, and a send knows from the start.
    #[inline(always)]
    pub fn describe(&mut self, peer: Peer, envelope: &Envelope, len: usize) {
        (self.key, self.signature, self.peer, self.len) =
            (Key::from(envelope), envelope.signature, peer, len);
    }

    #[inline(always)]
    pub fn is_done(&self) -> bool {
        self.phase as u8 >= Phase::Received as u8
    }

    /// Whether it is matched, or has sent its envelope, and has not ended.
    #[inline]
    pub fn is_under_way(&self) -> bool {
        matches!(self.phase, Phase::Streaming | Phase::Moving)
    }

    #[inline(always)]
    pub fn is_send(&self) -> bool {
        matches!(self.role, Role::Send(_))
    }

    #[inline(always)]
    fn status(&self) -> Option<Status> {
        Some(match self.phase {
            Phase::Received => Status::of(&self.envelope(), self.len, self.len),
            Phase::Truncated => Status::of(&self.envelope(), self.len, self.len - self.pending),
            Phase::Sent => Status::EMPTY,
            Phase::Cancelled => Status { outcome: Outcome::Cancelled, ..Status::EMPTY },
            Phase::Failed => Status { outcome: Outcome::Failed(self.peer), ..Status::EMPTY },
            Phase::Revoked => Status { outcome: Outcome::Revoked, ..Status::EMPTY },
            Phase::Interrupted => Status { outcome: Outcome::FailurePending(self.peer), ..Status::EMPTY },
            _ => return None,
        })
    }
}

impl Default for Request {
    fn default() -> Self {
        Self {
            key: Key::default(),
            buffer: Buffer::EMPTY,
            len: 0,
            signature: 0,
            phase: Phase::Free,
            role: Role::Receive,
            is_detached: false,
            peer: Peer(0),
            transfers: 0,
            pending: 0,
        }
    }
}

impl Filed for Request {
    const LIMIT: (u32, &str) = (RequestId::LIMIT, "more than 32 million requests are pending on this rank");

    #[inline(always)]
    fn key(&self) -> Key {
        self.key
    }
}

/// The pool of requests, whose queue is the posted receives. An id is a place in it.
///
/// A program may need all its requests at once to end any, so this pool's only limit is that of ids.
pub(crate) struct Requests {
    posted: Posted<Request>,
    detached_sends: usize,
    ended: u64,
    /// The latest request that could not yet be [taken](Engine::take).
    pub awaited: RequestId,
    /// The status of a program's receive that was truncated, and that nobody will take.
    pub unreported: Option<Status>,
}

impl Requests {
    pub fn new(settings: &Settings) -> Self {
        Self {
            posted: Posted::new(settings.free_list_num, settings.free_list_inc),
            detached_sends: 0,
            ended: 0,
            awaited: RequestId::DONE,
            unreported: None,
        }
    }

    /// A request that waits, and is in no queue. It has yet to be [described](Request::describe).
    #[inline(always)]
    pub fn insert(&mut self, role: Role, buffer: Buffer) -> RequestId {
        RequestId(self.posted.pool.allocate(
            #[inline(always)]
            |request| request.start(role, buffer),
        ))
    }

    /// A receive that has ended with a message of `len` bytes, for which it had `room`.
    #[inline(always)]
    pub fn insert_received(&mut self, peer: Peer, envelope: &Envelope, len: usize, room: usize) -> RequestId {
        RequestId(self.posted.pool.allocate(
            #[inline(always)]
            |request| {
                request.start(Role::Receive, Buffer::EMPTY);
                request.describe(peer, envelope, len);
                request.pending = len.saturating_sub(room);
                request.phase = if len > room { Phase::Truncated } else { Phase::Received };
            },
        ))
    }

    /// Adds a receive to the end of the queue.
    #[inline(always)]
    pub fn post(&mut self, pattern: Key, buffer: Buffer) -> RequestId {
        RequestId(self.posted.push(
            #[inline(always)]
            |request| {
                request.start(Role::Receive, buffer);
                request.key = pattern;
            },
        ))
    }

    /// Takes a receive out of the queue.
    pub fn unpost(&mut self, id: RequestId) {
        self.posted.remove(id.0);
    }

    #[inline(always)]
    pub fn has_posted(&self) -> bool {
        !self.posted.is_empty()
    }

    #[inline(always)]
    pub fn count_posted(&self) -> usize {
        self.posted.len()
    }

    /// The queue, oldest first. It sorts it.
    pub fn posted(&self) -> impl DoubleEndedIterator<Item = RequestId> + use<> {
        self.posted.places().into_iter().map(RequestId)
    }

    /// Takes the oldest posted receive that accepts `envelope` out of the queue.
    #[inline(always)]
    pub fn match_posted(&mut self, envelope: Key) -> Option<RequestId> {
        self.posted.pop_match(envelope).map(RequestId)
    }

    /// Ends a matched receive with a whole message.
    #[inline(always)]
    pub fn deliver(&mut self, id: RequestId, message: Eager<'_>, transport: &mut impl Transport) {
        let Eager { peer, key, signature, data, .. } = message;
        let request = &mut self[id];
        (request.key, request.signature, request.peer, request.len) = (key, signature, peer, data.len());
        match request.buffer.contiguous() {
            Some(base)
                if data.len() < Link::LONG && data.len() <= request.buffer.len() && !request.is_detached =>
            {
                request.phase = Phase::Received;
                // SAFETY: the buffer's memory is the request's to write, and has room.
                unsafe { dunlin_sys::copy(base, data.as_ptr(), data.len()) };
            }
            _ => self.unpack_and_complete(id, data, transport),
        }
    }

    /// Counts `len` more bytes of a request as moved, and tells whether that has ended it.
    #[inline]
    pub fn account(&mut self, id: RequestId, len: usize) -> bool {
        let request = &mut self[id];
        request.pending -= len;
        let is_done = request.pending == 0;
        if is_done {
            self.complete(id);
        }
        is_done
    }

    /// Ends a request whose data has moved.
    #[inline]
    pub fn complete(&mut self, id: RequestId) {
        let request = &self[id];
        let phase = match request.role {
            Role::Send(_) => Phase::Sent,
            Role::Unexpected => Phase::Arrived,
            Role::Receive if request.len > request.buffer.len() => Phase::Truncated,
            Role::Receive => Phase::Received,
        };
        self.end(id, phase);
    }

    #[inline]
    pub fn end(&mut self, id: RequestId, phase: Phase) {
        self.ended += 1;
        let request = &mut self[id];
        request.phase = phase;
        let room = std::mem::replace(&mut request.buffer, Buffer::EMPTY).len();
        if phase == Phase::Truncated {
            request.pending = request.len - room;
        }
        if request.is_detached {
            self.detached_sends -= usize::from(self[id].is_send());
            self.discard(id);
        }
    }

    /// Counts the calls of [`end`](Self::end).
    #[inline(always)]
    pub fn count_ended(&self) -> u64 {
        self.ended
    }

    #[inline(always)]
    pub fn get(&self, id: RequestId) -> Option<&Request> {
        self.posted.pool.get(id.0).filter(|request| request.phase != Phase::Free)
    }

    /// Frees a request whose buffer has no layout.
    #[inline(always)]
    pub fn remove(&mut self, id: RequestId) {
        debug_assert!(self[id].buffer.layout().is_none());
        self.posted.pool.release(id.0).phase = Phase::Free;
    }

    pub fn iter(&self) -> impl Iterator<Item = (RequestId, &Request)> {
        let in_use = self.posted.pool.iter().filter(|(_, request)| request.phase != Phase::Free);
        in_use.map(|(place, request)| (RequestId(place), request))
    }

    /// The destinations of the detached sends that may still read their buffers.
    pub fn detached_sends(&self) -> impl Iterator<Item = Peer> {
        let detached = self.iter().filter(|(_, request)| request.is_detached && request.is_send());
        detached.take(self.detached_sends).map(|(_, request)| request.peer)
    }

    /// Frees a request that has ended, and whose status nobody takes.
    #[cold]
    fn discard(&mut self, id: RequestId) {
        let context = self[id].pattern().context;
        if self[id].phase == Phase::Truncated && context == context.sub(Subcontext::User) {
            self.unreported = self[id].status();
        }
        self.remove(id);
    }

    #[cold]
    #[inline(never)]
    fn unpack_and_complete(&mut self, id: RequestId, data: &[u8], transport: &mut impl Transport) {
        let buffer = &self[id].buffer;
        unpack(transport, buffer, 0, &data[..data.len().min(buffer.len())]);
        self.complete(id);
    }
}

impl Index<RequestId> for Requests {
    type Output = Request;

    #[inline(always)]
    fn index(&self, id: RequestId) -> &Request {
        &self.posted.pool[id.0]
    }
}

impl IndexMut<RequestId> for Requests {
    #[inline(always)]
    fn index_mut(&mut self, id: RequestId) -> &mut Request {
        &mut self.posted.pool[id.0]
    }
}

impl<T: Transport> Engine<T> {
    /// Whether `id` names a request that has been neither taken nor detached. Other methods require that.
    #[inline(always)]
    pub fn is_live(&self, id: RequestId) -> bool {
        let is_the_callers = |request: &Request| !request.is_detached && request.role != Role::Unexpected;
        id == RequestId::DONE || self.requests.get(id).is_some_and(is_the_callers)
    }

    #[inline(always)]
    pub fn is_done(&self, id: RequestId) -> bool {
        id == RequestId::DONE || self.requests[id].is_done()
    }

    /// Whether `id`, which may be any number, names a request that has yet to end.
    #[inline(always)]
    pub fn is_pending(&self, id: RequestId) -> bool {
        self.requests.get(id).is_some_and(|request| request.phase == Phase::Waiting || request.is_under_way())
    }

    /// The status of a request that is done, or that a [failure](Outcome::FailurePending) keeps from waiting.
    #[inline]
    pub fn peek(&self, id: RequestId) -> Option<Status> {
        if id == RequestId::DONE { Some(Status::EMPTY) } else { self.requests[id].status() }
    }

    /// Like [`peek`](Self::peek), but the request is freed. A wildcard receive that cannot wait fails.
    #[inline(always)]
    pub fn take(&mut self, id: RequestId) -> Option<Status> {
        let Some(mut status) = self.peek(id) else {
            self.requests.awaited = id;
            return None;
        };
        if let Outcome::FailurePending(peer) = status.outcome {
            self.cancel_receive(id);
            status.outcome = Outcome::Failed(peer);
        }
        if id != RequestId::DONE {
            self.requests.remove(id);
        }
        Some(status)
    }

    /// Like [`take`](Self::take), for any id at all, but only if the request has moved its whole message.
    #[inline(always)]
    pub fn take_success(&mut self, id: RequestId) -> Option<Status> {
        if id == RequestId::DONE {
            return Some(Status::EMPTY);
        }
        let request = self.requests.posted.pool.get(id.0)?;
        let status = match request.phase {
            Phase::Received => Status::of(&request.envelope(), request.len, request.len),
            Phase::Sent => Status::EMPTY,
            _ => return None,
        };
        self.requests.remove(id);
        Some(status)
    }

    /// Lets a request run on, and frees it when it is done.
    pub fn detach(&mut self, id: RequestId) {
        if id == RequestId::DONE {
            return;
        }
        if self.is_done(id) {
            self.requests.discard(id);
        } else {
            self.requests[id].is_detached = true;
            self.requests.detached_sends += usize::from(self.requests[id].is_send());
        }
    }

    /// Ends a request early unless it is already matched. Its status tells which.
    pub fn cancel(&mut self, id: RequestId) {
        if !self.is_done(id) {
            if self.requests[id].is_send() { self.cancel_send(id) } else { self.cancel_receive(id) }
        }
    }

    #[inline]
    pub fn context_of(&self, id: RequestId) -> Option<Context> {
        self.requests.get(id).map(|request| request.pattern().context)
    }

    /// The other end of a request that is done, unless it was cancelled.
    pub fn peer_of(&self, id: RequestId) -> Option<Peer> {
        let request = self.requests.get(id)?;
        (request.is_done() && !matches!(request.phase, Phase::Cancelled | Phase::Revoked))
            .then_some(request.peer)
    }

    /// Whether a detached send may still read its buffer.
    pub fn has_detached_sends(&self) -> bool {
        self.requests.detached_sends > 0
    }
}
