//! What agents say to each other, and the shape of their tree.
//!
//! Agents are numbered so that each one's subtree is a range that begins with it.

use std::collections::BTreeMap;
use std::ops::Range;

use dunlin_boot::protocol::{Answer, Order, Question, Reply};
use serde::{Deserialize, Serialize};

/// The values of one key, by the rank that published them.
pub type Values = BTreeMap<u32, Vec<u8>>;

/// From an agent to the root. Those between pass it on, unless they can answer a fetch.
#[derive(Debug, Serialize, Deserialize)]
pub enum Up {
    /// Tells the parent that the link is alive. It is not passed on.
    Heartbeat,
    /// Output. No bytes mean that the stream has ended.
    Output {
        source: Source,
        stream: Stream,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    /// A host's readers of standard input have room for more.
    InputWanted,
    /// One of the agent's ranks has started the library.
    Joined,
    /// All of the agent's ranks have now started the library, or one has vanished or been replaced.
    Running(bool),
    /// A rank has exited with 0 without starting the library.
    Absent {
        rank: u32,
    },
    /// A rank waits in a fence.
    Fence {
        generation: u32,
        rank: u32,
    },
    Publish {
        rank: u32,
        key: String,
        value: Vec<u8>,
    },
    /// Asks for a rank's value. A client gets a `Reply`, and an agent gets `Fetched`.
    Fetch {
        asker: Asker,
        rank: u32,
        key: String,
    },
    /// A rank's process has finalized and exited. Its generation counts the programs that were this rank before.
    Departed {
        generation: u32,
        rank: u32,
    },
    Answer {
        order: Order,
        rank: u32,
        answer: Answer,
    },
    Ask(Asker, Question),
    /// What a rank has to tell the user, such as its backtrace.
    Report {
        rank: u32,
        text: String,
    },
    /// A process has called `MPI_Init`.
    Process {
        rank: u32,
        process: crate::Process,
    },
    Failed(Failure),
    /// These ranks are dead, in a job that tolerates that. The status counts only if no rank survives.
    Died {
        ranks: Vec<u32>,
        status: u8,
        message: String,
    },
    /// These agents have nothing left running, or are lost.
    Idle(Range<u32>),
}

/// From the root, to one agent or to all.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Down {
    /// Tells the child that the link is alive. It is not passed on.
    Heartbeat,
    /// Every rank of a generation waits in the fence or has departed.
    Fenced {
        generation: u32,
    },
    /// All that a node's ranks have published under a key so far.
    Fetched {
        agent: u32,
        node: u32,
        key: String,
        values: Values,
    },
    /// All the ranks of a generation that have departed.
    Departed {
        generation: u32,
        ranks: Vec<Range<u32>>,
    },
    /// All the ranks that have died.
    Died(Vec<Range<u32>>),
    Order(Order),
    /// Pass this signal on.
    Signal(i32),
    /// Let the ranks that wait for a parallel debugger go on.
    Release,
    /// Pass Ctrl-C on to the gdb that runs a rank.
    Interrupt,
    /// End the job. With a signal, at once. With none it has failed: ranks get a moment to print their own errors,
    /// and spawned jobs that have disconnected go on.
    End(Option<i32>),
    /// Stop or resume reading output, since it cannot be printed as fast as it comes.
    Throttle(bool),
    /// Standard input. No bytes mean its end.
    Input {
        agent: u32,
        #[serde(with = "serde_bytes")]
        bytes: Vec<u8>,
    },
    Reply(Asker, Reply),
}

/// Who wrote some output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Source {
    pub rank: u32,
    /// Zero for the rank itself; otherwise tells apart the jobs that it spawned.
    pub spawned: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// A client of an agent, waiting for the root's reply.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Asker {
    pub agent: u32,
    pub client: u64,
}

/// Something that decides the job's exit status, if it is the first.
#[derive(Debug, Serialize, Deserialize)]
pub struct Failure {
    pub status: u8,
    /// Empty if the cause has been printed already.
    pub message: String,
    /// Whether the other ranks must be ended. They need not if the rank had finalized.
    pub fatal: bool,
}

impl Up {
    pub(crate) fn fatal(status: u8, message: String) -> Self {
        Self::Failed(Failure { status, message, fatal: true })
    }
}

impl Down {
    /// The one agent that this is for, if not for all.
    pub(crate) fn addressee(&self) -> Option<u32> {
        match self {
            Self::Input { agent, .. } | Self::Fetched { agent, .. } | Self::Reply(Asker { agent, .. }, _) => {
                Some(*agent)
            }
            _ => None,
        }
    }
}

/// The subtrees below the first agent of `agents`: at most `fanout`, as even as can be.
pub(crate) fn subtrees(agents: &Range<u32>, fanout: usize) -> impl Iterator<Item = Range<u32>> + use<> {
    let (first, below) = (u64::from(agents.start) + 1, agents.len() as u64 - 1);
    let count = below.min(fanout as u64);
    let edge = move |index: u64| (first + below * index / count) as u32;
    (0..count).map(move |index| edge(index)..edge(index + 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(agents: Range<u32>, depth: u32, seen: &mut Vec<(u32, u32)>) {
        seen.push((agents.start, depth));
        subtrees(&agents, 32).for_each(|subtree| visit(subtree, depth + 1, seen));
    }

    #[test]
    fn a_thousand_hosts_are_each_reached_once_in_two_hops() {
        let mut seen = Vec::new();
        visit(0..1001, 0, &mut seen);
        assert!(seen.iter().map(|(agent, _)| *agent).eq(0..1001));
        assert_eq!(seen.iter().map(|(_, depth)| *depth).max(), Some(2));
    }
}
