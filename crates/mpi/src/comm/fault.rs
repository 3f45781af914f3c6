//! User Level Failure Mitigation: the MPI Forum's draft chapter on process fault tolerance.

use std::sync::Arc;

use dunlin_engine::{Decision, Interruption, Outcome, Peer};
use dunlin_params::settings::engine::Matching;
use dunlin_runtime::{self as runtime, failure};

use crate::{Comm, Error, Group, Request, Result};

impl Comm {
    /// Ends every operation on the communicator that needs another process, now and from now on, at all members. Only
    /// [`agree`](Self::agree) and [`shrink`](Self::shrink) still work.
    pub fn revoke(&self) -> Result<()> {
        ensure!(
            dunlin_params::get().engine.matching != Matching::Fabric,
            UnsupportedOperation,
            "no communicator can be revoked with DUNLIN_MATCHING=fabric"
        );
        failure::revoke(self.context);
        Ok(())
    }

    pub fn is_revoked(&self) -> bool {
        runtime::test(|| (self.health.interruption() == Some(Interruption::Revoked)).then_some(())).is_some()
    }

    /// The members that are known here to have failed. A later call's group begins with this one.
    pub fn failed(&self) -> Group {
        runtime::test(|| None::<()>);
        self.first_failed(usize::MAX)
    }

    /// Acknowledges the first `count` of the [failed](Self::failed), so that wildcard receives go on without them.
    /// Returns how many are acknowledged in all.
    pub fn acknowledge_failures(&self, count: usize) -> usize {
        runtime::enter().acknowledge_failures(self.context, count)
    }

    pub fn acknowledged(&self) -> Group {
        self.first_failed(self.acknowledge_failures(0))
    }

    /// The bitwise and of the survivors' flags; between two groups, of the other's. All get the same value, and all get
    /// an error if some member's failure had not been acknowledged by every one of them.
    pub fn agree(&self, flag: u32) -> (u32, Result<()>) {
        let decision = failure::agree(self.context, flag, &|| self.blocked_with_all("MPIX_Comm_agree"));
        (decision.flag, verdict(&decision))
    }

    /// Starts to [`agree`](Self::agree). The value is given to `store` before the request completes.
    pub fn start_agree(self: &Arc<Self>, flag: u32, store: impl FnOnce(u32) + Send + 'static) -> Request {
        self.start_agreement("MPIX_Comm_iagree", flag, move |_, decision| {
            store(decision.flag);
            verdict(&decision)
        })
    }

    /// A communicator of the survivors, in their order. They all get the same, whoever fails meanwhile.
    pub fn shrink(&self) -> Result<Arc<Comm>> {
        self.without(&failure::agree(self.context, 0, &|| self.blocked_with_all("MPIX_Comm_shrink")))
    }

    /// Starts to [`shrink`](Self::shrink). The result is given to `store` before the request completes.
    pub fn start_shrink(self: &Arc<Self>, store: impl FnOnce(Arc<Comm>) + Send + 'static) -> Request {
        self.start_agreement("MPIX_Comm_ishrink", 0, |comm, decision| comm.without(&decision).map(store))
    }

    /// Where the job goes on without it, ends just this process if the communicator has no other.
    pub fn abort_if_alone(&self, code: i32) {
        if failure::is_tolerated() && self.everyone().size() == 1 && runtime::job().size > 1 {
            dunlin_boot::exit_at_once(code);
        }
    }

    /// A communicator of this process alone, to stand behind the handle of one that is not made yet.
    pub fn placeholder(&self) -> Arc<Comm> {
        let group = self.group.derive(dunlin_coll::Members::range(crate::me(), 1));
        Comm::intra(crate::contexts::fresh(), group, 0, self.identity.errhandler())
    }

    /// Fails if the communicator is revoked, or has a member that is known to have failed.
    #[inline]
    pub fn check_health(&self) -> Result<()> {
        self.health.interruption().map_or(Ok(()), |cause| Err(cause.into()))
    }

    #[inline]
    pub(crate) fn check_not_revoked(&self) -> Result<()> {
        let revocation = self.health.interruption().filter(|cause| *cause == Interruption::Revoked);
        revocation.map_or(Ok(()), |cause| Err(cause.into()))
    }

    /// Fails if the communicator is revoked, or `peer` is known to have failed.
    #[inline]
    pub(crate) fn check_peer(&self, peer: Peer) -> Result<()> {
        match self.health.interruption() {
            Some(Interruption::Revoked) => Err(Interruption::Revoked.into()),
            Some(_) if runtime::enter().has_failed(peer) => Err(Interruption::Failed(peer).into()),
            _ => Ok(()),
        }
    }

    fn first_failed(&self, count: usize) -> Group {
        let peers = runtime::enter().failed_in(self.context);
        self.group.derive(peers.into_iter().take(count).collect())
    }

    fn start_agreement(
        self: &Arc<Self>,
        call: &'static str,
        flag: u32,
        conclude: impl FnOnce(&Comm, Decision) -> Result<()> + Send + 'static,
    ) -> Request {
        let (comm, number) = (self.clone(), runtime::enter().start_agreement(self.context, flag));
        self.spawn(call, async move {
            let mut decision = None;
            runtime::until(|| {
                decision = failure::take_decision(comm.context, number);
                decision.is_some()
            })
            .await;
            conclude(&comm, decision.expect("it has been waited for"))
        })
    }

    /// What is left after an agreement.
    fn without(&self, Decision { failed, context, .. }: &Decision) -> Result<Arc<Comm>> {
        let survivors = |group: &Group, first: usize| {
            let ranks = (0..group.size()).filter(|rank| failed.binary_search(&(first + rank)).is_err());
            group.derive(group.members().select(ranks))
        };
        let (local, remote) = if self.comes_first() { (0, self.size()) } else { (self.peers.len(), 0) };
        let (group, remote) =
            (survivors(&self.group, local), self.remote_group().map(|it| survivors(it, remote)));
        let rank =
            group.rank().ok_or_else(|| error!(ProcFailed, "the others have lost the way to this process"))?;
        ensure!(
            remote.as_ref().is_none_or(|it| it.size() > 0),
            ProcFailed,
            "the whole remote group has failed"
        );
        Ok(self.child(*context, group, rank, remote))
    }

    #[cold]
    fn blocked_with_all(&self, call: &'static str) -> runtime::Blocked {
        let engine = runtime::enter();
        let living: Vec<_> =
            self.everyone().members().iter().filter(|&peer| !engine.has_failed(peer)).collect();
        drop(engine);
        self.blocked(call).among(living.into_iter().map(|peer| peer.0))
    }
}

fn verdict(decision: &Decision) -> Result<()> {
    decision.unacknowledged.map_or(Ok(()), |peer| Err(Interruption::Failed(peer).into()))
}

impl From<Interruption> for Error {
    #[cold]
    fn from(cause: Interruption) -> Self {
        Self::of_outcome(match cause {
            Interruption::Failed(peer) => Outcome::Failed(peer),
            Interruption::Revoked => Outcome::Revoked,
        })
    }
}

impl Error {
    /// The error of a transfer that a failure or a revocation has stopped.
    #[cold]
    pub(crate) fn of_outcome(outcome: Outcome) -> Self {
        let name = |peer: Peer| match crate::in_job(peer) {
            true => format!("rank {} of the job", peer.0),
            false => "a process of another job".into(),
        };
        match outcome {
            Outcome::Failed(peer) => error!(ProcFailed, "{} has failed", name(peer)),
            Outcome::FailurePending(peer) => {
                error!(
                    ProcFailedPending,
                    "{} has failed, and may be the sender: acknowledge that",
                    name(peer)
                )
            }
            _ => error!(Revoked, "the communicator has been revoked"),
        }
    }

    /// As [`of_outcome`](Self::of_outcome), for a call that leaves no request behind to be pending.
    #[cold]
    pub(crate) fn of_obstacle(outcome: Outcome) -> Self {
        Self::of_outcome(if let Outcome::FailurePending(peer) = outcome {
            Outcome::Failed(peer)
        } else {
            outcome
        })
    }
}
