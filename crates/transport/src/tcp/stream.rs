//! A connection that is in use, and its output.

use rustix::io::Result;

use super::batch::Burst;
use super::frame::{Decoder, Header};
use super::input::Destination;
use super::socket::{Socket, Token};
use crate::{Payload, Peer};

/// Payloads up to this size are copied behind their header, which is cheaper than a gathering write.
pub(super) const SMALL: usize = 4 << 10;
/// The most memory that an idle connection keeps for output.
const KEPT: usize = 16 << 10;
/// How many larger queues are kept for all connections to share.
const SPARE_QUEUES: usize = 4;

pub(super) struct Stream {
    pub socket: Socket,
    pub peer: Peer,
    pub decoder: Decoder,
    pub destination: Option<Destination>,
    /// The packets that have come since a destination was last announced.
    pub since_long: u8,
    pub burst: Burst,
    /// It waits for the socket to have room.
    pub is_blocked: bool,
    /// It is on the list of those whose output may be unacknowledged.
    pub is_watched: bool,
    /// Its loss would lose something: it is the main connection, or has carried a chunk.
    pub carries_data: bool,
    pub said_goodbye: bool,
    pub heard_goodbye: bool,
    /// Leaves before `queue`.
    chunk: Option<Outgoing>,
    queue: Vec<u8>,
    /// How much of `queue` has left.
    sent: usize,
}

/// A chunk of a put, which leaves straight from the user's memory.
struct Outgoing {
    header: Vec<u8>,
    data: *const [u8],
    report_to: Option<usize>,
    written: usize,
}

impl Stream {
    pub fn new(socket: Socket, peer: Peer, is_main: bool, queue: Vec<u8>) -> Self {
        Self {
            socket,
            peer,
            decoder: Decoder::default(),
            destination: None,
            since_long: u8::MAX,
            burst: Burst::default(),
            is_blocked: false,
            is_watched: false,
            carries_data: is_main,
            said_goodbye: false,
            heard_goodbye: false,
            chunk: None,
            queue,
            sent: 0,
        }
    }

    /// The bytes of packets that wait in the process.
    #[inline]
    pub fn queued(&self) -> usize {
        self.queue.len() - self.sent
    }

    #[inline]
    pub fn is_drained(&self) -> bool {
        self.chunk.is_none() && self.queued() == 0
    }

    /// Takes a queue that has room for much, if there is one to spare. Fresh memory would cost page faults.
    pub fn borrow_queue(&mut self, spares: &mut Vec<Vec<u8>>) {
        if self.queue.capacity() <= KEPT
            && let Some(mut spare) = spares.pop()
        {
            spare.extend_from_slice(&self.queue);
            self.queue = spare;
        }
    }

    /// Gives up a large queue that is empty.
    #[inline]
    pub fn return_queue(&mut self, spares: &mut Vec<Vec<u8>>) {
        if self.queue.capacity() > KEPT && self.queue.is_empty() {
            spares.truncate(SPARE_QUEUES - 1);
            spares.push(std::mem::take(&mut self.queue));
        }
    }

    /// Queues a frame without writing anything.
    #[inline]
    pub fn push(&mut self, header: Header, payload: Payload<'_>) {
        append(&mut self.queue, header, payload);
    }

    /// Writes the queue and a frame, and copies only what the socket does not take.
    pub fn write_through(&mut self, header: Header, data: &[u8]) -> Result<()> {
        let unsent = self.queued();
        header.append_aligned(&mut self.queue, unsent, data.as_ptr());
        let written = match self.is_blocked || self.chunk.is_some() {
            true => 0,
            false => self.socket.write([&self.queue[self.sent..], data])?,
        };
        let of_queue = written.min(self.queued());
        self.advance(of_queue);
        self.queue.extend_from_slice(&data[written - of_queue..]);
        Ok(())
    }

    /// Takes on a chunk, and the put that is to be told once it has left. The stream is drained.
    pub fn start(&mut self, header: Header, data: *const [u8], report_to: Option<usize>) {
        debug_assert!(self.is_drained());
        self.carries_data = true;
        let mut chunk = Outgoing { header: Vec::new(), data, report_to, written: 0 };
        header.append_aligned(&mut chunk.header, 0, data.cast());
        self.chunk = Some(chunk);
    }

    /// Writes what the socket takes. Returns the put to report to, if its chunk has now left.
    #[inline]
    pub fn write(&mut self) -> Result<Option<usize>> {
        let mut finished = None;
        if let Some(chunk) = &mut self.chunk {
            let of_header = chunk.written.min(chunk.header.len());
            // SAFETY: the caller of `transfer` keeps the memory valid until the put is done.
            let data = unsafe { &*chunk.data };
            chunk.written +=
                self.socket.write([&chunk.header[of_header..], &data[chunk.written - of_header..]])?;
            if chunk.written < chunk.header.len() + data.len() {
                return Ok(None);
            }
            finished = chunk.report_to;
            self.chunk = None;
        }
        if self.queued() > 0 {
            let written = self.socket.write([&self.queue[self.sent..], &[]])?;
            self.advance(written);
        }
        Ok(finished)
    }

    /// Has epoll report room in the socket for as long as output waits for it.
    pub fn set_blocked(&mut self, id: usize, is_blocked: bool) -> Result<()> {
        self.is_blocked = is_blocked;
        self.socket.watch(Token::Stream(id), is_blocked)
    }

    #[inline]
    fn advance(&mut self, written: usize) {
        self.sent += written;
        if self.sent >= self.queued() {
            self.queue.drain(..self.sent);
            self.sent = 0;
        }
    }
}

/// The payload, if it is contiguous.
#[inline]
pub(super) fn bytes_of(payload: Payload<'_>) -> Option<&[u8]> {
    let base = payload.buffer.contiguous().filter(|_| payload.len > 0)?;
    assert!(payload.offset + payload.len <= payload.buffer.len());
    // SAFETY: the range lies within the buffer, whose maker keeps the memory valid.
    Some(unsafe { std::slice::from_raw_parts(base.add(payload.offset), payload.len) })
}

#[inline]
pub(super) fn append(queue: &mut Vec<u8>, header: Header, payload: Payload<'_>) {
    queue.extend_from_slice(header.bytes());
    if let Some(data) = bytes_of(payload) {
        return queue.extend_from_slice(data);
    }
    let start = queue.len();
    queue.resize(start + payload.len, 0);
    payload.buffer.pack(payload.offset, &mut queue[start..]);
}
