//! What every transport offers the engine.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::{Buffer, DeviceAllocation};
use dunlin_sys::CopyKernel;

/// Moves packets between processes, reliably but in any order, and lets them reach exposed memory.
///
/// No call blocks. A transport that loses a connection reports [`Event::Failed`].
pub trait Transport {
    /// Describes the way to `peer`. The engine asks once, on first use.
    fn link(&mut self, peer: Peer) -> Link;

    /// Takes a whole packet or none of it. The payload's memory is free on return.
    fn send(&mut self, peer: Peer, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy>;

    /// The inline attempt at a [`send`](Self::send) of at most [`Link::SHORT`] bytes. It may refuse what `send` would take.
    #[inline]
    fn send_short(&mut self, peer: Peer, head: Head, data: &[u8], pace: Pace) -> Result<(), Busy> {
        // SAFETY: the buffer is only read, and does not outlive `data`.
        self.send(peer, head, Payload::all(&unsafe { Buffer::bytes(data.as_ptr(), data.len()) }), pace)
    }

    /// Like [`send`](Self::send) with no copy, where a transport gains by that. It ends with
    /// [`Event::Transferred`], without any help from the peer's engine.
    ///
    /// # Safety
    /// The payload stays valid until then.
    #[inline]
    unsafe fn send_zero_copy(
        &mut self,
        _peer: Peer,
        _head: Head,
        _payload: Region,
        _token: u64,
    ) -> Result<(), Refusal> {
        Err(Refusal::Failed)
    }

    /// False if a few loads show that a poll would do nothing. A wait asks this before each batch of polls, so it is
    /// also the place to fetch ahead what those are likely to touch.
    #[inline]
    fn has_input(&mut self) -> bool {
        true
    }

    /// Moves queued output, and returns the next thing that happened. A packet's payload stays in
    /// place until the next poll.
    fn poll(&mut self) -> Option<Event>;

    /// The inline attempt at a [`poll`](Self::poll): the next packet, if that is at hand. It counts as a poll.
    #[inline]
    fn poll_inline(&mut self) -> Option<Packet> {
        None
    }

    /// The packet that the next [`poll_inline`](Self::poll_inline) will give, if that is at hand. It stays where it is.
    #[inline]
    fn peek(&self) -> Option<Packet> {
        None
    }

    /// Like [`poll`](Self::poll), for a caller that expects its next packet from `peer`.
    #[inline]
    fn poll_from(&mut self, _peer: Peer) -> Option<Event> {
        self.poll()
    }

    /// Stores `data`, which has at least [`Link::LONG`] bytes and usually is the payload last polled, at `offset` in `buffer`.
    fn unpack(&mut self, buffer: &Buffer, offset: usize, data: &[u8]) {
        buffer.unpack_with(CopyKernel::for_whole(buffer.len(), CopyKernel::Inbound), offset, data);
    }

    /// The longest piece in which `peer` now wants the message in `buffer`, if it has a wish. [`Link::fragment`] still holds.
    #[inline]
    fn piece(&mut self, _peer: Peer, _buffer: &Buffer) -> Option<usize> {
        None
    }

    /// Says where the payload of the packet from `peer` with this head belongs. A transport that would copy it
    /// anyway may put it there, if it fits. A later call for the same peer takes the place of this one.
    ///
    /// # Safety
    /// `place` may be written until that packet has been polled.
    #[inline]
    unsafe fn expect(&mut self, _peer: Peer, _head: Head, _place: Region) {}

    /// Gives up on a process that has died. Its transfers end as failed, and nothing waits for it any more.
    fn forget(&mut self, _peer: Peer) {}

    /// Pushes out what is queued, and tells whether all of it has left this process.
    fn flush(&mut self) -> bool {
        true
    }

    /// Lets `peer` get from or put to `region` until the key is withdrawn.
    ///
    /// # Safety
    /// The region stays valid for `access` until then.
    unsafe fn expose(&mut self, peer: Peer, region: Region, access: Access) -> Result<Key, Refusal>;

    fn withdraw(&mut self, peer: Peer, key: Key);

    /// Starts to copy between local memory and memory that `peer` exposed. A put is done once a packet
    /// sent after it cannot arrive before its data.
    ///
    /// # Safety
    /// The local region stays valid until the transfer is done.
    unsafe fn transfer(&mut self, peer: Peer, transfer: Transfer) -> Result<Started, Refusal>;

    /// A [`transfer`](Self::transfer) that this CPU would carry out, as a copy that can be made without the transport.
    fn plan_transfer(&mut self, _peer: Peer, _transfer: Transfer) -> Option<Arc<dyn LongCopy>> {
        None
    }

    /// Whether `peer` is at hand to send the `len` bytes behind `key`, for a link that has the choice of
    /// [`Bulk::CopyOrGet`]. The caller has asked `polls` times before.
    fn presence(&mut self, _peer: Peer, _key: &Key, _len: usize, _polls: usize) -> Presence {
        Presence::Present
    }

    /// Gets and puts of GPU memory, if the way to `peer` has them.
    fn device_rma(&mut self, _peer: Peer) -> Option<&mut dyn DeviceRma> {
        None
    }

    /// Tag matching in the fabric, if this transport has it and it reaches every peer.
    fn matcher(&mut self) -> Option<&mut dyn Matcher> {
        None
    }
}

/// A copy whose parts any threads may make, in any order.
pub trait LongCopy: Send + Sync {
    /// Copies some of its bytes, and tells whether that succeeded.
    ///
    /// # Safety
    /// The range lies within the copy, and the memory at both ends is still valid.
    unsafe fn run(&self, range: Range<usize>) -> bool;
}

/// [`Transport::expose`] and [`Transport::transfer`], for a local region that lies in a device's `allocation`.
pub trait DeviceRma {
    /// # Safety
    /// As for [`Transport::expose`].
    unsafe fn expose(
        &mut self,
        region: Region,
        allocation: DeviceAllocation,
        access: Access,
    ) -> Result<Key, Refusal>;

    /// # Safety
    /// As for [`Transport::transfer`].
    unsafe fn transfer(
        &mut self,
        peer: Peer,
        transfer: Transfer,
        allocation: DeviceAllocation,
    ) -> Result<Started, Refusal>;
}

/// Pairs tagged packets with posted receives. Each packet goes to the oldest receive that it matches, and one
/// sender's packets are matched in their order. One that matches none waits, unseen, for a later receive.
pub trait Matcher {
    fn limits(&self) -> MatcherLimits;

    /// Like [`Transport::send`].
    fn send(&mut self, peer: Peer, tag: u64, head: Head, payload: Payload<'_>) -> Result<(), Busy>;

    /// Posts a receive for the tags that equal `tag` outside the bits of `ignored`. It ends with
    /// [`Event::Matched`].
    fn post(&mut self, tag: u64, ignored: u64, token: u32) -> Result<(), Busy>;

    /// Ends a receive early, unless it is already matched.
    fn recall(&mut self, token: u32);

    /// Frees a receive that has ended, and gives its packet unless it was recalled. The payload stays in place
    /// until the next post or take.
    fn take(&mut self, token: u32) -> Option<Packet>;
}

#[derive(Clone, Copy, Debug)]
pub struct MatcherLimits {
    /// Tags use this many of the lowest bits.
    pub tag_bits: u32,
    /// The largest payload; at least [`Link::MIN_FRAGMENT`].
    pub payload: usize,
    /// How many receives may be posted and not yet taken.
    pub receives: usize,
}

/// A process as this one numbers them: the job's ranks, then those of jobs that connected later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer(pub u32);

impl Peer {
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// The sizes and abilities of the way to one peer.
#[derive(Clone, Copy, Debug)]
pub struct Link {
    /// The longest message that is sent without waiting for its receive.
    pub eager_limit: usize,
    /// The largest payload of one packet; at least [`Link::MIN_FRAGMENT`].
    pub fragment: usize,
    /// The longest message that shares a packet with its envelope; at most `fragment`.
    pub whole: usize,
    /// Longer messages are cut into about this many packets, so that both ends copy at once.
    pub overlap: usize,
    pub bulk: Bulk,
    /// The most bytes of one get or put.
    pub transfer_size: usize,
}

impl Link {
    /// Room for the payload of any control packet.
    pub const MIN_FRAGMENT: usize = 64;
    /// So many bytes share a cache line with a packet's head.
    pub const SHORT: usize = 32;
    /// From this length on, it matters how a payload is copied.
    pub const LONG: usize = 4096;
}

/// How contiguous messages above the eager limit travel best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bulk {
    /// In packets.
    Copy,
    /// In packets, unless the sender's [`Presence`] speaks for a get.
    CopyOrGet,
    /// The receiver gets.
    Get,
    /// The receiver exposes piece after piece, and the sender puts.
    Put,
}

/// Whether the sender of a long message would share the work of copying it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    /// It polls, or a get is impossible: ask it for packets.
    Present,
    /// It polls, and it is quickest if it puts one half while the receiver gets the other.
    Sharing,
    /// It runs outside the library, and may be back in a moment: ask again.
    Expected,
    /// It stays away, or a get is quicker anyway.
    Absent,
}

/// The fixed part of a packet, which means nothing to a transport.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Below [`Head::RESERVED_KINDS`].
    pub kind: u8,
    pub words: [u64; 3],
}

impl Head {
    /// Kinds from here up are the transports' own.
    pub const RESERVED_KINDS: u8 = 0xf0;
}

/// A range of a buffer's packed bytes.
#[derive(Clone, Copy, Debug)]
pub struct Payload<'a> {
    pub buffer: &'a Buffer,
    pub offset: usize,
    pub len: usize,
}

impl<'a> Payload<'a> {
    pub const NONE: Payload<'static> = Payload { buffer: &Buffer::EMPTY, offset: 0, len: 0 };

    #[inline]
    pub fn all(buffer: &'a Buffer) -> Self {
        Self { buffer, offset: 0, len: buffer.len() }
    }
}

/// How soon a packet must leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// At once.
    Now,
    /// More are likely to follow, and it may wait for them until the next poll or flush.
    Batched,
    /// The caller's next call sends the next packet to the same peer, and this one may wait for that.
    Followed,
    /// At once, and it may use the room that is reserved for control packets.
    Control,
}

/// No resources: try again after a poll.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Busy;

#[derive(Debug)]
pub enum Event {
    Packet(Packet),
    /// A [`Started::Pending`] transfer has ended, or the payload of a zero-copy send is free.
    Transferred {
        token: u64,
        succeeded: bool,
    },
    /// The [`Matcher`]'s receive with this token has ended.
    Matched(u32),
    /// The way to a peer is lost for good. A fabric cannot always tell to which.
    Failed {
        peer: Option<Peer>,
        /// A sentence for the user that names the peer and the cause.
        cause: Box<str>,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Packet {
    pub peer: Peer,
    pub head: Head,
    pub payload: *const [u8],
}

#[derive(Clone, Copy, Debug)]
pub struct Region {
    pub base: *mut u8,
    pub len: usize,
}

/// What the other side does with exposed memory, or this side with a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Get,
    Put,
    /// Updates an aligned word of 4 or 8 bytes in memory that was exposed for puts, where a component
    /// [has atomics](crate::Component::has_atomics). The local region is two words: the operand, which the earlier
    /// value replaces, and the value to compare with.
    Atomic(AtomicOp),
}

/// What an atomic transfer does to a word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AtomicOp {
    Read,
    Swap,
    Add,
    And,
    Or,
    Xor,
    CompareSwap,
}

/// Names exposed memory to a peer. Only the transport that made it reads the words.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub words: [u64; 5],
    pub mapped: u32,
    /// How often the transport had been opened, where keys do not outlast a suspension.
    pub generation: u32,
}

impl Key {
    /// A key to memory that is not mapped, with these words first.
    pub fn new(first: &[u64]) -> Self {
        let mut key = Self::default();
        key.words[..first.len()].copy_from_slice(first);
        key
    }

    /// Whether the peer reaches the memory with plain loads.
    pub fn is_mapped(&self) -> bool {
        self.mapped != 0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Transfer {
    pub access: Access,
    pub local: Region,
    pub key: Key,
    /// From the start of the exposed region.
    pub offset: usize,
    /// Comes back in [`Event::Transferred`].
    pub token: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Started {
    Done,
    Pending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// No resources: try again after a poll.
    Busy,
    /// Move these bytes another way.
    Failed,
}

/// Gives the address that a rank of this job published for a network transport, or why it cannot.
pub type Directory = Box<dyn FnMut(u32) -> Result<String, String> + Send>;
