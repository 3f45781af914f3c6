//! The packets that engines exchange.
//!
//! An *ordered* packet is handled in the order of sending, whatever way it came. The low half of its third word holds
//! its sequence number, and above that any credit that rides along. The other packets name a request, and may overtake.

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_transport::{Head, Key, Payload};

use crate::{Envelope, Peer, RequestId, matching};

/// Ordered. An envelope; the payload is the whole message.
pub(crate) const EAGER: u8 = 0;
/// Ordered. Like `EAGER`, for a sender that waits for a `FIN`. Its request stands in place of the signature.
pub(crate) const SYNC: u8 = 1;
/// Ordered. An envelope; the payload is an [`Rts`], and then perhaps a [`Key`].
pub(crate) const RTS: u8 = 2;
/// Ordered. The next bytes of the message whose `RTS` was [`Rts::STREAMED`].
pub(crate) const MORE: u8 = 3;
/// Ordered. Two words and a payload for the handler in the high half of the third word.
pub(crate) const ACTIVE: u8 = 4;
/// Ordered. Withdraws the envelope of the send in the first word, if it is still unmatched.
pub(crate) const CANCEL: u8 = 5;
/// A [`Range`] to be sent as `FRAG`s. If the payload is the IPC handle of its place, it may be copied there instead.
/// A payload of one byte is an [invitation](crate::rendezvous::Invitation).
pub(crate) const CTS: u8 = 6;
/// A [`Range`]; the payload is its bytes.
pub(crate) const FRAG: u8 = 7;
/// A [`Range`] to be put; the payload is the key of its place.
pub(crate) const PUT: u8 = 8;
/// The [`Range`] of a `PUT` that succeeded, or failed.
pub(crate) const PUT_DONE: u8 = 9;
pub(crate) const PUT_FAILED: u8 = 10;
/// A [`Range`] that the sender need not send: it was got, or does not fit.
pub(crate) const FIN: u8 = 11;
/// A [`Range`] whose send was withdrawn.
pub(crate) const CANCELLED: u8 = 12;
/// The receiver grants the bytes in the first word.
pub(crate) const CREDIT: u8 = 13;
/// The receiver wants back unused credit, up to the first word.
pub(crate) const RECLAIM: u8 = 14;
/// The sender gives up the credit in the first word.
pub(crate) const YIELD: u8 = 15;
/// A step of an epoch. These alone are not counted, and pass while the engine is paused.
pub(crate) const EPOCH: u8 = 16;
/// Under offload: the sender wants the receiver's id for the context in the first word.
pub(crate) const ASK_ID: u8 = 17;
/// The answer: the context, its id, and the last drain that the receiver has seen end.
pub(crate) const ID: u8 = 18;
/// Under offload: the receiver has seen as many of the sender's envelopes as the first word says.
pub(crate) const SLOTS: u8 = 19;
/// Under offload: the sender needs that many to be seen.
pub(crate) const INSIST: u8 = 20;
/// The [`Range`] of a `CTS` that has been copied from device to device.
pub(crate) const COPIED: u8 = 21;

/// A packet can overtake far fewer others than these bits count.
pub(crate) const SEQUENCE_BITS: u32 = 24;

#[inline(always)]
pub(crate) fn is_ordered(kind: u8) -> bool {
    kind <= CANCEL
}

/// The sequence number of the ordered packet that has `count` before it.
#[inline(always)]
pub(crate) fn sequence(count: u64) -> u32 {
    count as u32 & ((1 << SEQUENCE_BITS) - 1)
}

/// The head of an ordered packet, with its sequence number still to be added.
#[inline(always)]
pub(crate) fn enveloped(kind: u8, envelope: &Envelope) -> Head {
    let (context, address) = matching::Key::from(envelope).words();
    Head { kind, words: [context, address, u64::from(envelope.signature) << 32] }
}

#[inline(always)]
pub(crate) fn envelope(head: &Head) -> Envelope {
    let [context, address, last] = head.words;
    matching::Key::from_words(context, address).envelope((last >> 32) as u32)
}

pub(crate) fn word(kind: u8, word: u64) -> Head {
    Head { kind, words: [word, 0, 0] }
}

/// Views bytes as a payload.
#[inline]
pub(crate) fn with_payload<R>(bytes: &[u8], action: impl FnOnce(Payload<'_>) -> R) -> R {
    // SAFETY: the buffer is only read, and does not outlive `bytes`.
    action(Payload::all(&unsafe { Buffer::bytes(bytes.as_ptr(), bytes.len()) }))
}

/// A message that came whole with its envelope.
#[derive(Clone, Copy)]
pub(crate) struct Eager<'a> {
    pub peer: Peer,
    pub key: matching::Key,
    pub signature: u32,
    /// The sender's request if that waits to hear of the match, and otherwise [`RequestId::DONE`].
    pub waiting: RequestId,
    pub data: &'a [u8],
}

impl<'a> Eager<'a> {
    /// The head of a message that leaves whole, given what [`waiting`](Self::waiting) is to be.
    #[inline(always)]
    pub fn head(envelope: &Envelope, waiting: RequestId) -> Head {
        let (kind, signature) =
            if waiting == RequestId::DONE { (EAGER, envelope.signature) } else { (SYNC, waiting.to_raw()) };
        enveloped(kind, &Envelope { signature, ..*envelope })
    }

    /// Of an `EAGER` or `SYNC` packet.
    #[inline(always)]
    pub fn decode(peer: Peer, head: &Head, data: &'a [u8]) -> Self {
        let [context, address, last] = head.words;
        let (mut signature, mut waiting) = ((last >> 32) as u32, 0);
        if head.kind == SYNC {
            std::hint::cold_path();
            std::mem::swap(&mut signature, &mut waiting);
        }
        Self {
            peer,
            key: matching::Key::from_words(context, address),
            signature,
            waiting: RequestId::from_raw(waiting),
            data,
        }
    }
}

/// A request to send: describes a message whose data does not come with its envelope.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Rts {
    pub len: u64,
    pub send: RequestId,
    pub flags: u32,
}

impl Rts {
    /// The data has credit, and follows at once in `MORE` packets.
    pub const STREAMED: u32 = 1;
    /// The sender of a streamed message waits to hear of the match.
    pub const SYNCHRONOUS: u32 = 2;
    /// The data would have come unasked, had there been credit.
    pub const HELD: u32 = 4;
    /// The sender could put the data.
    pub const CONTIGUOUS: u32 = 8;
    /// The sender has more to send to others and nothing to receive, so the receivers had better do the copying.
    pub const SPREAD: u32 = 16;
    /// The data lies in a device's memory.
    pub const ON_DEVICE: u32 = 32;

    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }

    /// As [`Eager::waiting`], for a streamed message.
    pub fn waiting(&self) -> RequestId {
        if self.has(Self::SYNCHRONOUS) { self.send } else { RequestId::DONE }
    }

    pub fn encode<R>(self, key: Option<Key>, action: impl FnOnce(Payload<'_>) -> R) -> R {
        let both = KeyedRts { rts: self, key: key.unwrap_or_default() };
        let len = if key.is_some() { size_of::<KeyedRts>() } else { size_of::<Self>() };
        with_payload(&bytemuck::bytes_of(&both)[..len], action)
    }

    pub fn decode(payload: &[u8]) -> Option<(Self, Option<Key>)> {
        let (rts, key) = payload.split_at_checked(size_of::<Self>())?;
        Some((bytemuck::pod_read_unaligned(rts), bytemuck::try_pod_read_unaligned(key).ok()))
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct KeyedRts {
    rts: Rts,
    key: Key,
}

/// Some bytes of a message that its sender has kept.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Range {
    /// The sender's request.
    pub send: RequestId,
    /// What the receiver knows the bytes by: its request, or for a put its piece.
    pub receive: u32,
    pub offset: usize,
    pub len: usize,
}

impl Range {
    /// For a `FIN` or `CANCELLED`, where only the length counts.
    pub fn of_send(send: RequestId, len: usize) -> Self {
        Self { send, receive: 0, offset: 0, len }
    }

    #[inline]
    pub fn head(&self, kind: u8) -> Head {
        let requests = u64::from(self.send.to_raw()) << 32 | u64::from(self.receive);
        Head { kind, words: [requests, self.offset as u64, self.len as u64] }
    }

    #[inline]
    pub fn decode(head: &Head) -> Self {
        let [requests, offset, len] = head.words;
        let send = RequestId::from_raw((requests >> 32) as u32);
        Self { send, receive: requests as u32, offset: offset as usize, len: len as usize }
    }

    /// Takes up to `len` bytes off the front.
    #[inline]
    pub fn advance(&mut self, len: usize) -> Self {
        let front = Self { len: len.min(self.len), ..*self };
        (self.offset, self.len) = (self.offset + front.len, self.len - front.len);
        front
    }
}
