//! The ranks that take part in one phase of a collective, and the messages between them.

use dunlin_datatype::Buffer;
use dunlin_engine::{Envelope, Pattern, RequestId, Status};
use dunlin_params::settings::coll::Coll;
use dunlin_transport::Peer;
use smallvec::SmallVec;

use crate::network::until;
use crate::note::{Claim, Note};
use crate::scratch::Scratch;
use crate::{Result, Team};

/// Some or all ranks of a team, numbered from 0, within one collective.
///
/// All messages of a collective have one tag. Between two ranks they match in order, so its phases need
/// nothing else to tell them apart.
#[derive(Clone, Copy)]
pub(crate) struct Party<'a> {
    pub team: &'a Team,
    pub note: Note,
    pub rank: usize,
    pub size: usize,
    tag: i32,
    who: Who<'a>,
    /// Shorter messages are left out at both ends, since their data has gone another way.
    shortest: usize,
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
const ACROSS: i32 = 1 << 30;

impl<'a> Party<'a> {
    pub fn new(team: &'a Team, tag: i32, note: Note) -> Self {
        Self { team, note, rank: team.rank(), size: team.size(), tag, who: Who::All, shortest: 0 }
    }

    /// The team's `ranks`, among which this process is at `index`.
    pub fn among(self, ranks: &'a [u32], index: usize) -> Self {
        Self { rank: index, size: ranks.len(), who: Who::Among(ranks), ..self }
    }

    /// The other group. This process keeps the rank that it has in its own.
    pub fn remote(self) -> Self {
        Self { size: self.team.remote().map_or(0, |remote| remote.len()), who: Who::Remote, ..self }
    }

    /// The same ranks, once blocks of up to `limit` bytes have been delivered.
    pub fn for_blocks_over(self, limit: usize) -> Self {
        Self { shortest: limit + 1, ..self }
    }

    pub fn settings(&self) -> &'static Coll {
        self.team.network().settings()
    }

    pub fn scratch(&self, len: usize) -> Scratch<'a> {
        Scratch::new(self.team, len)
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
        match (self.who, self.team.remote()) {
            (Who::Remote, Some(remote)) => remote.peer(rank),
            _ => self.team.members().peer(self.team_rank(rank)),
        }
    }

    pub fn batch(&self) -> Batch<'_> {
        Batch { party: self, recvs: SmallVec::new(), sends: SmallVec::new() }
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

    async fn completion(&self, id: RequestId) -> Status {
        until(|| self.team.network().take(id)).await
    }
}

/// Messages that are under way together. Each batch must be finished.
#[must_use]
pub(crate) struct Batch<'a> {
    party: &'a Party<'a>,
    recvs: SmallVec<[Expected; 2]>,
    sends: SmallVec<[RequestId; 4]>,
}

struct Expected {
    id: RequestId,
    team_rank: u32,
    len: usize,
}

impl Batch<'_> {
    pub fn send(&mut self, to: usize, buffer: &Buffer) -> &mut Self {
        let Party { team, tag, note, shortest, .. } = *self.party;
        if buffer.len() < shortest {
            return self;
        }
        let source = self.party.source(team.rank());
        let envelope = Envelope { context: team.context(), source, tag, signature: note.0 };
        let id = team.network().isend(self.party.peer(to), envelope, buffer);
        if id != RequestId::DONE {
            self.sends.push(id);
        }
        self
    }

    pub fn recv(&mut self, from: usize, buffer: &Buffer) -> &mut Self {
        let Party { team, tag, shortest, .. } = *self.party;
        if buffer.len() < shortest {
            return self;
        }
        let team_rank = self.party.team_rank(from);
        let pattern = Pattern { context: team.context(), source: self.party.source(team_rank), tag };
        let id = team.network().irecv(pattern, buffer);
        self.recvs.push(Expected { id, team_rank: team_rank as u32, len: buffer.len() });
        self
    }

    /// Waits for all messages, and checks that each sender is in the same collective.
    pub async fn finish(&mut self) -> Result {
        let party = self.party;
        for (index, expected) in self.recvs.iter().enumerate() {
            let status = party.completion(expected.id).await;
            if status.signature != party.note.0 || status.sent != expected.len {
                let ours = Claim { rank: party.team.rank(), note: party.note, len: expected.len };
                let theirs = Claim {
                    rank: expected.team_rank as usize,
                    note: Note(status.signature),
                    len: status.sent,
                };
                self.abandon(index + 1).await;
                return Err(ours.against(theirs));
            }
        }
        for &id in &self.sends {
            party.completion(id).await;
        }
        Ok(())
    }

    /// Gives up the sends, and the receives from `first` on: ranks that disagree may never match them.
    async fn abandon(&self, first: usize) {
        let team = self.party.team;
        for expected in &self.recvs[first..] {
            team.network().cancel(expected.id);
            self.party.completion(expected.id).await;
        }
        self.sends.iter().for_each(|&id| team.abandon_send(id));
    }
}
