//! Collectives across nodes: within each node first, then between leaders.
//!
//! A reduction needs an operator that commutes, since a node's ranks need not be consecutive. The network then sees a
//! collective of as many ranks as there are nodes.

mod alltoall;
mod directory;
mod stages;

use dunlin_params::settings::coll::Alltoall;

use self::directory::{Directory, Nodes};
use self::stages::Stages;
pub(crate) use self::stages::on_node;
use crate::call::Call;
use crate::error::Result;
use crate::order;
use crate::shared::Shared;
use crate::subgroup::{Roster, Subgroup};

/// How a team lies on the nodes. Every member works it out alone, and comes to the same kind.
pub(crate) enum Shape {
    OneNode,
    /// Nodes do not help, or are not known because the team spans jobs.
    Flat,
    Nodes(Box<Nodes>),
}

impl Shape {
    pub fn of(roster: &Roster) -> Self {
        let members = &roster.members;
        if members.len() == 1 {
            return Self::OneNode;
        }
        let Some(job) = roster.network.nodes().filter(|job| members.are_below(job.ranks())) else {
            let is_on_node = members.iter().all(|peer| roster.network.shares_memory_with(peer));
            return if is_on_node { Self::OneNode } else { Self::Flat };
        };
        if job.count() == 1 {
            return Self::OneNode;
        }
        let directory = Directory::new(job, members);
        match directory.nodes().len() {
            1 => Self::OneNode,
            nodes if nodes == members.len() || !roster.network.settings().hierarchy => Self::Flat,
            _ => Self::Nodes(Box::new(Nodes::new(directory, roster.rank))),
        }
    }
}

impl Nodes {
    /// Whether `call` gains from working within the nodes first.
    pub fn serve(&self, group: Subgroup<'_>, call: &Call) -> bool {
        match call {
            Call::Barrier | Call::Bcast { .. } | Call::Allgather { .. } => true,
            Call::Alltoall { recv, .. } => {
                group.settings().alltoall == Alltoall::Auto
                    && (recv.each().is_some() || !group.settings().check)
                    && alltoall::pays(group.size, recv.each())
            }
            Call::Reduce { op, .. } | Call::Allreduce { op, .. } => {
                // The nodes are then subtrees of the one order of brackets.
                let is_aligned =
                    self.is_consecutive && self.is_even(group.size) && group.size.is_power_of_two();
                op.commutes() && (is_aligned || order::is_exact(op) || !group.settings().reproducible)
            }
            _ => false,
        }
    }

    pub async fn perform(&self, all: Subgroup<'_>, shared: Option<&Shared>, call: &Call) -> Result {
        let stages = Stages::new(self, all, shared);
        match call {
            Call::Barrier => stages.barrier().await,
            Call::Bcast { buffer, root } => stages.bcast(buffer, root.rank()).await,
            Call::Allgather { send, recv } => stages.allgather(send.as_ref(), recv).await,
            Call::Alltoall { send, recv } => alltoall::perform(&stages, send.as_ref(), recv).await,
            Call::Reduce { send, recv, op, root } => stages.reduce(send, recv, op, root.rank()).await,
            Call::Allreduce { send, recv, op } => stages.allreduce(send, recv, op).await,
            _ => unreachable!("{} ignores the nodes", call.kind()),
        }
    }
}
