//! Choosing how long payloads move from one sender to one receiver, by timing them.
//!
//! The receiver chooses, since only it learns the whole cost. It leaves its [`Advice`] beside the ring, and the sender
//! says in a [`Note`] with each payload which advice it followed and how long its own copy took.
//!
//! A receiver that also sends long payloads is in an *exchange*, and reuses the [bounce buffers](super::bounce) that they
//! come in. Streaming stores and short pieces would deprive it of those, at a cost that no timing of this direction
//! shows. So an exchange has a chooser of its own, without them.
//!
//! A chooser first finds the best kernels for two copies, which parts of a message are enough to show. Only then does it
//! compare two copies with one, by whole messages.

use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Buffer;
use dunlin_params::settings::shm::{self as settings, Shm as Settings};
use dunlin_sys::{Chooser, CopyKernel, Cost, UNCACHED};

use super::bounce;
use super::channel::Reader;
use super::source::Source;
use crate::{Link, Payload, Region};

/// Messages are told apart by the power of two of their length, up to this one, and by whether their data has gaps.
const LAST_POWER: u32 = UNCACHED.ilog2() + 1;
const FIRST_POWER: u32 = Link::LONG.ilog2();
pub(super) const CLASSES: usize = 2 * (LAST_POWER - FIRST_POWER + 1) as usize;
/// A turn that need not be a whole message is at most this long.
const PART: usize = 512 << 10;
/// The bounce buffers last through a longer message only if they come back meanwhile.
const BOUNCED: usize = 32 * bounce::SIZE;

/// An exchange is over after so many turns in which the receiver has sent little.
const QUIET_TURNS: u8 = 32;

/// The axes of a way: who [`Copies`], the sender's kernel, the receiver's, and which of the [`PIECES`].
const COPIES: usize = 0;
const WRITE: usize = 1;
const READ: usize = 2;
const PIECE: usize = 3;
const AXES: usize = 4;
const PIECES: [usize; 3] = [8 << 10, 16 << 10, 32 << 10];
/// Sets of kernels.
const KERNELS: u8 = (1 << CopyKernel::ALL.len()) - 1;
const BRAIDED: u8 = 1 << CopyKernel::Braided as u8;
const STREAMING: u8 = 1 << CopyKernel::Streaming as u8;

/// How a message above the eager limit is copied while its sender waits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Copies {
    /// Into shared memory and out of it, piece by piece.
    Two,
    /// By the receiver, out of the sender's memory.
    One,
    /// Through the kernel, the front half by the receiver and the back half by the sender.
    Halves,
}

/// The best way for one class of messages. The words are those of the parameters that force it.
#[derive(Clone, Copy, Debug)]
pub struct Choice {
    /// The class has messages of more than half of this length, and the last class all longer ones too.
    pub longest: usize,
    pub has_gaps: bool,
    pub write: &'static str,
    pub read: &'static str,
    pub copies: &'static str,
    pub piece: &'static str,
}

/// Messages that are alike enough to move the same way.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Class(u8);

/// The kernel that a setting forces, if it does.
pub fn forced(setting: settings::Kernel) -> Option<CopyKernel> {
    // The setting's first choice is "auto".
    (setting as usize).checked_sub(1).map(|index| CopyKernel::ALL[index])
}

impl Class {
    pub fn new(len: usize, has_gaps: bool) -> Self {
        let power = len.next_power_of_two().ilog2().clamp(FIRST_POWER, LAST_POWER);
        Self(2 * (power - FIRST_POWER) as u8 + u8::from(has_gaps))
    }

    pub fn of(buffer: &Buffer) -> Self {
        Self::new(buffer.len(), buffer.layout().is_some())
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

/// From the lowest bit: the sender's kernel (4), one more than the index of its piece (3), and whether to time it. All zeros
/// is valid.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Advice(pub u8);

impl Advice {
    const TIMED: u8 = 1 << 7;

    fn kernel(self) -> CopyKernel {
        CopyKernel::ALL[usize::from(self.0 & 0xf)]
    }

    pub fn piece(self) -> Option<usize> {
        Some(PIECES[usize::from((self.0 >> 4 & 7).checked_sub(1)?)])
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

impl Note {
    pub fn is_last(self) -> bool {
        self.is_last == 1
    }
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
        let class = Class::of(payload.buffer);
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
        let nanoseconds =
            time(advice.is_timed(), copy).map_or(0, |[start, end]| nanoseconds(start, end) as u32);
        let is_last = (buffer.len() - offset - len < Link::LONG).into();
        bytemuck::cast(Note { nanoseconds, class, advice, is_last })
    }
}

/// A receiver's choosers for one sender.
pub(super) struct Tuner {
    /// Each is made when a message first needs it.
    trackers: [Option<Tracker>; CLASSES],
    /// The bytes that the receiver has itself sent in long messages, to any rank.
    pub sent: usize,
    /// For each axis, a bit for each option that the settings allow.
    options: [u8; AXES],
    eager_limit: usize,
    /// The class whose tracker was used last.
    latest: Class,
    /// The class of the latest message whose back half the sender puts, and the address of that half.
    halving: Option<(Class, usize)>,
}

/// The choice for one class.
struct Tracker {
    /// For one-way traffic, and for an exchange.
    choosers: [Chooser<AXES>; 2],
    /// The options that each gets after its first round, if there are more.
    later: [Option<[u8; AXES]>; 2],
    class: Class,
    turn: Turn,
    /// [`Tuner::sent`] as the last turn ended, and now. Above [`BOUNCED`], the first is from the start of this turn.
    sent: [usize; 2],
    /// After how many more turns of little sending the exchange is over.
    turns_left: u8,
    /// When the last timed turn ended.
    ended: Option<Instant>,
    /// Whether a message has been free to take one copy since the last turn. One that was not tells nothing of that way.
    was_asked: bool,
}

/// What the present turn of a chooser has taken so far, in nanoseconds.
#[derive(Default)]
struct Turn {
    bytes: usize,
    writing: u64,
    reading: u64,
    /// The sender's time for the first piece, for which the receiver had to wait.
    lead: u64,
    /// From the start of the first read to the end of the latest.
    span: Option<[Instant; 2]>,
    /// Whether some of it could not be timed.
    is_spoilt: bool,
    is_one_copy: bool,
}

impl Tuner {
    pub fn new(settings: &Settings) -> Self {
        // Each setting's first choice is "auto".
        let allowed = |choice: usize, all: u8| choice.checked_sub(1).map_or(all, |option| 1 << option);
        let writes = if settings.past_cache { KERNELS } else { KERNELS & !STREAMING };
        // Valgrind does not see another process's stores, and would call the data uninitialised.
        let is_watched = dunlin_sys::valgrind::is_running();
        Self {
            trackers: Default::default(),
            sent: 0,
            options: [
                allowed(settings.copies as usize, if is_watched { 0b011 } else { 0b111 }),
                allowed(settings.write as usize, writes),
                allowed(settings.read as usize, KERNELS),
                allowed(settings.piece as usize, 0b111),
            ],
            eager_limit: settings.eager_limit,
            latest: Class(0),
            halving: None,
        }
    }

    /// For a class of which no message has come.
    pub fn first_advice(&self) -> Advice {
        Advice(self.options[WRITE].trailing_zeros() as u8)
    }

    /// Tells the sender what the latest use of this tuner may have changed.
    pub fn publish(&self, reader: &Reader) {
        self.trackers[self.latest.index()]
            .iter()
            .for_each(|tracker| reader.advise(self.latest, tracker.advice()));
    }

    pub fn copies(&mut self, class: Class) -> Copies {
        self.tracker(class).was_asked = true;
        [Copies::Two, Copies::One, Copies::Halves][usize::from(self.tracker(class).chooser().way()[COPIES])]
    }

    pub fn choices(&self) -> impl Iterator<Item = Choice> {
        Class::all().zip(&self.trackers).filter_map(|(class, tracker)| {
            let [copies, write, read, piece] =
                tracker.as_ref()?.chooser().best().map(|option| usize::from(option) + 1);
            Some(Choice {
                longest: class.longest(),
                has_gaps: class.has_gaps(),
                write: settings::Kernel::ALL[write].word(),
                read: settings::Kernel::ALL[read].word(),
                copies: settings::Copies::ALL[copies].word(),
                piece: settings::Piece::ALL[piece].word(),
            })
        })
    }

    /// Has `copy` read the `len` bytes that came with `note`.
    pub fn read(&mut self, note: Note, len: usize, copy: impl FnOnce(CopyKernel)) {
        let tracker = self.tracker(note.class);
        // What the sender wrote before it saw the advice belongs to no turn.
        if note.advice != tracker.advice() || tracker.chooser().way()[COPIES] != 0 && !tracker.was_asked {
            copy(tracker.kernel());
            if note.is_last() {
                tracker.choosers[usize::from(tracker.is_exchange())].pass_turn();
            }
            return;
        }
        tracker.run(len, note.nanoseconds.into(), true, copy);
        if note.is_last() || tracker.turn.bytes >= tracker.longest_turn() {
            tracker.finish_turn();
        }
    }

    /// Has `copy` fill `place` out of the sender's message of `whole` bytes, unless this tuner wanted two copies. Tells
    /// whether it did.
    pub fn get(
        &mut self,
        place: Region,
        whole: usize,
        may_time: bool,
        copy: impl FnOnce(CopyKernel),
    ) -> bool {
        let class = Class::new(whole, false);
        let (copies, tracker) = (self.copies(class), self.tracker(class));
        tracker.turn.is_one_copy = copies != Copies::Two;
        match copies {
            Copies::Two => return false,
            Copies::Halves if place.len == whole / 2 => {
                tracker.run(whole, 0, may_time, copy);
                self.halving = Some((class, place.base.addr() + place.len));
            }
            _ => {
                tracker.run(place.len, 0, may_time, copy);
                tracker.finish_turn();
            }
        }
        true
    }

    /// Follows the withdrawal of a key to the memory at `address`. If that is a back half, the sender has put it.
    pub fn end_halves(&mut self, address: usize) {
        let Some((class, _)) = self.halving.take_if(|(_, back)| *back == address) else { return };
        let tracker = self.tracker(class);
        tracker.turn.writing = tracker.turn.reading;
        tracker.turn.span.iter_mut().for_each(|[_, end]| *end = Instant::now());
        tracker.finish_turn();
    }

    /// Follows a payload that was copied without [`read`](Self::read), so that no trial goes on for want of times.
    pub fn skip(&mut self, note: Note) {
        let tracker = self.tracker(note.class);
        tracker.turn.is_spoilt = true;
        if note.is_last() {
            tracker.finish_turn();
        }
    }

    fn tracker(&mut self, class: Class) -> &mut Tracker {
        let latest = std::mem::replace(&mut self.latest, class);
        let guess = self.trackers[latest.index()].as_ref().map(|tracker| tracker.chooser().best());
        let new = || {
            Tracker::new(
                class,
                self.options,
                self.eager_limit,
                guess.unwrap_or([CopyKernel::FIRST_GUESS as u8; AXES]),
            )
        };
        let tracker = self.trackers[class.index()].get_or_insert_with(new);
        tracker.sent[1] = self.sent;
        tracker
    }
}

impl Tracker {
    /// It starts with the kernels of `guess`, the best way for another class.
    fn new(class: Class, allowed: [u8; AXES], eager_limit: usize, guess: [u8; AXES]) -> Self {
        let (longest, is_uncached) = (class.longest(), class.longest() > UNCACHED);
        // Streaming into the receiver's buffer pays if that has left the cache. A shorter message would gain too little
        // beside what the program then loses in reading it.
        let reads = if longest > 2 * PIECES[2] { KERNELS } else { KERNELS & !STREAMING };
        // A trial of one copy takes whole messages, and gains nothing on data that no cache holds.
        let copies = if longest > eager_limit && !is_uncached { 0b111 } else { 0b001 };
        // Short pieces fill the pipeline sooner, which a message of many pieces does not notice.
        let (pieces, piece) = match longest / PIECES[2] {
            0 => (0b010, 1),
            1..=2 => (0b111, 1),
            _ => (0b110, 2),
        };
        let useful = match class.has_gaps() {
            true => [0b001, BRAIDED | STREAMING, BRAIDED, pieces],
            false => [copies, KERNELS, reads, pieces],
        };
        let in_exchange = [useful[COPIES], useful[WRITE] & !STREAMING, useful[READ], 0b100];
        let options = [useful, in_exchange].map(|useful| {
            // An option that is forced stays, useful or not.
            let narrow = |axis: usize| Some(allowed[axis] & useful[axis]).filter(|options| *options != 0);
            std::array::from_fn(|axis| narrow(axis).unwrap_or(allowed[axis]))
        });
        let read = CopyKernel::for_whole(longest - 1, CopyKernel::ALL[usize::from(guess[READ])]);
        let choosers = options.map(|mut options: [u8; AXES]| {
            options[COPIES] = 1 << options[COPIES].trailing_zeros();
            Chooser::new(options, [0, guess[WRITE], read as u8, piece])
        });
        let later = options.map(|options| (options[COPIES].count_ones() > 1).then_some(options));
        let turn = Turn::default();
        Self { choosers, later, class, turn, sent: [0; 2], turns_left: 0, ended: None, was_asked: false }
    }

    fn longest_turn(&self) -> usize {
        if self.chooser().has_choice(COPIES) { usize::MAX } else { PART }
    }

    fn chooser(&self) -> &Chooser<AXES> {
        &self.choosers[usize::from(self.is_exchange())]
    }

    fn is_exchange(&self) -> bool {
        self.turns_left > 0
    }

    fn advice(&self) -> Advice {
        let (way, timed) = (self.chooser().way(), if self.chooser().is_timed() { Advice::TIMED } else { 0 });
        Advice(way[WRITE] | (way[PIECE] + 1) << 4 | timed)
    }

    fn kernel(&self) -> CopyKernel {
        CopyKernel::ALL[usize::from(self.chooser().way()[READ])]
    }

    /// Has `copy` read `bytes` of this turn, on which the sender has spent `writing`.
    fn run(&mut self, bytes: usize, writing: u64, may_time: bool, copy: impl FnOnce(CopyKernel)) {
        let (kernel, is_timed) = (self.kernel(), may_time && self.chooser().is_timed());
        if self.turn.bytes == 0 && self.class.longest() > BOUNCED {
            self.sent[0] = self.sent[1];
        }
        let turn = &mut self.turn;
        turn.bytes += bytes;
        match time(is_timed, || copy(kernel)) {
            Some(read) => turn.add(writing, read),
            None => turn.is_spoilt = true,
        }
    }

    fn finish_turn(&mut self) {
        let (turn, [before, now]) = (std::mem::take(&mut self.turn), self.sent);
        let is_exchange = self.is_exchange();
        let end = turn.span.map(|[_, end]| end);
        let is_whole = self.class.longest() <= self.longest_turn();
        let period = std::mem::replace(&mut self.ended, end).zip(end).filter(|_| is_whole);
        let period = period.map(|(start, end)| nanoseconds(start, end) as f32 / turn.bytes as f32);
        let cost = turn.cost(is_exchange).map(|own| Cost { own, period: period.unwrap_or(own) });
        let chooser = &mut self.choosers[usize::from(is_exchange)];
        chooser.finish_turn(cost);
        if let Some(options) = self.later[usize::from(is_exchange)].take_if(|_| !chooser.is_timed()) {
            chooser.allow(options);
        }
        let has_sent = now.wrapping_sub(before) >= turn.bytes / 4;
        self.turns_left = match (self.class.longest() <= BOUNCED, has_sent) {
            (true, true) => QUIET_TURNS,
            (true, false) => self.turns_left.saturating_sub(1),
            // One copy of a longer message does not show whether the sends came meanwhile, or before it.
            (false, _) if turn.is_one_copy => self.turns_left,
            (false, _) => has_sent.into(),
        };
        (self.sent[0], self.was_asked) = (now, false);
    }
}

impl Turn {
    fn add(&mut self, writing: u64, [start, end]: [Instant; 2]) {
        if self.span.is_none() {
            self.lead = writing;
        }
        self.span.get_or_insert([start; 2])[1] = end;
        self.writing += writing;
        self.reading += nanoseconds(start, end);
    }

    /// In nanoseconds a byte.
    fn cost(&self, is_exchange: bool) -> Option<f32> {
        let [start, end] = self.span.filter(|_| !self.is_spoilt)?;
        let (longer, shorter) = (self.writing.max(self.reading), self.writing.min(self.reading));
        // More time than both copies take one after the other means that a rank had other things to do. In one-way traffic
        // a little of that may be the gaps between pieces.
        let most = longer + shorter + if is_exchange { 0 } else { (longer + shorter) / 4 };
        let elapsed = (self.lead + nanoseconds(start, end)).clamp(longer, most);
        // What overlaps is not quite free either: where data flows both ways, each rank has both jobs.
        Some((elapsed + shorter / 8) as f32 / self.bytes as f32)
    }
}

/// Runs `copy`, and returns its start and end if it `is_timed`.
#[inline]
fn time(is_timed: bool, copy: impl FnOnce()) -> Option<[Instant; 2]> {
    let start = is_timed.then(Instant::now);
    copy();
    Some([start?, Instant::now()])
}

fn nanoseconds(start: Instant, end: Instant) -> u64 {
    (end - start).as_nanos().min(u32::MAX.into()) as u64
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// The cost of 1,000 bytes in equal pieces, each of which takes `each` at both ends, with a `gap` between reads.
    fn cost(pieces: u64, each: u64, gap: u64) -> f32 {
        let (mut turn, origin) = (Turn { bytes: 1000, ..Turn::default() }, Instant::now());
        for start in (0..pieces).map(|piece| piece * (each + gap)) {
            turn.add(each, [start, start + each].map(|at| origin + Duration::from_nanos(at)));
        }
        turn.cost(false).unwrap()
    }

    #[test]
    fn short_pieces_win_by_overlap_until_the_gaps_between_them_cost_more() {
        assert!(cost(8, 500, 0) < cost(2, 2000, 0));
        assert!(cost(8, 500, 400) > cost(2, 2000, 400));
    }

    #[test]
    fn only_a_receiver_that_sends_nothing_advises_streaming_or_short_pieces() {
        let (class, len) = (Class::new(64 << 10, false), 64 << 10);
        for (answer, is_one_way) in [(0, true), (len, false)] {
            let mut tuner = Tuner::new(&Settings::default());
            let turn = |_| {
                let advice = tuner.tracker(class).advice();
                tuner.sent += answer;
                tuner.read(Note { nanoseconds: 1000, class, advice, is_last: 1 }, len, drop);
                advice
            };
            let advised: Vec<_> = (0..100).map(turn).skip(1).collect();
            assert_eq!(advised.iter().any(|advice| advice.kernel() == CopyKernel::Streaming), is_one_way);
            assert_eq!(advised.iter().any(|advice| advice.piece() < Some(PIECES[2])), is_one_way);
        }
    }

    #[test]
    fn a_rank_that_goes_away_does_not_hide_which_copy_is_quicker() {
        assert!(cost(4, 1000, 9_000_000) < cost(4, 2000, 1_000_000));
    }
}
