//! Savings for ranks that take turns on fewer CPUs, where the cost of a collective is that of running each.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::board::{Board, Step};

/// About as long as a few ranks take to run in turn.
const SPINS: u32 = 400;

impl Board {
    /// How often to look for posts that all ranks await, before giving up the CPU.
    ///
    /// If the other ranks on this CPU have posted, they wait too. Yielding to them gains nothing, whereas
    /// the rank that stays can go straight on to its next collective.
    #[inline(never)]
    pub(super) fn patience(&self, step: Step) -> u32 {
        let (here, own) = (rustix::thread::sched_getcpu() + 1, &self.lane(self.rank).cpu.0);
        if own.load(Relaxed) != here {
            own.store(here, Relaxed);
        }
        let mut beside = self.others().filter(|&rank| self.lane(rank).cpu.0.load(Relaxed) == here).peekable();
        let is_last = beside.peek().is_some()
            && beside.all(|rank| self.slot(rank, step).stamp.load(Relaxed) == step.stamp());
        if is_last { SPINS } else { 0 }
    }

    /// Gives `out` a result of `len` bytes that is the same for all ranks, if one has [shared](Self::share_result) it.
    ///
    /// # Safety
    /// All ranks have posted in `step`, which has room for the result at `place`. `out` is writable.
    pub(super) unsafe fn copy_result(&self, step: Step, place: usize, (out, len): (*mut u8, usize)) -> bool {
        // Acquires the result that `share_result` released.
        let maker =
            self.others().find(|&rank| self.slot(rank, step).result_stamp.load(Acquire) == step.stamp());
        // SAFETY: the caller's promise.
        maker
            .inspect(|&maker| unsafe { dunlin_sys::copy(out, self.payload(maker, step).add(place), len) })
            .is_some()
    }

    /// Puts the result in `out` at `place` behind this rank's post, from where the others copy it.
    ///
    /// # Safety
    /// As for [`copy_result`](Self::copy_result).
    pub(super) unsafe fn share_result(&self, step: Step, place: usize, (out, len): (*mut u8, usize)) {
        // SAFETY: the caller's promise. No rank reads this one's result before it is stamped.
        unsafe { dunlin_sys::copy(self.payload(self.rank, step).add(place).cast_mut(), out, len) };
        self.slot(self.rank, step).result_stamp.store(step.stamp(), Release);
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (self.rank + 1..self.size).chain(0..self.rank)
    }
}
