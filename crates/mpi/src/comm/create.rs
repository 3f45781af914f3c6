//! Making communicators from communicators and groups (MPI 5.0, section 7.4.2).
//!
//! A call that is collective over a parent derives the new context from the parent's without a message, so
//! duplicating is local and a split is one allgather. See [`Comm::child_context`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytemuck::{Pod, Zeroable};
use dunlin_engine::{Context, Peer};
use smallvec::SmallVec;

use super::Link;
use crate::{Comm, Errhandler, Group, Info, Result, TAG_UB, contexts};

/// The arguments of one process to a split, which all gather.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct SplitEntry {
    color: u64,
    key: i32,
    takes_part: u32,
}

impl Comm {
    /// The same groups and topology in a new context, without attributes. It sends nothing.
    pub fn dup(&self) -> Arc<Comm> {
        let context = self.child_context(0);
        let dup = self.child(context, self.group.clone(), self.rank(), self.remote_group().cloned());
        if let Some(topology) = self.topology.get() {
            dup.topology.get_or_init(|| topology.clone());
        }
        dup
    }

    /// `MPI_Comm_dup_with_info`: a duplicate that also has what the attributes' copy callbacks give it.
    pub fn dup_with_attrs(&self, info: &Info) -> Result<Arc<Comm>> {
        self.check_health()?;
        let dup = self.dup();
        dup.set_info(info);
        self.identity.copy_attrs_to(&dup.identity)?;
        Ok(dup)
    }

    /// A process without a colour gets no communicator.
    pub fn split(&self, color: Option<i32>, key: i32) -> Result<Option<Arc<Comm>>> {
        let color = color.map(|color| u64::try_from(color).map_err(|_| error!(Arg, "color is {color}")));
        self.split_by("MPI_Comm_split", color.transpose()?, key)
    }

    /// Collective over the parent; each process passes its own group, or one that it is not in.
    pub fn create(&self, group: &Group) -> Result<Option<Arc<Comm>>> {
        self.check_subgroup(group)?;
        self.check_health()?;
        let rank = group.rank();
        if self.is_inter() {
            return self.split_by("MPI_Comm_create", rank.map(|_| 0), rank.unwrap_or(0) as i32);
        }
        let leader = group.members().iter().next().and_then(|peer| self.peers.rank_of(peer));
        let context = self.child_context(leader.unwrap_or(0) as u64);
        Ok(rank.map(|rank| self.child(context, self.group.derive(group.members().clone()), rank, None)))
    }

    /// Collective over `group` alone.
    pub fn create_group(&self, group: &Group, tag: i32) -> Result<Option<Arc<Comm>>> {
        self.require_intra()?;
        self.check_subgroup(group)?;
        crate::p2p::check_tag(tag)?;
        let Some(rank) = group.rank() else { return Ok(None) };
        let context = bcast_context(group, rank, |peer| {
            self.link("MPI_Comm_create_group", self.peers.rank_of(peer).expect("it is a subgroup"), tag)
        })?;
        Ok(Some(self.child(context, self.group.derive(group.members().clone()), rank, None)))
    }

    /// Collective over `group`, whose members need no communicator in common.
    pub fn from_group(
        group: &Group,
        tag: &str,
        info: &Info,
        handler: Errhandler,
    ) -> Result<Option<Arc<Comm>>> {
        let Some(rank) = group.rank() else { return Ok(None) };
        let context =
            bcast_context(group, rank, |peer| Link::by_tag("MPI_Comm_create_from_group", peer, tag))?;
        let comm = Comm::intra(context, group.clone(), rank, handler);
        comm.set_info(info);
        Ok(Some(comm))
    }

    /// Joins the two groups of an intercommunicator. The group that says `high` comes last.
    pub fn merge(&self, high: bool) -> Result<Arc<Comm>> {
        self.require_inter()?;
        let everyone = self.everyone();
        let mut highs = vec![0; everyone.size()];
        everyone.allgather("MPI_Intercomm_merge", &[high.into()], &mut highs)?;
        let size = everyone.size();
        let head = if self.comes_first() { self.size() } else { self.peers.len() };
        let shift = if highs[0] > highs[head] { head } else { 0 };
        let group = self.group.derive(everyone.members().select((shift..size).chain(0..shift)));
        let rank = (everyone.rank() + size - shift) % size;
        Ok(self.child(self.child_context(0), group, rank, None))
    }

    /// A link to the peer at `rank`, in the communicator's private context.
    pub(super) fn link(&self, call: &'static str, rank: usize, tag: i32) -> Link {
        let (peer, context) = (self.peers.peer(rank), self.private_context());
        Link { call, peer, context, tag, sources: [self.rank as i32, rank as i32] }
    }

    pub(super) fn split_by(
        &self,
        call: &'static str,
        color: Option<u64>,
        key: i32,
    ) -> Result<Option<Arc<Comm>>> {
        let everyone = self.everyone();
        let mine = SplitEntry { color: color.unwrap_or(0), key, takes_part: color.is_some().into() };
        let mut entries = SmallVec::<[SplitEntry; 16]>::from_elem(mine, everyone.size());
        everyone.allgather(call, bytemuck::bytes_of(&mine), bytemuck::cast_slice_mut(&mut entries))?;
        let context = self.child_context(mine.color);
        if color.is_none() {
            return Ok(None);
        }
        let select = |group: &Group, entries: &[SplitEntry]| {
            let alike = entries
                .iter()
                .enumerate()
                .filter(|(_, entry)| entry.takes_part != 0 && entry.color == mine.color);
            let mut order: SmallVec<[_; 16]> = alike.map(|(rank, entry)| (entry.key, rank)).collect();
            order.sort_unstable();
            let place = order.partition_point(|&other| other < (key, self.rank()));
            (group.derive(group.members().select(order.iter().map(|&(_, rank)| rank))), place)
        };
        let (local, remote) = if self.comes_first() {
            entries.split_at(self.size())
        } else {
            let (remote, local) = entries.split_at(self.peers.len());
            (local, remote)
        };
        let (group, rank) = select(&self.group, local);
        let remote = self.remote_group().map(|group| select(group, remote).0);
        if remote.as_ref().is_some_and(|remote| remote.size() == 0) {
            return Ok(None);
        }
        Ok(Some(self.child(context, group, rank, remote)))
    }

    /// The context of the next child. Children of one call differ in `color`.
    fn child_context(&self, color: u64) -> Context {
        self.context.derive([self.children.fetch_add(1, Relaxed), color])
    }

    pub(super) fn child(
        &self,
        context: Context,
        group: Group,
        rank: usize,
        remote: Option<Group>,
    ) -> Arc<Comm> {
        match remote {
            Some(remote) => {
                Comm::inter(context, [group, remote], self.comes_first(), self.identity.errhandler())
            }
            None => Comm::intra(context, group, rank, self.identity.errhandler()),
        }
    }

    /// Whether the local group is at the start of [`everyone`](Self::everyone).
    pub(super) fn comes_first(&self) -> bool {
        self.remote.as_ref().is_none_or(|remote| remote.first)
    }

    fn check_subgroup(&self, group: &Group) -> Result<()> {
        ensure!(group.is_subset_of(&self.group), Group, "the group has processes that are not in {self}");
        Ok(())
    }
}

impl Link {
    /// A link to `peer` for calls that have no communicator, and that only their string tag tells apart.
    /// Ranks of one job send under
    /// their rank in it; a process of another job has no number that both ends know.
    pub(super) fn by_tag(call: &'static str, peer: Peer, tag: &str) -> Self {
        let sources = if crate::in_job(peer) { [crate::me().0 as i32, peer.0 as i32] } else { [TAG_UB; 2] };
        Link { call, peer, context: contexts::of_tag(tag), tag: 0, sources }
    }
}

/// Passes a new context from the group's first process down a binomial tree.
fn bcast_context(group: &Group, rank: usize, link: impl Fn(Peer) -> Link) -> Result<Context> {
    let (members, link) = (group.members(), |rank| link(group.members().peer(rank)));
    // A call that a failure broke off may have left its message behind. That was for another group.
    let is_marked = dunlin_runtime::failure::is_tolerated() && members.iter().all(crate::in_job);
    let mark = Context(members.len() as u64)
        .derive(members.iter().take_while(|_| is_marked).map(|peer| peer.0.into()))
        .0;
    let mut message = if rank == 0 { [contexts::fresh().0, mark] } else { [0, !mark] };
    while message[1] != mark {
        message = bytemuck::pod_read_unaligned(&link(rank & (rank - 1)).recv(members)?);
    }
    let steps = (0..rank.trailing_zeros().min(31)).rev();
    for child in steps.map(|step| rank + (1 << step)).filter(|&child| child < group.size()) {
        link(child).send(bytemuck::bytes_of(&message));
    }
    Ok(Context(message[0]))
}
