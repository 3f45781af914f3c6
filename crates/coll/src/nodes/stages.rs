//! The collectives that alternate between a stage within each node and one between leaders.

use std::ops::Range;

use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};

use super::directory::Nodes;
use crate::blocks::{Blocks, Shares};
use crate::buffers::{Cut, copy};
use crate::call::{Call, Root};
use crate::error::Result;
use crate::message;
use crate::network::{Boxed, both};
use crate::shared::Shared;
use crate::subgroup::Subgroup;

const LEADER: Root = Root::Rank(0);
/// One core can neither fill a fast network nor combine what comes from it, and a node may have a NIC for each NUMA
/// node. So up to this many ranks of each node share a long allreduce.
const MOST_LEADERS: usize = 8;
/// What a leader takes at a time: enough to outweigh the rounds between nodes, and little enough to stay in its cache.
const PIECES: Range<usize> = 64 << 10..1 << 20;

/// The stages of one call.
pub(super) struct Stages<'a> {
    pub nodes: &'a Nodes,
    pub all: Subgroup<'a>,
    shared: Option<&'a Shared>,
}

/// Performs a call among ranks of one node: in shared memory if they have that and it serves, else by messages.
pub(crate) fn on_node<'a>(group: Subgroup<'a>, shared: Option<&'a Shared>, call: &'a Call) -> Boxed<'a> {
    match shared.and_then(|shared| Some((shared, shared.choose(call, group.grain)?))) {
        Some((shared, algorithm)) => Box::pin(shared.perform(group, call, algorithm)),
        None => message::perform(group, call),
    }
}

impl<'a> Stages<'a> {
    pub fn new(nodes: &'a Nodes, all: Subgroup<'a>, shared: Option<&'a Shared>) -> Self {
        Self { nodes, all, shared }
    }

    /// A byte goes up and comes down, since a collective without data waits for nobody.
    pub async fn barrier(&self) -> Result {
        let token = self.all.scratch(1);
        token.unpack(0, &[0]);
        let op = Reduction::Kernel(Kernel::new(Operator::BitOr, Element::U8).expect("bytes have bits"));
        self.on_node(Call::Reduce { send: token.clone(), recv: token.clone(), op, root: LEADER }).await?;
        self.between_leaders(Call::Barrier).await?;
        self.on_node(Call::Bcast { buffer: token.clone(), root: LEADER }).await
    }

    pub async fn bcast(&self, buffer: &Buffer, root: usize) -> Result {
        let bcast = |root| Call::Bcast { buffer: buffer.clone(), root };
        let across = bcast(Root::Rank(self.nodes.directory.node_of(root)));
        match self.nodes.here.binary_search(&(root as u32)) {
            Ok(index @ 1..) => {
                self.on_node(bcast(Root::Rank(index))).await?;
                self.between_leaders(across).await
            }
            _ => {
                self.between_leaders(across).await?;
                self.on_node(bcast(LEADER)).await
            }
        }
    }

    /// The blocks travel packed, node after node: in `recv` itself if that is how they lie there.
    pub async fn allgather(&self, send: Option<&Buffer>, recv: &Blocks) -> Result {
        let Nodes { directory, node, is_consecutive, .. } = self.nodes;
        let in_recv = match recv {
            Blocks::Even { all, .. } if *is_consecutive && all.contiguous().is_some() => Some(all),
            _ => None,
        };
        let scratch = self.all.scratch(if in_recv.is_some() { 0 } else { recv.total() });
        let packed = in_recv.unwrap_or(&scratch);
        let len_of = |node| match recv.each() {
            Some(each) => directory.span(node).len() * each,
            None => directory.ranks_of(node).map(|rank| recv.len_of(rank)).sum(),
        };
        let nodes = Shares::of_lengths(directory.nodes().map(len_of)).divide(packed, directory.nodes().len());
        let here = match recv.each() {
            Some(each) => Shares::Even(each),
            None => Shares::of_lengths(directory.ranks_of(*node).map(|rank| recv.len_of(rank))),
        };
        let here = here.divide(&nodes.get(*node), self.nodes.here.len());
        let is_in_place = send.is_none() && in_recv.is_some() && self.nodes.index == 0;
        let send = (!is_in_place).then(|| send.cloned().unwrap_or_else(|| recv.get(self.all.rank)));
        self.on_node(Call::Gather { send, recv: here, root: LEADER }).await?;
        self.between_leaders(Call::Allgather { send: None, recv: nodes }).await?;
        self.on_node(Call::Bcast { buffer: packed.clone(), root: LEADER }).await?;
        if in_recv.is_none() {
            recv.unpack(directory.ranks(), packed);
        }
        Ok(())
    }

    pub async fn reduce(&self, send: &Buffer, recv: &Buffer, op: &Reduction, root: usize) -> Result {
        let partial = self.all.scratch(if self.nodes.index == 0 { send.len() } else { 0 });
        let reduce = |send: &Buffer, root| Call::Reduce {
            send: send.clone(),
            recv: partial.clone(),
            op: op.clone(),
            root,
        };
        let node = self.nodes.directory.node_of(root);
        self.on_node(reduce(send, LEADER)).await?;
        self.between_leaders(reduce(&partial, Root::Rank(node))).await?;
        let holder = self.nodes.leaders[node] as usize;
        match (self.all.rank == holder, self.all.rank == root) {
            (true, true) => copy(recv, &partial),
            (true, false) => self.all.send(root, &partial).await?,
            (false, true) => self.all.recv(holder, recv).await?,
            (false, false) => {}
        }
        Ok(())
    }

    pub async fn allreduce(&self, send: &Buffer, recv: &Buffer, op: &Reduction) -> Result {
        if send.len() >= 2 * PIECES.start {
            return Box::pin(self.long_allreduce(send, recv, op)).await;
        }
        self.on_node(Call::Reduce { send: send.clone(), recv: recv.clone(), op: op.clone(), root: LEADER })
            .await?;
        self.between_leaders(Call::Allreduce { send: recv.clone(), recv: recv.clone(), op: op.clone() })
            .await?;
        self.on_node(Call::Bcast { buffer: recv.clone(), root: LEADER }).await
    }

    /// In each round, every leader takes one piece to the other nodes. Meanwhile its node hands out the results of the
    /// round before, and combines the operands of the next.
    async fn long_allreduce(&self, send: &Buffer, recv: &Buffer, op: &Reduction) -> Result {
        let (Nodes { directory, here, index, smallest, .. }, len) = (self.nodes, send.len());
        let leaders = MOST_LEADERS.min(*smallest).min(len / PIECES.start);
        let piece =
            len.div_ceil(2 * leaders).clamp(PIECES.start, PIECES.end).next_multiple_of(self.all.grain);
        let rounds = len.div_ceil(piece * leaders);
        // The pieces of a round that are not empty, each with its leader's number.
        let pieces = |round: usize| {
            let starts = (0..leaders).map(move |leader| (leader, (round * leaders + leader) * piece));
            starts
                .filter(move |&(_, start)| start < len)
                .map(move |(leader, start)| (leader, start..len.min(start + piece)))
        };
        // Leaders are spread evenly over a node's ranks, and so over its caches and packages.
        let index_of = |leader: usize, ranks: usize| leader * ranks / leaders;
        let root = |leader| Root::Rank(index_of(leader, here.len()));
        let own = (0..leaders).find(|&leader| root(leader) == Root::Rank(*index));
        let counterparts =
            own.map_or_else(Vec::new, |leader| directory.one_of_each(|ranks| index_of(leader, ranks)));

        let combine = async |round| {
            for (leader, range) in pieces(round) {
                let (send, recv) = (send.part(range.clone()), recv.part(range));
                self.on_node(Call::Reduce { send, recv, op: op.clone(), root: root(leader) }).await?;
            }
            Ok(())
        };
        let exchange = async |round| {
            let Some((_, range)) = pieces(round).find(|&(leader, _)| Some(leader) == own) else {
                return Ok(());
            };
            let call =
                Call::Allreduce { send: recv.part(range.clone()), recv: recv.part(range), op: op.clone() };
            self.across(&counterparts, &call).await
        };
        let hand_out = async |round| {
            for (leader, range) in pieces(round) {
                self.on_node(Call::Bcast { buffer: recv.part(range), root: root(leader) }).await?;
            }
            Ok(())
        };
        combine(0).await?;
        for round in 0..rounds {
            let meanwhile = async {
                if round > 0 {
                    hand_out(round - 1).await?;
                }
                combine(round + 1).await
            };
            both(exchange(round), meanwhile).await?;
        }
        hand_out(rounds - 1).await
    }

    pub async fn on_node(&self, call: Call) -> Result {
        on_node(self.nodes.here(self.all), self.shared, &call).await
    }

    /// Performs `call` among `ranks`, which are one of each node and include this one.
    pub async fn across(&self, ranks: &[u32], call: &Call) -> Result {
        message::perform(self.all.among(ranks, self.nodes.node).across_nodes(), call).await
    }

    async fn between_leaders(&self, call: Call) -> Result {
        if self.nodes.index == 0 { self.across(&self.nodes.leaders, &call).await } else { Ok(()) }
    }
}
