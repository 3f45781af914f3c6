//! A first-in, first-out channel of packets in shared memory, with one reader and one or many writers.
//!
//! A packet takes one slot, a cache line that holds its stamp, its head and up to [`INLINE`] bytes. A longer
//! payload goes into a ring of bytes beside the slots, at a place that both ends work out alike, or else into a
//! [bounce buffer](super::bounce) that the slot points to. Memory that is all zeros is an empty channel.

use std::ptr;
use std::sync::atomic::AtomicU8;

use dunlin_sys::{prefetch, prefetch_for_write};

use super::bounce::{self, BounceBuffer};
use super::source::Source;
use super::sync::{AtomicU64, Ordering, UnsafeCell};
use super::tuner::{Advice, CLASSES, Class};
use crate::{Busy, Head, Link, Pace, Payload};

/// The longest payload that travels in its slot.
const INLINE: usize = Link::SHORT;
pub(super) const LINE: usize = dunlin_sys::LINE;
/// The reader reports its position each time it has read this fraction of the slots or the bytes.
const REPORTS: u32 = 8;
/// Slots that only control packets may fill, each with a line of payload.
const RESERVED: u32 = 2;
/// A reader that has taken so many packets in a row fetches as far ahead.
const AHEAD: u32 = 3;
const STAMP_MASK: u32 = (1 << 23) - 1;
/// In a label: the slot holds the distance from itself to the payload.
const BOUNCED: u64 = 1 << 23;

/// Where a channel lies in this process.
#[derive(Clone, Copy)]
pub(super) struct Channel {
    cursors: *const Cursors,
    slots: *const Slot,
    bytes: *mut u8,
    shape: Shape,
}

/// The capacity of a channel; both are powers of two.
#[derive(Clone, Copy, Debug)]
pub(super) struct Shape {
    pub slots: u32,
    pub bytes: u32,
}

impl Shape {
    /// The memory that a channel takes.
    pub fn size(self) -> usize {
        size_of::<Cursors>() + self.slots as usize * size_of::<Slot>() + self.bytes as usize
    }

    /// The most packets that a reader takes between two reports.
    pub fn packets_per_report(self) -> usize {
        (self.slots / REPORTS) as usize
    }

    /// The longest payload. A drained channel has room for it, however stale the last report: that leaves
    /// out an eighth and one packet, and a lap skips less than one more.
    pub fn max_payload(self) -> usize {
        (self.bytes as usize / 4).min(bounce::SIZE)
    }
}

impl Channel {
    /// # Safety
    /// `memory` is `shape.size()` bytes, aligned to 128, that began as zeros, are used only as this channel,
    /// and outlive every copy of the result.
    pub unsafe fn new(memory: *mut u8, shape: Shape) -> Self {
        let bytes = memory;
        let slots = bytes.wrapping_add(shape.bytes as usize).cast::<Slot>();
        Self { cursors: slots.wrapping_add(shape.slots as usize).cast(), slots, bytes, shape }
    }

    /// Writes a packet as one of any number of writers.
    pub fn push_shared(&self, from: u16, head: Head, payload: Payload<'_>, pace: Pace) -> Result<(), Busy> {
        let (read, written) = (self.reported(), &self.cursors().written.0);
        let mut at = Position::from_bits(written.load(Ordering::Relaxed));
        loop {
            let (offset, next) = self.place(at, payload.len);
            if !self.fits(next, payload.len, read, pace) {
                return Err(Busy);
            }
            match written.compare_exchange_weak(at.bits(), next.bits(), Ordering::Relaxed, Ordering::Relaxed)
            {
                Ok(_) => {
                    // SAFETY: the exchange made the place ours, and `fits` found it read.
                    unsafe { self.write(at, offset, from, head, payload) };
                    return Ok(());
                }
                Err(taken) => at = Position::from_bits(taken),
            }
        }
    }

    /// Has `push` write while no other writer does. A place that a writer took and never stamped would stop the reader
    /// for good, so where writers may die, the next takes the lock from one that `has_failed`, and gives that place back.
    pub fn exclusively(
        &self,
        from: u16,
        has_failed: impl Fn(u16) -> bool,
        push: impl FnOnce() -> Result<(), Busy>,
    ) -> Result<(), Busy> {
        /// About as long as a running holder takes.
        const TRIES: usize = 256;
        let (written, [holder, start]) = (&self.cursors().written.0, &self.cursors().lock.0);
        let is_free = |holder: u64| holder.checked_sub(1).is_none_or(|rank| has_failed(rank as u16));
        let try_lock = |_| {
            std::hint::spin_loop();
            let mine = |holder| is_free(holder).then_some(u64::from(from) + 1);
            holder.fetch_update(Ordering::Acquire, Ordering::Relaxed, mine).ok()
        };
        if (0..TRIES).find_map(try_lock).ok_or(Busy)? != 0 {
            let at = Position::from_bits(start.load(Ordering::Relaxed));
            if self.slot(at).label.load(Ordering::Relaxed) as u32 & STAMP_MASK != at.stamp() {
                written.store(at.bits(), Ordering::Relaxed);
            }
        }
        start.store(written.load(Ordering::Relaxed), Ordering::Relaxed);
        // A writer may die between any two of its stores, so they must reach memory in this order.
        std::sync::atomic::fence(Ordering::Release);
        let outcome = push();
        holder.store(0, Ordering::Release);
        outcome
    }

    #[inline(always)]
    fn cursors(&self) -> &Cursors {
        // SAFETY: `new` was promised that the memory outlives us.
        unsafe { &*self.cursors }
    }

    #[inline(always)]
    fn slot(&self, at: Position) -> &Slot {
        // SAFETY: as in `cursors`, and the mask keeps the index in range.
        unsafe { &*self.slots.add((at.slot & (self.shape.slots - 1)) as usize) }
    }

    #[inline(always)]
    fn slot_after(&self, at: Position, ahead: u32) -> *const u8 {
        ptr::from_ref(self.slot(Position { slot: at.slot.wrapping_add(ahead), ..at })).cast()
    }

    /// Where a payload at `at` starts, unless it has to skip the end of the ring.
    #[inline(always)]
    fn payload_at(&self, at: Position) -> *const u8 {
        self.bytes.wrapping_add((at.byte & (self.shape.bytes - 1)) as usize)
    }

    /// Whether the reader has reported so many packets, modulo 2^32, as read.
    pub fn has_read(&self, count: u32) -> bool {
        // No writer is further ahead than that.
        !(1..=self.shape.slots).contains(&count.wrapping_sub(self.reported().slot))
    }

    /// Pairs with the release in `Reader::report`.
    #[inline(always)]
    fn reported(&self) -> Position {
        Position::from_bits(self.cursors().read.0.load(Ordering::Acquire))
    }

    /// Where the payload of a packet at `at` starts, and the position after it. No payload wraps.
    #[inline(always)]
    fn place(&self, at: Position, len: usize) -> (usize, Position) {
        let slot = at.slot.wrapping_add(1);
        if len <= INLINE {
            return (0, Position { slot, byte: at.byte });
        }
        let size = len.next_multiple_of(LINE) as u32;
        let offset = at.byte & (self.shape.bytes - 1);
        let (offset, skipped) =
            if offset + size > self.shape.bytes { (0, self.shape.bytes - offset) } else { (offset, 0) };
        (offset as usize, Position { slot, byte: at.byte.wrapping_add(skipped + size) })
    }

    #[inline(always)]
    fn fits(&self, end: Position, len: usize, read: Position, pace: Pace) -> bool {
        let reserved = if pace == Pace::Control { 0 } else { RESERVED };
        end.slot.wrapping_sub(read.slot) <= self.shape.slots - reserved
            && (len <= INLINE
                || end.byte.wrapping_sub(read.byte) <= self.shape.bytes - reserved * LINE as u32)
    }

    /// # Safety
    /// The slot at `at` and the bytes from `offset` are the caller's alone until the stamp is stored.
    #[inline(always)]
    unsafe fn write(&self, at: Position, offset: usize, from: u16, head: Head, payload: impl Source) {
        let (slot, len) = (self.slot(at), payload.len());
        // SAFETY: the caller's promise; `place` kept the payload within the ring.
        unsafe {
            // The reader is polling the slot's line, so that line is touched last, and in one burst.
            let note = (len > INLINE).then(|| payload.copy_to(self.bytes.add(offset)));
            slot.body.with_mut(
                #[inline(always)]
                |body| {
                    match note {
                        Some(note) => Body::outside(body).write(Outside { distance: 0, note }),
                        None => _ = payload.copy_to((*body).inline.as_mut_ptr()),
                    }
                    Body::set_words(body, head);
                },
            );
        }
        slot.label.store(at.label(head, len) | u64::from(from) << 48, Ordering::Release);
    }
}

/// The only writer of a channel.
pub(super) struct Writer {
    channel: Channel,
    at: Position,
    /// The reader's last known position.
    read: Position,
}

impl Writer {
    /// # Safety
    /// Nobody else writes to the channel until [`close`](Self::close) succeeds, and whatever the last writer
    /// did happened before this call.
    pub unsafe fn new(channel: Channel) -> Self {
        let read = channel.reported();
        Self { channel, at: read, read }
    }

    #[inline(always)]
    pub fn push(&mut self, head: Head, payload: impl Source, pace: Pace) -> Result<(), Busy> {
        let (offset, next) = self.vacancy(payload.len(), pace)?;
        let at = self.at;
        self.advance(next, payload.len() > INLINE, pace);
        // SAFETY: we are the only writer, and the place is vacant.
        unsafe { self.channel.write(at, offset, 0, head, payload) };
        if pace == Pace::Batched && (INLINE + 1..=1024).contains(&payload.len()) {
            // As for the slots, two packets ahead.
            let (size, next) = (payload.len().next_multiple_of(LINE), self.channel.payload_at(next));
            (size..2 * size).step_by(LINE).for_each(|at| prefetch_for_write(next.wrapping_add(at)));
        }
        Ok(())
    }

    /// Like [`push`](Self::push), with the payload in the bounce buffer that `take` gives, if it gives one.
    #[inline(always)]
    pub fn push_bounced(
        &mut self,
        head: Head,
        payload: impl Source,
        pace: Pace,
        take: impl FnOnce() -> Option<BounceBuffer>,
    ) -> Option<Result<(), Busy>> {
        // SAFETY: a bounce buffer holds any payload, and passes to the reader.
        unsafe { self.push_outside(head, payload, pace, || take().map(|buffer| buffer.as_ptr())) }
    }

    /// Like [`push`](Self::push), with the payload at the place that `take` gives, if it gives one.
    ///
    /// # Safety
    /// That place is in the channel's mapping, has room for the payload, and is left alone until the packet has been read.
    /// The payload is too long for a slot.
    #[inline(always)]
    pub unsafe fn push_outside(
        &mut self,
        head: Head,
        payload: impl Source,
        pace: Pace,
        take: impl FnOnce() -> Option<*mut u8>,
    ) -> Option<Result<(), Busy>> {
        let Ok((_, next)) = self.vacancy(0, pace) else { return Some(Err(Busy)) };
        let (buffer, slot) = (take()?, self.channel.slot(self.at));
        let distance = buffer.addr().wrapping_sub(ptr::from_ref(slot).addr());
        // SAFETY: the caller vouches for the buffer; we are the only writer, and the slot is vacant.
        unsafe {
            let note = payload.copy_to(buffer);
            slot.body.with_mut(|body| {
                Body::set_words(body, head);
                Body::outside(body).write(Outside { distance, note });
            });
        }
        slot.label.store(self.at.label(head, payload.len()) | BOUNCED, Ordering::Release);
        self.advance(next, false, pace);
        Some(Ok(()))
    }

    /// Where a payload of `len` bytes would start, and the position after it, if there is room.
    #[inline(always)]
    fn vacancy(&mut self, len: usize, pace: Pace) -> Result<(usize, Position), Busy> {
        let (offset, next) = self.channel.place(self.at, len);
        if !self.channel.fits(next, len, self.read, pace) {
            std::hint::cold_path();
            self.read = self.channel.reported();
            if !self.channel.fits(next, len, self.read, pace) {
                return Err(Busy);
            }
        }
        Ok((offset, next))
    }

    #[inline(always)]
    fn advance(&mut self, next: Position, has_bytes: bool, pace: Pace) {
        self.at.slot = next.slot;
        if has_bytes {
            self.at.byte = next.byte;
        }
        if matches!(pace, Pace::Batched | Pace::Followed) {
            // Stores retire in order, so without this a burst would take over one line at a time.
            prefetch_for_write(self.channel.slot_after(next, 2));
        } else if pace == Pace::Control {
            // What a control packet confirms is often answered too.
            prefetch_for_write(self.channel.slot_after(next, 0));
        }
    }

    /// Fetches the lines for an answer in kind to `burst`.
    ///
    /// Most packets are soon answered so. The peer's cache holds those lines, and taking them over costs as much as the
    /// way back to the program and into the next send, which now happens at the same time.
    #[inline(always)]
    pub fn expect_reply(&self, burst: Burst) {
        prefetch_for_write(self.channel.slot_after(self.at, 0));
        if !burst.is_one_slot() {
            std::hint::cold_path();
            if burst.packets > 1 {
                prefetch_for_write(self.channel.slot_after(self.at, 1));
            }
            burst.for_each_line(self.channel.payload_at(self.at), prefetch_for_write);
        }
    }

    /// The number of packets written, modulo 2^32.
    pub fn count(&self) -> u32 {
        self.at.slot
    }

    /// How the reader wants long payloads of this class written.
    pub fn advice(&self, class: Class) -> Advice {
        Advice(self.channel.cursors().advice.0[class.index()].load(Ordering::Relaxed))
    }

    /// Writes the last packet. Its reader must [`report`](Reader::report) it before another writer starts.
    pub fn close(&mut self, head: Head) -> Result<(), Busy> {
        self.push(head, Payload::NONE, Pace::Control)
    }
}

/// Packets that were read in one batch. A peer's next batch, and the answer to it, are usually much the same.
#[derive(Clone, Copy)]
pub(super) struct Burst {
    packets: u32,
    /// What their payloads took of the ring.
    bytes: u32,
}

impl Burst {
    #[inline(always)]
    fn is_one_slot(self) -> bool {
        self.packets >> 1 | self.bytes == 0
    }

    /// Visits the lines that such payloads would take from `start` on, if they are few enough to fetch ahead.
    #[inline(always)]
    fn for_each_line(self, start: *const u8, visit: impl Fn(*const u8)) {
        if (1..=bounce::WORTHWHILE as u32).contains(&self.bytes) {
            (0..self.bytes as usize).step_by(LINE).for_each(|at| visit(start.wrapping_add(at)));
        }
    }
}

/// The only reader of a channel.
pub(super) struct Reader {
    channel: Channel,
    at: Position,
    /// Where the latest burst began.
    burst_start: Position,
    /// Once `at` has reached this in either count, the writers should be told.
    report_at: Position,
}

/// A packet in a channel.
pub(super) struct Arrival {
    pub head: Head,
    pub payload: *const [u8],
    /// The writer, in a channel that has many.
    pub from: u16,
    pub is_bounced: bool,
    next: Position,
}

impl Reader {
    /// # Safety
    /// The channel has no other reader, and its last one [reported](Self::report) all that it read.
    pub unsafe fn new(channel: Channel) -> Self {
        let at = channel.reported();
        Self { channel, at, burst_start: at, report_at: at }
    }

    #[inline(always)]
    pub fn is_ready(&self) -> bool {
        self.channel.slot(self.at).label.load(Ordering::Relaxed) as u32 & STAMP_MASK == self.at.stamp()
    }

    #[inline(always)]
    pub fn peek(&self) -> Option<Arrival> {
        let (at, slot) = (self.at, self.channel.slot(self.at));
        // Pairs with the release in `Channel::write`.
        let label = slot.label.load(Ordering::Acquire);
        if label as u32 & STAMP_MASK != at.stamp() {
            return None;
        }
        let len = usize::from((label >> 32) as u16);
        // SAFETY: the stamp says that the writer is done, and we have not reported this slot as read.
        let (words, inline) = slot.body.with(|body| unsafe { (Body::words(body), (*body).inline.as_ptr()) });
        let (start, next, is_bounced) = match len {
            ..=INLINE => (inline, self.channel.place(at, 0).1, false),
            _ if label & BOUNCED != 0 => {
                // SAFETY: the slot is ours to read, and its payload lies outside it.
                let distance = unsafe { (*inline.cast::<Outside>()).distance };
                (ptr::from_ref(slot).cast::<u8>().wrapping_add(distance), self.channel.place(at, 0).1, true)
            }
            _ => {
                let (offset, next) = self.channel.place(at, len);
                (self.channel.bytes.wrapping_add(offset).cast_const(), next, false)
            }
        };
        let (head, payload) =
            (Head { kind: (label >> 24) as u8, words }, ptr::slice_from_raw_parts(start, len));
        Some(Arrival { head, payload, from: (label >> 48) as u16, is_bounced, next })
    }

    /// Moves past the packet last peeked at. Its payload stays in place until the next report.
    #[inline(always)]
    pub fn advance(&mut self, arrival: &Arrival) {
        self.at = arrival.next;
    }

    /// What the writer's [`Source`] said of the packet last moved past, whose payload does not fit its slot.
    pub fn last_note(&self) -> u64 {
        let slot = self.channel.slot(Position { slot: self.at.slot.wrapping_sub(1), ..self.at });
        // SAFETY: the slot is ours to read until the next report.
        slot.body.with(|body| unsafe { (*Body::outside(body.cast_mut())).note })
    }

    /// Says how long payloads of this class should be written.
    pub fn advise(&self, class: Class, Advice(advice): Advice) {
        let place = &self.channel.cursors().advice.0[class.index()];
        // A needless store would take the line from the writer.
        if place.load(Ordering::Relaxed) != advice {
            place.store(advice, Ordering::Relaxed);
        }
    }

    /// Well into a burst, its writer is likely to be ahead, so this fetches a later slot.
    #[inline(always)]
    pub fn look_ahead(&self) {
        if self.last_burst().packets >= AHEAD {
            prefetch(self.channel.slot_after(self.at, AHEAD));
        }
    }

    /// Fetches the next payload if that has come, so that its misses overlap with those of the present one.
    pub fn fetch_next_payload(&self) {
        // A look at a slot that is still to be written would take it from the writer.
        let next = (self.last_burst().packets >= AHEAD).then(|| self.peek()).flatten();
        if let Some(Arrival { payload, .. }) = next.filter(|next| next.payload.len() < Link::LONG) {
            (0..payload.len()).step_by(LINE).for_each(|at| prefetch(payload.cast::<u8>().wrapping_add(at)));
        }
    }

    /// While nothing has come, fetches the next payloads if they are like the last. They then come with their slot,
    /// and not after it.
    #[inline(always)]
    pub fn watch_payload(&self) {
        self.last_burst().for_each_line(self.channel.payload_at(self.at), prefetch);
    }

    /// Once a packet has come, fetches the rest of a burst like the last, so that those misses overlap. Returns that burst.
    #[inline(always)]
    pub fn begin_burst(&mut self) -> Burst {
        let burst = self.last_burst();
        if !burst.is_one_slot() {
            std::hint::cold_path();
            if burst.packets > 1 {
                prefetch(self.channel.slot_after(self.at, 1));
            }
            self.watch_payload();
        }
        self.burst_start = self.at;
        burst
    }

    /// The number of packets read, modulo 2^32.
    pub fn count(&self) -> u32 {
        self.at.slot
    }

    pub fn count_unreported(&self) -> u32 {
        self.at.slot.wrapping_sub(self.channel.reported().slot)
    }

    pub fn prefetch(&self) {
        prefetch(self.channel.slot_after(self.at, 0));
    }

    #[inline(always)]
    pub fn is_report_due(&self) -> bool {
        let past = |at: u32, mark: u32| at.wrapping_sub(mark) as i32;
        past(self.at.slot, self.report_at.slot) & past(self.at.byte, self.report_at.byte) >= 0
    }

    /// Gives the writers the room of all packets read.
    pub fn report(&mut self) {
        let (at, Shape { slots, bytes }) = (self.at, self.channel.shape);
        self.report_at = Position {
            slot: at.slot.wrapping_add(slots / REPORTS),
            byte: at.byte.wrapping_add(bytes / REPORTS),
        };
        self.channel.cursors().read.0.store(at.bits(), Ordering::Release);
    }

    #[inline(always)]
    fn last_burst(&self) -> Burst {
        let (at, start) = (self.at, self.burst_start);
        Burst { packets: at.slot.wrapping_sub(start.slot), bytes: at.byte.wrapping_sub(start.byte) }
    }
}

/// The packets and payload bytes that have passed a point, each modulo 2^32.
#[derive(Clone, Copy, Default)]
struct Position {
    slot: u32,
    byte: u32,
}

impl Position {
    #[inline(always)]
    fn bits(self) -> u64 {
        u64::from(self.byte) << 32 | u64::from(self.slot)
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self { slot: bits as u32, byte: (bits >> 32) as u32 }
    }

    /// Differs from what the slot held a lap ago, and at first from zero.
    #[inline(always)]
    fn stamp(self) -> u32 {
        self.slot.wrapping_add(1) & STAMP_MASK
    }

    #[inline(always)]
    fn label(self, head: Head, len: usize) -> u64 {
        u64::from(self.stamp()) | u64::from(head.kind) << 24 | (len as u64) << 32
    }
}

#[derive(Default)]
#[repr(C)]
struct Cursors {
    /// Shared writers take their places here.
    written: Apart<AtomicU64>,
    read: Apart<AtomicU64>,
    /// One more than the writer that holds the lock, and where the latest holder began to write.
    lock: Apart<[AtomicU64; 2]>,
    advice: Apart<[AtomicU8; CLASSES]>,
}

/// A value with a pair of cache lines to itself, since CPUs fetch lines in pairs.
#[derive(Default)]
#[repr(C, align(128))]
struct Apart<T>(T);

#[derive(Default)]
#[repr(C, align(64))]
struct Slot {
    /// From the lowest bit: stamp (23), [`BOUNCED`], kind (8), payload length (16), the writer of a shared channel (16).
    label: AtomicU64,
    body: UnsafeCell<Body>,
}

#[derive(Default)]
#[repr(C)]
struct Body {
    words: [u64; 3],
    inline: [u8; INLINE],
}

/// What a slot holds in place of a payload that lies outside it.
#[repr(C)]
struct Outside {
    /// From the slot to a bounced payload.
    distance: usize,
    note: u64,
}

/// The words are moved one by one. A wide load of words that were just stored singly would have to wait for those stores, and
/// so for every earlier one, such as a packet's to a line that another CPU holds.
impl Body {
    #[inline(always)]
    fn outside(body: *mut Self) -> *mut Outside {
        body.wrapping_byte_add(std::mem::offset_of!(Self, inline)).cast()
    }

    /// # Safety
    /// The slot is the caller's to write.
    #[inline(always)]
    unsafe fn set_words(body: *mut Self, head: Head) {
        let [first, second, third] = head.words;
        // SAFETY: the words lie in the slot.
        unsafe {
            (&raw mut (*body).words[0]).write_volatile(first);
            (&raw mut (*body).words[1]).write_volatile(second);
            (&raw mut (*body).words[2]).write_volatile(third);
        }
    }

    /// # Safety
    /// The slot is the caller's to read.
    #[inline(always)]
    unsafe fn words(body: *const Self) -> [u64; 3] {
        // SAFETY: the words lie in the slot.
        let word = |index: usize| unsafe { (&raw const (*body).words[index]).read_volatile() };
        [word(0), word(1), word(2)]
    }
}

#[cfg(not(loom))]
const _: () = assert!(size_of::<Slot>() == LINE);

#[cfg(all(test, loom))]
mod loom_tests;
