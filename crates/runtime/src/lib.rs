//! The process's one Dunlin engine: start, stop, locking and waiting.
//!
//! MPI and OpenSHMEM in one program share it. [`enter`] gives the engine for a moment; everything that blocks
//! goes through [`wait`], and everything that polls through [`test`].

mod blocking;
mod diagnosis;
pub mod failure;
mod guests;
mod helper;
mod inquiries;
mod life;
mod lock;
pub mod mail;
pub mod memory;
pub mod network;
mod orders;
pub mod profile;
mod progress;
mod relief;
mod stall;
mod state;
mod task;
mod timeline;
pub mod topology;
mod wait;

pub use dunlin_engine::Peer;

pub use self::blocking::{complete, recv, send};
pub use self::diagnosis::{abort_with_backtrace, is_checked, report_mistake, report_note, set_sender_namer};
pub use self::guests::invite;
pub use self::helper::summon;
pub use self::life::{
    Error, Options, abort, boot, has_several_users, has_started, is_running, job, leave, rank, start, stop,
};
pub use self::lock::{Guard, enter};
pub use self::progress::{Bell, has_sleepers, progress, stir, wake, wake_all};
pub use self::stall::{Outside, expect_outside, has_threads};
pub use self::state::{Blocked, Namer, set_namer};
pub use self::task::{Task, Threads, abort_on_panic, block_on, spawn, until};
pub use self::wait::{
    is_oversubscribed, let_senders_ahead, pause, spin_briefly, spin_for_running_peers, test, test_for_input,
    wait, wait_for_input, wait_for_peer, wait_for_request,
};

pub type Engine = dunlin_engine::Engine<network::Network>;

/// This process, as the [`Host`](dunlin_engine::Host) of algorithms that also run on the simulator.
#[derive(Clone, Copy, Debug, Default)]
pub struct Process;

impl dunlin_engine::Host for Process {
    type Transport = network::Network;

    #[inline(always)]
    fn with<R>(self, action: impl FnOnce(&mut Engine) -> R) -> R {
        action(&mut enter())
    }
}
