//! Long reductions and broadcasts, with a slice of each piece for each rank. On the way up the [`Hierarchy`], the ranks of a group
//! divide the piece among them, and each combines its slice of the children's results. On the way down they gather
//! the slices again. A broadcast is the same with one operand, so it first scatters that.
//!
//! Any operator.
//! Two waits for each level and piece, of which the last is shared with the next piece. A rank writes and combines
//! about `n` bytes and reads `2 n`, nearly all within its cache. Each fragment crosses between two packages once, half
//! in each direction, and so does the result. Where the top joins two halves with one fragment each, both combine all
//! of it instead: as many bytes cross, with one wait less.

use std::ops::Range;

use smallvec::SmallVec;

use super::fold::{Outputs, pass_on};
use super::hierarchy::{Brackets, Group, Hierarchy, Merges};
use super::operands::{Operands, Target};
use super::ring::{MAX_PAYLOAD, Ranks, Step};
use super::segment::{Audience, Flow, Outgoing, Segment, Tag};
use crate::error::Result;

/// One rank's partners at each level above its own, from level 1 on.
pub(super) struct Slices {
    stages: Vec<Stage>,
    /// The level with the finest slices. A level above it keeps those.
    finest: usize,
    /// The most fragments that any group has.
    pub most_fragments: usize,
}

struct Stage {
    /// The ranks whose slices a level below overlap this rank's slice here.
    inner: Vec<u32>,
    /// The ranks whose slices here overlap this rank's slice a level below.
    outer: Vec<u32>,
    /// Whether the children are equally large. Partners then all have the same partners, and each is woken once.
    is_even: bool,
    merges: Merges,
}

/// One call at one rank.
pub(super) struct Sliced<'a> {
    pub segment: &'a Segment,
    pub hierarchy: &'a Hierarchy,
    pub slices: &'a Slices,
    pub tag: Tag,
    pub operands: Operands<'a>,
    /// The root of a broadcast, which alone has an operand. Its buffers may have gaps.
    pub origin: Option<usize>,
    pub target: Target,
    pub brackets: Brackets,
    pub grain: usize,
}

/// A part of the vector that passes through the levels on its own.
#[derive(Clone, Copy)]
struct Piece {
    offset: usize,
    len: usize,
    grain: usize,
    /// Its length in grains, rounded up.
    grains: usize,
}

impl Slices {
    pub fn new(hierarchy: &Hierarchy, me: usize) -> Self {
        let overlap = |(a, a_count): (usize, usize), (b, b_count): (usize, usize)| {
            a * b_count < (b + 1) * a_count && b * a_count < (a + 1) * b_count
        };
        let height = hierarchy.height();
        let size = hierarchy.levels[0].groups.len();
        let is_half = |group: &Group| group.fragments.len() == 1 && 2 * group.ranks.len() == size;
        let is_doubled = height > 1 && hierarchy.levels[height - 1].groups.iter().all(is_half);
        let finest = height - usize::from(is_doubled);
        let stage = |level: usize| {
            let (below, here) = (&hierarchy.levels[level - 1], &hierarchy.levels[level.min(finest)]);
            let group = || hierarchy.levels[level].group_of(me).ranks.iter().copied();
            Stage {
                inner: group().filter(|&rank| overlap(below.seat(rank as usize), here.seat(me))).collect(),
                outer: group().filter(|&rank| overlap(here.seat(rank as usize), below.seat(me))).collect(),
                is_even: hierarchy.children(level, me).all(|child| child.ranks.len() == below.seat(me).1),
                merges: Merges::of(hierarchy.children(level, me)),
            }
        };
        Self { stages: (1..=height).map(stage).collect(), finest, most_fragments: hierarchy.most_fragments() }
    }

    /// Whether a payload has room for a grain of each fragment, and for as many again.
    pub fn fits(&self, grain: usize) -> bool {
        grain * self.most_fragments <= MAX_PAYLOAD / 2
    }
}

impl Stage {
    fn audience<'a>(&'a self, readers: &'a [u32]) -> Audience<'a> {
        Audience {
            readers: Ranks::Listed(readers),
            writers: if self.is_even { Ranks::Listed(&self.inner) } else { Ranks::NONE },
        }
    }
}

impl Piece {
    /// The slice at `index` of `count`, counted from the start of the piece.
    fn slice(self, (index, count): (usize, usize)) -> Range<usize> {
        let bound = |index: usize| (index * self.grains / count * self.grain).min(self.len);
        bound(index)..bound(index + 1)
    }

    /// Which of `count` slices holds the byte at `offset`.
    fn holder(self, offset: usize, count: usize) -> usize {
        ((offset / self.grain + 1) * count - 1) / self.grains
    }
}

impl Sliced<'_> {
    /// The vector is not empty.
    pub async fn perform(&self) -> Result {
        let (segment, height) = (self.segment, self.hierarchy.height());
        let (len, grain, longest) = (self.operands.send.len(), self.grain, self.piece_len());
        let piece_at = |offset: usize| {
            let len = longest.min(len - offset);
            Piece { offset, len, grain, grains: len.div_ceil(grain) }
        };
        self.publish_operand(piece_at(0), segment.step()).await;
        for piece in (0..len).step_by(longest).map(piece_at) {
            for level in 1..=height {
                match self.origin {
                    Some(root) => self.scatter(piece, level, root).await?,
                    None => self.combine(piece, level).await?,
                }
            }
            for level in (2..=self.slices.finest).rev() {
                self.gather(piece, level).await?;
            }
            // Ranks that take turns on a CPU then find the result and the next operands in the same turn.
            if piece.offset + piece.len < len {
                self.publish_operand(piece_at(piece.offset + piece.len), segment.step() + 1).await;
            }
            self.gather(piece, 1).await?;
        }
        Ok(())
    }

    /// As long as a payload allows, but such that the last piece is not left to a few ranks.
    fn piece_len(&self) -> usize {
        let (segment, len, grain) = (self.segment, self.operands.send.len(), self.grain);
        let payload =
            if segment.is_oversubscribed || segment.size() > 4 { MAX_PAYLOAD } else { MAX_PAYLOAD / 2 };
        // A slice is rounded up to whole grains, and a payload has one for each fragment.
        let longest = payload.min(MAX_PAYLOAD - (self.slices.most_fragments - 1) * 2 * grain).max(grain)
            / grain
            * grain;
        len.div_ceil(len.div_ceil(longest)).next_multiple_of(grain)
    }

    fn stage(&self, level: usize) -> &Stage {
        &self.slices.stages[level - 1]
    }

    fn slice_of(&self, piece: Piece, level: usize, rank: usize) -> Range<usize> {
        piece.slice(self.hierarchy.levels[level.min(self.slices.finest)].seat(rank))
    }

    /// Who reads this rank's slice at `level` on the way up: at the top, those who gather the result.
    fn audience_above(&self, level: usize) -> Audience<'_> {
        match self.slices.stages.get(level) {
            Some(above) if self.origin.is_some() => Audience::of(Ranks::Listed(&above.outer)),
            Some(above) => above.audience(&above.outer),
            None => self.stage(self.slices.finest).audience(&self.stage(self.slices.finest).inner),
        }
    }

    /// Publishes all of the piece but the slice that this rank will combine itself.
    async fn publish_operand(&self, piece: Piece, step: Step) {
        let segment = self.segment;
        let own = match self.origin {
            Some(root) if root != segment.rank() => return,
            Some(_) => 0..0,
            None => self.slice_of(piece, 1, segment.rank()),
        };
        let fill = |outgoing: Outgoing| {
            for Range { start, end } in [0..own.start, own.end..piece.len] {
                // SAFETY: the payload has room for the piece.
                unsafe {
                    outgoing.copy_in(start, self.operands.send, piece.offset + start..piece.offset + end)
                }
            }
        };
        let flow =
            if self.hierarchy.height() == 1 && segment.size() > 2 { Flow::Mutual } else { Flow::Local };
        segment.send((step, piece.len, flow), self.tag, self.audience_above(0), fill).await;
    }

    /// Publishes the fragments of this rank's slice at `level`, made from those of the children.
    async fn combine(&self, piece: Piece, level: usize) -> Result {
        let (segment, stage) = (self.segment, self.stage(level));
        let (me, step, merge) = (segment.rank(), segment.step(), stage.merges.get(self.brackets));
        if let Target::Root(root) = self.target
            && level > self.slices.finest
            && !self.hierarchy.levels[level - 1].are_together(root, me)
        {
            segment.finish(step, false);
            return Ok(());
        }
        let own = self.slice_of(piece, level, me);
        segment.receive(step, self.tag, Ranks::Listed(&stage.inner)).await?;
        let merge_into = |outgoing: Outgoing| {
            // Up to `end`, each child's fragments lie with a single rank.
            let mut start = own.start;
            while start < own.end {
                let (mut end, mut parts) = (own.end, SmallVec::<[_; 16]>::new());
                for ranks in self.hierarchy.children(level, me).map(|child| &child.ranks) {
                    let index = if level == 1 { 0 } else { piece.holder(start, ranks.len()) };
                    let held = if level == 1 { 0..piece.len } else { piece.slice((index, ranks.len())) };
                    let payload = match ranks[index] as usize {
                        holder if holder == me && level == 1 => self.operands.own(piece.offset),
                        // SAFETY: its slice overlaps this rank's, so it is among the inner ranks.
                        holder => unsafe { segment.payload(holder, step) },
                    };
                    parts.push((payload.wrapping_add(start - held.start), held.len()));
                    end = end.min(held.end);
                }
                let operand = |part: usize, index| parts[part].0.wrapping_add(index * parts[part].1);
                let out = outgoing.start.wrapping_add(start - own.start);
                let outputs = Outputs { start: out, stride: own.len(), len: end - start };
                // SAFETY: each holder has published its slice of each fragment, and the payload has room for this rank's.
                unsafe { segment.tiles.merge(self.operands.op, merge, operand, outputs) };
                start = end;
            }
        };
        // SAFETY: the inner ranks have published.
        let fill =
            |outgoing| unsafe { segment.read(Ranks::Listed(&stage.inner), step, |_| merge_into(outgoing)) };
        let claim = (step + 1, merge.outputs.len() * own.len(), Flow::Local);
        segment.send(claim, self.tag, self.audience_above(level), fill).await;
        segment.finish(step, false);
        Ok(())
    }

    /// Publishes this rank's slice at `level`, if its group there holds the `root`.
    async fn scatter(&self, piece: Piece, level: usize, root: usize) -> Result {
        let (segment, step) = (self.segment, self.segment.step());
        let is_with_root = |level: usize, rank| self.hierarchy.levels[level].are_together(rank, root);
        if is_with_root(level, segment.rank()) {
            let inner = self.stage(level).inner.iter().copied();
            let holders: SmallVec<[_; 4]> =
                inner.filter(|&rank| is_with_root(level - 1, rank as usize)).collect();
            self.pass(piece, (Ranks::Listed(&holders), level - 1), level, self.audience_above(level)).await?;
        }
        segment.finish(step, false);
        Ok(())
    }

    /// Collects the result for this rank's slice below `level`, and publishes it or, at the bottom, stores it.
    async fn gather(&self, piece: Piece, level: usize) -> Result {
        let (segment, step, outer) =
            (self.segment, self.segment.step(), Ranks::Listed(&self.stage(level).outer));
        let below = &self.hierarchy.levels[level - 1];
        match self.target {
            Target::Root(root) if !below.are_together(root, segment.rank()) => {}
            _ if level > 1 => {
                let stage = self.stage(level - 1);
                self.pass(piece, (outer, level), level - 1, stage.audience(&stage.inner)).await?;
            }
            _ if self.operands.recv.is_empty() => {}
            target => {
                segment.receive(step, self.tag, outer).await?;
                for rank in outer.iter() {
                    let Range { start, end } = self.slice_of(piece, 1, rank);
                    // SAFETY: that rank has published its slice.
                    unsafe {
                        self.operands.deliver(
                            segment.default_read(),
                            target,
                            piece.offset + start..piece.offset + end,
                            segment.payload(rank, step),
                        )
                    }
                }
            }
        }
        segment.finish(step, false);
        Ok(())
    }

    /// Publishes this rank's slice at `level` in the next step, copied from the slices of `holders` at their level.
    async fn pass(
        &self,
        piece: Piece,
        (holders, their_level): (Ranks<'_>, usize),
        level: usize,
        audience: Audience<'_>,
    ) -> Result {
        let (segment, step) = (self.segment, self.segment.step());
        let own = self.slice_of(piece, level, segment.rank());
        segment.receive(step, self.tag, holders).await?;
        let fill = |outgoing: Outgoing| {
            for rank in holders.iter() {
                let held = self.slice_of(piece, their_level, rank);
                let (start, end) = (held.start.max(own.start), held.end.min(own.end));
                if start < end {
                    // SAFETY: that rank has published its slice, and both slices hold the range.
                    unsafe {
                        let from = segment.payload(rank, step).add(start - held.start);
                        pass_on(outgoing.start.add(start - own.start), from, end - start);
                    }
                }
            }
        };
        segment.send((step + 1, own.len(), Flow::Local), self.tag, audience, fill).await;
        Ok(())
    }
}
