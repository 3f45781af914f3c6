//! Point-to-point communication (MPI 5.0, chapter 3).
//!
//! A [`Buffer`] stands for a promise that its memory outlives its use, so these calls are safe. Each is inlined into
//! every binding, down to the transport: a message that can leave or be taken at once needs no call and no request.

mod buffered;
pub(crate) mod observed;
mod persistent;
mod probe;
mod sendrecv;

use std::mem::MaybeUninit;

use dunlin_datatype::Buffer;
use dunlin_engine::{Envelope, Mode, Pace, Pattern, Peer};
use dunlin_runtime as runtime;

pub use self::buffered::{Attachment, SendBuffer};
pub use self::persistent::PersistentTransfer;
pub use self::probe::Message;
use crate::request::Outcome;
use crate::{
    ANY_SOURCE, ANY_TAG, Comm, Completion, Error, PROC_NULL, Request, RequestId, Result, Status, TAG_UB,
};

/// When a send may complete (section 3.4).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendMode {
    Standard,
    /// At once: the message is copied.
    Buffered,
    /// Once its receive has begun.
    Synchronous,
    /// The receive is known to be posted. It is sent as a standard one.
    Ready,
}

impl SendMode {
    #[inline(always)]
    fn call(self) -> &'static str {
        match self {
            Self::Standard => "MPI_Send",
            Self::Buffered => "MPI_Bsend",
            Self::Synchronous => "MPI_Ssend",
            Self::Ready => "MPI_Rsend",
        }
    }
}

/// Where a send goes.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) peer: Peer,
    pub(crate) envelope: Envelope,
}

impl Comm {
    #[inline(always)]
    pub fn send(&self, buffer: &Buffer, dest: i32, tag: i32, mode: SendMode) -> Result<()> {
        let send = self.start_send(self.route(dest, tag)?, buffer, mode, Pace::Now)?;
        self.finish_send(send, mode.call())
    }

    #[inline(always)]
    pub fn isend(&self, buffer: &Buffer, dest: i32, tag: i32, mode: SendMode) -> Result<Request> {
        self.start_send(self.route(dest, tag)?, buffer, mode, Pace::Batched).map(Request::Transfer)
    }

    /// The outer error is of the arguments; that in the completion is of the message.
    #[inline(always)]
    pub fn recv(&self, buffer: &Buffer, source: i32, tag: i32) -> Result<Completion> {
        Ok(self.recv_matching(self.pattern(source, tag)?, buffer, "MPI_Recv"))
    }

    #[inline(always)]
    pub fn irecv(&self, buffer: &Buffer, source: i32, tag: i32) -> Result<Request> {
        Ok(start_recv(self.pattern(source, tag)?, buffer))
    }

    #[inline(always)]
    fn start_send(
        &self,
        route: Option<Route>,
        buffer: &Buffer,
        mode: SendMode,
        pace: Pace,
    ) -> Result<RequestId> {
        let Some(route @ Route { peer, envelope }) = route else { return Ok(RequestId::DONE) };
        if mode == SendMode::Buffered {
            self.check_peer(peer)?;
            return self.send_buffered(observed::sign(route, buffer.len()), buffer).map(|()| RequestId::DONE);
        }
        let mode = self.engine_mode(mode);
        if dunlin_observer::is_on() {
            let Envelope { context, source, tag, .. } = envelope;
            return Ok(observed::start_send(peer, context, (source, tag), buffer.clone(), (mode, pace)));
        }
        Ok(runtime::enter().start_send(peer, envelope, buffer, mode, pace))
    }

    #[inline(always)]
    fn finish_send(&self, send: RequestId, call: &'static str) -> Result<()> {
        #[inline(never)]
        fn wait(comm: &Comm, send: RequestId, call: &'static str) -> Result<()> {
            let status = runtime::complete(send, || comm.blocked(call));
            Outcome::new(status, || Some(comm.context())).completion().into_result().map(drop)
        }
        if send == RequestId::DONE { Ok(()) } else { wait(self, send, call) }
    }

    #[inline(always)]
    fn recv_matching(&self, pattern: Option<Pattern>, buffer: &Buffer, call: &'static str) -> Completion {
        let Some(pattern) = pattern else { return Status::NO_PROC.into() };
        let peer = move |rank: i32| self.peers().get(rank as u32 as usize);
        dunlin_observer::moving(buffer.len());
        runtime::recv(
            move || peer(pattern.source),
            pattern,
            buffer,
            move || self.blocked(call),
            #[inline(always)]
            move |status| {
                observed::received(move || peer(status.source), pattern.context, status);
                Outcome::new(status, || Some(pattern.context)).completion()
            },
        )
    }

    #[inline(always)]
    fn engine_mode(&self, mode: SendMode) -> Mode {
        if mode == SendMode::Synchronous { Mode::Synchronous } else { self.standard_mode }
    }

    /// Checks a send's arguments. There is no route to `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn route(&self, dest: i32, tag: i32) -> Result<Option<Route>> {
        self.valid_route(dest, tag).map_or_else(|| self.refuse("dest", dest, tag), |route| Ok(Some(route)))
    }

    /// Checks a receive's arguments. There is no pattern for `MPI_PROC_NULL`.
    #[inline(always)]
    pub(crate) fn pattern(&self, source: i32, tag: i32) -> Result<Option<Pattern>> {
        let refuse = || self.refuse("source", source, if tag == ANY_TAG { 0 } else { tag });
        self.valid_pattern(source, tag).map_or_else(refuse, |pattern| Ok(Some(pattern)))
    }

    #[inline(always)]
    fn valid_route(&self, dest: i32, tag: i32) -> Option<Route> {
        let (peer, source) = (self.peers().get(dest as u32 as usize)?, self.rank() as i32);
        is_tag(tag).then_some(Route {
            peer,
            envelope: Envelope { context: self.context(), source, tag, signature: 0 },
        })
    }

    #[inline(always)]
    fn valid_pattern(&self, source: i32, tag: i32) -> Option<Pattern> {
        let is_source = (source as u32 as usize) < self.peers().len() || source == ANY_SOURCE;
        (is_source && (is_tag(tag) || tag == ANY_TAG)).then_some(Pattern {
            context: self.context(),
            source,
            tag,
        })
    }

    /// Says what is wrong with a rank and a tag, unless the rank is just `MPI_PROC_NULL` on a communicator that works.
    #[inline(always)]
    fn refuse<T>(&self, argument: &str, rank: i32, tag: i32) -> Result<Option<T>> {
        check_tag(tag)?;
        if rank == PROC_NULL {
            self.check_not_revoked().map(|()| None)
        } else {
            Err(self.bad_rank(argument, rank))
        }
    }

    /// Checks that the `argument` of that name is the rank of one of the [peers](Self::peers).
    #[inline]
    pub fn check_rank(&self, argument: &str, rank: i32) -> Result<usize> {
        let index = rank as u32 as usize;
        if index < self.peers().len() { Ok(index) } else { Err(self.bad_rank(argument, rank)) }
    }

    #[cold]
    fn bad_rank(&self, argument: &str, rank: i32) -> Error {
        error!(Rank, "{argument} is {rank}, but {self} has ranks 0 to {}", self.peers().len() - 1)
    }
}

#[inline(always)]
fn start_recv(pattern: Option<Pattern>, buffer: &Buffer) -> Request {
    dunlin_observer::moving(buffer.len());
    match pattern {
        Some(pattern) => Request::Transfer(runtime::enter().irecv(pattern, buffer)),
        None => Request::NoProc,
    }
}

#[inline(always)]
pub(crate) fn check_tag(tag: i32) -> Result<()> {
    if is_tag(tag) { Ok(()) } else { Err(bad_tag(tag)) }
}

#[inline(always)]
fn is_tag(tag: i32) -> bool {
    (0..=TAG_UB).contains(&tag)
}

#[cold]
fn bad_tag(tag: i32) -> Error {
    error!(Tag, "tag is {tag}, outside 0 to {TAG_UB}")
}

/// A message's bytes in memory of the library's own.
pub(crate) struct Packed(Vec<MaybeUninit<u8>>);

impl Packed {
    pub(crate) fn new(buffer: &Buffer) -> Result<Self> {
        let copy = Self::room(buffer.len())?;
        // SAFETY: `copy` outlives the buffer.
        unsafe { copy.buffer() }.copy_from(buffer, buffer.len());
        Ok(copy)
    }

    /// Room for `len` bytes, which must be written before they are read.
    pub(crate) fn room(len: usize) -> Result<Self> {
        let mut bytes = Vec::new();
        ensure!(bytes.try_reserve_exact(len).is_ok(), NoMem, "no memory for a copy of {len} bytes");
        // SAFETY: the capacity is reserved, and the elements need no value.
        unsafe { bytes.set_len(len) };
        Ok(Self(bytes))
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    /// # Safety
    /// This value outlives the buffer's use.
    pub(crate) unsafe fn buffer(&self) -> Buffer {
        // SAFETY: as the caller promises; moving a vector does not move its bytes.
        unsafe { Buffer::bytes(self.0.as_ptr().cast(), self.0.len()) }
    }
}
