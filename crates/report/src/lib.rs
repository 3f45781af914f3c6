//! What a Dunlin rank is doing, and how a job's state is put into words.
//!
//! Ranks fill in a [`Rank`] each. Rank 0 renders them for a deadlock, and the launcher for `dunlin dump`.

mod analysis;
mod text;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

pub use self::text::{deadlock, dump, name_ranks, numbers};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rank {
    pub rank: u32,
    pub host: String,
    pub pid: u32,
    /// One for each thread that has waited for more than a few milliseconds.
    pub calls: Vec<Call>,
    /// Whether a thread is in a wait, however short.
    pub waiting: bool,
    pub queues: Queues,
    /// The communicators of the queues' contexts.
    pub communicators: BTreeMap<u64, String>,
}

/// A call that is waiting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// Follows the name in a sentence: "on MPI_COMM_WORLD".
    pub detail: String,
    /// The function that made the call, with its file and line if known.
    pub caller: Option<String>,
    /// For a collective call, the ranks that must all make it.
    pub among: Vec<RangeInclusive<u32>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queues {
    /// Receives that no message has matched.
    pub posted: Queue,
    /// Messages that no receive has matched.
    pub unexpected: Queue,
    /// Sends that wait for room in the transport.
    pub parked: Queue,
    /// Sends whose envelope has left.
    pub sending: Queue,
    /// Receives whose data is on its way.
    pub receiving: Queue,
    /// The part of the budget that unexpected messages take.
    pub unexpected_bytes: usize,
    pub budget: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Queue {
    pub len: usize,
    /// The first [`Queue::LISTED`].
    pub entries: Vec<Entry>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub context: u64,
    /// Whether it is one of the program's own, and not part of a collective or one-sided call.
    pub point_to_point: bool,
    /// The other rank, in the job; none for a receive from any source.
    pub peer: Option<u32>,
    /// The sender's rank in the communicator, and the tag; negative for a wildcard.
    pub source: i32,
    pub tag: i32,
    /// Of the message, or of a posted receive's buffer.
    pub bytes: usize,
    pub synchronous: bool,
    /// Whether it is a short send that waits only because its receiver's budget for unexpected data is spent.
    pub held: bool,
    /// Whether the peer belongs to a connected job, so that its number is no rank of this one.
    pub other_job: bool,
}

impl Queues {
    pub fn entries_mut(&mut self) -> impl Iterator<Item = &mut Entry> {
        let Self { posted, unexpected, parked, sending, receiving, .. } = self;
        [posted, unexpected, parked, sending, receiving].into_iter().flat_map(|queue| &mut queue.entries)
    }
}

impl Queue {
    pub const LISTED: usize = 16;

    pub fn add(&mut self, entry: Entry) {
        self.len += 1;
        if self.entries.len() < Self::LISTED {
            self.entries.push(entry);
        }
    }
}

/// Ascending ranks as runs of consecutive ones.
pub fn ranges(ranks: impl IntoIterator<Item = u32>) -> Vec<RangeInclusive<u32>> {
    let mut runs: Vec<RangeInclusive<u32>> = Vec::new();
    for rank in ranks {
        match runs.last_mut() {
            Some(run) if run.end() + 1 == rank => *run = *run.start()..=rank,
            _ => runs.push(rank..=rank),
        }
    }
    runs
}
