//! `shmem_global_exit`: every PE flushes its streams before the job ends.
//!
//! The news floods a tree of the PEs from wherever it starts. Each PE tells its parent once its subtree has flushed,
//! and the root then lets the caller end the job. A PE that computes takes part through its helper thread.

use std::ops::Range;
use std::time::{Duration, Instant};

use dunlin_engine::{Active, Peer};
use dunlin_runtime::{Blocked, Engine, job};
use parking_lot::Mutex;

/// The number of the engine's active-message handler.
const HANDLER: u8 = 2;
const RADIX: u32 = 32;
/// How long the caller waits for a PE that is stopped, or whose stream is locked or full.
const GRACE: Duration = Duration::from_secs(5);

/// The first word of a packet. The second is the PE that called `shmem_global_exit`.
const FLUSH: u64 = 0;
const SUBTREE_FLUSHED: u64 = 1;
const ALL_FLUSHED: u64 = 2;

static EXIT: Mutex<Exit> = Mutex::new(Exit { has_flushed: false, children_flushed: 0, all_flushed: false });

struct Exit {
    has_flushed: bool,
    children_flushed: usize,
    all_flushed: bool,
}

/// Must come before any other PE can return from `shmem_init`.
pub(crate) fn listen() {
    // SAFETY: the handler does not poll.
    unsafe {
        dunlin_runtime::enter()
            .set_handler(HANDLER, |engine, Active { words: [kind, caller], .. }| handle(engine, kind, caller))
    };
}

pub(crate) fn global_exit(status: i32) -> ! {
    flush_streams();
    if crate::setup::is_active() {
        handle(&mut dunlin_runtime::enter(), FLUSH, job().rank.into());
        let (end, _timer) = (Instant::now() + GRACE, dunlin_runtime::expect_outside());
        let why = || Blocked::new("shmem_global_exit", "for the other PEs to flush their output");
        dunlin_runtime::wait(why, || (EXIT.lock().all_flushed || Instant::now() >= end).then_some(()));
    }
    dunlin_runtime::abort(status, "")
}

fn handle(engine: &mut Engine, kind: u64, caller: u64) {
    let mut send = |to: u32, kind| {
        engine.post_active(Peer(to), HANDLER, [kind, caller], &[]);
        dunlin_runtime::summon(Peer(to));
    };
    let (mut exit, parent) = (EXIT.lock(), job().rank.checked_sub(1).map(|rank| rank / RADIX));
    match kind {
        FLUSH if exit.has_flushed => return,
        FLUSH => {
            children().chain(parent).for_each(|pe| send(pe, FLUSH));
            flush_streams();
            exit.has_flushed = true;
        }
        SUBTREE_FLUSHED => exit.children_flushed += 1,
        _ => return exit.all_flushed = true,
    }
    if exit.has_flushed && exit.children_flushed == children().len() {
        match parent {
            Some(parent) => send(parent, SUBTREE_FLUSHED),
            None => send(caller as u32, ALL_FLUSHED),
        }
    }
}

fn children() -> Range<u32> {
    let first = job().rank.saturating_mul(RADIX).saturating_add(1);
    first..first.saturating_add(RADIX).min(job().size)
}

fn flush_streams() {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}
