//! The ranks that take part in one phase of a collective, and the messages between them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_datatype::Buffer;
use dunlin_engine::{Context, Envelope, Health, Interruption, Pattern, RequestId, Roll, Status};
use dunlin_params::settings::coll::Coll;
use dunlin_transport::Peer;
use smallvec::SmallVec;

use crate::Members;
use crate::error::{Difference, Error, Result};
use crate::grain;
use crate::network::{Network, until};
use crate::scratch::Scratch;
use crate::signature::{Claim, Signature};

/// The processes of a team, and how to reach them.
pub(crate) struct Roster {
    pub network: &'static dyn Network,
    pub context: Context,
    pub members: Members,
    /// The other group, as on an intercommunicator.
    pub remote: Option<Members>,
    pub rank: usize,
    pub has_abandoned_sends: AtomicBool,
    pub health: Watch,
}

/// Tells whether a failure or a revocation has ended a team's collectives. Only those of a communicator can be.
#[derive(Clone, Default)]
pub(crate) struct Watch(pub Option<Arc<Health>>);

impl Watch {
    #[inline(always)]
    pub fn interruption(&self) -> Option<Interruption> {
        self.0.as_ref()?.interruption()
    }
}

/// Some or all ranks of a team, numbered from 0, within one collective.
///
/// All messages of a collective have one tag. Between two ranks they match in order, so its phases need
/// nothing else to tell them apart.
#[derive(Clone, Copy)]
pub(crate) struct Subgroup<'a> {
    pub roster: &'a Roster,
    pub signature: Signature,
    pub rank: usize,
    pub size: usize,
    /// Data is cut at multiples of this [grain].
    pub grain: usize,
    /// Whether its messages may cross a network, where one takes far longer to arrive than to send.
    pub is_across_nodes: bool,
    /// Whether its ranks take turns on one host's CPUs, so that the messages of all of them together are what costs time.
    pub is_oversubscribed: bool,
    tag: i32,
    who: Who<'a>,
}

#[derive(Clone, Copy)]
enum Who<'a> {
    All,
    /// These ranks of the team.
    Among(&'a [u32]),
    /// The other group.
    Remote,
}

/// Added to the source of a message that crosses between two groups.
const ACROSS: i32 = Roll::SOURCE_FLAG;

impl<'a> Subgroup<'a> {
    #[inline]
    pub fn new(roster: &'a Roster, tag: i32, signature: Signature) -> Self {
        let (rank, size) = (roster.rank, roster.members.len());
        Self {
            roster,
            signature,
            rank,
            size,
            grain: grain::LINE,
            is_across_nodes: false,
            is_oversubscribed: false,
            tag,
            who: Who::All,
        }
    }

    /// The team's `ranks`, among which this process is at `index`.
    pub fn among(self, ranks: &'a [u32], index: usize) -> Self {
        Self { rank: index, size: ranks.len(), who: Who::Among(ranks), ..self }
    }

    pub fn across_nodes(self) -> Self {
        Self { is_across_nodes: true, ..self }
    }

    /// The other group. This process keeps the rank that it has in its own.
    pub fn remote(self) -> Self {
        Self { size: self.roster.remote.as_ref().map_or(0, Members::len), who: Who::Remote, ..self }
    }

    pub fn settings(&self) -> &'static Coll {
        self.roster.network.settings()
    }

    pub fn scratch(&self, len: usize) -> Scratch<'a> {
        Scratch::new(&self.roster.has_abandoned_sends, len)
    }

    /// The rank `distance` after this one, around the ring.
    pub fn after(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    /// The rank `distance` before this one, around the ring.
    pub fn before(&self, distance: usize) -> usize {
        (self.rank + self.size - distance) % self.size
    }

    /// The number that the user knows `rank` by.
    pub fn team_rank(&self, rank: usize) -> usize {
        match self.who {
            Who::Among(ranks) => ranks[rank] as usize,
            Who::All | Who::Remote => rank,
        }
    }

    pub fn peer(&self, rank: usize) -> Peer {
        match (self.who, &self.roster.remote) {
            (Who::Remote, Some(remote)) => remote.peer(rank),
            _ => self.roster.members.peer(self.team_rank(rank)),
        }
    }

    /// Whether this collective may receive `len` bytes into `room` bytes.
    pub fn accepts(&self, len: usize, room: usize) -> bool {
        len == room || len < room && self.signature.kind().allows_spare_room() && !self.settings().check
    }

    /// Fails unless it [accepts](Self::accepts) a block of `len` bytes from `rank`.
    pub fn check_room(&self, rank: usize, len: usize, room: usize) -> Result {
        let error = || Error::new([self.roster.rank, self.team_rank(rank)], Difference::Length([room, len]));
        self.accepts(len, room).then_some(()).ok_or_else(error)
    }

    pub fn batch(&self) -> Batch<'a> {
        Batch { group: *self, recvs: SmallVec::new(), sends: SmallVec::new(), has_upper_bounds: false }
    }

    pub async fn send(&self, to: usize, buffer: &Buffer) -> Result {
        self.batch().send(to, buffer).finish().await
    }

    pub async fn recv(&self, from: usize, buffer: &Buffer) -> Result {
        self.batch().recv(from, buffer).finish().await
    }

    pub async fn sendrecv(&self, to: usize, send: &Buffer, from: usize, recv: &Buffer) -> Result {
        self.batch().send(to, send).recv(from, recv).finish().await
    }

    fn source(&self, team_rank: usize) -> i32 {
        team_rank as i32 + if matches!(self.who, Who::Remote) { ACROSS } else { 0 }
    }

    /// Frees a request once it has ended. In a team that is interrupted it never returns, since its data may be missing:
    /// [`Team::perform`](crate::Team::perform) then drops the algorithm.
    async fn completion(&self, id: &mut RequestId) -> Status {
        let status = until(|| self.roster.network.take(*id)).await;
        *id = RequestId::DONE;
        until(|| self.roster.health.interruption().is_none().then_some(status)).await
    }
}

/// Messages that are under way together. Each batch must be finished.
#[must_use]
pub(crate) struct Batch<'a> {
    group: Subgroup<'a>,
    recvs: SmallVec<[Expected; 2]>,
    sends: SmallVec<[RequestId; 4]>,
    has_upper_bounds: bool,
}

struct Expected {
    id: RequestId,
    team_rank: u32,
    len: usize,
}

impl Batch<'_> {
    /// Lets every message be shorter than its buffer, since it tells its own length.
    pub fn with_upper_bounds(mut self) -> Self {
        self.has_upper_bounds = true;
        self
    }

    pub fn send(&mut self, to: usize, buffer: &Buffer) -> &mut Self {
        let Subgroup { roster, tag, signature, .. } = self.group;
        let source = self.group.source(roster.rank);
        let envelope = Envelope { context: roster.context, source, tag, signature: signature.0 };
        let id = roster.network.isend(self.group.peer(to), envelope, buffer);
        if id != RequestId::DONE {
            self.sends.push(id);
        }
        self
    }

    pub fn recv(&mut self, from: usize, buffer: &Buffer) -> &mut Self {
        let Subgroup { roster, tag, .. } = self.group;
        let team_rank = self.group.team_rank(from);
        let pattern = Pattern { context: roster.context, source: self.group.source(team_rank), tag };
        let id = roster.network.irecv(pattern, buffer);
        self.recvs.push(Expected { id, team_rank: team_rank as u32, len: buffer.len() });
        self
    }

    /// Waits for all messages, and checks that each sender is in the same collective.
    pub async fn finish(&mut self) -> Result {
        let group = self.group;
        for index in 0..self.recvs.len() {
            let Expected { ref mut id, team_rank, len } = self.recvs[index];
            let Status { signature, sent, .. } = group.completion(id).await;
            let fits = group.accepts(sent, len) || self.has_upper_bounds && sent < len;
            if signature != group.signature.0 || !fits {
                let ours = Claim { rank: group.roster.rank, signature: group.signature, len };
                let theirs = Claim { rank: team_rank as usize, signature: Signature(signature), len: sent };
                self.abandon(index + 1).await;
                return Err(ours.against(theirs));
            }
        }
        for id in &mut self.sends {
            group.completion(id).await;
        }
        Ok(())
    }

    /// Gives up the sends, and the receives from `first` on: ranks that disagree may never match them.
    async fn abandon(&mut self, first: usize) {
        let Roster { network, has_abandoned_sends, .. } = self.group.roster;
        for expected in &mut self.recvs[first..] {
            network.cancel(expected.id);
            self.group.completion(&mut expected.id).await;
        }
        for id in self.sends.drain(..).filter(|&id| network.take(id).is_none()) {
            network.detach(id);
            has_abandoned_sends.store(true, Relaxed);
        }
    }
}

/// Frees the requests of an algorithm that was interrupted. They have all ended.
impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let ids = self.recvs.iter().map(|expected| expected.id).chain(self.sends.iter().copied());
        ids.filter(|&id| id != RequestId::DONE).for_each(|id| self.group.roster.network.detach(id));
    }
}
