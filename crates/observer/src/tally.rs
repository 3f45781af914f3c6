//! Counts that cost the library's first thread no atomic instruction.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use dunlin_sys::thread;

use crate::record::Totals;

/// The thread that started the recording.
static OWNER: AtomicUsize = AtomicUsize::new(0);
static PEERS: OnceLock<Box<[Tally]>> = OnceLock::new();
/// How many messages had a size of so many bits.
static SIZES: [Counter; usize::BITS as usize + 1] = [const { Counter::new() }; _];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Thread {
    Owner,
    Other,
}

/// The owner's part and that of all other threads.
pub(crate) struct Counter([AtomicU64; 2]);

/// What becomes [`Totals`].
pub(crate) struct Tally {
    pub count: Counter,
    pub bytes: Counter,
    pub ticks: Counter,
}

impl Thread {
    #[inline(always)]
    pub fn current() -> Self {
        if thread::identity() == OWNER.load(Relaxed) { Self::Owner } else { Self::Other }
    }
}

impl Counter {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; 2])
    }

    #[inline(always)]
    pub fn add(&self, thread: Thread, amount: u64) {
        match thread {
            Thread::Owner => self.0[0].store(self.0[0].load(Relaxed) + amount, Relaxed),
            Thread::Other => _ = self.0[1].fetch_add(amount, Relaxed),
        }
    }

    pub fn of_owner(&self) -> u64 {
        self.0[0].load(Relaxed)
    }

    fn sum(&self) -> u64 {
        self.0.iter().map(|part| part.load(Relaxed)).sum()
    }
}

impl Tally {
    pub const fn new() -> Self {
        Self { count: Counter::new(), bytes: Counter::new(), ticks: Counter::new() }
    }

    pub fn totals(&self) -> Totals {
        Totals { count: self.count.sum(), bytes: self.bytes.sum(), ticks: self.ticks.sum() }
    }
}

/// Makes the caller the owner, in a job of so many ranks.
pub(crate) fn start(ranks: usize) {
    OWNER.store(thread::identity(), Relaxed);
    PEERS.get_or_init(|| (0..ranks).map(|_| Tally::new()).collect());
}

/// `None` for a process of another job, to which this one has connected.
#[inline(always)]
pub(crate) fn of_peer(peer: u32) -> Option<&'static Tally> {
    PEERS.get()?.get(peer as usize)
}

#[inline(always)]
pub(crate) fn count_messages(thread: Thread, count: u64, peer: u32, bytes: usize) {
    SIZES[(usize::BITS - bytes.leading_zeros()) as usize].add(thread, count);
    if let Some(tally) = of_peer(peer) {
        tally.count.add(thread, count);
        tally.bytes.add(thread, count * bytes as u64);
    }
}

/// The peers that this rank sent to or waited for.
pub(crate) fn peers() -> Vec<(u32, Totals)> {
    let all = (0..).zip(PEERS.get().into_iter().flatten().map(Tally::totals));
    all.filter(|(_, totals)| totals.count > 0 || totals.ticks > 0).collect()
}

pub(crate) fn sizes() -> Vec<u64> {
    SIZES.iter().map(Counter::sum).collect()
}
