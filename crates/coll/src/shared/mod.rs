//! Algorithms in the shared memory of one node, and the choice among them.
//!
//! | module | its job |
//! |---|---|
//! | `flat`, `blocks` | one wait: for few ranks, for short broadcasts, and for all that moves blocks |
//! | `tree`, `sliced`, `relay`, `doubling` | few partners for each rank: for many ranks, and for long vectors |
//! | `hierarchy`, `fold` | the node's tree of caches and packages; combining operands |
//! | `agree`, `segment`, `ring`, `pool` | setting up the memory, and the protocol on it |
//! | `tuner` | choosing the kernels that copy long payloads |
//!
//! In each file's costs, `p` is the number of ranks and `n` the length of the vector.

pub(crate) mod access;
mod agree;
#[cfg(test)]
mod baseline;
mod blocks;
mod doubling;
mod flat;
mod fold;
mod hierarchy;
mod node;
mod operands;
mod pool;
mod relay;
mod ring;
mod segment;
mod sliced;
mod tree;
mod tuner;
mod wait;

use std::cell::OnceCell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use dunlin_datatype::{Buffer, Element, Kernel, Operator, Reduction};
use dunlin_params::settings::coll::{
    Allgather, Allreduce, Alltoall, Barrier, Bcast, Coll, Gather, Reduce, ReduceScatter, SharedReduce,
};

use self::blocks::{Exchange, Limits};
use self::flat::{Flat, Work};
pub(crate) use self::hierarchy::Domains;
use self::hierarchy::{Brackets, Hierarchy};
pub(crate) use self::node::Node;
use self::operands::{Operands, Target};
#[cfg(test)]
pub(crate) use self::pool::{Memory, Pool};
use self::relay::Caches;
use self::ring::{INLINE, MAX_PAYLOAD};
use self::segment::{Segment, Tag};
use self::sliced::{Sliced, Slices};
use self::tree::Leaders;
#[cfg(test)]
pub(crate) use self::wait::NotAtAll;
pub(crate) use self::wait::{Briefly, ToTheEnd, Wait};
use crate::call::Call;
use crate::error::Result;
use crate::grain::UNCUT;
use crate::kind::Kind;
use crate::order::{Merge, is_exact};
use crate::signature::Signature;
use crate::subgroup::Subgroup;

/// Up to this many ranks, reading every flag is quicker than waiting twice.
const FEW: usize = 16;
/// A reduction up to this long is quicker in the tree, where few ranks do the work but wait less often.
const LONGEST_IN_TREE: usize = 256;
/// A broadcast takes slices on this many caches, once the root's cache would have to give out so many bytes.
const MANY_CACHES: usize = 6;
const SERVED_BY_ROOT: usize = 64 << 10;
/// On fewer caches it takes relays from this length on, if each cache has enough ranks. A shorter one would
/// lose where caches are hardly farther apart than their cores.
const SHORTEST_RELAYED: usize = 1 << 20;

/// A team's collectives among its ranks on one node.
pub(crate) struct Shared {
    /// The turn of the call that may use the segment now. That call alone touches the other fields' cells.
    turn: AtomicU64,
    /// For each kind, the length from which on a flat algorithm no longer serves; 0 if it never does.
    flat_below: [usize; Kind::ALL.len()],
    segment: Segment,
    limits: Limits,
    flat_merge: Merge,
    settings: &'static Coll,
    domains: Box<[Domains]>,
    caches: Caches,
    /// Made on first use, as are the two that follow from it.
    hierarchy: OnceCell<Hierarchy>,
    /// For a result that all ranks get, and for one that a root gets.
    leaders: [OnceCell<Leaders>; 2],
    slices: OnceCell<Slices>,
}

// SAFETY: the rings belong to no thread, and `turn` hands the private state from one call to the next.
unsafe impl Send for Shared {}
// SAFETY: as for `Send`.
unsafe impl Sync for Shared {}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Algorithm {
    Flat,
    Tree,
    Sliced,
    Relay,
    Doubling,
}

/// What [`Shared::attempt`] needs to know of a call.
#[derive(Clone, Copy)]
pub(crate) struct Attempt<'a> {
    call: &'a Call,
    kind: Kind,
    signature: Signature,
    len: usize,
    work: Option<Work<'a>>,
}

impl<'a> Attempt<'a> {
    /// `call` is within one group, and [is plain](Call::is_plain).
    #[inline(always)]
    pub fn of(call: &'a Call) -> Self {
        Self { call, kind: call.kind(), signature: call.signature(), len: call.len(), work: Work::of(call) }
    }
}

impl Shared {
    /// Sets up shared memory for `group`, with `turn` as its first. If any rank cannot, none gets any.
    pub async fn agree(group: Subgroup<'_>, node: &'static dyn Node, turn: u64) -> Result<Option<Box<Self>>> {
        let Some(segment) = agree::segment(group, node).await? else { return Ok(None) };
        let settings = group.settings();
        let domains: Box<[_]> = (0..group.size).map(|rank| node.domains_of(group.peer(rank))).collect();
        let caches = Caches::new(&domains);
        Ok(Some(Box::new(Self {
            turn: AtomicU64::new(turn),
            flat_below: std::array::from_fn(|kind| {
                flat_below(Kind::ALL[kind].0, &segment, &caches, settings)
            }),
            limits: Limits::new(&segment),
            flat_merge: Merge::whole(group.size),
            segment,
            settings,
            domains,
            caches,
            hierarchy: OnceCell::new(),
            leaders: Default::default(),
            slices: OnceCell::new(),
        })))
    }

    #[inline(always)]
    pub fn is_turn(&self, turn: u64) -> bool {
        // Acquires what the call before released in `pass_turn`, perhaps on another thread.
        self.turn.load(Acquire) == turn
    }

    #[inline(always)]
    pub fn pass_turn(&self, turn: u64) {
        self.turn.store(turn + 1, Release);
    }

    /// Performs a whole collective that takes a single step of a flat algorithm, and allocates nothing. If `SHORT`, it
    /// leaves out what does not fit in a cell, and is small enough to inline once the kind of call is known.
    ///
    /// If it gives no result, [`perform`](Self::perform) goes on from wherever it stopped. The caller has the turn.
    #[inline(always)]
    pub fn attempt<const SHORT: bool>(&self, attempt: Attempt<'_>, wait: impl Wait) -> Option<Result> {
        let Attempt { call, kind, signature, len, work } = attempt;
        if len >= self.flat_below[kind as usize] {
            return None;
        }
        let Some(work) = work else { return self.attempt_blocks(call, signature, wait) };
        let flat = Flat::new(&self.segment, &self.flat_merge, Tag::new(signature, len), work, len);
        // The ranks may have to agree on the grain of a longer vector first.
        let is_uncut = len <= UNCUT || matches!(work, Work::Allgather { .. });
        if is_uncut && if SHORT { flat.is_short() } else { flat.is_one_step() } {
            flat.attempt::<SHORT>(wait)
        } else {
            None
        }
    }

    #[inline(never)]
    fn attempt_blocks(&self, call: &Call, signature: Signature, wait: impl Wait) -> Option<Result> {
        Exchange::with(
            &self.segment,
            self.limits,
            signature,
            call,
            #[inline(always)]
            |exchange| exchange.attempt(wait),
        )
    }

    /// The algorithm for `call`, unless it needs messages. All ranks answer alike. The caller has the turn.
    pub fn choose(&self, call: &Call, grain: usize) -> Option<Algorithm> {
        let (kind, len) = (call.kind(), call.len());
        let fits = match call {
            _ if len == 0 => true,
            Call::ReduceScatter { shares, .. } => {
                grain <= fold::TILE && grain.min(shares.longest()) * self.segment.size() <= MAX_PAYLOAD
            }
            _ => grain <= fold::TILE,
        };
        if is_forced_to_messages(kind, self.settings) || !fits {
            return None;
        }
        if len < self.flat_below[kind as usize] {
            return Some(Algorithm::Flat);
        }
        let longest_in_tree = match self.settings.shared_reduce {
            SharedReduce::Auto if !is_few(&self.segment) => LONGEST_IN_TREE,
            SharedReduce::Grouped => MAX_PAYLOAD,
            _ => 0,
        };
        match kind {
            Kind::Barrier => Some(Algorithm::Tree),
            Kind::Bcast if self.caches.count() < MANY_CACHES => Some(Algorithm::Relay),
            Kind::Scan | Kind::Exscan => Some(Algorithm::Doubling),
            _ if kind != Kind::Bcast
                && len <= longest_in_tree
                && len * self.slices().most_fragments <= MAX_PAYLOAD =>
            {
                Some(Algorithm::Tree)
            }
            _ => self.slices().fits(grain).then_some(Algorithm::Sliced),
        }
    }

    /// Performs `call` among the ranks of `group` with the [chosen](Self::choose) algorithm.
    pub async fn perform(&self, group: Subgroup<'_>, call: &Call, algorithm: Algorithm) -> Result {
        let (segment, tag) = (&self.segment, Tag::new(group.signature, call.len()));
        if algorithm == Algorithm::Flat {
            return match Work::of(call) {
                Some(work) => {
                    Flat::new(segment, &self.flat_merge, tag, work, call.len()).perform(group.grain).await
                }
                None => {
                    let exchange = Exchange::with(segment, self.limits, group.signature, call, Some);
                    exchange.expect("it is the other flat algorithm").perform(group, call).await
                }
            };
        }
        let (empty, no_op) = (Buffer::EMPTY, Kernel::new(Operator::NoOp, Element::U8).map(Reduction::Kernel));
        let no_op = no_op.expect("every type has a no-op");
        let (origin, (send, recv, op)) = match call {
            Call::Bcast { buffer, root } if algorithm == Algorithm::Relay => {
                return self.caches.bcast(segment, tag, buffer, root.rank()).await;
            }
            Call::Bcast { buffer, root } => {
                (Some(root.rank()), (buffer, if root.rank() == group.rank { &empty } else { buffer }, &no_op))
            }
            _ => (None, call.operands().unwrap_or((&empty, &empty, &no_op))),
        };
        let operands = Operands { send, recv, op };
        let target = match call {
            Call::Scan { inclusive, .. } => {
                return doubling::scan(group, segment, tag, operands, *inclusive).await;
            }
            Call::Reduce { root, .. } => Target::Root(root.rank()),
            Call::ReduceScatter { shares, .. } => Target::All { offset: shares.of(group.rank).start },
            _ => Target::All { offset: 0 },
        };
        let (hierarchy, slices, brackets) = (self.hierarchy(), self.slices(), self.brackets(op, send.len()));
        if algorithm == Algorithm::Tree {
            return self.leaders(target).reduce(segment, tag, operands, (target, brackets)).await;
        }
        Sliced { segment, hierarchy, slices, tag, operands, origin, target, brackets, grain: group.grain }
            .perform()
            .await
    }

    /// Keeping to the ranks' order of brackets costs next to nothing while the ranks of each cache and package are
    /// consecutive, or their fragments fill a cache line or two. Exact operators have no use for it.
    fn brackets(&self, op: &Reduction, len: usize) -> Brackets {
        let fragments = self.slices().most_fragments;
        let is_cheap = fragments <= self.segment.size().ilog2() as usize + 1 || fragments * len <= INLINE / 4;
        let is_needed = !op.commutes() || !is_exact(op) && (is_cheap || self.settings.reproducible);
        if is_needed { Brackets::ByRank } else { Brackets::ByGroup }
    }

    /// An algorithm that a setting forces ignores the hardware, and so do ranks that take turns on the CPUs.
    fn hierarchy(&self) -> &Hierarchy {
        let size = self.segment.size();
        self.hierarchy.get_or_init(|| match self.settings.shared_reduce {
            SharedReduce::Grouped => Hierarchy::of_runs(size, 1 << size.ilog2().div_ceil(2)),
            SharedReduce::Auto if !self.segment.is_oversubscribed => Hierarchy::of(&self.domains),
            _ => Hierarchy::of_runs(size, size),
        })
    }

    fn leaders(&self, target: Target) -> &Leaders {
        let (hierarchy, is_rooted) = (self.hierarchy(), matches!(target, Target::Root(_)));
        self.leaders[usize::from(is_rooted)].get_or_init(|| {
            let lowest_with_few = hierarchy.levels.iter().position(|level| level.groups.len() <= FEW);
            let (top, readers) = match lowest_with_few {
                // A root may lead groups as well, and so can afford to read fewer at the top.
                Some(level) if !is_rooted && self.settings.shared_reduce == SharedReduce::Auto => (level, 1),
                _ => (hierarchy.height() - 1, 0),
            };
            Leaders::new(hierarchy, self.segment.rank(), top, readers)
        })
    }

    fn slices(&self) -> &Slices {
        self.slices.get_or_init(|| Slices::new(self.hierarchy(), self.segment.rank()))
    }
}

/// Whether reading every rank costs less than a second wait.
fn is_few(segment: &Segment) -> bool {
    segment.size() <= FEW || segment.is_oversubscribed
}

fn is_forced_to_messages(kind: Kind, settings: &Coll) -> bool {
    match kind {
        Kind::Barrier => settings.barrier != Barrier::Auto,
        Kind::Bcast => settings.bcast != Bcast::Auto,
        Kind::Gather | Kind::Gatherv | Kind::Scatter | Kind::Scatterv => settings.gather != Gather::Auto,
        Kind::Allgather | Kind::Allgatherv => settings.allgather != Allgather::Auto,
        Kind::Alltoall | Kind::Alltoallv => settings.alltoall != Alltoall::Auto,
        Kind::Reduce => settings.reduce != Reduce::Auto,
        Kind::Allreduce => settings.allreduce != Allreduce::Auto,
        Kind::ReduceScatter => settings.reduce_scatter != ReduceScatter::Auto,
        Kind::Scan | Kind::Exscan => false,
        Kind::Neighbors => true,
    }
}

/// The length from which on a collective of `kind` leaves the flat algorithms. Those serve every call without data.
fn flat_below(kind: Kind, segment: &Segment, caches: &Caches, settings: &Coll) -> usize {
    let (forced, is_few) = (settings.shared_reduce, is_few(segment));
    let (always, only_empty) = (usize::MAX, 1);
    match (kind, forced) {
        _ if is_forced_to_messages(kind, settings) => 0,
        (Kind::Barrier, SharedReduce::Grouped) => 0,
        (Kind::Barrier, SharedReduce::Auto) if !is_few => 0,
        // Each other cache takes its copy out of the root's, where slices spread that over all links.
        (Kind::Bcast, SharedReduce::Auto) if !is_few && caches.count() >= MANY_CACHES => {
            SERVED_BY_ROOT / caches.count()
        }
        (Kind::Bcast, SharedReduce::Auto) if !is_few && caches.count() > 1 && caches.have_relays() => {
            SHORTEST_RELAYED
        }
        // Slices save each rank the reading of all but two vectors, at the price of a second wait.
        (Kind::Reduce | Kind::Allreduce, SharedReduce::Auto) if is_few => {
            let wait: usize = if segment.is_oversubscribed { 64 << 10 } else { 8 << 10 };
            wait.checked_div(segment.size() - 2).map_or(always, |len| len + 1)
        }
        (Kind::Reduce | Kind::Allreduce, SharedReduce::Flat) => always,
        (Kind::Reduce | Kind::Allreduce, _) => only_empty,
        (Kind::ReduceScatter | Kind::Scan | Kind::Exscan, SharedReduce::Auto) if !is_few => only_empty,
        // The last rank reads every vector, where doubling has it read log p of them.
        (Kind::Scan | Kind::Exscan, _) if segment.size() > FEW => 257,
        _ => always,
    }
}
