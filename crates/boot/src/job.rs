//! The facts of a job.

use std::fmt;

use dunlin_sys::random;
use serde::{Deserialize, Serialize};

use crate::nodes::NodeMap;

/// A job, and one rank's place in it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Job {
    /// Random, and no secret: other users can see it.
    pub id: u64,
    /// Random, and known only to the job's processes.
    pub secret: [u8; 32],
    /// This rank.
    pub rank: u32,
    /// The number of ranks.
    pub size: u32,
    /// Which of the job's programs this rank runs, from 0.
    pub appnum: u32,
    /// How many processes the job could usefully have, spawned ones included.
    pub universe: u32,
    /// Which ranks share a node.
    pub nodes: NodeMap,
    /// In a spawned job, the port at which its parents wait.
    pub parent_port: Option<String>,
    /// Set if this host's ranks have joined the node memory of the job that spawned them.
    pub as_guest: Option<Tenancy>,
}

/// Where a job's ranks on one host are in that host's shared memory.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Tenancy {
    /// Tells the memory from any other.
    pub memory: u64,
    /// How many ranks the job that made the memory has there. They have the first places.
    pub founders: u32,
    /// The place of this job's first rank there. The others follow it.
    pub first: u32,
}

impl Job {
    /// A new job on these nodes, as its rank 0 sees it.
    pub fn new(nodes: NodeMap) -> Self {
        let size = nodes.ranks();
        let id = u64::from_le_bytes(random());
        Self {
            id,
            secret: random(),
            rank: 0,
            size,
            appnum: 0,
            universe: size,
            nodes,
            parent_port: None,
            as_guest: None,
        }
    }

    /// The node of this rank.
    pub fn node(&self) -> u32 {
        self.nodes.node_of(self.rank)
    }

    /// That of this rank's node.
    pub fn tenancy(&self) -> Tenancy {
        let (memory, founders) = (self.id.wrapping_add(self.node().into()), self.nodes.size_of(self.node()));
        self.as_guest.unwrap_or(Tenancy { memory, founders, first: 0 })
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {} in job {:016x}", self.rank, self.size, self.id)
    }
}
