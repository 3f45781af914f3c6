//! The helper thread's watch over the network, for when the program's threads compute or sleep.
//!
//! A thread that waits on a socket is woken by every message, which would slow a program that is polling.
//! So the helper backs off for a while whenever it finds that the program has polled since its last check.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::time::{Duration, Instant};

use dunlin_transport::{Component, Transport, Wakeup};
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::life::node;
use crate::{enter, progress};

/// How long the helper backs off, and how often it polls a provider that has no descriptor. Each starts short, and doubles.
const SHORTEST: Duration = Duration::from_micros(100);
const LONGEST: Duration = Duration::from_millis(4);
/// How many times the helper polls in a row before it looks at its descriptors again.
const POLLS_IN_A_ROW: usize = 16;

/// One for each component in the list.
static WAKEUPS: Mutex<Vec<Arc<Wakeup>>> = Mutex::new(Vec::new());
/// Whether any of them needs polling.
static NEEDS_POLLING: AtomicBool = AtomicBool::new(false);
/// Counts the polls of the network. Only the engine's holder writes it.
static POLLS: AtomicU32 = AtomicU32::new(0);
/// Asks the next poll not to skip the network.
static POLL_REQUESTED: AtomicBool = AtomicBool::new(false);

pub(super) fn add(wakeup: Wakeup) {
    NEEDS_POLLING.fetch_or(wakeup.needs_polling, Relaxed);
    WAKEUPS.lock().push(Arc::new(wakeup));
}

fn needs_polling() -> bool {
    NEEDS_POLLING.load(Relaxed)
}

/// Whether this process has polled a network yet.
#[inline]
pub(crate) fn was_polled() -> bool {
    POLLS.load(Relaxed) != 0
}

#[inline]
pub(super) fn count_poll() {
    POLLS.store(POLLS.load(Relaxed).wrapping_add(1), Relaxed);
}

#[inline(always)]
pub(super) fn is_poll_requested() -> bool {
    POLL_REQUESTED.load(Relaxed)
}

#[inline]
pub(super) fn take_poll_request() -> bool {
    is_poll_requested() && POLL_REQUESTED.swap(false, Relaxed)
}

/// How long a waiting thread may sleep. Some providers wake nobody, so it must poll, and by polling this often it
/// lengthens its wait by 3% at most.
pub(crate) fn longest_nap(idle_for: Duration) -> Duration {
    if needs_polling() { (idle_for / 32).clamp(SHORTEST, LONGEST) } else { Duration::MAX }
}

pub(crate) struct Watch {
    /// The count of polls at the last look.
    polls: u32,
    pause: Duration,
    /// When the back-off ends, or when a component needs its next poll.
    next_look: Option<Instant>,
    last_look: Instant,
    is_backing_off: bool,
}

impl Watch {
    pub fn new() -> Self {
        Self {
            polls: 0,
            pause: SHORTEST,
            next_look: Some(Instant::now()).filter(|_| !WAKEUPS.lock().is_empty()),
            last_look: Instant::now(),
            is_backing_off: false,
        }
    }

    /// Serves the network until one of `others` is readable, and tells which are, or until `limit` has passed.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>], limit: Option<Duration>) -> Vec<bool> {
        let end = limit.map(|limit| Instant::now() + limit);
        loop {
            let wakeups = WAKEUPS.lock().clone();
            let timers: Vec<_> = wakeups.iter().filter_map(|wakeup| wakeup.flush_timer.as_deref()).collect();
            let inputs =
                wakeups.iter().filter_map(|wakeup| wakeup.input.as_ref().filter(|_| !self.is_backing_off));
            let all = others
                .iter()
                .copied()
                .chain(timers.iter().map(|timer| timer.as_fd()))
                .chain(inputs.map(AsFd::as_fd));
            let mut watched: Vec<_> = all.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
            let timeout = end
                .into_iter()
                .chain(self.next_look)
                .min()
                .map(|at| at.saturating_duration_since(Instant::now()));
            let _ = poll(&mut watched, timeout.and_then(|timeout| Timespec::try_from(timeout).ok()).as_ref());

            let mut ready: Vec<_> = watched.iter().map(|fd| !fd.revents().is_empty()).collect();
            let has_input = ready.split_off(others.len() + timers.len()).contains(&true);
            let expired = ready.split_off(others.len());
            if timers.iter().zip(expired).filter(|(timer, expired)| *expired && timer.acknowledge()).count()
                > 0
            {
                enter().transport().flush();
            }
            let now = Instant::now();
            if has_input {
                node().wake_self();
                self.look(true);
            } else if self.next_look.take_if(|at| now >= *at).is_some() {
                let was_backing_off = std::mem::take(&mut self.is_backing_off);
                let needs_arming = wakeups.iter().any(|wakeup| wakeup.needs_arming);
                if !was_backing_off || needs_arming || needs_polling() {
                    // A thread that sleeps polls between its naps, but relies on the descriptors being armed.
                    self.look(!(needs_arming && node().own().is_asleep()));
                }
            }
            if ready.contains(&true) || end.is_some_and(|end| now >= end) {
                return ready;
            }
        }
    }

    /// Polls in the program's place and prepares to sleep, unless the program has polled itself and `may_back_off`.
    fn look(&mut self, may_back_off: bool) {
        POLL_REQUESTED.store(true, Relaxed);
        self.is_backing_off = may_back_off && POLLS.load(Relaxed) != self.polls;
        // After a long silence, a poll since the last look says little about the present.
        let was_silent = self.last_look.elapsed() > 2 * LONGEST;
        self.pause = if was_silent { SHORTEST } else { (self.pause * 2).min(LONGEST) };
        let mut gap = Duration::MAX;
        if !self.is_backing_off {
            let mut engine = enter();
            if (0..POLLS_IN_A_ROW).take_while(|_| progress::poll(&mut engine)).count() > 0 {
                self.pause = SHORTEST / 2;
            }
            let components = engine.transport().remote.iter_mut().flat_map(|remote| remote.components());
            gap = components.map(Component::prepare_sleep).min().unwrap_or(gap);
        }
        if self.is_backing_off || needs_polling() {
            gap = gap.min(self.pause);
        }
        (self.polls, self.last_look) = (POLLS.load(Relaxed), Instant::now());
        self.next_look = self.last_look.checked_add(gap);
    }
}
