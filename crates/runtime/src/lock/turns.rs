//! Threads that all have work for the engine take long turns at it.
//!
//! Were they to alternate call by call, each call would pay for the mutex and for moving the engine's cache lines, and
//! two threads would send a fraction of what one does. So a thread leaves another alone while that keeps calling, up to
//! a limit. It does not wait for one that has gone back to the program, or only polls.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use dunlin_sys::thread;
use parking_lot::Mutex;

use super::bias::NOBODY;

/// Some ten times what a change of turns costs.
const TURN: Duration = Duration::from_micros(64);
/// A thread that has left the lock free for so long has gone back to the program.
const GAP: Duration = Duration::from_nanos(400);
/// Each look at the lock takes a cache line from its holder, so the pauses between looks grow to this.
const LONGEST_PAUSE: Duration = Duration::from_micros(4);

/// The thread that polls for all that have long been waiting.
pub(crate) static POLLER: Role = Role(AtomicUsize::new(NOBODY));
/// A thread whose tests have long been fruitless.
pub(crate) static TESTER: Role = Role(AtomicUsize::new(NOBODY));
/// Held by the thread whose turn is next.
static NEXT: Mutex<()> = Mutex::new(());

/// Something that one thread does at a time. It only saves work, so it does no harm if two take it at once.
#[repr(align(64))]
pub(crate) struct Role(AtomicUsize);

impl Role {
    pub fn take(&self) {
        self.0.store(thread::identity(), Relaxed);
    }

    #[inline]
    pub fn give_up(&self) {
        if self.0.load(Relaxed) == thread::identity() {
            self.0.store(NOBODY, Relaxed);
        }
    }

    #[inline]
    pub fn is_anothers(&self) -> bool {
        ![NOBODY, thread::identity()].contains(&self.0.load(Relaxed))
    }
}

pub(super) fn only_polls(thread: usize) -> bool {
    [&POLLER, &TESTER].iter().any(|role| role.0.load(Relaxed) == thread)
}

/// Returns once the thread that took the lock last, which `latest` gives, has had its turn.
pub(super) fn await_turn(latest: impl Fn() -> usize, is_used_during: impl Fn(&dyn Fn()) -> bool) {
    let is_working = || !only_polls(latest()) && is_used_during(&|| spin_for(GAP));
    if !is_working() {
        return;
    }
    let _next = NEXT.lock();
    let (start, mut pause) = (Instant::now(), GAP);
    while start.elapsed() < TURN && is_working() {
        spin_for(pause);
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}

fn spin_for(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {
        std::hint::spin_loop();
    }
}
