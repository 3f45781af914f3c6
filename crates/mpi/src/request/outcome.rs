//! From the engine's view of a finished transfer to MPI's.

use dunlin_engine::{Context, Outcome as Ending, RequestId};
use dunlin_runtime::{self as runtime, Engine, Guard};

use crate::{Comm, Completion, Error, Result, Status};

/// How a transfer ended. It is read under the engine's lock, where no error can be built yet.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    status: dunlin_engine::Status,
    fault: Option<Fault>,
}

#[derive(Clone, Copy)]
enum Fault {
    /// The message was truncated, or stopped by a failure or a revocation.
    OfMessage(Option<Context>),
    /// The id came from a handle that the program had no right to use.
    Stale,
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn new(status: dunlin_engine::Status, context: impl FnOnce() -> Option<Context>) -> Self {
        let is_faulty =
            status.sent > status.len || !matches!(status.outcome, Ending::Completed | Ending::Cancelled);
        Self { status, fault: is_faulty.then(|| Fault::OfMessage(context())) }
    }

    #[inline(always)]
    pub(super) fn peek(engine: &Engine, id: RequestId) -> Option<Self> {
        if !engine.is_live(id) {
            return Some(Self { status: dunlin_engine::Status::EMPTY, fault: Some(Fault::Stale) });
        }
        Some(Self::new(engine.peek(id)?, || engine.context_of(id)))
    }

    #[inline(always)]
    pub(super) fn take(engine: &mut Engine, id: RequestId) -> Option<Self> {
        let outcome = Self::peek(engine, id)?;
        if !matches!(outcome.fault, Some(Fault::Stale)) && !outcome.stays_pending() {
            crate::p2p::observed::completed(engine, id);
            engine.take(id);
        }
        Some(outcome)
    }

    pub(super) fn take_for_good(engine: &mut Engine, id: RequestId) -> Option<Self> {
        let (outcome, context) = (Self::take(engine, id)?, engine.context_of(id));
        if outcome.stays_pending() { Some(Self::new(engine.take(id)?, || context)) } else { Some(outcome) }
    }

    #[inline(always)]
    pub(super) fn stays_pending(&self) -> bool {
        matches!(self.status.outcome, Ending::FailurePending(_))
    }

    #[inline(always)]
    pub(super) fn status(&self) -> Status {
        self.status.into()
    }

    /// Not under the engine's lock, since an error looks up its communicator.
    #[inline(always)]
    pub(crate) fn completion(self) -> Completion {
        Completion {
            status: self.status(),
            error: self.fault.map(
                #[inline(always)]
                |fault| fault.error(self.status),
            ),
        }
    }
}

impl From<dunlin_engine::Status> for Status {
    #[inline(always)]
    fn from(dunlin_engine::Status { source, tag, len, outcome, .. }: dunlin_engine::Status) -> Self {
        Self { source, tag, bytes: len, cancelled: outcome == Ending::Cancelled }
    }
}

impl Fault {
    #[inline(always)]
    fn error(
        self,
        dunlin_engine::Status { source, tag, len, sent, outcome, .. }: dunlin_engine::Status,
    ) -> Error {
        match (self, outcome) {
            (Self::Stale, _) => stale(),
            (Self::OfMessage(context), Ending::Completed) => on(context, truncated(source, tag, len, sent)),
            (Self::OfMessage(context), _) => on(context, Error::of_outcome(outcome)),
        }
    }
}

#[cold]
fn truncated(source: i32, tag: i32, room: usize, sent: usize) -> Error {
    error!(
        Truncate,
        "the message from rank {source} with tag {tag} has {sent} bytes, but the buffer holds only {room}"
    )
}

/// Sends an error to the handler of the communicator that has `context`.
#[cold]
fn on(context: Option<Context>, error: Error) -> Error {
    match context.and_then(Comm::find) {
        Some(comm) => error.on(comm.identity()),
        None => error,
    }
}

/// The engine, if it knows `id`.
pub(super) fn live(id: RequestId) -> Result<Guard> {
    Some(runtime::enter()).filter(|engine| engine.is_live(id)).ok_or_else(stale)
}

pub(super) fn stale() -> Error {
    error!(Request, "the request was completed or freed before, or never made")
}
