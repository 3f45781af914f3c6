//! Whether a rank that waits for a short message spins on its socket or on epoll.
//!
//! Reading the socket saves a system call once the message has come. But each read locks the socket, and so delays the
//! kernel that is delivering to it from another CPU. Which weighs more differs between processors, so both are timed.

use std::time::Instant;

use dunlin_sys::{Chooser, Cost};

/// The options: after how many reads that found nothing only epoll is asked, until something comes.
const MOST_MISSES: [u32; 2] = [3, u32::MAX];
/// A turn of the chooser lasts for so many reads that find something.
const TURN: u32 = 8;

pub(super) struct Spin {
    chooser: Chooser<1>,
    misses: u32,
    /// Of the present turn.
    hits: u32,
    start: Instant,
}

impl Spin {
    pub fn new() -> Self {
        Self { chooser: Chooser::new([0b11], [1]), misses: 0, hits: 0, start: Instant::now() }
    }

    /// Whether a poll should read the likely socket, without word from epoll.
    #[inline]
    pub fn may_read(&mut self) -> bool {
        self.misses = self.misses.saturating_add(1);
        self.misses <= MOST_MISSES[usize::from(self.chooser.way()[0])]
    }

    #[inline]
    pub fn found_input(&mut self) {
        (self.misses, self.hits) = (0, (self.hits + 1) % TURN);
        if self.hits == 0 {
            let start = std::mem::replace(&mut self.start, Instant::now());
            self.chooser.finish_turn(Some(Cost::only((self.start - start).as_secs_f32())));
        }
    }
}
