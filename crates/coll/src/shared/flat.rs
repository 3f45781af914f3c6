//! Flat algorithms: whoever has data publishes it, and whoever needs it reads it there.
//!
//! Any operator; any blocks for an allgather, even ones for an all-to-all.
//! One wait for each piece, so one pass over the ranks of an oversubscribed node. Each byte is copied into a ring once,
//! and read once by each rank that needs it.

use std::ops::Range;

use dunlin_datatype::Buffer;
use dunlin_sys::CopyKernel;

use super::fold::{Outputs, combine, pass_on};
use super::operands::Operands;
use super::ring::{INLINE, MAX_PAYLOAD, Place, Ranks, Step};
use super::segment::{Audience, Flow, Outgoing, Segment, Tag, copy_out, within};
use super::wait::Wait;
use crate::blocks::{Blocks, Shares};
use crate::call::Call;
use crate::error::Result;
use crate::grain::UNCUT;
use crate::network::until;
use crate::order::{Merge, Then};

/// A flat collective at one rank. All ranks agree on `len`, `width` and `flow`.
#[derive(Clone, Copy)]
pub(super) struct Flat<'a> {
    segment: &'a Segment,
    /// How to combine an operand of each rank.
    merge: &'a Merge,
    tag: Tag,
    work: Work<'a>,
    /// The length of a block; of the longest, if they differ.
    len: usize,
    /// How many blocks a payload has a piece of.
    width: usize,
    flow: Flow,
    /// `None` if this rank publishes nothing.
    audience: Option<Audience<'a>>,
    /// The ranks whose payloads it reads.
    sources: Ranks<'a>,
}

/// A call that a flat algorithm can perform.
#[derive(Clone, Copy)]
pub(super) enum Work<'a> {
    Barrier,
    Bcast {
        buffer: &'a Buffer,
        root: usize,
    },
    Allgather {
        send: Option<&'a Buffer>,
        recv: &'a Blocks,
    },
    /// It works in place as it is, since a range has left all blocks before it arrives in any.
    Alltoall {
        send: Option<&'a Blocks>,
        recv: &'a Blocks,
    },
    /// To one rank, or to all.
    Reduce {
        operands: Operands<'a>,
        root: Option<usize>,
    },
    ReduceScatter(Operands<'a>, &'a Shares),
    Scan {
        operands: Operands<'a>,
        inclusive: bool,
    },
}

impl<'a> Work<'a> {
    /// `None` for the calls whose lengths only the two ends of a block know.
    #[inline(always)]
    pub fn of(call: &'a Call) -> Option<Self> {
        Some(match call {
            Call::Barrier => Self::Barrier,
            Call::Bcast { buffer, root } => Self::Bcast { buffer, root: root.rank() },
            Call::Allgather { send, recv } => Self::Allgather { send: send.as_ref(), recv },
            Call::Alltoall { send, recv: recv @ Blocks::Even { .. } } => {
                Self::Alltoall { send: send.as_ref(), recv }
            }
            Call::Reduce { send, recv, op, root } => {
                Self::Reduce { operands: Operands { send, recv, op }, root: Some(root.rank()) }
            }
            Call::Allreduce { send, recv, op } => {
                Self::Reduce { operands: Operands { send, recv, op }, root: None }
            }
            Call::ReduceScatter { send, recv, op, shares } => {
                Self::ReduceScatter(Operands { send, recv, op }, shares)
            }
            Call::Scan { send, recv, op, inclusive } => {
                Self::Scan { operands: Operands { send, recv, op }, inclusive: *inclusive }
            }
            Call::Gather { .. } | Call::Scatter { .. } | Call::Alltoall { .. } | Call::Neighbors { .. } => {
                return None;
            }
        })
    }
}

impl<'a> Flat<'a> {
    /// `len` is that of the [`Call`].
    #[inline(always)]
    pub fn new(segment: &'a Segment, merge: &'a Merge, tag: Tag, work: Work<'a>, len: usize) -> Self {
        let (me, size, everyone) = (segment.rank(), segment.size(), segment.everyone());
        let audience = Some(Audience { readers: everyone, writers: everyone });
        let all = Self {
            segment,
            merge,
            tag,
            work,
            len,
            width: 1,
            flow: Flow::Mutual,
            audience,
            sources: everyone,
        };
        let one_way = Self { flow: Flow::OneWay, ..all };
        match work {
            Work::Barrier => all,
            Work::Bcast { root, .. } => Self {
                audience: (me == root).then_some(Audience::of(everyone)),
                sources: Ranks::only(root),
                ..one_way
            },
            Work::Allgather { recv, .. } => Self { len: recv.longest(), ..all },
            Work::Alltoall { .. } => Self { width: size - 1, ..all },
            Work::Reduce { root: Some(root), .. } => Self {
                audience: (me != root).then_some(Audience { readers: Ranks::only(root), writers: everyone }),
                sources: if me == root { everyone } else { Ranks::NONE },
                ..one_way
            },
            // Ranks that take turns on the CPUs come by one after another, and the first can do the work for the rest.
            // The payload then has room for the result too.
            Work::Reduce { root: None, .. } => Self {
                width: 1 + usize::from(segment.is_oversubscribed && size > 3 && len * size > 4 << 10),
                ..all
            },
            Work::ReduceScatter(Operands { send, recv, .. }, shares) => Self {
                len: shares.longest(),
                width: size,
                flow: if send.base() == recv.base() { Flow::Local } else { Flow::Mutual },
                ..all
            },
            Work::Scan { .. } => Self {
                audience: (me + 1 < size).then_some(Audience {
                    readers: Ranks::Run { first: me + 1, len: size - 1 - me },
                    writers: Ranks::below(me),
                }),
                sources: Ranks::below(me),
                ..one_way
            },
        }
    }

    /// Whether a payload fits in its cell.
    #[inline(always)]
    pub fn is_short(&self) -> bool {
        self.len <= INLINE && self.len * self.width <= INLINE
    }

    #[inline(always)]
    pub fn is_one_step(&self) -> bool {
        self.len <= UNCUT && self.len * self.width <= MAX_PAYLOAD
    }

    /// Performs a collective of [one step](Self::is_one_step), which is [short](Self::is_short) if `SHORT`. If it
    /// gives no result, [`perform`](Self::perform) goes on from where it stopped.
    #[inline(always)]
    pub fn attempt<const SHORT: bool>(&self, wait: impl Wait) -> Option<Result> {
        let (segment, step) = (self.segment, self.segment.step());
        if self.is_empty() {
            return Some(self.skip());
        }
        if self.audience.is_some() && !segment.is_vacant(step) {
            segment.await_vacancy(wait, step)?;
        }
        self.publish(0..self.len, step)?;
        let arrivals = segment.arrivals(step, self.tag, self.sources, self.len * self.width);
        let arrived = segment.wait_for(wait, (step, self.sources.len() == segment.size()), arrivals)?;
        // SAFETY: the sources have published the same collective.
        Some(arrived.map(
            #[inline(always)]
            |()| unsafe { self.read::<SHORT>(0..self.len, step) },
        ))
    }

    /// Publishes each piece one step ahead of reading the others'. Pieces are multiples of `grain`.
    pub async fn perform(&self, grain: usize) -> Result {
        if self.is_empty() {
            return self.skip();
        }
        let (piece, mut offset) = (self.piece(grain), 0);
        let piece_at = |offset: usize| offset..self.len.min(offset + piece);
        let publish = |range: Range<usize>, step| until(move || self.publish_any(range.clone(), step));
        loop {
            let (step, range) = (self.segment.step(), piece_at(offset));
            offset = range.end;
            publish(range.clone(), step).await;
            if offset < self.len {
                publish(piece_at(offset), step + 1).await;
            }
            self.segment.receive(step, self.tag, self.sources).await?;
            // SAFETY: the sources have published the same collective.
            unsafe { self.read::<false>(range, step) };
            if offset == self.len {
                return Ok(());
            }
        }
    }

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.len == 0 && !matches!(self.work, Work::Barrier)
    }

    /// With no data there is nothing to wait for. A rank that disagrees finds this one absent.
    #[inline(always)]
    fn skip(&self) -> Result {
        let step = self.segment.step();
        self.segment.skip(step, self.tag.0);
        self.segment.finish(step, true);
        Ok(())
    }

    /// Short pieces let writer and reader copy at once; long ones save waits, which are dear if ranks share CPUs.
    fn piece(&self, grain: usize) -> usize {
        if self.is_one_step() {
            return self.len;
        }
        // Where data flows both ways, each rank is busy with both copies anyway.
        let shortest = if self.flow == Flow::OneWay { MAX_PAYLOAD / 4 } else { MAX_PAYLOAD / 2 };
        let payload = match self.segment.is_oversubscribed {
            true => MAX_PAYLOAD,
            false => (self.len * self.width / 8).clamp(shortest, MAX_PAYLOAD / 2),
        };
        let longest = (payload / self.width).max(UNCUT).min(MAX_PAYLOAD / self.width) / grain * grain;
        // Nearly equal pieces suit each other's bounce buffers, and leave no short step at the end.
        self.len.div_ceil(self.len.div_ceil(longest)).next_multiple_of(grain)
    }

    #[inline(never)]
    fn publish_any(&self, range: Range<usize>, step: Step) -> Option<()> {
        self.publish(range, step)
    }

    /// Publishes `range` of this rank's blocks in `step`, unless it has done so or has no room yet.
    #[inline(always)]
    fn publish(&self, range: Range<usize>, step: Step) -> Option<()> {
        let (segment, room) = (self.segment, range.len() * self.width);
        if let Some(audience) = self.audience
            && !segment.has_published(step)
        {
            let outgoing = segment.claim((step, room, self.flow), self.tag, audience.readers)?;
            // SAFETY: the payload has room for `width` pieces.
            unsafe { self.fill(range.clone(), outgoing) };
            segment.publish_in_series(outgoing, self.tag, audience, (room, self.flow));
            self.copy_own(range);
        }
        Some(())
    }

    /// # Safety
    /// The sources have published `range` of the same collective in `step`.
    #[inline(always)]
    unsafe fn read<const SHORT: bool>(&self, range: Range<usize>, step: Step) {
        let segment = self.segment;
        // A later piece is published ahead, so it does not show that its writer has finished the step before.
        if range.start == 0 && self.sources.len() == segment.size() {
            segment.mark_all_reached(step);
        }
        segment.expect_to_answer(step, range.len() * self.width);
        // SAFETY: the caller's promise.
        unsafe {
            if SHORT {
                let payload = move |rank| segment.address(segment.of(rank), step, Place::Inline).cast_const();
                self.drain(range, step, CopyKernel::Braided, payload);
            } else {
                let payload = move |rank| segment.payload(rank, step);
                segment.read(self.sources, step, |kernel| self.drain(range, step, kernel, payload));
                segment.release(self.sources, step);
            }
        }
        segment.finish(step, SHORT);
    }

    /// # Safety
    /// `outgoing` has room for `width` times the range.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn fill(&self, range: Range<usize>, outgoing: Outgoing) {
        let (me, size) = (self.segment.rank(), self.segment.size());
        // SAFETY: the caller's promise.
        unsafe {
            match self.work {
                Work::Barrier => {}
                Work::Bcast { buffer: send, .. }
                | Work::Reduce { operands: Operands { send, .. }, .. }
                | Work::Scan { operands: Operands { send, .. }, .. } => outgoing.copy_in(0, send, range),
                Work::Allgather { send, recv } => {
                    let (buffer, block) = send.map_or_else(|| recv.locate(me), |send| (send, 0..send.len()));
                    outgoing.copy_in(0, buffer, within(block, &range));
                }
                Work::Alltoall { send, recv } => {
                    for index in 0..size - 1 {
                        let (buffer, block) = send.unwrap_or(recv).locate(other(index, me));
                        outgoing.copy_in(index * range.len(), buffer, within(block, &range));
                    }
                }
                // In place, the result may cover part of this rank's own operand, so that comes last in the payload.
                Work::ReduceScatter(Operands { send, .. }, shares) => {
                    for index in 0..size - usize::from(self.flow != Flow::Local) {
                        let rank = if index < size - 1 { other(index, me) } else { me };
                        outgoing.copy_in(index * range.len(), send, within(shares.of(rank), &range));
                    }
                }
            }
        }
    }

    /// Copies what this rank sends to itself, while the other ranks' data is on its way.
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn copy_own(&self, range: Range<usize>) {
        let me = self.segment.rank();
        let ((source, from), (buffer, to)) = match self.work {
            Work::Allgather { send: Some(send), recv } => ((send, 0..send.len()), recv.locate(me)),
            Work::Alltoall { send: Some(send), recv } => (send.locate(me), recv.locate(me)),
            _ => return,
        };
        let (from, to) = (within(from, &range), within(to, &range));
        buffer.copy_range(to.start, source, from.start, from.len());
    }

    /// # Safety
    /// `payload` gives what each source has published of `range` in `step`.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn drain(
        &self,
        range: Range<usize>,
        step: Step,
        kernel: CopyKernel,
        payload: impl Fn(usize) -> *const u8 + Copy,
    ) {
        let (segment, me, size) = (self.segment, self.segment.rank(), self.segment.size());
        let (offset, piece) = (range.start, range.len());
        // SAFETY: the caller's promise, and each output is checked to lie within its buffer.
        unsafe {
            match self.work {
                Work::Bcast { buffer, root } if root != me => copy_out(kernel, buffer, range, payload(root)),
                Work::Allgather { recv, .. } | Work::Alltoall { recv, .. } => {
                    for rank in (0..size - 1).map(|index| other(index, me)) {
                        let index = if self.width == 1 { 0 } else { index_of(me, rank) };
                        let (buffer, block) = recv.locate(rank);
                        copy_out(kernel, buffer, within(block, &range), payload(rank).add(index * piece));
                    }
                }
                Work::Reduce { operands, .. } if self.sources.len() > 0 => {
                    let (own, out) = (operands.own(offset), output(operands.recv, range));
                    let operand = move |rank| if rank == me { own } else { payload(rank) };
                    let result_of = |rank| payload(rank).add(piece);
                    if self.width == 1 {
                        self.fold(operands, operand, out);
                    } else if let Some(rank) = segment.others().find(|&rank| segment.has_result(rank, step)) {
                        pass_on(out.start, result_of(rank), piece);
                    } else {
                        self.fold(operands, operand, out);
                        pass_on(result_of(me).cast_mut(), out.start, piece);
                        segment.publish_result(step);
                    }
                }
                Work::ReduceScatter(operands, shares) => {
                    let own = match self.flow {
                        Flow::Local => payload(me).add((size - 1) * piece),
                        _ => operands.own(shares.of(me).start + offset),
                    };
                    let operand = move |rank| {
                        if rank == me { own } else { payload(rank).add(index_of(me, rank) * piece) }
                    };
                    self.fold(
                        operands,
                        operand,
                        output(operands.recv, within(0..shares.of(me).len(), &range)),
                    );
                }
                // Puts each aligned run of lower ranks before the result, the nearest first, as doubling does.
                Work::Scan { operands, inclusive } if inclusive || me > 0 => {
                    let (own, last) = (operands.own(offset), me - usize::from(!inclusive));
                    let input = move |rank: usize| {
                        let combines =
                            if rank == last { rank.count_ones() } else { rank.trailing_ones() } as u8;
                        (if rank == me { own } else { payload(rank) }, Then { combines, emits: rank == last })
                    };
                    segment.tiles.fold(operands.op, last + 1, input, output(operands.recv, range));
                }
                Work::Barrier | Work::Bcast { .. } | Work::Reduce { .. } | Work::Scan { .. } => {}
            }
        }
    }

    /// # Safety
    /// `operand` gives as many readable bytes of each rank as `out` has.
    #[inline(always)]
    unsafe fn fold(
        &self,
        Operands { op, .. }: Operands<'_>,
        operand: impl Fn(usize) -> *const u8,
        out: Outputs,
    ) {
        // SAFETY: the caller's promise.
        unsafe {
            match self.segment.size() {
                2 => combine(op, out.start, operand(0), operand(1), out.len),
                _ => self.segment.tiles.merge(op, self.merge, move |rank, _| operand(rank), out),
            }
        }
    }
}

/// The bytes of a contiguous buffer in `range`.
#[inline(always)]
fn output(recv: &Buffer, range: Range<usize>) -> Outputs {
    assert!(range.end <= recv.len(), "a result has room in its buffer");
    Outputs::at(recv.base().wrapping_add(range.start), range.len())
}

/// The place of the piece for `reader` in a payload of `writer`, which has none for itself.
#[inline(always)]
pub(super) fn index_of(reader: usize, writer: usize) -> usize {
    reader - usize::from(reader > writer)
}

/// The inverse of [`index_of`].
#[inline(always)]
pub(super) fn other(index: usize, writer: usize) -> usize {
    index + usize::from(index >= writer)
}
