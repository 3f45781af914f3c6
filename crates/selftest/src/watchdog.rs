//! Ends the job when a step takes too long, and names the step. Not every fabric notices a cut link.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

/// Longer than the default `tcp_timeout`, since the transport knows more when it does notice.
const LIMIT: Duration = Duration::from_secs(30);
/// The ranks that merely wait for others are more patient than those that know whom they wait for.
const WAITING_LIMIT: Duration = Duration::from_secs(45);

pub(crate) struct Watchdog(Sender<(String, Duration)>);

impl Watchdog {
    pub fn start() -> Self {
        let (steps, begun) = mpsc::channel();
        let watch = move || {
            let (mut step, mut limit) = (String::new(), Duration::MAX);
            loop {
                match begun.recv_timeout(limit) {
                    Ok(next) => (step, limit) = next,
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let (host, seconds) = (dunlin_sys::host_name(), limit.as_secs());
                        dunlin::abort(1, &format!("the self-test on {host} has been {step} for {seconds} s"))
                    }
                }
            }
        };
        dunlin_sys::thread::spawn_unsignalled("dunlin-watchdog", watch).expect("a thread can be started");
        Self(steps)
    }

    /// Starts the clock afresh for a step of all ranks, such as "checking windows".
    pub fn begin(&self, step: String) {
        self.0.send((step, WAITING_LIMIT)).expect("the thread lasts as long as its queue");
    }

    /// The same, for an exchange with one other rank.
    pub fn begin_exchange(&self, peer: &str) {
        self.0.send((format!("waiting for {peer}"), LIMIT)).expect("the thread lasts as long as its queue");
    }
}
