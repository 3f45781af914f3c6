//! The segments of a team, one for each rank.
//!
//! A small team gathers all descriptors at once. In a large one, a rank asks for each when it first needs it, so that
//! its memory follows the ranks that it accesses.

use std::sync::OnceLock;

use bytemuck::Zeroable;
use dunlin_coll::{Members, Team};
use dunlin_datatype::Buffer;
use dunlin_engine::Peer;
use dunlin_params::settings::engine::Matching;
use dunlin_runtime::Blocked;

use crate::segment::{Descriptor, SegmentId, WANTS_NIC_ATOMICS};
use crate::wire::{Header, Kind};
use crate::{Context, Delivery, Segment, Target, can_map, state};

/// The members of so many neighbouring ranks share a table.
const CHUNK: usize = 256;

/// Every rank's segment, with the caller's `S` for each.
pub struct Directory<S = ()> {
    /// The first chunk, which most teams fit into, and then the others.
    first: Chunk<S>,
    rest: Box<[OnceLock<Chunk<S>>]>,
    peers: Members,
    rank: usize,
    key: u64,
    /// Empty in a large team.
    descriptors: Vec<Descriptor>,
    maps_all: bool,
    /// Whether all ranks have come to the end of the exchange in the same way.
    is_exchanged: bool,
    /// Whether every rank can issue an adapter's atomics.
    has_nic_atomics: bool,
    /// Last, so that it outlives the member that points into it.
    segment: Segment,
}

type Chunk<S> = Box<[OnceLock<Box<Member<S>>>]>;

/// A rank that has been accessed.
pub struct Member<S> {
    pub target: Target,
    pub state: S,
}

#[derive(Debug, thiserror::Error)]
pub enum ExchangeError {
    #[error("rank {0} could not expose its memory")]
    NoSegment(usize),
    #[error(transparent)]
    Collective(#[from] dunlin_coll::Error),
}

impl<S: Default> Directory<S> {
    /// Collective. If some rank has no segment, all fail. `key` is the context of the segments'
    /// communicator, or else the same on all ranks and no other directory's.
    pub fn exchange(
        team: &Team,
        call: &'static str,
        key: dunlin_engine::Context,
        mut segment: Option<Segment>,
    ) -> Result<Self, ExchangeError> {
        let (size, rank) = (team.size(), team.rank());
        let job = dunlin_runtime::job();
        let mut neighbours = job.nodes.ranks_of(job.node()).map(Peer);
        if let (Some(segment), Some(neighbour)) = (&mut segment, neighbours.find(|&peer| peer.0 != job.rank))
            && can_map(neighbour)
            && dunlin_params::get().engine.matching != Matching::Fabric
        {
            segment.allow_kernel_copy(neighbour);
        }
        let own = segment.as_ref().map_or(Descriptor::zeroed(), |segment| segment.descriptor);
        let mut directory = segment.map(|segment| Self {
            first: new_chunk(size.min(CHUNK)),
            rest: (1..size.div_ceil(CHUNK)).map(|_| OnceLock::new()).collect(),
            peers: team.members().clone(),
            rank,
            key: key.0,
            descriptors: Vec::new(),
            maps_all: false,
            is_exchanged: false,
            has_nic_atomics: false,
            segment,
        });
        let (failed, has_nic_atomics) = if size <= dunlin_params::get().rma.allgather_ranks {
            let mut all = vec![own; size];
            team.allgather(call, bytemuck::bytes_of(&own), bytemuck::cast_slice_mut(&mut all))?;
            let failed = all.iter().position(|descriptor| descriptor.control.extent.len == 0);
            let has_nic_atomics = all.iter().all(|descriptor| descriptor.nic_atomics > 0);
            directory.iter_mut().for_each(|directory| directory.descriptors = std::mem::take(&mut all));
            (failed, has_nic_atomics)
        } else {
            if directory.is_some() {
                state::with(|state, _| state.segments.published.insert(key.0, own));
            }
            let mut least = [if directory.is_some() { size } else { rank } as u64, own.nic_atomics.into()];
            team.allreduce(call, &mut least, u64::min)?;
            (Some(least[0] as usize).filter(|&failed| failed < size), least[1] > 0)
        };
        directory.iter_mut().for_each(|directory| {
            (directory.is_exchanged, directory.has_nic_atomics) = (true, has_nic_atomics)
        });
        directory.filter(|_| failed.is_none()).ok_or(ExchangeError::NoSegment(failed.unwrap_or(rank)))
    }

    /// Maps the segments of the node's ranks whatever the settings say.
    #[must_use]
    pub fn mapping_all(mut self) -> Self {
        self.maps_all = true;
        self
    }

    /// This rank's own.
    pub fn segment(&self) -> &Segment {
        &self.segment
    }

    /// The member at `rank`, if that has been accessed.
    #[inline(always)]
    pub fn get(&self, rank: usize) -> Option<&Member<S>> {
        let slot = match self.first.get(rank) {
            Some(slot) => slot,
            None => {
                std::hint::cold_path();
                self.rest.get((rank / CHUNK).wrapping_sub(1))?.get()?.get(rank % CHUNK)?
            }
        };
        slot.get().map(Box::as_ref)
    }

    /// The member at `rank`, which is in the team. The first time, this may wait for that rank's answer.
    #[inline]
    pub fn member(&self, rank: usize) -> &Member<S> {
        self.get(rank).unwrap_or_else(|| self.add_member(rank))
    }

    #[cold]
    fn add_member(&self, rank: usize) -> &Member<S> {
        let peer = self.peers.peer(rank);
        let descriptor = match self.descriptors.get(rank) {
            Some(&descriptor) => descriptor,
            None if rank == self.rank => self.segment.descriptor,
            None => look_up(peer, self.key),
        };
        let mut target = match rank == self.rank {
            true => Target::own(peer, &self.segment),
            false => Target::other(peer, &descriptor, &self.segment, self.maps_all || can_map(peer)),
        };
        if self.has_nic_atomics && descriptor.nic_atomics == WANTS_NIC_ATOMICS {
            target.use_nic_atomics(descriptor.fabric_key);
        }
        let chunk = match rank / CHUNK {
            0 => &self.first,
            index => self.rest[index - 1].get_or_init(|| new_chunk(CHUNK)),
        };
        chunk[rank % CHUNK].get_or_init(|| Box::new(Member { target, state: S::default() }))
    }
}

impl<S> Drop for Directory<S> {
    fn drop(&mut self) {
        let scope = dunlin_engine::Context(self.key);
        self.segment.quarantine =
            (!self.is_exchanged || dunlin_runtime::enter().is_troubled(scope)).then_some(scope);
        if self.descriptors.is_empty() {
            state::with(|state, _| state.segments.published.remove(&self.key));
        }
    }
}

fn new_chunk<S>(len: usize) -> Chunk<S> {
    (0..len).map(|_| OnceLock::new()).collect()
}

/// Asks `peer` for its descriptor, in pieces that fit any packet. If it has withdrawn its segment or died, the
/// result names none.
fn look_up(peer: Peer, key: u64) -> Descriptor {
    const PIECE: usize = dunlin_engine::Link::MIN_FRAGMENT;
    let (context, mut descriptor) = (Context::new(Delivery::OnCompletion), Descriptor::zeroed());
    // SAFETY: the descriptor outlives the wait for the last answer.
    let room = unsafe { Buffer::bytes((&raw mut descriptor).cast(), size_of::<Descriptor>()) };
    for start in (0..room.len()).step_by(PIECE) {
        let header = Header { at: key, len: start, ..Header::bare(Kind::Describe) };
        context.request_into(peer, header, &room, start);
    }
    let why =
        || Blocked::new("a one-sided operation", format!("for the address of rank {}'s memory", peer.0));
    let is_whole = context.quiet(Some(peer), why).is_ok() && descriptor.control.extent.len > 0;
    // Every access is then left for the peer to refuse.
    let missing = Descriptor { id: SegmentId::NONE, len: isize::MAX as usize, ..Descriptor::zeroed() };
    if is_whole { descriptor } else { missing }
}
