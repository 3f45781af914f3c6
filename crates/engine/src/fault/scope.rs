//! What one process knows of the failures in one communicator.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::agreement::Agreement;
use crate::{ANY_SOURCE, Context, Members, Outcome, Pattern, Peer, Subcontext};

/// The members of a communicator.
pub struct Roll {
    /// Both groups of an intercommunicator, in the same order for all.
    pub everyone: Members,
    /// This process's place among them.
    pub rank: usize,
    /// The places of those that the source of a receive counts: the remote group, if there is one.
    pub sources: Range<usize>,
}

impl Roll {
    /// May be added to a source, to keep two kinds of message apart.
    pub const SOURCE_FLAG: i32 = 1 << 30;
}

/// Why the collectives of a communicator have ended for good.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interruption {
    Failed(Peer),
    Revoked,
}

/// Shows a communicator's [`Interruption`] to threads that do not hold the engine. It is set before any request ends for it.
#[derive(Debug, Default)]
pub struct Health(AtomicU64);

pub(super) struct Scope {
    pub roll: Roll,
    health: Arc<Health>,
    /// Whether a failure closes all subcontexts, and not only those of collectives.
    pub is_fragile: bool,
    /// The places of the failed members, in the order of the news, and how many of them the program has acknowledged.
    failed: Vec<u32>,
    acknowledged: usize,
    pub agreement: Agreement,
}

impl Health {
    const REVOKED: u64 = u64::MAX;

    #[inline(always)]
    pub fn interruption(&self) -> Option<Interruption> {
        match self.0.load(Relaxed) {
            0 => None,
            Self::REVOKED => Some(Interruption::Revoked),
            peer => Some(Interruption::Failed(Peer((peer - 1) as u32))),
        }
    }
}

impl Scope {
    pub fn new(roll: Roll, health: Arc<Health>) -> Self {
        let agreement = Agreement::new(roll.rank as u32, roll.everyone.len() as u32);
        Self { roll, health, is_fragile: false, failed: Vec::new(), acknowledged: 0, agreement }
    }

    pub fn is_troubled(&self) -> bool {
        self.health.interruption().is_some()
    }

    pub fn is_revoked(&self) -> bool {
        self.health.interruption() == Some(Interruption::Revoked)
    }

    /// Marks the communicator as revoked, and tells whether it was not yet.
    pub fn revoke(&mut self) -> bool {
        self.health.0.swap(Health::REVOKED, Relaxed) != Health::REVOKED
    }

    /// Notes that a process has ended, and tells whether it is a member.
    pub fn note_gone(&mut self, peer: Peer, has_failed: bool) -> bool {
        let Some(place) = self.roll.everyone.rank_of(peer) else { return false };
        if has_failed {
            self.failed.push(place as u32);
            let _ = self.health.0.compare_exchange(0, u64::from(peer.0) + 1, Relaxed, Relaxed);
        }
        self.agreement.exclude(place as u32, has_failed);
        true
    }

    pub fn failed_peers(&self) -> impl Iterator<Item = Peer> {
        self.failed.iter().map(|&place| self.peer(place))
    }

    pub fn acknowledge(&mut self, count: usize) -> usize {
        self.acknowledged = count.clamp(self.acknowledged, self.failed.len());
        self.acknowledged
    }

    pub fn acknowledged(&self) -> &[u32] {
        &self.failed[..self.acknowledged]
    }

    pub fn peer(&self, place: u32) -> Peer {
        self.roll.everyone.peer(place as usize)
    }

    /// Why the subcontext `context` is closed, if it is.
    pub fn closure(&self, context: Context) -> Option<Interruption> {
        let is_collective =
            context == context.sub(Subcontext::Collective) || context == context.sub(Subcontext::BothGroups);
        self.health
            .interruption()
            .filter(|cause| *cause == Interruption::Revoked || is_collective || self.is_fragile)
    }

    pub fn obstacle(&self, Pattern { context, source, .. }: Pattern) -> Option<Outcome> {
        let sources = &self.roll.sources;
        match self.closure(context) {
            Some(Interruption::Revoked) => Some(Outcome::Revoked),
            Some(Interruption::Failed(peer)) => Some(Outcome::Failed(peer)),
            None if source == ANY_SOURCE => {
                let mut unacknowledged = self.failed[self.acknowledged..].iter();
                let found = unacknowledged.find(|&&place| sources.contains(&(place as usize)));
                found.map(|&place| Outcome::FailurePending(self.peer(place)))
            }
            None => {
                let place = (sources.start as u32).wrapping_add((source % Roll::SOURCE_FLAG) as u32);
                self.failed.contains(&place).then(|| Outcome::Failed(self.peer(place)))
            }
        }
    }

    pub fn others(&self) -> impl Iterator<Item = Peer> {
        self.roll
            .everyone
            .iter()
            .enumerate()
            .filter(|(place, _)| *place != self.roll.rank)
            .map(|(_, peer)| peer)
    }

    /// Whom a revocation is passed on to: the members at each power of two around the ring, which is quick, and the
    /// [successor](Self::successor), which no number of failures can cut off.
    pub fn relays(&self) -> Vec<Peer> {
        let (rank, size) = (self.roll.rank, self.roll.everyone.len());
        let distances = (1..usize::BITS).map(|power| 1 << power).take_while(|&distance| distance < size);
        distances
            .map(|distance| self.peer(((rank + distance) % size) as u32))
            .chain(self.successor())
            .collect()
    }

    /// The next member around the ring that is not known to be gone.
    pub fn successor(&self) -> Option<Peer> {
        let mut places = (self.roll.rank + 1..self.roll.everyone.len()).chain(0..self.roll.rank);
        places.find(|&place| self.agreement.includes(place as u32)).map(|place| self.peer(place as u32))
    }
}
