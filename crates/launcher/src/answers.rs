//! The ranks' answers to a dump, put into words for `dunlin dump` and for a job that is ended from outside.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use dunlin_boot::protocol::Answer;
use dunlin_observer::{Record, Report};
use dunlin_report::{Rank, name_ranks};
use serde::de::DeserializeOwned;

/// A stack for each thread of a rank, as lines from the innermost frame outward.
pub type Stacks = Vec<Vec<String>>;

/// A rank's record so far, its command line, and where it would write the profile.
pub(crate) type Profile = (Record, String, PathBuf);

/// What all ranks said to one order.
pub struct Answers<T> {
    pub given: BTreeMap<u32, T>,
    /// The ranks that gave none, by the reason.
    pub absent: BTreeMap<&'static str, Vec<u32>>,
}

impl<T: DeserializeOwned> Answers<T> {
    pub fn parse(answers: Vec<Answer>) -> Result<Self> {
        let (mut given, mut absent) = (BTreeMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (rank, answer) in (0..).zip(answers) {
            let why = match answer {
                Answer::Json(json) => {
                    let parsed = serde_json::from_str(&json);
                    given.insert(rank, parsed.with_context(|| format!("rank {rank} says {json}"))?);
                    continue;
                }
                Answer::NotStarted => "before MPI_Init",
                Answer::Finished => "finished",
                Answer::Silent => "not answering",
            };
            absent.entry(why).or_default().push(rank);
        }
        Ok(Self { given, absent })
    }
}

impl Answers<Rank> {
    /// Each rank's call and queues.
    pub fn into_text(self) -> String {
        let absent = self.absent.iter().map(|(why, ranks)| format!("{}: {why}\n", name_ranks(ranks)));
        dunlin_report::dump(&self.given.into_values().collect::<Vec<_>>()) + &absent.collect::<String>()
    }
}

impl Answers<Profile> {
    /// Writes the profile's files, and gives its text. A rank that has not answered appears with no time.
    pub(crate) fn publish(mut self) -> String {
        let Some((_, command, stem)) = self.given.values().next() else { return String::new() };
        let (command, stem) = (command.clone(), stem.clone());
        let ranks = self.given.len() + self.absent.values().map(Vec::len).sum::<usize>();
        let record = |rank| self.given.remove(&rank).map(|(record, ..)| record).unwrap_or_default();
        Report::new(command, &(0..ranks as u32).map(record).collect::<Vec<_>>()).publish(&stem)
    }
}

impl Answers<Stacks> {
    /// All stacks as one tree, from the outermost frames down. It names the ranks wherever they part.
    pub fn into_text(self) -> String {
        let all = self.given.iter().flat_map(|(rank, stacks)| stacks.iter().map(|stack| (*rank, &stack[..])));
        let mut text = String::new();
        write_tree(&mut text, all.collect(), &[], 0);
        let silent = self.absent.get("not answering").into_iter().flatten();
        let mut lacking: Vec<_> = self
            .given
            .iter()
            .filter(|(_, stacks)| stacks.is_empty())
            .map(|(rank, _)| rank)
            .chain(silent)
            .copied()
            .collect();
        lacking.sort_unstable();
        if !lacking.is_empty() {
            let _ = writeln!(text, "{}: no stack", name_ranks(&lacking));
        }
        text
    }
}

/// Writes the remaining frames of `stacks`, which are in the order of their ranks. `named` are the ranks named last.
fn write_tree(text: &mut String, stacks: Vec<(u32, &[String])>, named: &[u32], depth: usize) {
    let mut by_frame = BTreeMap::<_, Vec<_>>::new();
    for (rank, stack) in stacks {
        if let Some((outermost, inner)) = stack.split_last() {
            by_frame.entry(outermost).or_default().push((rank, inner));
        }
    }
    let mut branches: Vec<_> = by_frame.into_iter().collect();
    branches.sort_by_key(|(_, stacks)| stacks[0].0);
    let forks = branches.len() > 1;
    for (frame, stacks) in branches {
        let mut ranks: Vec<_> = stacks.iter().map(|(rank, _)| *rank).collect();
        ranks.dedup();
        let is_new = forks || ranks != named;
        if is_new {
            let _ = writeln!(text, "{}{}:", "  ".repeat(depth), name_ranks(&ranks));
        }
        let depth = depth + usize::from(is_new);
        let _ = writeln!(text, "{}{frame}", "  ".repeat(depth));
        write_tree(text, stacks, &ranks, depth);
    }
}
