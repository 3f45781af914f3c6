//! One-sided communication: epochs, assertions, and accesses that conflict (MPI 5.0, sections 12.5 and 12.7).
//!
//! An origin finds the conflicts among its own operations at once. When an epoch ends, it tells each target which bytes it
//! has accessed, and the target compares the origins. The library itself refuses calls that fit no epoch.

mod exposure;
mod fence;
mod footprint;

use std::collections::BTreeMap;
use std::sync::Arc;

use dunlin_engine::Context;
use dunlin_mpi::Group;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::win::Win;
use dunlin_runtime::{Peer, job};
use parking_lot::Mutex;

use self::exposure::{Exposure, Snapshot};
pub use self::footprint::Effect;
use self::footprint::Footprint;
use crate::channel::{Channel, Purpose};
use crate::claim::Claim;
use crate::clock::{self, Moment};
use crate::{Origin, report, requests};

static WINDOWS: Mutex<BTreeMap<Context, Arc<Mutex<Window>>>> = Mutex::new(BTreeMap::new());

bitflags::bitflags! {
    /// The `MPI_MODE_` constants, numbered as in the standard ABI.
    #[derive(Clone, Copy)]
    pub struct Assertions: i32 {
        const NOCHECK = 1 << 10;
        const NOPRECEDE = 1 << 11;
        const NOPUT = 1 << 12;
        const NOSTORE = 1 << 13;
        const NOSUCCEED = 1 << 14;
    }
}

/// A call that opens or closes an epoch, or completes operations. A rank of `None` means all.
pub enum Synchronisation {
    Fence,
    Free,
    Start(Group),
    Complete,
    Post(Group),
    /// `MPI_Win_wait`, or an `MPI_Win_test` that has said yes.
    Wait,
    Lock {
        is_exclusive: bool,
    },
    Unlock(Option<usize>),
    Flush(Option<usize>),
    FlushLocal(Option<usize>),
}

/// The target's side of an operation.
pub struct Remote {
    pub rank: usize,
    pub disp: usize,
    /// The packed bytes that it accesses, of items of `datatype`.
    pub bytes: usize,
    pub datatype: Arc<Datatype>,
    pub effect: Effect,
}

/// What a call does to a window.
pub(crate) enum Step {
    Access(Remote),
    Synchronise(Synchronisation, Assertions),
}

/// A step that has begun.
pub(crate) struct Visit {
    win: Arc<Win>,
    window: Arc<Mutex<Window>>,
    pub step: Step,
    /// The passive-target accesses that no other rank can have waited for, taken before the call tells them anything.
    unordered: BTreeMap<usize, Footprint>,
    snapshot: Option<Snapshot>,
}

#[derive(Default)]
struct Window {
    /// The operations that are not complete, by target.
    pending: BTreeMap<usize, Pending>,
    /// How many locks and `MPI_Win_start` epochs are open.
    depth: usize,
    start: Option<(Opening, Group)>,
    post: Option<(Opening, Group)>,
    /// Each target's latest passive-target accesses, and when they were completed.
    completed: BTreeMap<usize, (Moment, Footprint)>,
    interval: fence::Interval,
    fences: u64,
}

#[derive(Default)]
struct Pending {
    /// Those that the origin has no way to know as complete.
    accesses: Footprint,
    /// In an active-target epoch, all of them.
    whole_epoch: Footprint,
    /// The origin's buffers, unless a request holds them.
    claims: Vec<Claim>,
    requests: Vec<i64>,
}

/// The call that has opened an epoch.
struct Opening {
    origin: Origin,
    assertions: Assertions,
    snapshot: Option<Snapshot>,
}

/// What `MPI_Win_complete` tells a target: the accesses, and the `MPI_Win_start` with whether it had `MPI_MODE_NOCHECK`.
type Completion = (Footprint, String, bool);

impl Visit {
    pub fn begin(win: &Arc<Win>, step: Step, origin: &Origin) -> Self {
        let window = WINDOWS.lock().entry(win.comm().context()).or_default().clone();
        let (mut unordered, mut snapshot) = (BTreeMap::new(), None);
        if let Step::Synchronise(how, assertions) = &step {
            how.check_assertions(*assertions, origin);
            match how {
                Synchronisation::Fence | Synchronisation::Free => unordered = window.lock().take_unordered(),
                Synchronisation::Post(_) => snapshot = Snapshot::of(win),
                _ => {}
            }
        }
        Self { win: win.clone(), window, step, unordered, snapshot }
    }

    /// Records an operation that has started. `claims` are its buffers, unless it has a `request`. That holds
    /// them if it has a handle of its own, and may complete a fetch at any time.
    pub fn accessed(self, origin: &Origin, mut claims: Vec<Claim>, request: Option<Option<i64>>) {
        let Step::Access(Remote { rank, disp, bytes, datatype, effect }) = self.step else { return };
        // Once the results are in, any change to them is the program's.
        if claims.iter().any(|claim| claim.operand.is_written) {
            match self.win.settle(origin.name, rank) {
                Ok(true) => claims.iter_mut().for_each(Claim::watch),
                Ok(false) => {}
                Err(error) => report(error.message(), &[origin.to_string()]),
            }
        }
        let base = disp.wrapping_mul(self.win.disp_unit_of(rank));
        let call = format!("{origin}, on rank {}", job().rank);
        let window = &mut *self.window.lock();
        window.interval.add_operation(origin, window.depth > 0);
        let is_active = window.depth == 0 || window.start.is_some();
        let pending = window.pending.entry(rank).or_default();
        pending.claims.extend(claims);
        pending.requests.extend(request.flatten());
        let mut rival = None;
        datatype.layout().for_each_run(0, bytes, |place, len| {
            let start = base.wrapping_add_signed(place);
            let bytes = start..start.saturating_add(len);
            if is_active {
                pending.whole_epoch.insert(bytes.clone(), effect, &call);
            }
            if !pending.accesses.is_partial {
                rival = rival.take().or_else(|| pending.accesses.rival(&bytes, effect).map(str::to_owned));
                if matches!(effect, Effect::Atomic { fetches: true, .. }) {
                    pending.accesses.supersede_atomics(&bytes);
                }
                if !(request.is_some() && effect.fetches()) {
                    pending.accesses.insert(bytes, effect, &call);
                }
            }
        });
        if let Some(rival) = rival {
            report(
                "two accesses to a window conflict, and nothing completes the first before the second",
                &[rival, call],
            );
        }
    }

    /// Records a synchronisation that has succeeded, or at least has met the other ranks.
    pub fn synchronised(self, origin: &Origin) {
        use Synchronisation::*;
        let Self { win, window, step, unordered, snapshot } = self;
        let Step::Synchronise(how, assertions) = step else { return };
        let opening = Opening { origin: origin.clone(), assertions, snapshot };
        match how {
            Fence => fence::meet(&win, &window, opening, unordered, false),
            Free => {
                WINDOWS.lock().remove(&win.comm().context());
                fence::meet(&win, &window, opening, unordered, true);
            }
            Start(targets) => {
                let mut window = window.lock();
                window.open(origin);
                window.start = Some((opening, targets));
            }
            Complete => window.lock().complete(&win, origin),
            Post(origins) => window.lock().post = Some((opening, origins)),
            Wait => {
                let post = window.lock().post.take();
                post.into_iter().for_each(|(post, origins)| examine_post(&win, &post, &origins, origin));
            }
            Lock { is_exclusive } => {
                let mut window = window.lock();
                window.open(origin);
                window.interval.has_exclusive_lock |= is_exclusive;
            }
            Unlock(rank) => window.lock().unlock(rank, origin),
            Flush(rank) => window.lock().flush(rank, origin),
            FlushLocal(rank) => window.lock().flush_local(rank, origin),
        }
    }
}

impl Synchronisation {
    fn check_assertions(&self, given: Assertions, origin: &Origin) {
        let allowed = match self {
            Self::Fence => !Assertions::NOCHECK,
            Self::Post(_) => Assertions::NOCHECK | Assertions::NOSTORE | Assertions::NOPUT,
            _ => Assertions::NOCHECK,
        };
        for (name, _) in (given - allowed).iter_names() {
            report(&format!("MPI_MODE_{name} has no meaning for this call"), &[origin.to_string()]);
        }
    }
}

impl Window {
    fn open(&mut self, origin: &Origin) {
        self.interval.check_closed(origin);
        self.interval.has_other_epochs = true;
        self.depth += 1;
    }

    fn release_buffers(&mut self, rank: Option<usize>, origin: &Origin) {
        for (_, pending) in self.pending.range_mut(targets(rank)) {
            pending.claims.drain(..).for_each(|claim| claim.check_contents(|| origin.to_string()));
            pending.requests.drain(..).for_each(requests::release_buffers);
        }
    }

    /// Ends the operations on `rank`, and gives them by target.
    fn finish(&mut self, rank: Option<usize>, origin: &Origin) -> BTreeMap<usize, Pending> {
        self.release_buffers(rank, origin);
        self.pending.extract_if(targets(rank), |_, _| true).collect()
    }

    fn flush_local(&mut self, rank: Option<usize>, origin: &Origin) {
        self.release_buffers(rank, origin);
        self.pending.range_mut(targets(rank)).for_each(|(_, pending)| pending.accesses.forget_fetches());
    }

    fn flush(&mut self, rank: Option<usize>, origin: &Origin) {
        let (finished, now) = (self.finish(rank, origin), Moment::now());
        self.completed.extend(finished.into_iter().map(|(rank, pending)| (rank, (now, pending.accesses))));
    }

    fn unlock(&mut self, rank: Option<usize>, origin: &Origin) {
        self.flush(rank, origin);
        self.depth = self.depth.saturating_sub(1);
        if self.interval.has_exclusive_lock {
            clock::signal();
        }
    }

    /// Atomic operations are left out, since a rank may have waited for their very effect.
    fn take_unordered(&mut self) -> BTreeMap<usize, Footprint> {
        let completed = std::mem::take(&mut self.completed).into_iter();
        let unordered = completed.filter(|(_, (end, _))| end.is_silent_since());
        unordered.map(|(rank, (_, accesses))| (rank, accesses.without_atomics())).collect()
    }

    fn complete(&mut self, win: &Win, origin: &Origin) {
        let mut finished = self.finish(None, origin);
        self.depth = self.depth.saturating_sub(1);
        let Some(((start, targets), channel)) = self.start.take().zip(completions(win)) else { return };
        let (call, is_unchecked) = (start.origin.to_string(), start.assertions.contains(Assertions::NOCHECK));
        for peer in targets.members().iter() {
            let accesses =
                win.comm().peers().rank_of(peer).and_then(|rank| Some(finished.remove(&rank)?.whole_epoch));
            channel.post(peer, &(accesses.unwrap_or_default(), &call, is_unchecked));
        }
    }
}

/// Compares what the `origins` did in the exposure epoch that `wait` has ended.
fn examine_post(win: &Win, post: &Opening, origins: &Group, wait: &Origin) {
    let Some(channel) = completions(win) else { return };
    let (mut exposure, after) = (Exposure::default(), Snapshot::of(win));
    let hear = |peer: Peer| channel.receive::<Completion>(Some(peer), wait.name);
    for (accesses, start, is_unchecked) in origins.members().iter().map_while(hear) {
        exposure.add(&accesses);
        if is_unchecked != post.assertions.contains(Assertions::NOCHECK) {
            report(
                "only one of a post and its start asserts MPI_MODE_NOCHECK",
                &[post.origin.to_string(), start],
            );
        }
    }
    exposure.check_assertion(post);
    after.inspect(|after| _ = exposure.check_stores(post, after));
}

fn completions(win: &Win) -> Option<Channel> {
    Channel::new(win.comm(), Purpose::Complete, 0)
}

fn targets(rank: Option<usize>) -> std::ops::RangeInclusive<usize> {
    rank.map_or(0..=usize::MAX, |rank| rank..=rank)
}
