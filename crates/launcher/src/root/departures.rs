//! Telling the ranks that run on which others have finalized and exited, as under the sessions model they may.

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
}

impl Departures {
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Of a generation in which some rank still runs.
    pub(super) fn count(&self, generation: u32) -> u32 {
        self.exited.get(&generation).map_or(0, |exited| exited.len() as u32)
    }

    pub(super) fn record(&mut self, generation: u32, rank: u32, size: u32) {
        let exited = self.exited.entry(generation).or_default();
        exited.insert(rank);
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
            let mut ranks: Vec<Range<u32>> = Vec::new();
            for &rank in exited {
                match ranks.last_mut() {
                    Some(last) if last.end == rank => last.end += 1,
                    _ => ranks.push(rank..rank + 1),
                }
            }
            downs.push(Down::Departed { generation, ranks });
        }
    }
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
