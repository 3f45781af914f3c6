//! The time between two of the calls at which all ranks of a window meet: fences, and the one that frees it.

use std::collections::BTreeMap;

use dunlin_mpi::win::Win;
use parking_lot::Mutex;

use super::exposure::{Exposure, Snapshot};
use super::footprint::Footprint;
use super::{Assertions, Opening, Window};
use crate::channel::{Channel, Purpose};
use crate::{Origin, report};

#[derive(Default)]
pub(super) struct Interval {
    fence: Option<Opening>,
    /// Whether that fence completed no rank's operations, and so can only have been meant to open an epoch.
    is_only_opened: bool,
    /// The first operation in the fence's epoch.
    fenced: Option<Origin>,
    /// The first operation in an epoch of another kind.
    unfenced: Option<Origin>,
    pub has_other_epochs: bool,
    pub has_exclusive_lock: bool,
}

/// What the ranks add up at a meeting. How many messages each is sent follows these.
#[derive(Clone, Copy)]
enum Count {
    Frees,
    NoPrecede,
    NoSucceed,
    Fenced,
    OtherEpochs,
    Messages,
}

impl Interval {
    pub fn add_operation(&mut self, origin: &Origin, is_in_other_epoch: bool) {
        let first = if is_in_other_epoch { &mut self.unfenced } else { &mut self.fenced };
        first.get_or_insert_with(|| origin.clone());
    }

    /// Reports operations that only a fence may complete, for a `call` that is none.
    pub fn check_closed(&self, call: &Origin) {
        if let Some(operation) = self.fenced.as_ref().filter(|_| self.fence.is_some()) {
            let sides = [operation.to_string(), format!("followed by {call}")];
            report("no fence has closed the epoch of an operation", &sides);
        }
    }

    /// What this rank can tell by itself about the fence that ends the interval.
    fn check_fence(&self, closing: &Opening) {
        let is_first = closing.assertions.contains(Assertions::NOPRECEDE);
        if is_first && let Some(operation) = &self.fenced {
            let sides = [closing.origin.to_string(), format!("it completes {operation}")];
            report("a fence completes operations in spite of MPI_MODE_NOPRECEDE", &sides);
        }
        // Section 12.5.1: a fence starts an epoch if operations and another fence follow.
        if let (Some(opening), Some(operation)) = (&self.fence, &self.unfenced)
            && self.is_only_opened
            && !is_first
            && !opening.assertions.contains(Assertions::NOSUCCEED)
        {
            let sides = [
                format!("opened by {}", opening.origin),
                operation.to_string(),
                format!("closed by {}", closing.origin),
            ];
            report("an epoch of another kind lies within that of a fence", &sides);
        }
    }
}

/// Collective, once `closing` has met the other ranks. `unordered` are this rank's passive-target accesses, by target.
pub(super) fn meet(
    win: &Win,
    window: &Mutex<Window>,
    mut closing: Opening,
    mut unordered: BTreeMap<usize, Footprint>,
    is_free: bool,
) {
    let (comm, call) = (win.comm(), closing.origin.name);
    // No rank goes on to the next epoch before this one has joined the sum below.
    closing.snapshot = if is_free { None } else { Snapshot::of(win) };
    let mut state = window.lock();
    let (mut fenced, ended) = (state.finish(None, &closing.origin), std::mem::take(&mut state.interval));
    state.fences += 1;
    let channel = Channel::new(comm, Purpose::Fence, state.fences);
    drop(state);
    if is_free {
        ended.check_closed(&closing.origin)
    } else {
        ended.check_fence(&closing)
    }

    let Some(channel) = channel else { return };
    let [no_precede, no_succeed] =
        [Assertions::NOPRECEDE, Assertions::NOSUCCEED].map(|it| closing.assertions.contains(it));
    let mut counts = [is_free, no_precede, no_succeed, ended.fenced.is_some(), ended.has_other_epochs]
        .map(u64::from)
        .to_vec();
    for rank in 0..comm.size() {
        let accesses = [fenced.remove(&rank).map(|it| it.whole_epoch), unordered.remove(&rank)]
            .map(Option::unwrap_or_default);
        let has_any = accesses.iter().any(|it| !it.is_empty());
        if has_any {
            channel.post(comm.peers().peer(rank), &accesses);
        }
        counts.push(has_any.into());
    }
    if comm.team().allreduce(call, &mut counts, u64::wrapping_add).is_err() {
        return;
    }
    check_agreement(&counts, comm.size(), &closing.origin);

    let (mut exposure, mut passive) = (Exposure::default(), Exposure::default());
    for _ in 0..counts[Count::Messages as usize + comm.rank()] {
        let Some([fenced, unordered]) = channel.receive::<[Footprint; 2]>(None, call) else { return };
        exposure.add(&fenced);
        passive.add(&unordered);
    }
    if let Some(opening) = &ended.fence {
        exposure.check_assertion(opening);
        let after = closing.snapshot.as_ref().filter(|_| counts[Count::OtherEpochs as usize] == 0);
        if after.is_some_and(|after| exposure.check_stores(opening, after))
            && closing.assertions.contains(Assertions::NOSTORE)
        {
            let sides = [closing.origin.to_string(), format!("it changed after {}", opening.origin)];
            report("this rank stored into its window in spite of MPI_MODE_NOSTORE", &sides);
        }
    }
    let next = &mut window.lock().interval;
    (next.fence, next.is_only_opened) = (Some(closing), counts[Count::Fenced as usize] == 0);
}

/// Every rank reports its own line.
fn check_agreement(counts: &[u64], size: usize, origin: &Origin) {
    for (count, what) in [
        (Count::Frees, "free the window while the others are in a fence"),
        (Count::NoPrecede, "assert MPI_MODE_NOPRECEDE, which all or none must"),
        (Count::NoSucceed, "assert MPI_MODE_NOSUCCEED, which all or none must"),
    ] {
        let count = counts[count as usize];
        if (1..size as u64).contains(&count) {
            report(&format!("{count} of {size} ranks {what}"), &[origin.to_string()]);
        }
    }
}
