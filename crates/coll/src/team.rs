//! The collective state of a communicator, a window or an OpenSHMEM team.

use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::task::Poll;

use dunlin_datatype::{Buffer, Reduction, UserFunction};
use dunlin_engine::{Context, RequestId};
use dunlin_runtime::{Blocked, Process};

use crate::network::Network;
use crate::shared::Board;
use crate::tiers::Shape;
use crate::{Blocks, Call, Members, Result, Root, route};

/// How often a call looks for a missing post, some 20 ns apart, before it turns to the waiting routine.
pub(crate) const SPINS: u32 = 32;

/// A group of processes that perform collectives together, each in the same order.
///
/// Making and dropping one takes no message and no allocation. It learns its shape at the first
/// collective that needs it, and takes shared memory once it has been used a few times.
pub struct Team {
    network: &'static dyn Network,
    context: Context,
    members: Members,
    remote: Option<Members>,
    rank: u32,
    tags: Tags,
    /// How many calls have begun, and how many of those involved all ranks. The callers keep calls in order, so
    /// these need no atomic addition.
    calls: AtomicU64,
    turns: AtomicU64,
    abandoned_sends: AtomicBool,
    background: OnceLock<Box<Team>>,
    ledger: dunlin_observer::Ledger,
    pub(crate) shape: OnceLock<Shape>,
    /// Set once the ranks of this node have agreed whether to use shared memory.
    pub(crate) board: OnceLock<Option<Box<Board>>>,
}

/// A call's place among its team's calls.
#[must_use]
pub struct Ticket {
    pub(crate) tag: i32,
    /// Calls that involve all ranks use the shared memory one after another, in this order.
    pub(crate) turn: Option<u64>,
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
        Self::on(&Process, members, None, rank, context)
    }

    /// Two groups, whose collectives move data from each to the other as on an intercommunicator.
    pub fn inter(local: Members, remote: Members, rank: usize, context: Context) -> Self {
        Self::on(&Process, local, Some(remote), rank, context)
    }

    pub(crate) fn on(
        network: &'static dyn Network,
        members: Members,
        remote: Option<Members>,
        rank: usize,
        context: Context,
    ) -> Self {
        Self {
            network,
            context,
            members,
            remote,
            rank: rank as u32,
            tags: Tags::OWN,
            calls: AtomicU64::new(0),
            turns: AtomicU64::new(0),
            abandoned_sends: AtomicBool::new(false),
            background: OnceLock::new(),
            ledger: Default::default(),
            shape: OnceLock::new(),
            board: OnceLock::new(),
        }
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
        Self {
            tags,
            ..Self::on(self.network, self.members.clone(), self.remote.clone(), self.rank(), self.context)
        }
    }

    /// The local group.
    #[inline]
    pub fn members(&self) -> &Members {
        &self.members
    }

    #[inline]
    pub fn remote(&self) -> Option<&Members> {
        self.remote.as_ref()
    }

    #[inline]
    pub fn rank(&self) -> usize {
        self.rank as usize
    }

    /// The size of the local group.
    #[inline]
    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// Gives `call` the next place in the team's order. It must then be performed.
    #[inline(always)]
    pub fn ticket(&self, call: &Call) -> Ticket {
        let tag = self.tags.of(count(&self.calls)) as i32;
        Ticket { tag, turn: (!matches!(call, Call::Neighbors { .. })).then(|| count(&self.turns)) }
    }

    /// Performs `call` if that takes less time than making a request for it would. If not, it may have begun,
    /// and must be [performed](Self::perform).
    #[inline]
    pub fn try_perform(&self, ticket: &Ticket, call: &Call) -> Option<Result> {
        match route::advance(self, ticket, call, SPINS / 2)? {
            Poll::Ready(result) => Some(result),
            Poll::Pending => None,
        }
    }

    /// Performs `call`, as its future is polled. The future must be polled to its end.
    #[inline]
    pub fn perform<'a>(&'a self, ticket: Ticket, call: &'a Call) -> impl Future<Output = Result> + Send + 'a {
        Portable(route::perform(self, ticket, call))
    }

    /// Performs `call` and waits for it. Reports of a hang show `name`.
    #[inline]
    pub fn run(&self, name: &'static str, call: &Call) -> Result {
        self.run_as(&|| Blocked::new(name, format!("as rank {} of {}", self.rank, self.size())), call)
    }

    /// Performs `call` and waits for it. Reports of a hang show what `why` returns.
    #[inline(always)]
    pub fn run_as(&self, why: &dyn Fn() -> Blocked, call: &Call) -> Result {
        self.record(|| call.len());
        let ticket = self.ticket(call);
        match route::advance(self, &ticket, call, SPINS) {
            Some(Poll::Ready(result)) => result,
            _ => self.wait_for(why, ticket, call),
        }
    }

    #[inline(never)]
    fn wait_for(&self, why: &dyn Fn() -> Blocked, ticket: Ticket, call: &Call) -> Result {
        let everyone = || self.members.iter().chain(self.remote.iter().flat_map(Members::iter));
        let why = || match call {
            Call::Neighbors { .. } => why(),
            _ => why().among(everyone().map(|peer| peer.0)),
        };
        dunlin_runtime::block_on(why, route::perform(self, ticket, call))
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
        let each = all.len() / self.remote().unwrap_or(&self.members).len();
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
    pub(crate) fn record(&self, len: impl FnOnce() -> usize) {
        dunlin_observer::collective(&self.ledger, len, || {
            dunlin_runtime::profile::name(self.context, self.size())
        });
    }

    /// The turn of the next call that involves all ranks.
    #[inline(always)]
    pub(crate) fn next_turn(&self) -> u64 {
        self.turns.load(Relaxed)
    }

    /// Counts such a call, which has done without its ticket.
    #[inline(always)]
    pub(crate) fn count_call(&self) {
        count(&self.calls);
        count(&self.turns);
    }

    pub(crate) fn network(&self) -> &'static dyn Network {
        self.network
    }

    pub(crate) fn context(&self) -> Context {
        self.context
    }

    pub(crate) fn abandon_send(&self, id: RequestId) {
        if self.network.take(id).is_none() {
            self.network.detach(id);
            self.abandoned_sends.store(true, Relaxed);
        }
    }

    pub(crate) fn has_abandoned_sends(&self) -> bool {
        self.abandoned_sends.load(Relaxed)
    }
}

/// Adds one, and returns the number before.
#[inline]
fn count(counter: &AtomicU64) -> u64 {
    let number = counter.load(Relaxed);
    counter.store(number + 1, Relaxed);
    number
}

/// A function of two words, as an operator.
pub(crate) struct Words(pub fn(u64, u64) -> u64);

impl UserFunction for Words {
    unsafe fn apply(&self, out: *mut u8, left: *const u8, right: *const u8, len: usize) {
        for at in (0..len).step_by(size_of::<u64>()) {
            // SAFETY: the word lies within `len`, and both operands are read before it is written.
            unsafe {
                let [left, right] = [left, right].map(|words| words.add(at).cast::<u64>().read_unaligned());
                out.add(at).cast::<u64>().write_unaligned(self.0(left, right));
            }
        }
    }
}

/// An algorithm's future, which any thread may poll.
struct Portable<F>(F);

// SAFETY: all that keeps the algorithms from being `Send` is raw pointers into buffers and shared memory,
// neither of which belongs to a thread.
unsafe impl<F> Send for Portable<F> {}

impl<F: Future> Future for Portable<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut std::task::Context<'_>) -> Poll<F::Output> {
        // SAFETY: the field never moves.
        unsafe { self.map_unchecked_mut(|portable| &mut portable.0) }.poll(context)
    }
}
