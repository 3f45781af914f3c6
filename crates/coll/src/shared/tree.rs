//! Barrier and short reductions along the [`Hierarchy`].
//!
//! Any operator; a reduction's fragments must fit in one payload.
//! The first rank of each group combines its group's operands, up to a level with few groups: the *top*. Whoever needs
//! the result combines those groups' fragments. One wait for each level on the way up, and two more.

use super::fold::{Outputs, pass_on};
use super::hierarchy::{Brackets, Group, Hierarchy, Merges};
use super::operands::{Operands, Target};
use super::ring::{INLINE, Ranks};
use super::segment::{Audience, Flow, Segment, Tag};
use crate::error::Result;

/// One rank's place in the tree of leaders.
pub(super) struct Leaders {
    /// This rank, and then the leaders whose fragments it combines with its own operand.
    parts: Vec<u32>,
    merges: Merges,
    /// The leaders at the top.
    top: Vec<u32>,
    top_merges: Merges,
    is_top: bool,
    /// The parent alone or, at the top, all ranks that read the top; and whose cells they need.
    up: (Vec<u32>, Vec<u32>),
    /// The rank that reads the top on behalf of this one, which may be this one, and those that this one reads it for.
    reader: usize,
    down: Vec<u32>,
}

impl Leaders {
    /// The groups at `top` hold the results. Of each group at `readers`, one rank reads those for all: the last, which
    /// has read nobody on the way up.
    pub fn new(hierarchy: &Hierarchy, me: usize, top: usize, readers: usize) -> Self {
        let levels = &hierarchy.levels;
        let leads = |level: usize, rank: usize| levels[level].group_of(rank).leader as usize == rank;
        let height = |rank| (0..=top).rfind(|&level| leads(level, rank)).unwrap_or(0);
        let parts = |rank: usize| -> Vec<&Group> {
            let led = (1..=height(rank)).flat_map(|level| hierarchy.children(level, rank).skip(1));
            [levels[0].group_of(rank)].into_iter().chain(led).collect()
        };
        let leaders = |groups: Vec<&Group>| -> Vec<u32> { groups.iter().map(|group| group.leader).collect() };
        let last = |group: &Group| group.ranks[group.ranks.len() - 1];
        let (groups, is_top) = (&levels[top].groups, height(me) == top);
        let up = if is_top {
            (levels[readers].groups.iter().map(last).collect(), leaders(groups.iter().collect()))
        } else {
            let parent = levels[height(me) + 1].group_of(me).leader;
            (vec![parent], leaders(parts(parent as usize)))
        };
        let served = levels[readers].group_of(me);
        let reader = last(served) as usize;
        Self {
            parts: leaders(parts(me)),
            merges: Merges::of(parts(me).into_iter()),
            top: leaders(groups.iter().collect()),
            top_merges: Merges::of(groups.iter()),
            is_top,
            up,
            reader,
            down: if reader == me { served.ranks[..served.ranks.len() - 1].to_vec() } else { Vec::new() },
        }
    }

    /// With no data, it is a barrier.
    pub async fn reduce(
        &self,
        segment: &Segment,
        tag: Tag,
        operands: Operands<'_>,
        (target, brackets): (Target, Brackets),
    ) -> Result {
        let (me, up, len) = (segment.rank(), segment.step(), operands.send.len());
        let (merge, top) = (self.merges.get(brackets), Ranks::Listed(&self.top));
        // SAFETY: it is called for ranks that have published this step to this one, and for this one after that.
        let fragment =
            |rank: u32, index| unsafe { segment.payload(rank as usize, up) }.wrapping_add(index * len);
        segment.receive(up, tag, Ranks::Listed(&self.parts)).await?;
        let readers = match target {
            Target::Root(root) if self.is_top => Ranks::only(root),
            _ => Ranks::Listed(&self.up.0),
        };
        let audience = Audience { readers, writers: Ranks::Listed(&self.up.1) };
        let operand =
            |part, index| if part == 0 { operands.own(0) } else { fragment(self.parts[part], index) };
        // SAFETY: each part has published its fragments, and the payload has room for those made from them.
        let fill =
            |start| unsafe { segment.tiles.merge(operands.op, merge, operand, Outputs::at(start, len)) };
        let room = merge.outputs.len() * len;
        segment.send((up, room, Flow::Local), tag, audience, |outgoing| fill(outgoing.start)).await;
        segment.prefetch_own(up + 1, room);

        // SAFETY: it is called once the top has published, with room for the result.
        let fold_top = |out| unsafe {
            let operand = |part: usize, index| fragment(self.top[part], index);
            segment.tiles.merge(operands.op, self.top_merges.get(brackets), operand, Outputs::at(out, len));
        };
        let is_whole = operands.recv.len() == len;
        if let Target::Root(root) = target {
            if me == root {
                segment.receive(up, tag, top).await?;
                assert!(is_whole, "a result has room in its buffer");
                fold_top(operands.recv.base());
            }
            segment.finish(up, len <= INLINE);
            return Ok(());
        }

        let (down, reads_top) = (up + 1, self.reader == me);
        let (step, writers) = if reads_top { (up, top) } else { (down, Ranks::only(self.reader)) };
        segment.receive(step, tag, writers).await?;
        segment.mark_all_reached(up);
        let result_to = |out| match reads_top {
            true => fold_top(out),
            // SAFETY: the reader has published the result, and `out` has room for it.
            false => unsafe { pass_on(out, segment.payload(self.reader, down), len) },
        };
        if self.down.is_empty() && is_whole {
            result_to(operands.recv.base());
        } else {
            let audience = Audience::of(Ranks::Listed(&self.down));
            segment.send((down, len, Flow::Local), tag, audience, |outgoing| result_to(outgoing.start)).await;
            // SAFETY: this rank has just published the result.
            unsafe { operands.deliver(segment.default_read(), target, 0..len, segment.payload(me, down)) };
        }
        segment.prefetch_own(down + 1, room);
        [up, down].into_iter().for_each(|step| segment.finish(step, len <= INLINE));
        Ok(())
    }
}
