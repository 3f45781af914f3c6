//! Takes a call to the algorithms that suit its team.

use std::sync::{Arc, OnceLock};

use dunlin_datatype::{Buffer, Reduction};

use crate::blocks::Blocks;
use crate::buffers::{Words, copy};
use crate::call::Call;
use crate::error::{Difference, Error, Result};
use crate::kind::Kind;
use crate::network::{Boxed, until};
use crate::nodes::{Shape, on_node};
use crate::shared::{Attempt, Node, Shared, Wait};
use crate::signature::Signature;
use crate::subgroup::{Roster, Subgroup};
use crate::{check, grain, inter, message};

pub(crate) struct Router {
    pub roster: Roster,
    pub node: &'static dyn Node,
    shape: OnceLock<Shape>,
    is_oversubscribed: OnceLock<bool>,
    /// Set once the ranks of this node have agreed whether to use shared memory.
    memory: OnceLock<Memory>,
}

enum Memory {
    /// The shared memory spans the whole team, and no setting asks for a check before a call.
    Enough(Box<Shared>),
    Partial(Box<Shared>),
    None,
}

impl Router {
    pub fn new(roster: Roster, node: &'static dyn Node) -> Self {
        Self {
            roster,
            node,
            shape: OnceLock::new(),
            is_oversubscribed: OnceLock::new(),
            memory: OnceLock::new(),
        }
    }

    /// What an [`attempt`](Self::attempt) at `call` needs, unless that is hopeless.
    #[inline(always)]
    pub fn prepare<'a>(&self, call: &'a Call) -> Option<Attempt<'a>> {
        if self.roster.remote.is_none() && call.is_plain(self.roster.rank) {
            Some(Attempt::of(call))
        } else {
            None
        }
    }

    /// Whether `call` has nothing to do, on a team that has settled on messages alone.
    pub fn skips(&self, call: &Call) -> bool {
        matches!(self.memory.get(), Some(Memory::None))
            && call.is_empty()
            && self.prepare(call).is_some()
            && !self.roster.network.settings().check
            && self.roster.health.interruption().is_none()
    }

    /// The first step of every call: see [`Shared::attempt`].
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn attempt<const SHORT: bool>(
        &self,
        turn: Option<u64>,
        attempt: Option<Attempt<'_>>,
        wait: impl Wait,
    ) -> Option<Result> {
        let (turn, attempt) = (turn?, attempt?);
        let shared = self.enough(turn).filter(|_| self.roster.health.interruption().is_none())?;
        let result = shared.attempt::<SHORT>(attempt, wait)?;
        shared.pass_turn(turn);
        Some(result)
    }

    /// Performs any call, or the rest of one that has been attempted.
    pub async fn perform(&self, tag: i32, turn: Option<u64>, call: &Call) -> Result {
        let roster = &self.roster;
        // Two groups name the root differently, and may pass different lengths.
        let signature =
            if roster.remote.is_some() { Signature::new(call.kind(), 0) } else { call.signature() };
        let mut group = Subgroup::new(roster, tag, signature);
        if let Call::Neighbors { sends, recvs } = call
            && !group.settings().check
        {
            return message::linear::neighbors(group, sends, recvs).await;
        }
        if let Some(turn) = turn
            && let Some(shared) = self.enough(turn)
            && let Some(grain) = known_grain(call).filter(|_| call.is_plain(roster.rank))
            && let Some(algorithm) = shared.choose(call, grain)
        {
            group.grain = grain;
            let result = shared.perform(group, call, algorithm).await;
            shared.pass_turn(turn);
            return result;
        }
        Box::pin(self.in_turn(group, turn, call)).await
    }

    /// Whether the ranks have agreed to use shared memory, once they have come to a decision.
    #[cfg(test)]
    pub fn has_memory(&self) -> Option<bool> {
        self.memory.get().map(|memory| !matches!(memory, Memory::None))
    }

    #[inline(always)]
    fn enough(&self, turn: u64) -> Option<&Shared> {
        match self.memory.get()? {
            Memory::Enough(shared) if shared.is_turn(turn) => Some(shared),
            _ => None,
        }
    }

    fn shape(&self) -> &Shape {
        self.shape.get_or_init(|| Shape::of(&self.roster))
    }

    /// All members come to the same answer.
    fn is_oversubscribed(&self) -> bool {
        *self.is_oversubscribed.get_or_init(|| {
            let hosts = self.roster.network.hosts();
            hosts.count() == 1
                && self.roster.members.are_below(hosts.ranks())
                && self.node.is_oversubscribed()
        })
    }

    async fn in_turn(&self, group: Subgroup<'_>, turn: Option<u64>, call: &Call) -> Result {
        let first = group.settings().shared_after as u64;
        let Some(turn) = turn.filter(|&turn| turn >= first && self.roster.remote.is_none()) else {
            return self.checked(group, None, call).await;
        };
        if turn == first {
            Box::pin(self.agree(group, turn)).await?;
        }
        let (Memory::Enough(shared) | Memory::Partial(shared)) = until(|| self.memory.get()).await else {
            return self.checked(group, None, call).await;
        };
        until(|| shared.is_turn(turn).then_some(())).await;
        let result = self.checked(group, Some(shared), call).await;
        shared.pass_turn(turn);
        result
    }

    async fn agree(&self, group: Subgroup<'_>, turn: u64) -> Result {
        let (agreed, is_enough) = match self.shape() {
            Shape::OneNode => (Shared::agree(group, self.node, turn).await, !group.settings().check),
            Shape::Nodes(nodes) => (Shared::agree(nodes.here(group), self.node, turn).await, false),
            Shape::Flat => (Ok(None), false),
        };
        let (memory, result) = match agreed {
            Ok(Some(shared)) if is_enough => (Memory::Enough(shared), Ok(())),
            Ok(Some(shared)) => (Memory::Partial(shared), Ok(())),
            Ok(None) => (Memory::None, Ok(())),
            Err(error) => (Memory::None, Err(error)),
        };
        self.memory.get_or_init(|| memory);
        result
    }

    /// Checks the call and makes it [plain](Call::is_plain).
    async fn checked(&self, mut group: Subgroup<'_>, shared: Option<&Shared>, call: &Call) -> Result {
        if group.settings().check {
            Box::pin(check::compare(group, call)).await?;
        }
        if self.roster.remote.is_none()
            && let Some((sent, room)) = call.own_mismatch(group.rank)
        {
            // An all-to-all sends no message for an empty block.
            let is_missed = sent == 0 && call.kind() == Kind::Alltoall;
            if sent > room || is_missed || group.settings().check {
                return Err(Error::new([group.rank; 2], Difference::Length([room, sent])));
            }
            let call = with_spare_room(call, group);
            group.signature = call.signature();
            return self.by_shape(group, shared, &call).await;
        }
        if self.roster.remote.is_none() && call.is_empty() {
            return Ok(());
        }
        let Some((send, recv, op)) = call.operands() else { return self.by_shape(group, shared, call).await };
        group.grain = match known_grain(call) {
            Some(grain) => grain,
            None => Box::pin(self.agree_on_grain(group, shared, op)).await?,
        };
        if !call.needs_packing() {
            return self.by_shape(group, shared, call).await;
        }
        let (input, output) = (group.scratch(send.len()), group.scratch(recv.len()));
        copy(&input, send);
        self.by_shape(group, shared, &call.with_operands(&input, &output)).await?;
        if group.rank > 0 || !matches!(call, Call::Scan { inclusive: false, .. }) {
            copy(recv, &output);
        }
        Ok(())
    }

    /// Between two groups, each has a grain of its own: whole vectors cross.
    async fn agree_on_grain(
        &self,
        group: Subgroup<'_>,
        shared: Option<&Shared>,
        op: &Reduction,
    ) -> Result<usize> {
        let mut common = op.unit() as u64;
        // SAFETY: the word outlasts the allreduce, and is not touched meanwhile.
        let word = unsafe { Buffer::bytes((&raw mut common).cast(), size_of::<u64>()) };
        let function = Arc::new(Words(grain::least_common_multiple));
        let op = Reduction::User { function, unit: word.len(), commutes: true };
        let call = Call::Allreduce { send: word.clone(), recv: word, op };
        self.within(group, shared, &call).await?;
        Ok(grain::of(common as usize))
    }

    fn by_shape<'a>(&'a self, group: Subgroup<'a>, shared: Option<&'a Shared>, call: &'a Call) -> Boxed<'a> {
        match self.roster.remote {
            Some(_) => Box::pin(inter::perform(group, call)),
            None => self.within(group, shared, call),
        }
    }

    /// Performs `call` within the local group.
    fn within<'a>(
        &'a self,
        mut group: Subgroup<'a>,
        shared: Option<&'a Shared>,
        call: &'a Call,
    ) -> Boxed<'a> {
        group.is_oversubscribed = self.is_oversubscribed();
        match self.shape() {
            Shape::OneNode => on_node(group, shared, call),
            Shape::Nodes(nodes) if nodes.serve(group, call) => Box::pin(nodes.perform(group, shared, call)),
            Shape::Nodes(_) | Shape::Flat => message::perform(group.across_nodes(), call),
        }
    }
}

fn known_grain(call: &Call) -> Option<usize> {
    call.operands().map_or(Some(grain::LINE), |(send, _, op)| grain::known(op, send.len()))
}

/// What to perform for a rank that sends less than it has room for from each rank, itself included.
fn with_spare_room(call: &Call, group: Subgroup<'_>) -> Call {
    let uneven = |blocks: &Blocks| Blocks::Uneven((0..group.size).map(|rank| blocks.get(rank)).collect());
    match call {
        // As in Open MPI and MPICH, whole blocks travel.
        Call::Allgather { send: Some(send), recv } => {
            copy(&recv.get(group.rank), send);
            Call::Allgather { send: None, recv: recv.clone() }
        }
        Call::Alltoall { send: Some(send), recv } => {
            Call::Alltoall { send: Some(uneven(send)), recv: uneven(recv) }
        }
        _ => call.clone(),
    }
}
