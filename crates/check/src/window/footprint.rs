//! The bytes of one rank's window that some operations access, and which accesses conflict (MPI 5.0, section 12.7).

use std::collections::BTreeSet;
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// The further runs of an epoch go unchecked.
const MOST_RUNS: usize = 1 << 16;
/// A run is compared with so many of those that begin nearest below its end.
const MOST_COMPARISONS: usize = 64;

/// What an operation does to its target.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Effect {
    Read,
    Write,
    /// On elements of this machine type.
    Atomic {
        element: u8,
        writes: bool,
        fetches: bool,
    },
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Footprint {
    calls: Vec<String>,
    runs: BTreeSet<Run>,
    longest: usize,
    /// Whether runs were left out.
    pub is_partial: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Run {
    start: usize,
    end: usize,
    effect: Effect,
    /// An index into `calls`.
    call: usize,
}

impl Effect {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::Atomic { writes: true, .. })
    }

    /// Whether the origin gets data, so that an operation which is complete there is complete at the target too.
    pub(super) fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::Atomic { fetches: true, .. })
    }

    fn conflicts_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::Atomic { element: ours, .. }, Self::Atomic { element: theirs, .. }) if ours == theirs => {
                false
            }
            _ => self.writes() || other.writes(),
        }
    }
}

impl Run {
    /// Comes before any run that begins at `start`.
    fn first_at(start: usize) -> Self {
        Self { start, end: 0, effect: Effect::Read, call: 0 }
    }
}

impl Footprint {
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Each run, with its effect and its call.
    pub fn iter(&self) -> impl Iterator<Item = (Range<usize>, Effect, &str)> {
        self.runs.iter().map(|run| (run.start..run.end, run.effect, &*self.calls[run.call]))
    }

    /// A call whose access conflicts with this one.
    pub fn rival(&self, bytes: &Range<usize>, effect: Effect) -> Option<&str> {
        let at = Run::first_at;
        let near = self.runs.range(at(bytes.start.saturating_sub(self.longest))..at(bytes.end));
        let mut near = near.rev().take(MOST_COMPARISONS);
        near.find(|run| run.end > bytes.start && run.effect.conflicts_with(effect))
            .map(|run| &*self.calls[run.call])
    }

    pub fn insert(&mut self, Range { start, end }: Range<usize>, effect: Effect, call: &str) {
        if self.runs.len() == MOST_RUNS {
            self.is_partial = true;
            return;
        }
        let call = self.calls.iter().rposition(|known| known == call).unwrap_or_else(|| {
            self.calls.push(call.into());
            self.calls.len() - 1
        });
        self.longest = self.longest.max(end - start);
        self.runs.insert(Run { start, end, effect, call });
    }

    /// Forgets the atomic operations within `bytes`, for one that is ordered after them and so completes them with itself.
    pub fn supersede_atomics(&mut self, bytes: &Range<usize>) {
        let is_covered = |run: &Run| run.end <= bytes.end && matches!(run.effect, Effect::Atomic { .. });
        self.runs.extract_if(Run::first_at(bytes.start)..Run::first_at(bytes.end), is_covered).for_each(drop);
    }

    pub fn forget_fetches(&mut self) {
        self.runs.retain(|run| !run.effect.fetches());
    }

    pub fn without_atomics(mut self) -> Self {
        self.runs.retain(|run| !matches!(run.effect, Effect::Atomic { .. }));
        self
    }

    /// Adds the accesses of another origin, and gives the calls of the first conflict between the two.
    pub fn absorb(&mut self, other: &Self) -> Option<[String; 2]> {
        let conflict = other
            .iter()
            .find_map(|(bytes, effect, call)| Some([self.rival(&bytes, effect)?.into(), call.into()]));
        other.iter().for_each(|(bytes, effect, call)| self.insert(bytes, effect, call));
        self.is_partial |= other.is_partial;
        conflict
    }
}
