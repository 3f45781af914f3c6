//! The collective segment: the rings of a team's ranks on one node, with what surrounds a step on them. That is the
//! choice of a payload's place, the copies in and out, comparing signatures, and waking sleepers.

use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use bytemuck::Zeroable;
use dunlin_datatype::Buffer;
use dunlin_runtime::Peer;
use dunlin_runtime::memory::{self, bounce};
use dunlin_sys::CopyKernel;
use dunlin_transport::Link;

use super::access::{Access, observe};
use super::fold::Tiles;
use super::node::{self, Node};
use super::pool::Mapped;
use super::ring::{CELLS, INLINE, Place, Ranks, Rings, Step};
use super::tuner::{Note, Tuner};
use super::wait::Wait;
use crate::error::{Difference, Error, Result};
use crate::network::until;
use crate::signature::{Claim, Signature};
use crate::subgroup::{Subgroup, Watch};

/// Shorter copies are alike with any kernel.
const LEAST_TUNED: usize = Link::LONG / 2;
/// About as many missing cache lines as a core keeps track of.
const WATCHED: usize = 16;
/// A rank that publishes step after step without waiting takes its cells back so many steps ahead.
const AHEAD: Step = 4;

pub(super) struct Segment {
    rings: Rings,
    /// Ranks take turns on the CPUs, so that each further wait costs a pass over them.
    pub is_oversubscribed: bool,
    /// There are two ranks, so a payload has one reader, which can keep the bounce buffer that it came in.
    bounces: bool,
    pub tiles: Tiles,
    tuner: Tuner,
    /// Each rank's process, and the number that the user knows it by.
    members: Box<[(Peer, u32)]>,
    node: &'static dyn Node,
    mappings: Vec<Mapped>,
    health: Watch,
}

/// A collective's [`Signature`] and a length, as the one word that a cell has for them.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Tag(pub u64);

/// This rank's payload in a step, while it is being filled.
#[derive(Clone, Copy)]
pub(super) struct Outgoing {
    pub start: *mut u8,
    step: Step,
    place: Place,
    kernel: CopyKernel,
}

/// What a writer knows of the way that a long payload will take.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Flow {
    /// The readers are likely to share the writer's cache, or it reads the payload again itself.
    Local,
    /// To any ranks, none of which sends as much back.
    OneWay,
    /// To any ranks, each of which sends as much back.
    Mutual,
}

/// Who reads a cell, and whose cells of the same step they need besides. Only the last of those writers wakes them.
#[derive(Clone, Copy)]
pub(super) struct Audience<'a> {
    pub readers: Ranks<'a>,
    pub writers: Ranks<'a>,
}

impl Deref for Segment {
    type Target = Rings;

    #[inline(always)]
    fn deref(&self) -> &Rings {
        &self.rings
    }
}

impl Segment {
    /// # Safety
    /// `mappings` has an empty ring of each rank of `group`, which that rank uses for this segment alone.
    pub unsafe fn new(
        group: Subgroup<'_>,
        node: &'static dyn Node,
        mappings: Vec<Mapped>,
        is_oversubscribed: bool,
    ) -> Self {
        let bounces = group.size == 2 && node.has_bounce_buffers();
        Self {
            // SAFETY: the caller's promise, and the mappings last as long as the segment.
            rings: unsafe { Rings::new(mappings.iter().map(|mapped| mapped.ring).collect(), group.rank) },
            is_oversubscribed,
            bounces,
            tiles: Tiles::new(group.size),
            tuner: Tuner::new(node.shm_settings(), bounces),
            members: (0..group.size).map(|rank| (group.peer(rank), group.team_rank(rank) as u32)).collect(),
            node,
            mappings,
            health: group.roster.health.clone(),
        }
    }

    #[inline(always)]
    pub fn everyone(&self) -> Ranks<'static> {
        Ranks::below(self.size())
    }

    /// Waits for the ranks that this one is a lap ahead of.
    #[inline(never)]
    pub fn await_vacancy(&self, wait: impl Wait, step: Step) -> Option<()> {
        wait.until(&self.health, || self.is_vacant(step).then_some(()))
    }

    /// Room for a payload of `len` bytes in `step`, once no rank needs what was there. It must then be published.
    #[inline(always)]
    pub fn claim(
        &self,
        (step, len, flow): (Step, usize, Flow),
        tag: Tag,
        readers: Ranks<'_>,
    ) -> Option<Outgoing> {
        if !self.is_vacant(step) {
            None
        } else if len <= INLINE {
            let (place, kernel) = (Place::Inline, CopyKernel::Braided);
            Some(Outgoing { start: self.address(self.own(), step, place), step, place, kernel })
        } else {
            self.claim_long((step, len, flow), tag, readers)
        }
    }

    #[inline(never)]
    fn claim_long(
        &self,
        (step, len, flow): (Step, usize, Flow),
        tag: Tag,
        readers: Ranks<'_>,
    ) -> Option<Outgoing> {
        // On an oversubscribed node, a writer and its reader cannot be timed together.
        let (kernel, note) = if flow == Flow::Local || self.is_oversubscribed || len < Link::LONG {
            (self.tuner.default_write(), Note::zeroed())
        } else {
            let adviser = Some(self.after(self.size() / 2)).filter(|&rank| readers.contains(rank));
            let advice = &self.of(adviser.unwrap_or(readers.get(readers.len() - 1))).advice.0;
            self.tuner.consult(advice, tag.signature().kind(), tag.len(), len)
        };
        let may_bounce = self.bounces && flow != Flow::Local && len <= bounce::SIZE;
        let bounce_buffer = may_bounce.then(|| memory::take_bounce_buffer(len)).flatten();
        // The lines of a bounce buffer are in this CPU's cache already, and the reader needs them for its answer.
        let kernel = if bounce_buffer.is_some() && kernel == CopyKernel::Streaming {
            CopyKernel::Outbound
        } else {
            kernel
        };
        let (start, place) = match bounce_buffer {
            Some(number) => (memory::bounce_buffer_address(number), Place::Bounce { number, len }),
            None => {
                self.take_chunks(step, len).map(|place| (self.address(self.own(), step, place), place))?
            }
        };
        self.tuner.start_write(note);
        Some(Outgoing { start, step, place, kernel })
    }

    #[inline(never)]
    fn add_note(&self, step: Step) {
        // SAFETY: this rank has claimed the cell, and has yet to publish it.
        unsafe { self.note(self.own(), step).cast::<Note>().write(self.tuner.end_write()) }
    }

    #[inline(always)]
    pub fn publish(&self, outgoing: Outgoing, tag: Tag, audience: Audience<'_>) {
        if outgoing.place != Place::Inline {
            self.add_note(outgoing.step);
        }
        // SAFETY: `claim` made `outgoing` for a vacant cell.
        unsafe { self.rings.publish(outgoing.step, outgoing.place, tag.0, audience.readers) };
        dunlin_runtime::stir();
        if node::has_sleepers(self.node) {
            self.wake(outgoing.step, audience);
        }
    }

    /// [`publish`](Self::publish) for a step that is likely to be followed by more with `len` bytes.
    #[inline(always)]
    pub fn publish_in_series(
        &self,
        outgoing: Outgoing,
        tag: Tag,
        audience: Audience<'_>,
        (len, flow): (usize, Flow),
    ) {
        let step = outgoing.step;
        let runs_ahead = flow == Flow::OneWay && self.has_published(step.saturating_sub(1));
        self.publish(outgoing, tag, audience);
        // On an oversubscribed node, the time to spare is while the other ranks run.
        if self.is_oversubscribed {
            self.prefetch_own(step + 1, len);
        } else if runs_ahead {
            self.prefetch_own(step + AHEAD, len);
        } else {
            // A look at another rank's cell just before that rank stores there would cost both a second trip.
            dunlin_runtime::pause();
        }
    }

    /// Follows the arrivals of `step`: takes back the next cell, so that it is at hand if this rank publishes `len` bytes.
    #[inline(always)]
    pub fn expect_to_answer(&self, step: Step, len: usize) {
        if !self.is_oversubscribed {
            self.prefetch_own(step + 1, len);
        }
    }

    /// Publishes a payload of `len` bytes that `fill` writes, as soon as there is room for it.
    pub async fn send(
        &self,
        (step, len, flow): (Step, usize, Flow),
        tag: Tag,
        audience: Audience<'_>,
        fill: impl FnOnce(Outgoing),
    ) {
        let outgoing = until(|| self.claim((step, len, flow), tag, audience.readers)).await;
        fill(outgoing);
        self.publish(outgoing, tag, audience);
    }

    /// A poll that ends once `writers` have published `len` bytes in `step`, or one is in another collective.
    #[inline(always)]
    pub fn arrivals(
        &self,
        step: Step,
        tag: Tag,
        writers: Ranks<'_>,
        len: usize,
    ) -> impl FnMut() -> Option<Result> {
        let mut index = 0;
        #[inline(always)]
        move || {
            while index < writers.len() {
                let rank = writers.get(index);
                if rank != self.rank() {
                    let Some(theirs) = self.arrival(rank, step) else {
                        self.prefetch_payload(rank, step, len);
                        return self
                            .absence(rank, step)
                            .map(|theirs| Err(self.disagree(tag, rank, Tag(theirs))));
                    };
                    if theirs != tag.0 {
                        return Some(Err(self.disagree(tag, rank, Tag(theirs))));
                    }
                }
                index += 1;
            }
            Some(Ok(()))
        }
    }

    /// Waits for [`arrivals`](Self::arrivals) in a future. It watches a few listed writers all at once, so that the
    /// stamps of those that arrive together travel side by side.
    pub async fn receive(&self, step: Step, tag: Tag, writers: Ranks<'_>) -> Result {
        let mut arrivals = self.arrivals(step, tag, writers, 0);
        let watched =
            if matches!(writers, Ranks::Listed(few) if few.len() <= WATCHED) { writers } else { Ranks::NONE };
        until(|| {
            watched.iter().for_each(|rank| self.prefetch_stamp(rank, step));
            arrivals()
        })
        .await
    }

    /// Waits for a `poll` of `step`, for which all ranks wait if it `is_mutual`.
    #[inline(always)]
    pub fn wait_for<R>(
        &self,
        wait: impl Wait,
        (step, is_mutual): (Step, bool),
        mut poll: impl FnMut() -> Option<R>,
    ) -> Option<R> {
        if self.is_oversubscribed
            && is_mutual
            && let Some(value) = wait.keep_cpu(|| self.is_last_on_cpu(step), &mut poll)
        {
            return Some(value);
        }
        wait.until(&self.health, poll)
    }

    /// What `rank` has published in `step`, which stays until this rank finishes the step.
    ///
    /// # Safety
    /// As for [`Rings::place`]. It may be this rank, unless the payload was claimed for a flow that may bounce.
    #[inline(always)]
    pub unsafe fn payload(&self, rank: usize, step: Step) -> *const u8 {
        // SAFETY: the caller's promise.
        match unsafe { self.place(rank, step) } {
            Place::Bounce { number, .. } => memory::bounce_buffer_address(number),
            place => self.address(self.of(rank), step, place),
        }
    }

    /// Has `copy` read the payloads of `writers`, with the kernel that is best for them. It is timed if one of those
    /// ranks writes as this one advises.
    ///
    /// # Safety
    /// As for [`Rings::place`], of each writer.
    #[inline(always)]
    pub unsafe fn read(&self, writers: Ranks<'_>, step: Step, copy: impl FnOnce(CopyKernel)) {
        let client = self.after(self.size().div_ceil(2));
        // SAFETY: the caller's promise, and a payload outside its cell has a note there.
        let note = unsafe {
            match writers.contains(client) && self.place(client, step) != Place::Inline {
                true => self.note(self.of(client), step).cast::<Note>().read(),
                false => Note::zeroed(),
            }
        };
        self.tuner.read(note, &self.own().advice.0, copy);
    }

    /// The kernel for reading a payload whose writer takes no advice.
    pub fn default_read(&self) -> CopyKernel {
        self.tuner.default_read()
    }

    /// Keeps any bounce buffer in which a payload of `writers` came.
    ///
    /// # Safety
    /// As for [`Rings::place`], of each writer. The payloads are not read again.
    #[inline]
    pub unsafe fn release(&self, writers: Ranks<'_>, step: Step) {
        if self.bounces
            && let Some(rank) = writers.iter().find(|&rank| rank != self.rank())
        {
            // SAFETY: the caller's promise. The writer gave the buffer up when it published.
            unsafe {
                match self.place(rank, step) {
                    Place::Bounce { number, len } => memory::keep_bounce_buffer(Some(number), len),
                    Place::Chunks { len, .. } if len <= bounce::SIZE => memory::keep_bounce_buffer(None, len),
                    Place::Chunks { .. } | Place::Inline => {}
                }
            }
        }
    }

    /// Ends this rank's part in `step`, in which no rank published more than a cell if it `is_short`.
    #[inline(always)]
    pub fn finish(&self, step: Step, is_short: bool) {
        self.rings.finish(step);
        // A writer that waits for a cell is a lap ahead, so it need not hear of every one.
        if !is_short || step.is_multiple_of(CELLS as Step / 4) {
            dunlin_runtime::stir();
            if node::has_sleepers(self.node) {
                self.wake_writers();
            }
        }
    }

    /// Ends the current call with an error. If the ranks differed in one step only, they are still in step.
    #[cold]
    pub fn disagree(&self, ours: Tag, rank: usize, theirs: Tag) -> Error {
        self.abandon();
        ours.claim(self.team_rank(self.rank())).against(theirs.claim(self.team_rank(rank)))
    }

    /// The error of a block of `len` bytes from `rank` that does not suit its `room`.
    #[cold]
    pub fn misfit(&self, rank: usize, len: usize, room: usize) -> Error {
        Error::new([self.rank(), rank].map(|rank| self.team_rank(rank)), Difference::Length([room, len]))
    }

    /// The other ranks, starting after this one so that ranks do not all begin with the same.
    pub fn others(&self) -> impl Iterator<Item = usize> + use<> {
        (self.rank() + 1..self.size()).chain(0..self.rank())
    }

    fn team_rank(&self, rank: usize) -> usize {
        self.members[rank].1 as usize
    }

    /// Whether there are other ranks on this CPU, and all of them have published in `step`.
    #[inline(never)]
    fn is_last_on_cpu(&self, step: Step) -> bool {
        let (here, own) = (rustix::thread::sched_getcpu() as u64 + 1, &self.own().cpu.0);
        if own.load(Relaxed) != here {
            own.store(here, Relaxed);
        }
        let mut beside = self.others().filter(|&rank| self.of(rank).cpu.0.load(Relaxed) == here).peekable();
        beside.peek().is_some() && beside.all(|rank| self.arrival(rank, step).is_some())
    }

    #[cold]
    fn wake(&self, step: Step, Audience { readers, writers }: Audience<'_>) {
        // Of two writers that publish at once, at least one then sees the other's stamp.
        fence(SeqCst);
        let is_sole_reader = |rank| readers.len() == 1 && readers.get(0) == rank;
        if writers.iter().all(|rank| is_sole_reader(rank) || self.arrival(rank, step).is_some()) {
            readers
                .iter()
                .filter(|&rank| rank != self.rank())
                .for_each(|rank| self.node.wake(self.members[rank].0));
        }
    }

    #[cold]
    fn wake_writers(&self) {
        self.others()
            .filter(|&rank| self.holds_up(rank))
            .for_each(|rank| self.node.wake(self.members[rank].0));
    }

    /// The rank so many places after this one, in a circle. A writer takes the advice of the reader that is halfway round,
    /// which is likely to be among the farthest.
    #[inline(always)]
    fn after(&self, places: usize) -> usize {
        let rank = self.rank() + places;
        rank.checked_sub(self.size()).unwrap_or(rank)
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        let (rank, readers) = (self.rank(), self.members.iter().map(|(peer, _)| *peer).collect());
        self.mappings.iter().for_each(|ring| ring.detach(rank));
        self.node.pool().retire(self.mappings.swap_remove(rank), readers);
        self.node.pool().unmap(std::mem::take(&mut self.mappings));
    }
}

impl Tag {
    /// The longest length that a tag holds. It stands for any greater one too.
    pub const LONGEST: usize = i32::MAX as usize;

    #[inline(always)]
    pub fn new(signature: Signature, len: usize) -> Self {
        Self(u64::from(signature.0) << 32 | len.min(Self::LONGEST) as u64)
    }

    #[inline(always)]
    pub fn signature(self) -> Signature {
        Signature((self.0 >> 32) as u32)
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.0 as usize & Self::LONGEST
    }

    fn claim(self, rank: usize) -> Claim {
        Claim { rank, signature: self.signature(), len: self.len() }
    }
}

impl<'a> Audience<'a> {
    /// Readers that need no other cell of the step, or not all the same ones.
    #[inline(always)]
    pub fn of(readers: Ranks<'a>) -> Self {
        Self { readers, writers: Ranks::NONE }
    }
}

impl Outgoing {
    /// Copies the packed bytes of `buffer` in `range` to `offset` in the payload.
    ///
    /// # Safety
    /// The payload has room for them there.
    #[inline(always)]
    pub unsafe fn copy_in(self, offset: usize, buffer: &Buffer, range: Range<usize>) {
        observe(Access::Write, self.start.wrapping_add(offset), range.len());
        // SAFETY: the caller's promise.
        unsafe {
            if range.len() >= LEAST_TUNED {
                buffer.pack_with(self.kernel, range.start, self.start.add(offset), range.len());
            } else {
                buffer.pack_to(range.start, self.start.add(offset), range.len());
            }
        }
    }
}

/// Fills the packed bytes of `buffer` in `range` from a payload.
///
/// # Safety
/// `from` is readable for as many bytes.
#[inline(always)]
pub(super) unsafe fn copy_out(kernel: CopyKernel, buffer: &Buffer, range: Range<usize>, from: *const u8) {
    observe(Access::Read, from, range.len());
    // SAFETY: the caller's promise, and shared memory is no part of a caller's buffer.
    unsafe {
        if range.len() >= LEAST_TUNED {
            buffer.unpack_with(kernel, range.start, std::slice::from_raw_parts(from, range.len()));
        } else {
            buffer.unpack_from(range.start, from, range.len());
        }
    }
}

/// As much of `range` as `block` has, counting from the start of the block.
#[inline(always)]
pub(super) fn within(block: Range<usize>, range: &Range<usize>) -> Range<usize> {
    block.end.min(block.start + range.start)..block.end.min(block.start + range.end)
}
