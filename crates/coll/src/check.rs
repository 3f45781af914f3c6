//! The comparison of all ranks' arguments that `coll_check` asks for.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytemuck::{Pod, Zeroable};
use dunlin_datatype::Reduction;

use crate::call::Call;
use crate::error::{Difference, Error, Result};
use crate::inter;
use crate::kind::Kind;
use crate::message;
use crate::signature::{Claim, Signature};
use crate::subgroup::Subgroup;

/// All that the ranks of one group must agree on.
#[derive(Clone, Copy, PartialEq, Pod, Zeroable)]
#[repr(C)]
struct Summary {
    signature: u64,
    len: u64,
    counts: u64,
    operator: u64,
}

/// Fails on every rank if any two disagree, before the call has moved anything.
///
/// Lengths that only a pair of ranks knows, and all between two groups, are left to the call's messages.
pub(crate) async fn compare(mut group: Subgroup<'_>, call: &Call) -> Result {
    if group.roster.remote.is_some() {
        return inter::perform(group, &Call::Barrier).await;
    }
    let ours = Summary::of(group, call);
    // The exchange must not itself fail over what it is to report.
    group.signature = Signature::new(Kind::Allgather, size_of::<Summary>());
    let all = message::share(group, ours).await?;
    let Some(rank) = all.iter().position(|theirs| *theirs != ours) else { return Ok(()) };
    let (theirs, ranks) = (all[rank], [group.rank, rank]);
    Err(if (ours.signature, ours.len) != (theirs.signature, theirs.len) {
        ours.claim(group.rank).against(theirs.claim(rank))
    } else if ours.counts != theirs.counts {
        Error::new(ranks, Difference::Counts)
    } else {
        Error::new(ranks, Difference::Operator)
    })
}

impl Summary {
    fn of(group: Subgroup<'_>, call: &Call) -> Self {
        let mut counts = DefaultHasher::new();
        for rank in 0..group.size {
            match call {
                Call::Allgather { recv, .. } => recv.len_of(rank).hash(&mut counts),
                Call::ReduceScatter { shares, .. } => shares.of(rank).hash(&mut counts),
                _ => break,
            }
        }
        let operator = match call.operands() {
            Some((.., Reduction::Kernel(kernel))) => {
                1 << 63 | (kernel.operator() as u64) << 8 | kernel.element() as u64
            }
            Some((.., op)) => (op.unit() as u64) << 1 | u64::from(op.commutes()),
            None => 0,
        };
        Self {
            signature: group.signature.0.into(),
            len: call.len() as u64,
            counts: counts.finish(),
            operator,
        }
    }

    fn claim(self, rank: usize) -> Claim {
        Claim { rank, signature: Signature(self.signature as u32), len: self.len as usize }
    }
}
