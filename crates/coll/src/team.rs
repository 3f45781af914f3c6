//! The collective state of a communicator, a window or an OpenSHMEM team.

use std::cell::Cell;
use std::pin::Pin;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use dunlin_datatype::{Buffer, Reduction};
use dunlin_engine::{Context, Health};
use dunlin_runtime::{Blocked, Process};

use crate::Members;
use crate::blocks::Blocks;
use crate::buffers::Words;
use crate::call::{Call, Root};
use crate::error::Result;
use crate::network::Network;
use crate::route::Router;
use crate::shared::{Briefly, Node, ToTheEnd, Wait};
use crate::subgroup::{Roster, Watch};

/// A group of processes that perform collectives together, each in the same order.
///
/// Making and dropping one takes no message and no allocation. It learns its shape at the first
/// collective that needs it, and takes shared memory once it has been used a few times.
pub struct Team {
    pub(crate) router: Router,
    tags: Tags,
    /// How many calls have begun, and how many of those involved all ranks. The callers keep calls in order, so
    /// these need no atomic addition.
    calls: AtomicU64,
    turns: AtomicU64,
    background: OnceLock<Box<Team>>,
    ledger: dunlin_observer::Ledger,
}

/// A call's place among its team's calls.
#[must_use]
pub struct Ticket {
    number: u64,
    /// Calls that involve all ranks use the shared memory one after another, in this order.
    turn: Option<u64>,
}

/// Keeps apart the calls of the teams that share a context. A call's tag is `first` plus its masked number.
#[derive(Clone, Copy)]
struct Tags {
    first: u32,
    mask: u32,
}

impl Tags {
    const OWN: Self = Self { first: 0, mask: (1 << 29) - 1 };
    const BACKGROUND: Self = Self { first: 1 << 29, ..Self::OWN };
    /// A fork has one call under way at most, so one tag of these is enough for it.
    const FORKS: Self = Self { first: 1 << 30, ..Self::OWN };

    #[inline]
    fn of(self, number: u64) -> u32 {
        self.first + (number as u32 & self.mask)
    }
}

impl Team {
    /// The team in which this process has `rank`. No other team may use `context`.
    pub fn new(members: Members, rank: usize, context: Context) -> Self {
        Self::on((&Process, &Process), members, None, rank, context)
    }

    /// Two groups, whose collectives move data from each to the other as on an intercommunicator.
    pub fn inter(local: Members, remote: Members, rank: usize, context: Context) -> Self {
        Self::on((&Process, &Process), local, Some(remote), rank, context)
    }

    pub(crate) fn on(
        (network, node): (&'static dyn Network, &'static dyn Node),
        members: Members,
        remote: Option<Members>,
        rank: usize,
        context: Context,
    ) -> Self {
        let roster = Roster {
            network,
            context,
            members,
            remote,
            rank,
            has_abandoned_sends: false.into(),
            health: Watch::default(),
        };
        Self {
            router: Router::new(roster, node),
            tags: Tags::OWN,
            calls: AtomicU64::new(0),
            turns: AtomicU64::new(0),
            background: OnceLock::new(),
            ledger: Default::default(),
        }
    }

    /// Has every call fail once `health` shows an interruption, which the engine does as it closes the team's context.
    #[must_use]
    pub fn watching(mut self, health: Arc<Health>) -> Self {
        self.router.roster.health = Watch(Some(health));
        self
    }

    /// A team of the same processes whose calls, one at a time, are independent of this team's. Persistent
    /// collectives need that, since ranks may start them in any order. Forking counts as a collective.
    pub fn fork(&self) -> Self {
        self.with_tags(Tags { first: Tags::FORKS.of(count(&self.calls)), mask: 0 })
    }

    /// The team for nonblocking calls. Having an order of their own, they never hold up a blocking call, and
    /// ranks may interleave the two sorts differently, as programs do that other libraries let pass.
    #[inline]
    pub fn background(&self) -> &Self {
        self.background.get_or_init(|| Box::new(self.with_tags(Tags::BACKGROUND)))
    }

    fn with_tags(&self, tags: Tags) -> Self {
        let Roster { network, context, members, remote, rank, health, .. } = &self.router.roster;
        let mut team =
            Self::on((*network, self.router.node), members.clone(), remote.clone(), *rank, *context);
        (team.tags, team.router.roster.health) = (tags, health.clone());
        team
    }

    /// The local group.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.router.roster.members
    }

    #[inline]
    pub fn remote(&self) -> Option<&Members> {
        self.router.roster.remote.as_ref()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.router.roster.rank
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.members().len()
    }

    /// Gives `call` the next place in the team's order. It must then be performed.
    #[inline(always)]
    pub fn ticket(&self, call: &Call) -> Ticket {
        let involves_all = !matches!(call, Call::Neighbors { .. });
        Ticket { number: count(&self.calls), turn: involves_all.then(|| count(&self.turns)) }
    }

    /// Performs `call` if that takes less time than making a request for it would. If not, it may have begun,
    /// and must be [performed](Self::perform).
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn try_perform(&self, ticket: &Ticket, call: &Call) -> Option<Result> {
        #[inline(never)]
        fn longer(team: &Team, ticket: &Ticket, call: &Call, wait: Briefly) -> Option<Result> {
            team.attempt(ticket, call, wait)
        }
        let has_given_up = Cell::new(false);
        match self.router.attempt::<true>(ticket.turn, self.router.prepare(call), Briefly(&has_given_up)) {
            None if !has_given_up.get() => longer(self, ticket, call, Briefly(&has_given_up)),
            result => result,
        }
    }

    /// Performs `call`, as its future is polled. The future must be polled to its end.
    #[inline]
    pub fn perform<'a>(&'a self, ticket: Ticket, call: &'a Call) -> impl Future<Output = Result> + Send + 'a {
        let algorithm = self.router.perform(self.tags.of(ticket.number) as i32, ticket.turn, call);
        Performance { roster: &self.router.roster, algorithm }
    }

    /// Performs `call` and waits for it. Reports of a hang show `name`.
    #[inline(never)]
    pub fn run(&self, name: &'static str, call: &Call) -> Result {
        self.record(call);
        let why = || Blocked::new(name, format!("as rank {} of {}", self.rank(), self.size()));
        self.finish(&why, self.ticket(call), call)
    }

    /// Performs `call` and waits for it. Reports of a hang show what `why` returns.
    ///
    /// The first step is inlined, so that what the caller knows of `call` shapes its code.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn run_as(&self, why: &dyn Fn() -> Blocked, call: &Call) -> Result {
        // The compiler forgets what `call` holds at the first atomic load, so this comes before any.
        let attempt = self.router.prepare(call);
        let ticket = self.ticket(call);
        self.record(call);
        let wait = ToTheEnd(&|| self.among_all(why()));
        match self.router.attempt::<true>(ticket.turn, attempt, wait) {
            Some(result) => result,
            None => self.finish(why, ticket, call),
        }
    }

    #[inline(never)]
    fn finish(&self, why: &dyn Fn() -> Blocked, ticket: Ticket, call: &Call) -> Result {
        let why = || if matches!(call, Call::Neighbors { .. }) { why() } else { self.among_all(why()) };
        match self.attempt(&ticket, call, ToTheEnd(&why)) {
            Some(result) => result,
            None => dunlin_runtime::block_on(why, self.perform(ticket, call)),
        }
    }

    #[inline(always)]
    pub(crate) fn attempt(&self, ticket: &Ticket, call: &Call, wait: impl Wait) -> Option<Result> {
        let result = self.router.attempt::<false>(ticket.turn, self.router.prepare(call), wait);
        result.or_else(|| self.router.skips(call).then_some(Ok(())))
    }

    /// Waits until all ranks have called it.
    pub fn barrier(&self, name: &'static str) -> Result {
        self.run(name, &Call::Barrier)
    }

    /// Gives every rank the `bytes` of `root`, within one group.
    pub fn bcast(&self, name: &'static str, bytes: &mut [u8], root: usize) -> Result {
        // SAFETY: the borrow outlasts the call.
        let buffer = unsafe { Buffer::bytes(bytes.as_mut_ptr(), bytes.len()) };
        self.run(name, &Call::Bcast { buffer, root: Root::Rank(root) })
    }

    /// Fills `all` with each rank's `mine`; between two groups, with those of the other group.
    pub fn allgather(&self, name: &'static str, mine: &[u8], all: &mut [u8]) -> Result {
        let each = all.len() / self.remote().unwrap_or(self.members()).len();
        // SAFETY: the borrows outlast the call, which only reads `mine`.
        let (send, all) =
            unsafe { (Buffer::bytes(mine.as_ptr(), mine.len()), Buffer::bytes(all.as_mut_ptr(), all.len())) };
        self.run(name, &Call::Allgather { send: Some(send), recv: Blocks::Even { all, each } })
    }

    /// Replaces each word with the commutative `op` of all ranks' words; between two groups, of the other's.
    pub fn allreduce(&self, name: &'static str, words: &mut [u64], op: fn(u64, u64) -> u64) -> Result {
        // SAFETY: the borrow outlasts the call.
        let recv = unsafe { Buffer::bytes(words.as_mut_ptr().cast(), size_of_val(words)) };
        let op = Reduction::User { function: Arc::new(Words(op)), unit: size_of::<u64>(), commutes: true };
        self.run(name, &Call::Allreduce { send: recv.clone(), recv, op })
    }

    /// Tells any profile of a blocking call.
    #[inline(always)]
    fn record(&self, call: &Call) {
        let name = || dunlin_runtime::profile::name(self.router.roster.context, self.size());
        dunlin_observer::collective(&self.ledger, || call.len(), name);
    }

    #[cold]
    fn among_all(&self, blocked: Blocked) -> Blocked {
        let everyone = self.members().iter().chain(self.remote().into_iter().flat_map(Members::iter));
        blocked.among(everyone.map(|peer| peer.0))
    }
}

/// Adds one, and returns the number before.
#[inline(always)]
fn count(counter: &AtomicU64) -> u64 {
    let number = counter.load(Relaxed);
    counter.store(number + 1, Relaxed);
    number
}

/// An algorithm's future, which any thread may poll, and which an interruption ends.
struct Performance<'a, F> {
    roster: &'a Roster,
    algorithm: F,
}

// SAFETY: all that keeps the algorithms from being `Send` is raw pointers into buffers and shared memory, which belong
// to no thread, and the cells of the shared memory, which belong to the call that has the turn.
unsafe impl<F> Send for Performance<'_, F> {}

impl<F: Future<Output = Result>> Future for Performance<'_, F> {
    type Output = Result;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<Result> {
        let roster = self.roster;
        match roster.health.interruption() {
            // SAFETY: the field never moves.
            None => unsafe { self.map_unchecked_mut(|this| &mut this.algorithm) }.poll(context),
            // Messages that were matched go on using the buffers until they have moved.
            Some(_) if roster.network.has_pending_in(roster.context) => Poll::Pending,
            Some(cause) => Poll::Ready(Err(cause.into())),
        }
    }
}
