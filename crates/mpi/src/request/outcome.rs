//! From the engine's view of a finished transfer to MPI's.

use dunlin_engine::{Context, RequestId};
use dunlin_runtime::{self as runtime, Blocked, Guard};

use crate::{Comm, Completion, Error, Result, Status};

/// How a transfer ended. It is read under the engine's lock, where no error can be built yet.
#[derive(Clone, Copy)]
pub(crate) struct Outcome {
    status: dunlin_engine::Status,
    fault: Option<Fault>,
}

#[derive(Clone, Copy)]
enum Fault {
    Truncated(Option<Context>),
    /// The id came from a handle that the program had no right to use.
    Stale,
}

impl Outcome {
    #[inline(always)]
    pub(crate) fn new(status: dunlin_engine::Status, context: impl FnOnce() -> Option<Context>) -> Self {
        Self { status, fault: (status.sent > status.len).then(|| Fault::Truncated(context())) }
    }

    #[inline(always)]
    pub(super) fn peek(engine: &Guard, id: RequestId) -> Option<Self> {
        if !engine.is_live(id) {
            return Some(Self { status: dunlin_engine::Status::EMPTY, fault: Some(Fault::Stale) });
        }
        Some(Self::new(engine.peek(id)?, || engine.context_of(id)))
    }

    #[inline(always)]
    pub(super) fn take(engine: &mut Guard, id: RequestId) -> Option<Self> {
        let outcome = Self::peek(engine, id)?;
        if !matches!(outcome.fault, Some(Fault::Stale)) {
            dunlin_observer::completed(|| Some(engine.peer_of(id)?.0));
            engine.take(id);
        }
        Some(outcome)
    }

    #[inline(always)]
    pub(super) fn status(&self) -> Status {
        self.status.into()
    }

    /// Not under the engine's lock, since an error looks up its communicator.
    #[inline(always)]
    pub(crate) fn completion(self) -> Completion {
        Completion { status: self.status(), error: self.fault.map(|fault| fault.error(self.status)) }
    }
}

impl From<dunlin_engine::Status> for Status {
    #[inline(always)]
    fn from(dunlin_engine::Status { source, tag, len, cancelled, .. }: dunlin_engine::Status) -> Self {
        Self { source, tag, bytes: len, cancelled }
    }
}

impl Fault {
    #[cold]
    fn error(self, dunlin_engine::Status { source, tag, len, sent, .. }: dunlin_engine::Status) -> Error {
        let Self::Truncated(context) = self else { return stale() };
        let error = error!(
            Truncate,
            "the message from rank {source} with tag {tag} has {sent} bytes, but the buffer holds only {len}"
        );
        match context.and_then(Comm::find) {
            Some(comm) => error.on(comm.identity()),
            None => error,
        }
    }
}

/// Waits for a transfer, and completes it if it has ended without incident.
#[inline(always)]
pub(super) fn wait_plain(id: RequestId, why: impl Fn() -> Blocked) -> Option<Status> {
    if id == RequestId::DONE {
        return Some(Status::EMPTY);
    }
    wait_if_pending(id, &why);
    runtime::enter().take_plain(id).map(Status::from)
}

/// Waits until a transfer is over, and tells whether it was still pending.
#[inline(never)]
pub(super) fn wait_if_pending(id: RequestId, why: &dyn Fn() -> Blocked) -> bool {
    let mut looks = 0_u64;
    runtime::wait_for_input(
        why,
        #[inline(always)]
        |engine| {
            looks += 1;
            is_over(engine, id).then(|| {
                dunlin_observer::completed(|| Some(engine.peer_of(id)?.0));
                looks > 1
            })
        },
    )
}

/// Whether completing a transfer would not have to wait.
#[inline(always)]
pub(super) fn is_over(engine: &Guard, id: RequestId) -> bool {
    !engine.is_live(id) || engine.is_done(id)
}

/// The engine, if it knows `id`.
pub(super) fn live(id: RequestId) -> Result<Guard> {
    Some(runtime::enter()).filter(|engine| engine.is_live(id)).ok_or_else(stale)
}

pub(super) fn stale() -> Error {
    error!(Request, "the request was completed or freed before, or never made")
}
