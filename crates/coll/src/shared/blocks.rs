//! Gather, scatter, and the `v` and `w` forms of all-to-all: only the two ends of a block know its length.
//!
//! Any blocks. A writer publishes the lengths of its blocks with those that are short. Long ones follow as messages.
//! One wait. A rank reads only the ranks that it expects data from, and one with no data publishes nothing.

use std::ops::Range;

use dunlin_datatype::Buffer;
use dunlin_sys::CopyKernel;
use smallvec::SmallVec;

use super::access::{Access, observe};
use super::flat::{index_of, other};
use super::ring::{INLINE, MAX_PAYLOAD, Ranks, Step};
use super::segment::{Audience, Flow, Segment, Tag, copy_out};
use super::wait::Wait;
use crate::blocks::Blocks;
use crate::buffers::Cut;
use crate::call::Call;
use crate::error::Result;
use crate::kind::Kind;
use crate::message::pairwise;
use crate::network::until;
use crate::signature::Signature;
use crate::subgroup::Subgroup;

/// In a tag: the payload starts with a table, and the length is that of the table. Without it all blocks are as long
/// as the tag says.
const TABLE: u64 = Tag::LONGEST as u64 + 1;
/// A table leaves out the empty blocks if no more than this many are left, which share a cache line or two.
const SPARSE: usize = 8;
/// Blocks behind a table start at multiples of this.
const ALIGN: usize = 8;

#[derive(Clone, Copy)]
#[repr(C)]
struct Entry {
    reader: u16,
    /// From the start of the payload, in units of [`ALIGN`].
    offset: u16,
    len: u32,
}

/// The longest blocks that travel in shared memory.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    /// In a payload that holds one block.
    single: usize,
    /// In a payload that holds one for each other rank.
    each: usize,
}

/// The blocks that a rank sends, or those that it receives.
#[derive(Clone, Copy)]
enum Side<'a> {
    Nothing,
    With(usize, &'a Buffer),
    WithEach(&'a Blocks),
}

/// The exchange at one rank.
pub(super) struct Exchange<'a> {
    segment: &'a Segment,
    signature: Signature,
    outgoing: Side<'a>,
    incoming: Side<'a>,
    /// Whether every payload holds a single block.
    is_gather: bool,
    /// What this rank sends to itself, and where to.
    own: Option<[(&'a Buffer, Range<usize>); 2]>,
    limit: usize,
    /// Whether every block must fill its room, however little that is.
    is_strict: bool,
}

impl Limits {
    /// Beyond some KiB a message is quicker, since it is pipelined, unless each of its waits costs a pass over the ranks.
    pub fn new(segment: &Segment) -> Self {
        let single = if segment.is_oversubscribed { MAX_PAYLOAD } else { MAX_PAYLOAD / 4 };
        Self { single, each: single.min(MAX_PAYLOAD / (segment.size() - 1) - size_of::<Entry>() - ALIGN) }
    }
}

impl<'a> Side<'a> {
    /// Calls `each` with every other rank that it has a block for, and that block.
    #[inline(always)]
    fn for_each(self, segment: &Segment, mut each: impl FnMut(usize, &'a Buffer, Range<usize>)) {
        for index in 0..self.count(segment) {
            let (rank, buffer, block) = self.get(segment, index);
            each(rank, buffer, block);
        }
    }

    #[inline(always)]
    fn count(self, segment: &Segment) -> usize {
        match self {
            Self::Nothing => 0,
            Self::With(..) => 1,
            Self::WithEach(_) => segment.size() - 1,
        }
    }

    #[inline(always)]
    fn get(self, segment: &Segment, index: usize) -> (usize, &'a Buffer, Range<usize>) {
        match self {
            Self::Nothing => unreachable!("it has no blocks"),
            Self::With(rank, buffer) => (rank, buffer, 0..buffer.len()),
            Self::WithEach(blocks) => {
                let rank = other(index, segment.rank());
                let (buffer, block) = blocks.locate(rank);
                (rank, buffer, block)
            }
        }
    }

    #[inline(always)]
    fn longest(self) -> usize {
        match self {
            Self::Nothing => 0,
            Self::With(_, buffer) => buffer.len(),
            Self::WithEach(blocks) => blocks.longest(),
        }
    }
}

impl<'a> Exchange<'a> {
    /// Gives `action` the exchange, except for the calls whose lengths all ranks know. This rank's block for itself must
    /// fit its room. An `action` that is inlined is compiled once for each part that a rank can play.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn with<R>(
        segment: &'a Segment,
        limits: Limits,
        signature: Signature,
        call: &'a Call,
        action: impl FnOnce(Self) -> Option<R>,
    ) -> Option<R> {
        use Side::{Nothing, With, WithEach};
        let me = segment.rank();
        let whole = |buffer: &'a Buffer| (buffer, 0..buffer.len());
        let is_gather = matches!(call, Call::Gather { .. });
        let limit = if is_gather { limits.single } else { limits.each };
        let of = |outgoing, incoming, own| Self {
            segment,
            signature,
            outgoing,
            incoming,
            is_gather,
            own,
            limit,
            is_strict: false,
        };
        match call {
            Call::Gather { send, recv, root } if root.rank() == me => {
                action(of(Nothing, WithEach(recv), send.as_ref().map(|send| [whole(send), recv.locate(me)])))
            }
            Call::Gather { send, root, .. } => action(of(With(root.rank(), send.as_ref()?), Nothing, None)),
            Call::Scatter { send, recv, root } if root.rank() == me => {
                action(of(WithEach(send), Nothing, recv.as_ref().map(|recv| [send.locate(me), whole(recv)])))
            }
            Call::Scatter { recv, root, .. } => action(of(Nothing, With(root.rank(), recv.as_ref()?), None)),
            Call::Alltoall { send, recv: recv @ Blocks::Uneven(_) } => {
                let own = send.as_ref().map(|send| [send.locate(me), recv.locate(me)]);
                action(of(WithEach(send.as_ref().unwrap_or(recv)), WithEach(recv), own))
            }
            _ => None,
        }
    }

    /// Performs the exchange, unless this rank may have a long block. If it gives no result,
    /// [`perform`](Self::perform) goes on from where it stopped.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn attempt(&self, wait: impl Wait) -> Option<Result> {
        let (segment, step) = (self.segment, self.segment.step());
        let (sent, expected) = (self.outgoing.longest(), self.incoming.longest());
        if sent.max(expected) > self.limit {
            return None;
        }
        if sent > 0 && !segment.is_vacant(step) {
            segment.await_vacancy(wait, step)?;
        }
        self.publish(step)?;
        self.copy_own();
        if !matches!(self.incoming, Side::Nothing) {
            let is_mutual = !matches!(self.outgoing, Side::Nothing);
            if let Err(error) = segment.wait_for(wait, (step, is_mutual), self.arrivals(step))? {
                return Some(Err(error));
            }
            segment.expect_to_answer(step, expected);
        }
        // SAFETY: the writers have arrived. A long block would not fit its room, so none is left.
        Some(unsafe { self.read(step, |_| ()) })
    }

    pub async fn perform(mut self, group: Subgroup<'_>, call: &Call) -> Result {
        let (segment, step) = (self.segment, self.segment.step());
        self.is_strict = !group.accepts(0, 1);
        until(|| self.publish(step)).await;
        until(self.arrivals(step)).await?;
        let mut long = Vec::new();
        // SAFETY: the writers have arrived.
        unsafe { self.read(step, |rank| long.push(rank)) }?;
        if let Call::Alltoall { send, recv } = call {
            self.copy_own();
            let left = |blocks: &Blocks, is_long: &dyn Fn(usize) -> bool| {
                let block =
                    |rank| if rank != group.rank && is_long(rank) { blocks.get(rank) } else { Buffer::EMPTY };
                Blocks::Uneven((0..group.size).map(block).collect())
            };
            let recv = left(recv, &|rank| long.binary_search(&rank).is_ok());
            return match send {
                Some(send) => {
                    pairwise::alltoall(group, &left(send, &|rank| send.len_of(rank) > self.limit), &recv)
                        .await
                }
                None => pairwise::in_place(group, &recv).await,
            };
        }
        let mut batch = group.batch();
        self.incoming.for_each(segment, |rank, buffer, block| {
            if long.binary_search(&rank).is_ok() {
                batch.recv(rank, &buffer.part(block));
            }
        });
        self.outgoing.for_each(segment, |rank, buffer, block| {
            if block.len() > self.limit {
                batch.send(rank, &buffer.part(block));
            }
        });
        self.copy_own();
        batch.finish().await
    }

    #[inline(always)]
    fn copy_own(&self) {
        if let Some([(source, from), (buffer, to)]) = &self.own {
            buffer.copy_range(to.start, source, from.start, from.len());
        }
    }

    /// Publishes this rank's blocks, unless it has done so or has no room yet.
    #[inline(always)]
    fn publish(&self, step: Step) -> Option<()> {
        let (segment, everyone) = (self.segment, self.segment.everyone());
        let (len, audience) = match self.outgoing {
            Side::Nothing => return Some(()),
            _ if segment.has_published(step) => return Some(()),
            // The root of a gatherv does not wait for all ranks, so each wakes it.
            Side::With(root, block) => {
                let writers = if self.signature.kind() == Kind::Gather { everyone } else { Ranks::NONE };
                (block.len(), Audience { readers: Ranks::only(root), writers })
            }
            Side::WithEach(blocks) if blocks.each().is_some() || segment.size() == 2 => {
                (blocks.len_of(other(0, segment.rank())), Audience::of(everyone))
            }
            Side::WithEach(_) => return self.publish_table(step),
        };
        if len == 0 {
            segment.skip(step, Tag::new(self.signature, 0).0);
            return Some(());
        }
        let tag = Tag::new(self.signature, len);
        let count = if len <= self.limit { self.outgoing.count(segment) } else { 0 };
        let outgoing = segment.claim((step, count * len, self.flow()), tag, audience.readers)?;
        for index in 0..count {
            let (_, buffer, block) = self.outgoing.get(segment, index);
            // SAFETY: the payload has room for `count` blocks.
            unsafe { outgoing.copy_in(index * len, buffer, block) };
        }
        segment.publish_in_series(outgoing, tag, audience, (count * len, self.flow()));
        Some(())
    }

    #[inline(never)]
    fn publish_table(&self, step: Step) -> Option<()> {
        let segment = self.segment;
        let stored = |len: usize| if len <= self.limit { len.next_multiple_of(ALIGN) } else { 0 };
        let (mut readers, mut data) = (SmallVec::<[u32; SPARSE + 1]>::new(), 0);
        self.outgoing.for_each(segment, |rank, _, block| {
            readers.extend((!block.is_empty() && readers.len() <= SPARSE).then_some(rank as u32));
            data += stored(block.len());
        });
        if readers.is_empty() {
            segment.skip(step, Tag::new(self.signature, 0).0);
            return Some(());
        }
        let is_sparse = readers.len() <= SPARSE;
        let entries = if is_sparse { readers.len() } else { segment.size() - 1 };
        let readers = if is_sparse { Ranks::Listed(&readers) } else { segment.everyone() };
        let tag = Tag(Tag::new(self.signature, entries).0 | TABLE);
        let room = entries * size_of::<Entry>() + data;
        let outgoing = segment.claim((step, room, self.flow()), tag, readers)?;
        let (mut entry, mut offset) = (outgoing.start.cast::<Entry>(), entries * size_of::<Entry>());
        observe(Access::Write, entry, offset);
        self.outgoing.for_each(segment, |rank, buffer, block| {
            if !is_sparse || !block.is_empty() {
                let (len, units) = (block.len(), (offset / ALIGN) as u16);
                // SAFETY: the payload is aligned, and has room for each entry and each block that is stored.
                unsafe {
                    entry.write(Entry {
                        reader: rank as u16,
                        offset: units,
                        len: len.min(Tag::LONGEST) as u32,
                    });
                    if stored(len) > 0 {
                        outgoing.copy_in(offset, buffer, block);
                    }
                    (entry, offset) = (entry.add(1), offset + stored(len));
                }
            }
        });
        segment.publish_in_series(outgoing, tag, Audience::of(readers), (room, self.flow()));
        // A rank that has room for a block looks at the table, even if it is not in it.
        segment.keep_for_all(step);
        Some(())
    }

    #[inline(always)]
    fn flow(&self) -> Flow {
        if matches!(self.incoming, Side::Nothing) { Flow::OneWay } else { Flow::Mutual }
    }

    #[inline(always)]
    fn expects(&self, room: &Range<usize>) -> bool {
        !room.is_empty() || self.is_strict
    }

    /// A poll that ends once each writer has published or skipped `step`, or one is in another collective.
    #[inline(always)]
    fn arrivals(&self, step: Step) -> impl FnMut() -> Option<Result> {
        let (segment, mut index) = (self.segment, 0);
        #[inline(always)]
        move || {
            while index < self.incoming.count(segment) {
                let (rank, _, room) = self.incoming.get(segment, index);
                if self.expects(&room) {
                    match segment.arrival(rank, step).map(Tag) {
                        Some(theirs) if theirs.signature() != self.signature => {
                            return Some(Err(segment.disagree(
                                Tag::new(self.signature, room.len()),
                                rank,
                                theirs,
                            )));
                        }
                        Some(_) => {}
                        None => {
                            segment.prefetch_payload(rank, step, room.len());
                            segment.absence(rank, step)?;
                        }
                    }
                }
                index += 1;
            }
            Some(Ok(()))
        }
    }

    /// Copies out the short blocks, tells `long` who has a long one, in rising order, and finishes the step.
    ///
    /// # Safety
    /// The [`arrivals`](Self::arrivals) of `step` are complete.
    #[inline(always)]
    unsafe fn read(&self, step: Step, mut long: impl FnMut(usize)) -> Result {
        let (segment, mut outcome) = (self.segment, Ok(()));
        for index in 0..self.incoming.count(segment) {
            let (rank, buffer, room) = self.incoming.get(segment, index);
            if !self.expects(&room) {
                continue;
            }
            let tag = segment.arrival(rank, step).map(Tag);
            // SAFETY: that rank has published this tag, and its payload holds any block up to the limit.
            unsafe {
                let (block, len) = tag.map_or((std::ptr::null(), 0), |tag| self.find(rank, step, tag));
                if len > room.len() || self.is_strict && len < room.len().min(Tag::LONGEST) {
                    outcome = Err(segment.misfit(rank, len, room.len()));
                } else if len > self.limit {
                    long(rank);
                } else if len > 0 {
                    let copy = |kernel| copy_out(kernel, buffer, room.start..room.start + len, block);
                    if len <= INLINE {
                        copy(CopyKernel::Braided)
                    } else {
                        segment.read(Ranks::only(rank), step, copy)
                    }
                    segment.release(Ranks::only(rank), step);
                }
            }
        }
        segment.finish(step, self.incoming.longest() <= ALIGN * SPARSE);
        outcome
    }

    /// Where the block of `writer` for this rank lies if it is short, and its length.
    ///
    /// # Safety
    /// `writer` has published `tag` in `step`.
    #[inline(always)]
    unsafe fn find(&self, writer: usize, step: Step, tag: Tag) -> (*const u8, usize) {
        let (segment, me) = (self.segment, self.segment.rank());
        // SAFETY: the caller's promise.
        let payload = unsafe { segment.payload(writer, step) };
        let index = if self.is_gather { 0 } else { index_of(me, writer) };
        if tag.0 & TABLE == 0 {
            return (payload.wrapping_add(index * tag.len()), tag.len());
        }
        let places = if tag.len() == segment.size() - 1 { index..index + 1 } else { 0..tag.len() };
        let first = payload.cast::<Entry>().wrapping_add(places.start);
        observe(Access::Read, first, places.len() * size_of::<Entry>());
        // SAFETY: the payload starts with as many entries as the tag says.
        let entries = unsafe { std::slice::from_raw_parts(first, places.len()) };
        let entry = entries.iter().find(|entry| usize::from(entry.reader) == me);
        entry.map_or((payload, 0), |entry| {
            (payload.wrapping_add(usize::from(entry.offset) * ALIGN), entry.len as usize)
        })
    }
}
