//! The collective segment: the rings of a team's ranks on one node, with what surrounds a step on them. That is the
//! choice of a payload's place, the copies in and out, comparing signatures, and waking sleepers.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use dunlin_datatype::Buffer;
use dunlin_runtime::Peer;
use dunlin_runtime::memory::{self, bounce};
use dunlin_sys::{CopyKernel, Distance};

use super::access::{Access, observe};
use super::fold::Tiles;
use super::node::{self, Node};
use super::pool::Mapped;
use super::ring::{CELLS, INLINE, Place, Ranks, Rings, Step};
use super::wait::Wait;
use crate::error::{Difference, Error, Result};
use crate::network::until;
use crate::signature::{Claim, Signature};
use crate::subgroup::{Subgroup, Watch};

/// Shorter copies gain nothing from going past the cache.
const LEAST_STREAMED: usize = 2 << 10;
/// To a far CPU, a longer payload is quicker by way of memory, even than in a bounce buffer.
const LONGEST_BOUNCED_FAR: usize = 7 << 10;
/// The distance to the readers is sampled once in this many bytes of long payloads.
const SAMPLE_EVERY: usize = 256 << 10;
/// About as many missing cache lines as a core keeps track of.
const WATCHED: usize = 16;

pub(super) struct Segment {
    rings: Rings,
    /// Ranks take turns on the CPUs, so that each further wait costs a pass over them.
    pub is_oversubscribed: bool,
    /// There are two ranks, so a payload has one reader, which can keep the bounce buffer that it came in.
    bounces: bool,
    pub tiles: Tiles,
    /// To the other ranks' CPUs, and the bytes of long payloads so far; `None` if it is not to be measured.
    distance: Cell<Option<(Distance, usize)>>,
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
    past_cache: bool,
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
        // On an oversubscribed node, some readers are on the writer's own CPU.
        let measures = node.may_write_past_cache() && !is_oversubscribed;
        Self {
            // SAFETY: the caller's promise, and the mappings last as long as the segment.
            rings: unsafe { Rings::new(mappings.iter().map(|mapped| mapped.ring).collect(), group.rank) },
            is_oversubscribed,
            bounces: group.size == 2 && node.has_bounce_buffers(),
            tiles: Tiles::new(group.size),
            distance: Cell::new(measures.then(Default::default)),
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
    pub fn claim(&self, step: Step, len: usize, flow: Flow) -> Option<Outgoing> {
        if !self.is_vacant(step) {
            None
        } else if len <= INLINE {
            let place = Place::Inline;
            Some(Outgoing { start: self.address(self.own(), step, place), step, place, past_cache: false })
        } else {
            self.claim_long(step, len, flow)
        }
    }

    #[inline(never)]
    fn claim_long(&self, step: Step, len: usize, flow: Flow) -> Option<Outgoing> {
        let is_far =
            flow != Flow::Local && self.distance.get().is_some_and(|(distance, _)| distance.is_far());
        // Between far CPUs, a long payload gains from a bounce buffer only while data crosses both ways.
        let gains = flow == Flow::Mutual || flow == Flow::OneWay && (!is_far || len < LONGEST_BOUNCED_FAR);
        let number = (self.bounces && gains && len <= bounce::SIZE).then(|| memory::take_bounce_buffer(len));
        let outgoing = match number.flatten() {
            Some(number) => {
                let (start, place) = (memory::bounce_buffer_address(number), Place::Bounce { number, len });
                Outgoing { start, step, place, past_cache: false }
            }
            None => {
                let place = self.take_chunks(step, len)?;
                Outgoing { start: self.address(self.own(), step, place), step, place, past_cache: is_far }
            }
        };
        if flow != Flow::Local {
            self.sample_distance(len);
        }
        Some(outgoing)
    }

    #[inline(always)]
    pub fn publish(&self, outgoing: Outgoing, tag: Tag, audience: Audience<'_>) {
        // SAFETY: `claim` made `outgoing` for a vacant cell.
        unsafe { self.rings.publish(outgoing.step, outgoing.place, tag.0, audience.readers) };
        dunlin_runtime::stir();
        if node::has_sleepers(self.node) {
            self.wake(outgoing.step, audience);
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
        let outgoing = until(|| self.claim(step, len, flow)).await;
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
            self.own().beacon.0.store(step + 1, Relaxed);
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

    /// Long data reaches CPUs that share no cache with this one about twice as fast if it is stored past the cache.
    /// Each sample times another rank, so the verdict follows the majority.
    fn sample_distance(&self, len: usize) {
        const SCATTER: usize = 7919;
        let Some((mut distance, before)) = self.distance.get() else { return };
        // A shorter payload counts as a chunk, so that it is sampled once a lap too.
        let after = before + len.max(SAMPLE_EVERY / CELLS);
        if before % SAMPLE_EVERY < after - before {
            let other = after / SAMPLE_EVERY * SCATTER % (self.size() - 1);
            let ring = self.of((self.rank() + 1 + other) % self.size());
            distance.sample(|| ring.detached.0[0].load(Relaxed), || ring.beacon.0.load(Relaxed) != 0);
        }
        self.distance.set(Some((distance, after)));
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
            if self.past_cache && range.len() >= LEAST_STREAMED && buffer.layout().is_none() {
                buffer.pack_with(CopyKernel::Streaming, range.start, self.start.add(offset), range.len());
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
pub(super) unsafe fn copy_out(buffer: &Buffer, range: Range<usize>, from: *const u8) {
    observe(Access::Read, from, range.len());
    // SAFETY: the caller's promise, and shared memory is no part of a caller's buffer.
    unsafe { buffer.unpack_from(range.start, from, range.len()) }
}

/// As much of `range` as `block` has, counting from the start of the block.
#[inline(always)]
pub(super) fn within(block: Range<usize>, range: &Range<usize>) -> Range<usize> {
    block.end.min(block.start + range.start)..block.end.min(block.start + range.end)
}
