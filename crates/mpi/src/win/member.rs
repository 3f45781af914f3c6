//! Another rank of a window, as an origin sees it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Release};

use dunlin_engine::RequestId;
use dunlin_rma::{Deferred, LockMode};
use parking_lot::Mutex;

use super::Win;

/// The tag of its target is its displacement unit.
pub(super) type Member = dunlin_rma::Member<MemberState>;

/// How the access epoch stands towards one rank.
#[derive(Default)]
pub(super) struct MemberState {
    grant: AtomicU8,
    /// Held while an epoch opens the member on its first use.
    pub opening: Mutex<Opening>,
}

/// What waits for a target's `MPI_Win_post`.
#[derive(Default)]
pub(super) struct Opening {
    pub post: Option<RequestId>,
    pub deferred: Vec<Deferred>,
}

/// What lets this process access a member.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Grant {
    /// No epoch is open on the member.
    Closed,
    /// An epoch that took no lock.
    Open,
    Shared,
    Exclusive,
}

impl MemberState {
    /// Acquires what the thread that opened the member did before.
    #[inline(always)]
    pub fn is_open(&self) -> bool {
        self.grant.load(Acquire) != Grant::Closed as u8
    }

    pub fn grant(&self) -> Grant {
        [Grant::Closed, Grant::Open, Grant::Shared, Grant::Exclusive][usize::from(self.grant.load(Acquire))]
    }

    pub fn set_grant(&self, grant: Grant) {
        self.grant.store(grant as u8, Release);
    }
}

impl Grant {
    pub fn lock(self) -> Option<LockMode> {
        match self {
            Self::Closed | Self::Open => None,
            Self::Shared => Some(LockMode::Shared),
            Self::Exclusive => Some(LockMode::Exclusive),
        }
    }
}

impl Win {
    /// The member at `rank`, if the access epoch has opened it.
    #[inline(always)]
    pub(super) fn opened(&self, rank: i32) -> Option<&Member> {
        self.directory.get(rank as u32 as usize).filter(|member| member.state.is_open())
    }

    #[inline]
    pub(super) fn member(&self, rank: usize) -> &Member {
        self.directory.member(rank)
    }
}
