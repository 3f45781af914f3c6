//! Looking at flags in shared memory for a moment, which is quicker than a [`wait`](crate::wait) since it makes no progress.

use crate::life::node;
use crate::{enter, is_oversubscribed};

/// A flag that is being set just now arrives within so many polls, even from another package.
const BRIEF: u32 = 32;
/// The number of polls that lasts about as long as a few ranks on one CPU take to run in turn.
const TURNS: u32 = 400;

/// Polls `ready` for about as long as a cache line takes to arrive, or only once if others want the CPU.
#[inline(always)]
pub fn spin_briefly<R>(ready: impl FnMut() -> Option<R>) -> Option<R> {
    spin(ready, || if node().is_oversubscribed() { 0 } else { BRIEF })
}

/// Waits for as long as a spin does between two polls.
#[inline(always)]
pub fn pause() {
    std::hint::spin_loop();
}

/// Polls `ready` although others want the CPU. The caller knows that they too wait for ranks on other CPUs.
#[inline(always)]
pub fn spin_for_running_peers<R>(ready: impl FnMut() -> Option<R>) -> Option<R> {
    spin(ready, || TURNS)
}

#[inline(always)]
fn spin<R>(mut ready: impl FnMut() -> Option<R>, most: impl Fn() -> u32) -> Option<R> {
    let mut polls = 0;
    loop {
        if let Some(value) = ready() {
            return Some(value);
        }
        if polls >= most() {
            return None;
        }
        polls += 1;
        std::hint::spin_loop();
    }
}

/// For a caller that has read all that has come, and needs up to `wanted` more messages: lets their senders get ahead.
///
/// A reader on its writer's heels takes away each cache line just before the writer needs it, which slows both several
/// times over. The pause is a fraction of the time that the missing messages will take to receive.
#[inline(always)]
pub fn let_senders_ahead(wanted: usize) {
    /// Fewer messages than this are no stream.
    const STREAM: usize = 8;
    #[inline(never)]
    fn pause(wanted: usize) {
        let missing =
            Some(enter()).and_then(|mut engine| engine.is_idle().then(|| engine.count_posted().min(wanted)));
        if let Some(missing @ STREAM..) = missing.filter(|_| !is_oversubscribed()) {
            (0..missing.min(BRIEF as usize)).for_each(|_| std::hint::spin_loop());
        }
    }
    if wanted >= STREAM {
        pause(wanted);
    }
}
