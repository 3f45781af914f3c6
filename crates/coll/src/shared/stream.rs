//! The pipeline behind the flat algorithms: post a piece, then read the one before from everybody.

use std::ops::Range;
use std::task::{Poll, ready};

use dunlin_runtime::memory::bounce;

use super::board::{Board, MAX_POST, Post, Signature, Step};
use crate::Result;

/// A block up to this long is not worth cutting up.
const SHORT: usize = 4 << 10;

/// One attempt to bring a flat collective nearer its end.
#[derive(Clone, Copy)]
pub(super) struct Attempt<'a> {
    pub board: &'a Board,
    pub signature: Signature,
    /// How often to look again for posts that are missing.
    pub spins: u32,
    /// Whether this rank's posts may leave in parcels, after which it cannot read them.
    pub wraps: bool,
    /// The board's, or a constant.
    pub crowded: bool,
    /// Whether the caller knows that a post fits in its slot.
    pub is_short: bool,
}

impl<'a> Attempt<'a> {
    #[inline(always)]
    pub fn new(board: &'a Board, signature: Signature, spins: u32) -> Self {
        Self { board, signature, spins, wraps: true, crowded: board.crowded, is_short: false }
    }
}

/// The shape of a flat collective. All ranks agree on the first four fields.
pub(super) struct Stream {
    /// The length of a block; of the longest, if they differ.
    pub len: usize,
    /// How many blocks a post has a piece of.
    pub width: usize,
    /// Pieces are multiples of this.
    pub unit: usize,
    /// Every rank has as much to write as to read, so that none gains by an early start on another's data.
    pub mutual: bool,
    pub posts: bool,
    /// The ranks whose posts this one reads.
    pub sources: Range<usize>,
}

impl Stream {
    /// Calls `fill` with each range of a block and its post, and `drain` once the sources have posted that
    /// range. No range is drained before it has been filled. It goes on from where the last attempt stopped.
    #[inline(always)]
    pub fn advance(
        mut self,
        attempt: Attempt<'_>,
        fill: impl Fn(Range<usize>, Post),
        drain: impl Fn(Range<usize>, Step),
    ) -> Poll<Result> {
        if !attempt.is_short && (self.len > SHORT || self.len * self.width > MAX_POST) {
            return self.in_pieces(attempt, &fill, &drain);
        }
        if self.mutual && self.len == 0 {
            // There is nothing to wait for. A rank that disagrees will see this one's post.
            self.sources = 0..0;
        }
        self.at_once(attempt, fill, drain)
    }

    /// Like [`advance`](Self::advance), in a single step.
    #[inline(always)]
    pub fn at_once(
        self,
        attempt: Attempt<'_>,
        fill: impl Fn(Range<usize>, Post),
        drain: impl Fn(Range<usize>, Step),
    ) -> Poll<Result> {
        let step = attempt.board.step(self.len * self.width);
        ready!(self.post(attempt, 0..self.len, step, fill));
        self.read(attempt, 0..self.len, step, drain)
    }

    #[inline(never)]
    fn in_pieces(
        &self,
        attempt: Attempt<'_>,
        fill: &dyn Fn(Range<usize>, Post),
        drain: &dyn Fn(Range<usize>, Step),
    ) -> Poll<Result> {
        let (board, piece) = (attempt.board, self.piece(attempt.board));
        let piece_at = |offset: usize| offset..self.len.min(offset + piece);
        loop {
            let range = piece_at(board.drained.get());
            let (step, next) = (board.step(range.len() * self.width), piece_at(range.end));
            ready!(self.post(attempt, range.clone(), step, fill));
            if !next.is_empty() {
                ready!(self.post(attempt, next.clone(), step.next(next.len() * self.width), fill));
            }
            ready!(self.read(attempt, range, step, drain))?;
            if next.is_empty() {
                board.drained.set(0);
                return Poll::Ready(Ok(()));
            }
            board.drained.set(next.start);
        }
    }

    #[inline(always)]
    fn post(
        &self,
        Attempt { board, signature, wraps, crowded, is_short, .. }: Attempt<'_>,
        range: Range<usize>,
        step: Step,
        fill: impl Fn(Range<usize>, Post),
    ) -> Poll<()> {
        if self.posts && !board.is_published(step) {
            let Some(post) = board.vacancy(step) else { return Poll::Pending };
            let room = range.len() * self.width;
            // Between far CPUs, a long post gains from a parcel only while data crosses both ways.
            let wraps = wraps && (self.mutual || !post.past_cache || room < bounce::FAR_LIMIT);
            fill(
                range,
                if !is_short && board.may_use_parcel(room) {
                    board.wrap(step, room, post, wraps)
                } else {
                    post
                },
            );
            board.publish(step, signature);
            // In a crowd, the time to spare is while the other ranks run.
            if crowded {
                board.prepare_after(step);
            }
        }
        Poll::Ready(())
    }

    #[inline(always)]
    fn read(
        &self,
        Attempt { board, signature, spins, crowded, is_short, .. }: Attempt<'_>,
        range: Range<usize>,
        step: Step,
        drain: impl Fn(Range<usize>, Step),
    ) -> Poll<Result> {
        let awaits_all = self.sources.len() == board.size;
        let spins = match (crowded, awaits_all && spins > 0) {
            (false, _) => spins,
            (true, true) => board.patience(step),
            (true, false) => 0,
        };
        ready!(board.arrival(step, signature, (self.sources.clone(), |rank| rank), spins))?;
        if range.start == 0 && awaits_all {
            board.note_all_reached(step);
        }
        if !crowded {
            board.prepare_after(step);
        }
        let room = range.len() * self.width;
        if !is_short && board.may_use_parcel(room) && self.sources.contains(&(1 - board.rank)) {
            board.unwrap(step, room, &|| drain(range.clone(), step));
        } else {
            drain(range, step);
        }
        board.finish(step);
        Poll::Ready(Ok(()))
    }

    /// Short pieces let writer and reader copy at once; long ones save waits, which are dear in a crowd.
    fn piece(&self, board: &Board) -> usize {
        let shortest = if self.mutual { MAX_POST / 4 } else { MAX_POST / 8 };
        let post =
            if board.crowded { MAX_POST } else { (self.len * self.width / 8).clamp(shortest, MAX_POST / 2) };
        let longest =
            whole_units((post / self.width).max(SHORT).min(MAX_POST / self.width).max(self.unit), self.unit);
        // Nearly equal pieces suit each other's parcels, and leave no short step at the end.
        let equal = self.len.div_ceil(self.len.div_ceil(longest).max(1));
        equal.next_multiple_of(line_of_units(self.unit)).min(longest)
    }
}

/// Rounds `len`, which is at least `unit`, down to whole units, and to whole cache lines too if it can.
pub(super) fn whole_units(len: usize, unit: usize) -> usize {
    let both = line_of_units(unit);
    len - len % if len >= both { both } else { unit }
}

/// The least length that is whole units and whole cache lines.
fn line_of_units(unit: usize) -> usize {
    unit << (6 - unit.trailing_zeros().min(6))
}

/// As much of `range` as `block` has, counting from the start of the block.
#[inline(always)]
pub(super) fn within(block: Range<usize>, range: &Range<usize>) -> Range<usize> {
    block.end.min(block.start + range.start)..block.end.min(block.start + range.end)
}
