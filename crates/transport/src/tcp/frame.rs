//! The byte stream of a connection, and its decoder. There is no I/O here.

use bytemuck::{Pod, Zeroable};

use crate::Head;

/// The most that a packet may claim to carry.
pub(super) const MAX_PAYLOAD: usize = 1 << 20;

/// Long bodies keep their place within a line of this size, in the socket's buffers and in ours. The kernel
/// copies with `rep movsb`, which on some CPUs is several times slower if that place shifts by a few bytes.
const LINE: usize = dunlin_sys::LINE;

const CHUNK: u8 = Head::RESERVED_KINDS;
const RECEIPT: u8 = CHUNK + 1;
const GOODBYE: u8 = CHUNK + 2;
const LEAVE: u8 = CHUNK + 3;

/// Starts every frame, in the host's byte order: a host of the other order fails the handshake.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Header {
    words: [u64; 3],
    /// The length of the body.
    len: u32,
    kind: u16,
    /// The padding before the body.
    gap: u16,
}

impl Header {
    pub const LEN: usize = size_of::<Self>();

    #[inline]
    pub fn packet(head: Head, len: usize) -> Self {
        debug_assert!(head.kind < Head::RESERVED_KINDS && len <= MAX_PAYLOAD);
        Self { words: head.words, len: len as u32, kind: head.kind.into(), gap: 0 }
    }

    pub fn chunk(chunk: Chunk) -> Self {
        let receipt = chunk.receipt.map_or(0, |id| id + 1);
        Self { words: [chunk.key, chunk.offset, receipt], len: chunk.len as u32, kind: CHUNK.into(), gap: 0 }
    }

    pub fn receipt(id: u64) -> Self {
        Self { words: [id, 0, 0], len: 0, kind: RECEIPT.into(), gap: 0 }
    }

    pub fn goodbye() -> Self {
        Self { words: [0; 3], len: 0, kind: GOODBYE.into(), gap: 0 }
    }

    pub fn leave(step: Leave) -> Self {
        Self { words: [step as u64, 0, 0], len: 0, kind: LEAVE.into(), gap: 0 }
    }

    /// Appends the header to what is about to be written, padded for a body that is written from `body`.
    pub fn append_aligned(self, to: &mut Vec<u8>, unsent: usize, body: *const u8) {
        let gap = body.addr().wrapping_sub(unsent + Self::LEN) % LINE;
        to.extend_from_slice(Self { gap: gap as u16, ..self }.bytes());
        to.resize(to.len() + gap, 0);
    }

    #[inline]
    fn padded_len(&self) -> usize {
        Self::LEN + usize::from(self.gap)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        bytemuck::bytes_of(self)
    }
}

/// A stretch of a put.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Chunk {
    pub key: u64,
    pub offset: u64,
    pub len: usize,
    /// What to send back once all of it is in place.
    pub receipt: Option<u64>,
}

/// How a process that has finalized makes sure that it may exit, without closing what it may need again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leave {
    /// The sender may vanish once this is granted.
    Ask,
    /// All that came before the request has been read.
    Grant,
    /// The sender has started again.
    Revoke,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Frame<'a> {
    Packet(Head, &'a [u8]),
    /// The part of a chunk that was read along with its header. The rest is [`Decoder::due`].
    Data(Chunk, &'a [u8]),
    Receipt(u64),
    /// Nothing follows on this connection.
    Goodbye,
    Leave(Leave),
}

/// What is wrong with a peer's bytes.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Malformed(pub &'static str);

/// Cuts input into frames.
#[derive(Default)]
pub(super) struct Decoder {
    /// Lent while there is undecoded input, so that idle connections hold no memory.
    pub buffer: Vec<u8>,
    start: usize,
    end: usize,
    due: Option<Chunk>,
}

impl Decoder {
    pub fn is_empty(&self) -> bool {
        self.start == self.end
    }

    /// Gives up the buffer, and any input in it.
    pub fn take_buffer(&mut self) -> Vec<u8> {
        (self.start, self.end) = (0, 0);
        std::mem::take(&mut self.buffer)
    }

    /// What is missing of a chunk. It comes next in the stream, and bypasses the decoder.
    pub fn due(&self) -> Option<Chunk> {
        self.due
    }

    /// Notes that `len` of the bytes that were due are in place. Returns the receipt if they were the last.
    pub fn landed(&mut self, len: usize) -> Option<u64> {
        let due = self.due.as_mut()?;
        due.offset += len as u64;
        due.len -= len;
        self.due.take_if(|due| due.len == 0)?.receipt
    }

    /// Room for the rest of the current packet, and for `ahead` more bytes. Call it after [`Self::next`]
    /// has returned `None`.
    #[inline]
    pub fn room(&mut self, ahead: usize) -> &mut [u8] {
        let body = |header: Header| {
            if header.kind < CHUNK.into() { MAX_PAYLOAD.min(header.len as usize) } else { 0 }
        };
        let held = self.end - self.start;
        let wanted = self.header().map_or(0, |header| header.padded_len() + body(header)).max(held) + ahead;
        if self.buffer.len() < LINE + wanted {
            self.buffer.resize(LINE + wanted, 0);
        }
        let origin = self.buffer.as_ptr().addr().wrapping_neg() % LINE;
        if self.start != origin {
            self.buffer.copy_within(self.start..self.end, origin);
            (self.start, self.end) = (origin, origin + held);
        }
        &mut self.buffer[self.end..origin + wanted]
    }

    /// Notes that `len` bytes were read into the room.
    #[inline]
    pub fn filled(&mut self, len: usize) {
        self.end += len;
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Frame<'_>>, Malformed> {
        let Some(header) = self.header().filter(|header| header.padded_len() <= self.end - self.start) else {
            return Ok(None);
        };
        let (body, len, [first, second, third]) =
            (self.start + header.padded_len(), header.len as usize, header.words);
        let present = len.min(self.end - body);
        let frame = match u8::try_from(header.kind) {
            Ok(..Head::RESERVED_KINDS) if len > MAX_PAYLOAD => return Err(Malformed("an oversized packet")),
            Ok(..Head::RESERVED_KINDS) if present < len => return Ok(None),
            Ok(kind @ ..Head::RESERVED_KINDS) => {
                Frame::Packet(Head { kind, words: header.words }, &self.buffer[body..][..len])
            }
            Ok(CHUNK) if second.checked_add(len as u64).is_some() => {
                let mut chunk =
                    Chunk { key: first, offset: second, len: present, receipt: third.checked_sub(1) };
                self.due = (present < len).then(|| Chunk {
                    offset: second + present as u64,
                    len: len - present,
                    receipt: chunk.receipt.take(),
                    key: first,
                });
                Frame::Data(chunk, &self.buffer[body..][..present])
            }
            Ok(RECEIPT) if len == 0 => Frame::Receipt(first),
            Ok(GOODBYE) if len == 0 => Frame::Goodbye,
            Ok(LEAVE) if len == 0 && first < 3 => {
                Frame::Leave([Leave::Ask, Leave::Grant, Leave::Revoke][first as usize])
            }
            _ => return Err(Malformed("an unknown frame")),
        };
        self.start = body + present;
        Ok(Some(frame))
    }

    /// Takes the start of an unfinished packet with this head and at most `most` bytes, and gives its length
    /// too. The rest of it comes next in the stream, and bypasses the decoder.
    pub fn divert(&mut self, head: Head, most: usize) -> Option<(&[u8], usize)> {
        let header = self
            .header()
            .filter(|header| header.kind == u16::from(head.kind) && header.words == head.words)?;
        let (body, len) = (self.start + header.padded_len(), header.len as usize);
        let present = self.buffer.get(body..self.end).filter(|present| present.len() < len && len <= most)?;
        self.start = self.end;
        Some((present, len))
    }

    #[inline]
    fn header(&self) -> Option<Header> {
        (self.end - self.start >= Header::LEN)
            .then(|| bytemuck::pod_read_unaligned(&self.buffer[self.start..][..Header::LEN]))
    }
}
