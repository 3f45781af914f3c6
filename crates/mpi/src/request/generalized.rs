//! Generalised requests: operations that the user carries out (MPI 5.0, section 13.2).

use std::sync::atomic::{AtomicU8, Ordering};

use dunlin_runtime::{Outside, expect_outside};
use parking_lot::Mutex;

use super::{Operation, State};
use crate::{Completion, Result};

/// The user's side of a generalised request.
pub trait GeneralizedCallbacks: Send + Sync + 'static {
    fn query(&self) -> Completion;
    fn free(&self) -> Result<()>;
    fn cancel(&self, complete: bool) -> Result<()>;
}

pub struct Generalized {
    callbacks: Box<dyn GeneralizedCallbacks>,
    /// Whoever sets the second of the two bits calls `free`.
    flags: AtomicU8,
    /// Any thread or signal handler may complete the request, so until then no deadlock can be proven.
    outside: Mutex<Option<Outside>>,
}

const COMPLETE: u8 = 1;
const FREED: u8 = 2;

impl Generalized {
    pub fn new(callbacks: impl GeneralizedCallbacks) -> Result<Self> {
        crate::world::require_running()?;
        Ok(Self {
            callbacks: Box::new(callbacks),
            flags: AtomicU8::new(0),
            outside: Mutex::new(Some(expect_outside())),
        })
    }

    /// Marks the operation as done, from any thread. Returns the result of the free callback if the request
    /// had been freed and is now over.
    pub fn complete(&self) -> Option<Result<()>> {
        let ended = self.set(COMPLETE);
        dunlin_runtime::wake(crate::me());
        drop(self.outside.lock().take());
        ended
    }

    /// Gives up the request, and returns what [`complete`](Self::complete) does.
    pub fn abandon(&self) -> Option<Result<()>> {
        self.set(FREED)
    }

    fn set(&self, flag: u8) -> Option<Result<()>> {
        // Release publishes the user's results to `state`; acquire takes them over for `free`.
        let before = self.flags.fetch_or(flag, Ordering::AcqRel);
        (before == (COMPLETE | FREED) ^ flag).then(|| self.callbacks.free())
    }
}

impl Operation for Generalized {
    fn state(&self) -> State {
        if self.flags.load(Ordering::Acquire) & COMPLETE != 0 { State::Done } else { State::Pending }
    }

    fn peek(&self) -> Completion {
        self.callbacks.query()
    }

    fn finish(&self) -> Completion {
        let Completion { status, error } = self.callbacks.query();
        Completion { status, error: self.free().err().or(error) }
    }

    fn describe(&self) -> String {
        "for a generalised request".into()
    }

    fn cancel(&self) -> Result<()> {
        self.callbacks.cancel(self.state() == State::Done)
    }

    fn free(&self) -> Result<()> {
        self.abandon().unwrap_or(Ok(()))
    }
}
