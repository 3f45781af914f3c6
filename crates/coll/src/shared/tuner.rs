//! Choosing how long payloads are copied into and out of a collective segment, by timing them.
//!
//! A reader chooses, since only it learns the whole cost. It leaves its advice in its own ring. A writer follows the
//! advice of one of its readers, and says in a [`Note`] with the payload which that was and how long its own copy took.

use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use bytemuck::{Pod, Zeroable};
use dunlin_params::settings::shm::Shm as Settings;
use dunlin_sys::{Chooser, CopyKernel, Cost, UNCACHED};
use dunlin_transport::Link;
use dunlin_transport::shm::forced;

use super::ring::Advice;
use crate::kind::Kind::{self, Allreduce, Exscan, Reduce, ReduceScatter, Scan};

/// Calls are told apart by their kind, and by the power of two of their length within these.
const FIRST_POWER: u32 = Link::LONG.ilog2();
const LAST_POWER: u32 = UNCACHED.ilog2();
const POWERS: usize = (LAST_POWER - FIRST_POWER + 1) as usize;
const CLASSES: usize = Kind::ALL.len() * POWERS;
const _: () = assert!(CLASSES <= size_of::<Advice>());
/// A turn of a chooser is about a call, or this much of one.
const LONGEST_TURN: usize = 1 << 20;

/// The axes of a way: the writer's kernel, and the reader's.
const WRITE: usize = 0;
const READ: usize = 1;
/// Sets of options on either.
const KERNELS: u8 = (1 << CopyKernel::ALL.len()) - 1;
const CACHED: u8 = KERNELS & !(1 << CopyKernel::Streaming as u8);
/// In an advice, above the number of a kernel. So all zeros asks for a time.
const UNTIMED: u8 = 1 << 7;

/// What a writer says of a long payload. All zeros says that it is not to be counted.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Note {
    nanoseconds: u32,
    len: u32,
    class: u16,
    advice: u16,
}

/// One rank's part in the choice, as a writer and as a reader.
pub(super) struct Tuner {
    /// For each axis, a bit for each kernel that the settings allow.
    options: [u8; 2],
    defaults: [CopyKernel; 2],
    /// Whether payloads may travel in bounce buffers.
    bounces: bool,
    /// The payload that is being written, and since when if that is timed.
    writing: Cell<(Note, Option<Instant>)>,
    /// A place for each class once any is needed, and a chooser once a payload of that class has come.
    classes: RefCell<Vec<Option<Box<Class>>>>,
}

/// The chooser of one class, and its present turn so far.
struct Class {
    chooser: Chooser<2>,
    bytes: usize,
    nanoseconds: [u64; 2],
}

impl Tuner {
    pub fn new(settings: &Settings, bounces: bool) -> Self {
        let [write, read] = [settings.write, settings.read].map(forced);
        let allowed = |forced: Option<CopyKernel>, all: u8| forced.map_or(all, |kernel| 1 << kernel as u8);
        let writes = if settings.past_cache { KERNELS } else { CACHED };
        Self {
            // Streaming into a reader's buffer would cost the program, and not the copy.
            options: [allowed(write, writes), allowed(read, CACHED)],
            defaults: [write.unwrap_or(CopyKernel::Outbound), read.unwrap_or(CopyKernel::Inbound)],
            bounces,
            writing: Cell::new((Note::zeroed(), None)),
            classes: RefCell::default(),
        }
    }

    /// The kernel for a payload whose writer takes no advice.
    pub fn default_write(&self) -> CopyKernel {
        self.defaults[WRITE]
    }

    /// Likewise for reading it.
    pub fn default_read(&self) -> CopyKernel {
        self.defaults[READ]
    }

    /// The kernel that a reader advises for a payload of `len` bytes in a call of `kind` on `whole` bytes, and the note
    /// to [start](Self::start_write) it with.
    pub fn consult(&self, advice: &Advice, kind: Kind, whole: usize, len: usize) -> (CopyKernel, Note) {
        let power = whole.max(len).ilog2().clamp(FIRST_POWER, LAST_POWER);
        let class = kind as usize * POWERS + (power - FIRST_POWER) as usize;
        let advice = advice[class].load(Relaxed);
        let kernel = match advice & !UNTIMED {
            kernel if self.options[WRITE] & 1 << kernel != 0 => CopyKernel::ALL[usize::from(kernel)],
            _ => CopyKernel::ALL[self.options[WRITE].trailing_zeros() as usize],
        };
        let advice = u16::from(kernel as u8 | advice & UNTIMED);
        (kernel, Note { nanoseconds: 0, len: len as u32, class: class as u16, advice })
    }

    pub fn start_write(&self, note: Note) {
        let is_timed = note.len > 0 && note.advice & u16::from(UNTIMED) == 0;
        self.writing.set((note, is_timed.then(Instant::now)));
    }

    /// The note for the payload last started.
    pub fn end_write(&self) -> Note {
        let (note, start) = self.writing.get();
        Note { nanoseconds: nanoseconds_since(start), ..note }
    }

    /// Has `copy` read the payloads of a step, of which one came with `note`, and renews this rank's `advice`.
    #[inline(always)]
    pub fn read(&self, note: Note, advice: &Advice, copy: impl FnOnce(CopyKernel)) {
        let (kernel, start) = self.start_read(note);
        copy(kernel);
        if note.len > 0 {
            self.end_read(note, nanoseconds_since(start), advice);
        }
    }

    #[inline(never)]
    fn start_read(&self, note: Note) -> (CopyKernel, Option<Instant>) {
        if note.len == 0 {
            return (self.default_read(), None);
        }
        self.with_class(note, |Class { chooser, .. }| {
            (CopyKernel::ALL[usize::from(chooser.way()[READ])], chooser.is_timed().then(Instant::now))
        })
    }

    #[inline(never)]
    fn end_read(&self, note: Note, reading: u32, advice: &Advice) {
        let next = self.with_class(note, |class| {
            // What the writer wrote before it saw the advice belongs to no turn.
            if note.advice == u16::from(class.advice()) {
                class.count(note, reading);
            }
            class.advice()
        });
        // A needless store would take the line from the writers.
        let place = &advice[usize::from(note.class)];
        if place.load(Relaxed) != next {
            place.store(next, Relaxed);
        }
    }

    fn with_class<R>(&self, note: Note, action: impl FnOnce(&mut Class) -> R) -> R {
        let (mut classes, index) = (self.classes.borrow_mut(), usize::from(note.class));
        classes.resize_with(CLASSES, || None);
        action(classes[index].get_or_insert_with(|| {
            let kind = Kind::ALL[index / POWERS].0;
            // Streaming forgoes bounce buffers, which pay in an exchange only if both ranks use them. Once one streamed,
            // neither could find that out.
            let writes = if self.bounces && !kind.is_rooted() { CACHED } else { KERNELS };
            // An operator reads with a loop of its own.
            let reads =
                if matches!(kind, Reduce | Allreduce | ReduceScatter | Scan | Exscan) { 1 } else { KERNELS };
            // An option that is forced stays, useful or not.
            let options = [WRITE, READ].map(|axis| match self.options[axis] & [writes, reads][axis] {
                0 => self.options[axis],
                useful => useful,
            });
            Box::new(Class {
                chooser: Chooser::new(options, [CopyKernel::FIRST_GUESS as u8; 2]),
                bytes: 0,
                nanoseconds: [0; 2],
            })
        }))
    }
}

impl Class {
    fn advice(&self) -> u8 {
        self.chooser.way()[WRITE] | if self.chooser.is_timed() { 0 } else { UNTIMED }
    }

    fn count(&mut self, note: Note, reading: u32) {
        self.bytes += note.len as usize;
        self.nanoseconds[WRITE] += u64::from(note.nanoseconds);
        self.nanoseconds[READ] += u64::from(reading);
        let (kind, power) = (usize::from(note.class) / POWERS, usize::from(note.class) % POWERS);
        if self.bytes >= LONGEST_TURN.min(Link::LONG << power) {
            let [writing, reading] = self.nanoseconds;
            // Where data flows one way, the two ends copy at the same time, except at the ends of a call.
            let whole = match Kind::ALL[kind].0.is_rooted() {
                true => writing.max(reading) + writing.min(reading) / 4,
                false => writing + reading,
            };
            self.chooser.finish_turn(Some(Cost::only(whole as f32 / self.bytes as f32)));
            (self.bytes, self.nanoseconds) = (0, [0; 2]);
        }
    }
}

fn nanoseconds_since(start: Option<Instant>) -> u32 {
    start.map_or(0, |start| start.elapsed().as_nanos().try_into().unwrap_or(u32::MAX))
}

#[cfg(test)]
mod tests {
    use CopyKernel::{Braided, Straight, Streaming, String};
    use dunlin_params::settings::shm::Kernel;

    use super::*;

    /// The kernels of the last of many broadcasts in four pieces, where `quick` ones take a third of the others' time.
    fn settled(settings: Settings, quick: [CopyKernel; 2]) -> [CopyKernel; 2] {
        let (writer, reader, advice) =
            (Tuner::new(&settings, true), Tuner::new(&settings, true), std::array::from_fn(|_| 0.into()));
        let piece = |_| {
            let (write, note) = writer.consult(&advice, Kind::Bcast, 64 << 10, 16 << 10);
            let read = reader.start_read(note).0;
            let cost = |kernel, axis: usize| if kernel == quick[axis] { 500 } else { 1500 };
            reader.end_read(Note { nanoseconds: cost(write, WRITE), ..note }, cost(read, READ), &advice);
            [write, read]
        };
        (0..4 * 40).map(piece).reduce(|_, last| last).unwrap()
    }

    #[test]
    fn writer_and_reader_settle_on_their_quickest_kernels() {
        for quick in [[Streaming, Straight], [String, Braided], [Braided, String]] {
            assert_eq!(settled(Settings::default(), quick), quick);
        }
    }

    #[test]
    fn the_settings_overrule_what_is_measured() {
        let forced = Settings { write: Kernel::String, read: Kernel::Streaming, ..Settings::default() };
        assert_eq!(settled(forced, [Braided; 2]), [String, Streaming]);
        let cached = Settings { past_cache: false, ..Settings::default() };
        assert_eq!(settled(cached, [Streaming; 2]), [CopyKernel::FIRST_GUESS; 2]);
    }
}
