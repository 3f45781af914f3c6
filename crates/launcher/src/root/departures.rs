//! Telling the ranks that run on which others have finalized and exited, as under the sessions model they may, and
//! which have died.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::{Duration, Instant};

use crate::tree::Down;
use crate::watch::due;

/// Exits are gathered for this long, so that a job whose ranks end together sends nothing.
const BATCH: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Departures {
    /// By generation, the ranks that have exited.
    exited: BTreeMap<u32, BTreeSet<u32>>,
    /// The generations that have news.
    changed: BTreeSet<u32>,
    deadline: Option<Instant>,
    dead: BTreeSet<u32>,
    has_any_exited: bool,
}

impl Departures {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// How many ranks have exited or died, of a generation in which some rank still runs.
    pub(super) fn count(&self, generation: u32) -> u32 {
        let exited = self.exited.get(&generation).unwrap_or(const { &BTreeSet::new() });
        (exited.len() + self.dead.difference(exited).count()) as u32
    }

    pub(super) fn has_any_exited(&self) -> bool {
        self.has_any_exited
    }

    /// Deaths are told at once, since the survivors wait for the news.
    pub(super) fn record_deaths(&mut self, ranks: &[u32], downs: &mut Vec<Down>) {
        self.dead.extend(ranks);
        downs.push(Down::Died(ranges(&self.dead)));
    }

    pub(super) fn record(&mut self, generation: u32, rank: u32, size: u32) {
        let exited = self.exited.entry(generation).or_default();
        exited.insert(rank);
        self.has_any_exited = true;
        if exited.len() == size as usize {
            self.exited.remove(&generation);
        }
        self.changed.insert(generation);
        self.deadline.get_or_insert_with(|| Instant::now() + BATCH);
    }

    pub(super) fn tick(&mut self, downs: &mut Vec<Down>) {
        if !due(&mut self.deadline) {
            return;
        }
        for generation in std::mem::take(&mut self.changed) {
            let Some(exited) = self.exited.get(&generation) else { continue };
            downs.push(Down::Departed { generation, ranks: ranges(exited) });
        }
    }
}

fn ranges(ranks: &BTreeSet<u32>) -> Vec<Range<u32>> {
    dunlin_report::ranges(ranks.iter().copied()).into_iter().map(|run| *run.start()..run.end() + 1).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notice_holds_all_exits_so_far_and_the_last_exit_sends_none() {
        let mut departures = Departures::default();
        let mut after = |exits: &[u32]| {
            exits.iter().for_each(|rank| departures.record(0, *rank, 5));
            departures.deadline = Some(Instant::now());
            let mut downs = Vec::new();
            departures.tick(&mut downs);
            format!("{downs:?}")
        };
        assert!(after(&[3, 0]).contains("[0..1, 3..4]"));
        assert!(after(&[2]).contains("[0..1, 2..4]"));
        assert_eq!(after(&[1, 4]), "[]");
    }
}
