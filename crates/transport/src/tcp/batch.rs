//! Batching of small nonblocking sends, and the timer that bounds their wait.
//!
//! A write costs microseconds whatever its size. So a send is held back if it closely follows another to the same
//! peer, or if the first send of the previous burst was closely followed. The next poll writes what is held; if the
//! program computes instead, the timer wakes the helper thread.

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::socket::Timer;
use crate::FlushTimer;

/// The longest gap between two sends of one burst, and the longest hold that counts as having paid off.
const CLOSE: Duration = Duration::from_micros(50);
/// The timer is set this far ahead. The rest of the promised 200 µs is for waking the helper.
const DELAY: Duration = Duration::from_micros(120);
/// A running timer with this much left is not set again, which saves most of the system calls.
const LEAST_LEFT: Duration = Duration::from_micros(30);

/// Expires when held sends are overdue. It can be read without the engine's lock.
#[derive(Debug)]
pub(super) struct BatchTimer {
    timer: Timer,
    is_holding: AtomicBool,
}

impl FlushTimer for BatchTimer {
    fn acknowledge(&self) -> bool {
        self.timer.acknowledge();
        // Relaxed is enough: the flag is set `LEAST_LEFT` before the timer runs out, and guards no data.
        self.is_holding.load(Ordering::Relaxed)
    }
}

impl AsFd for BatchTimer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.timer.as_fd()
    }
}

/// What is known of the sends to one peer.
#[derive(Default)]
pub(super) struct Burst {
    /// The time of the last send that did not join a held batch, and the round of polling then.
    last: Option<(Instant, u64)>,
    is_held: bool,
    /// The last burst had more than one send.
    was_batched: bool,
}

pub(super) struct Batches {
    pub alarm: Arc<BatchTimer>,
    expires_at: Instant,
    round: u64,
    /// The streams that hold sends.
    holders: Vec<usize>,
}

impl Batches {
    pub fn new() -> rustix::io::Result<Self> {
        let alarm = Arc::new(BatchTimer { timer: Timer::new()?, is_holding: AtomicBool::new(false) });
        Ok(Self { alarm, expires_at: Instant::now(), round: 0, holders: Vec::new() })
    }

    /// Decides whether to hold back a send that is allowed to wait.
    #[inline]
    pub fn hold(&mut self, stream: usize, burst: &mut Burst) -> bool {
        if burst.is_held {
            burst.was_batched = true;
            return true;
        }
        self.alarm.is_holding.store(true, Ordering::Relaxed);
        let now = Instant::now();
        let follows = burst
            .last
            .replace((now, self.round))
            .is_some_and(|(then, round)| round == self.round && now - then < CLOSE);
        burst.is_held = follows || burst.was_batched;
        burst.was_batched = follows;
        if !burst.is_held {
            self.alarm.is_holding.store(!self.holders.is_empty(), Ordering::Relaxed);
            return false;
        }
        if self.holders.is_empty() && self.expires_at < now + LEAST_LEFT {
            self.expires_at = now + DELAY;
            self.alarm.timer.set(DELAY);
        }
        self.holders.push(stream);
        true
    }

    /// Gives the streams that hold sends, one at a time; the last call ends every burst.
    #[inline]
    pub fn release(&mut self) -> Option<usize> {
        let holder = self.holders.pop();
        if holder.is_none() {
            self.round += 1;
            self.alarm.is_holding.store(false, Ordering::Relaxed);
        }
        holder
    }
}

impl Burst {
    /// Notes that the held sends are leaving.
    pub fn end(&mut self) {
        self.is_held = false;
        self.was_batched &= self.last.is_some_and(|(then, _)| then.elapsed() < CLOSE);
    }
}
