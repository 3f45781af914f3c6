//! Choosing how long payloads move from one sender to one receiver, by timing them.
//!
//! The receiver chooses, since only it learns the whole cost. It leaves its [`Advice`] beside the ring, and the sender
//! says in a [`Note`] with each payload which advice it followed and how long its own copy took.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use dunlin_params::settings::shm::Shm as Settings;
use dunlin_sys::{Chooser, CopyKernel, UNCACHED};

use super::source::Source;
use crate::{Link, Payload};

/// Messages are told apart by the power of two of their length, up to this one, and by whether their data has gaps.
const LAST_POWER: u32 = UNCACHED.ilog2() + 1;
const FIRST_POWER: u32 = Link::LONG.ilog2();
pub(super) const CLASSES: usize = 2 * (LAST_POWER - FIRST_POWER + 1) as usize;
/// A turn of a chooser is a message, or this much of one.
const LONGEST_TURN: usize = 2 << 20;

/// The axes of a way: the sender's kernel, the receiver's, and whether the receiver copies alone.
const WRITE: usize = 0;
const READ: usize = 1;
const SINGLE: usize = 2;
/// Sets of options on the first two.
const KERNELS: u8 = (1 << CopyKernel::ALL.len()) - 1;
const BRAIDED: u8 = 1 << CopyKernel::Braided as u8;
const STREAMING: u8 = 1 << CopyKernel::Streaming as u8;

/// Messages that are alike enough to move the same way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Class(u8);

impl Class {
    pub fn new(len: usize, has_gaps: bool) -> Self {
        let power = len.next_power_of_two().ilog2().clamp(FIRST_POWER, LAST_POWER);
        Self(2 * (power - FIRST_POWER) as u8 + u8::from(has_gaps))
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..CLASSES as u8).map(Self)
    }

    pub fn index(self) -> usize {
        self.0.into()
    }

    fn has_gaps(self) -> bool {
        self.0 & 1 != 0
    }

    fn longest(self) -> usize {
        1 << (FIRST_POWER + u32::from(self.0 / 2))
    }
}

/// A kernel for the sender, and whether to time it. All zeros is valid.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Advice(pub u8);

impl Advice {
    const TIMED: u8 = 1 << 7;

    fn kernel(self) -> CopyKernel {
        CopyKernel::ALL[usize::from(self.0 & !Self::TIMED)]
    }

    fn is_timed(self) -> bool {
        self.0 & Self::TIMED != 0
    }
}

/// What a sender says of a long payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    nanoseconds: u32,
    pub class: Class,
    advice: Advice,
    /// 1 if no long payload of the same message follows.
    is_last: u16,
}

/// A long payload that is written as its receiver advises.
#[derive(Clone, Copy)]
pub(super) struct Advised<'a> {
    payload: Payload<'a>,
    class: Class,
    advice: Advice,
}

impl<'a> Advised<'a> {
    pub fn new(payload: Payload<'a>, advice_for: impl FnOnce(Class) -> Advice) -> Self {
        let class = Class::new(payload.buffer.len(), payload.buffer.layout().is_some());
        Self { payload, class, advice: advice_for(class) }
    }

    /// A bounce buffer pays only if both ranks use them, which neither could find out alone. So it is no choice of its own.
    pub fn may_bounce(self) -> bool {
        self.advice.kernel() != CopyKernel::Streaming
    }
}

impl Source for Advised<'_> {
    fn len(self) -> usize {
        self.payload.len
    }

    unsafe fn copy_to(self, to: *mut u8) -> u64 {
        let Self { payload: Payload { buffer, offset, len }, class, advice } = self;
        // SAFETY: `to` has room for the range, and lies outside the buffer.
        let copy = || unsafe { buffer.pack_with(advice.kernel(), offset, to, len) };
        let is_last = (buffer.len() - offset - len < Link::LONG).into();
        bytemuck::cast(Note { nanoseconds: time(advice.is_timed(), copy), class, advice, is_last })
    }
}

/// A receiver's choosers for one sender.
pub(super) struct Tuner {
    /// Each is made when a message first needs it.
    lanes: [Option<Lane>; CLASSES],
    /// For each axis, a bit for each option that the settings allow.
    options: [u8; 3],
    eager_limit: usize,
}

/// The chooser of one class, and its present turn so far.
struct Lane {
    chooser: Chooser<3>,
    bytes: usize,
    /// The nanoseconds that each side has spent.
    writing: u64,
    reading: u64,
    /// Whether some of it could not be timed.
    is_spoilt: bool,
}

impl Tuner {
    pub fn new(settings: &Settings) -> Self {
        // Each setting's first choice is "auto".
        let allowed = |choice: usize, all: u8| choice.checked_sub(1).map_or(all, |option| 1 << option);
        let writes = if settings.past_cache { KERNELS } else { KERNELS & !STREAMING };
        Self {
            lanes: Default::default(),
            options: [
                allowed(settings.write as usize, writes),
                allowed(settings.read as usize, KERNELS),
                allowed(settings.copies as usize, 0b11),
            ],
            eager_limit: settings.eager_limit,
        }
    }

    /// For a class of which no message has come.
    pub fn first_advice(&self) -> Advice {
        Advice(self.options[WRITE].trailing_zeros() as u8 | Advice::TIMED)
    }

    pub fn advice(&mut self, class: Class) -> Advice {
        let chooser = &self.lane(class).chooser;
        Advice(chooser.way()[WRITE] | if chooser.is_timed() { Advice::TIMED } else { 0 })
    }

    /// Whether the receiver should copy a message of this class by itself, although the sender is there to help.
    pub fn wants_single_copy(&mut self, class: Class) -> bool {
        self.lane(class).chooser.way()[SINGLE] == 1
    }

    /// Has `copy` read the `len` bytes that came with `note`. Times mean nothing unless it `may_time`.
    pub fn read(&mut self, note: Note, len: usize, may_time: bool, copy: impl FnOnce(CopyKernel)) {
        let is_as_advised = note.advice == self.advice(note.class);
        let lane = self.lane(note.class);
        let reading = lane.run(may_time && is_as_advised, copy);
        // What the sender wrote before it saw the advice belongs to no turn.
        if is_as_advised {
            lane.count(len, [note.nanoseconds, reading], may_time, note.is_last == 1);
        }
    }

    /// Has `copy` read a whole message of `len` bytes out of the sender's memory, as this tuner wanted.
    pub fn read_alone(&mut self, len: usize, may_time: bool, copy: impl FnOnce(CopyKernel)) {
        let lane = self.lane(Class::new(len, false));
        let reading = lane.run(may_time, copy);
        lane.count(len, [0, reading], may_time, true);
    }

    /// Follows a payload that was copied without [`read`](Self::read), so that no trial goes on for want of times.
    pub fn skip(&mut self, note: Note) {
        self.lane(note.class).count(0, [0, 0], false, note.is_last == 1);
    }

    fn lane(&mut self, class: Class) -> &mut Lane {
        self.lanes[class.index()].get_or_insert_with(|| {
            let is_uncached = class.longest() > UNCACHED;
            // Streaming into the receiver's buffer would cost the program, and not the copy, if the data could have stayed cached.
            let reads = if is_uncached { KERNELS } else { KERNELS & !STREAMING };
            // A trial of one copy takes whole messages, and gains nothing on data that no cache holds.
            let may_be_single = class.longest() > self.eager_limit && !is_uncached;
            let useful = match class.has_gaps() {
                true => [BRAIDED | STREAMING, BRAIDED, 0b01],
                false => [KERNELS, reads, if may_be_single { 0b11 } else { 0b01 }],
            };
            // An option that is forced stays, useful or not.
            let narrow =
                |axis: usize| Some(self.options[axis] & useful[axis]).filter(|options| *options != 0);
            let options = std::array::from_fn(|axis| narrow(axis).unwrap_or(self.options[axis]));
            let read = CopyKernel::for_whole(class.longest() - 1);
            let chooser = Chooser::new(options, [0, read as u8, 0]);
            Lane { chooser, bytes: 0, writing: 0, reading: 0, is_spoilt: false }
        })
    }
}

impl Lane {
    fn run(&self, may_time: bool, copy: impl FnOnce(CopyKernel)) -> u32 {
        let kernel = CopyKernel::ALL[usize::from(self.chooser.way()[READ])];
        time(may_time && self.chooser.is_timed(), || copy(kernel))
    }

    fn count(&mut self, len: usize, [writing, reading]: [u32; 2], is_timed: bool, is_last: bool) {
        self.bytes += len;
        self.writing += u64::from(writing);
        self.reading += u64::from(reading);
        self.is_spoilt |= !is_timed;
        if is_last || self.bytes >= LONGEST_TURN {
            // The two sides copy at the same time, but not at a message's ends, nor if each also has the other's job to do.
            let whole = self.writing.max(self.reading) + self.writing.min(self.reading) / 4;
            self.chooser.finish_turn((!self.is_spoilt).then(|| whole as f32 / self.bytes as f32));
            (self.bytes, self.writing, self.reading, self.is_spoilt) = (0, 0, 0, false);
        }
    }
}

/// Runs `copy`, and returns the nanoseconds that it took if it `is_timed`.
#[inline]
fn time(is_timed: bool, copy: impl FnOnce()) -> u32 {
    let start = is_timed.then(Instant::now);
    copy();
    start.map_or(0, |start| start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX))
}
