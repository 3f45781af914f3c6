//! Requests: operations in flight (MPI 5.0, sections 3.7 to 3.9).
//!
//! A plain send or receive is only the engine's id, so it costs no allocation. Everything else is an
//! [`Operation`], which other chapters make with [`Request::spawn`] and [`Request::persistent`].

mod complete;
mod generalized;
mod kinds;
mod outcome;

use std::any::Any;
use std::sync::Arc;

pub use dunlin_engine::RequestId;
use dunlin_runtime::{self as runtime, Blocked};

pub use self::complete::{AnyDone, Failures, RequestList, Requests};
pub use self::generalized::{Generalized, GeneralizedCallbacks};
pub use self::kinds::Invalid;
pub(crate) use self::outcome::Outcome;
use self::outcome::{is_over, wait_if_pending, wait_plain};
use crate::{Comm, Completion, Result, Status};

/// The most steps of progress that a cancel makes, so that a stream of other messages cannot hold it up.
const CANCEL_STEPS: usize = 256;

/// An operation that has been started, or a persistent one that can be.
///
/// Dropping a request does nothing: complete it or [`free`](RequestRef::free) it.
#[must_use]
pub enum Request {
    /// A send or receive of the engine's.
    Transfer(RequestId),
    /// A receive from `MPI_PROC_NULL`.
    NoProc,
    Operation(Arc<dyn Operation>),
}

/// A borrowed [`Request`], which a binding can make straight from its handle.
#[derive(Clone, Copy)]
pub enum RequestRef<'a> {
    Transfer(RequestId),
    NoProc,
    Operation(&'a dyn Operation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Persistent, and not started.
    Inactive,
    Pending,
    Done,
}

/// What a request can stand for. No method blocks, and none is called under the engine's lock.
///
/// An operation advances without being asked for its state. Its errors should name their
/// [handler](crate::Error::on).
pub trait Operation: Any + Send + Sync {
    fn state(&self) -> State;

    /// The result of an operation that is done, which stays done.
    fn peek(&self) -> Completion;

    /// The result of an operation that is done, which is then over or, if persistent, inactive.
    fn finish(&self) -> Completion {
        self.peek()
    }

    /// What a wait is waiting for, such as "for MPI_Ibarrier on MPI_COMM_WORLD".
    fn describe(&self) -> String;

    fn is_persistent(&self) -> bool {
        false
    }

    /// Starts an inactive operation.
    fn start(&self) -> Result<()> {
        Err(error!(Request, "the request is not persistent"))
    }

    /// The send or receive whose end is all that the operation waits for, if there is one.
    fn transfer(&self) -> Option<RequestId> {
        None
    }

    /// Asks the operation to end early, which it need not do.
    fn cancel(&self) -> Result<()> {
        Ok(())
    }

    /// Lets the operation run to its end unobserved.
    fn free(&self) -> Result<()> {
        Ok(())
    }
}

impl Request {
    /// A request that is complete, with an empty status. It costs nothing.
    pub const DONE: Self = Self::Transfer(RequestId::DONE);

    pub fn custom(operation: impl Operation) -> Self {
        Self::Operation(Arc::new(operation))
    }

    #[inline]
    pub fn as_ref(&self) -> RequestRef<'_> {
        match self {
            Self::Transfer(id) => RequestRef::Transfer(*id),
            Self::NoProc => RequestRef::NoProc,
            Self::Operation(operation) => RequestRef::Operation(&**operation),
        }
    }

    /// Blocks in `call` until the request is complete.
    #[inline]
    pub fn wait(self, call: &'static str) -> Completion {
        self.as_ref().wait(call)
    }
}

impl<'a> RequestRef<'a> {
    #[inline]
    pub fn state(self) -> State {
        match self {
            Self::Transfer(id) if id == RequestId::DONE || is_over(&runtime::enter(), id) => State::Done,
            Self::Transfer(_) => State::Pending,
            Self::NoProc => State::Done,
            Self::Operation(operation) => operation.state(),
        }
    }

    /// Whether the request outlives its completion.
    #[inline]
    pub fn is_persistent(self) -> bool {
        matches!(self, Self::Operation(operation) if operation.is_persistent())
    }

    /// Blocks in `call` until the request is complete. It is then over, unless it is persistent.
    #[inline(always)]
    pub fn wait(self, call: &'static str) -> Completion {
        if let Self::Transfer(id) = self
            && let Some(status) = wait_plain(id, || self.blocked(call))
        {
            return status.into();
        }
        self.wait_slowly(call)
    }

    #[inline(never)]
    fn wait_slowly(self, call: &'static str) -> Completion {
        let why = || self.blocked(call);
        self.await_transfer(&why);
        runtime::wait(why, || self.poll())
    }

    /// Waits for the transfer behind an operation, if there is one, in the tighter loop that those have.
    #[inline]
    fn await_transfer(self, why: &dyn Fn() -> Blocked) {
        if let Self::Operation(operation) = self
            && let Some(id) = operation.transfer().filter(|&id| id != RequestId::DONE)
        {
            wait_if_pending(id, why);
        }
    }

    /// Like [`wait`](Self::wait), after one step of progress at most.
    #[inline]
    pub fn test(self) -> Option<Completion> {
        runtime::test(|| self.poll())
    }

    /// A [`test`](Self::test) that finds a transfer pending, by the express path.
    #[inline(always)]
    pub fn test_in_vain(self) -> Option<()> {
        let Self::Transfer(id) = self else { return None };
        runtime::express::test_in_vain(id)
    }

    /// Like [`test`](Self::test), but leaves the request as it is.
    pub fn status(self) -> Option<Completion> {
        runtime::test(|| self.look())
    }

    /// Completes the request if it is done, without making progress.
    #[inline]
    pub fn poll(self) -> Option<Completion> {
        match self {
            Self::Transfer(RequestId::DONE) => Some(Completion::EMPTY),
            Self::Transfer(id) => {
                let outcome = Outcome::take(&mut runtime::enter(), id);
                outcome.map(Outcome::completion)
            }
            Self::NoProc => Some(Status::NO_PROC.into()),
            Self::Operation(operation) => match operation.state() {
                State::Inactive => Some(Completion::EMPTY),
                State::Pending => None,
                State::Done => Some(operation.finish()),
            },
        }
    }

    /// The future form of [`wait`](Self::wait), for use inside [`Request::spawn`].
    pub async fn completion(self) -> Completion {
        runtime::until(|| self.state() != State::Pending).await;
        self.poll().expect("a request that is done stays done")
    }

    #[inline]
    pub fn start(self) -> Result<()> {
        let Self::Operation(operation) = self else {
            return Err(error!(Request, "the request is not persistent"));
        };
        ensure!(
            operation.state() == State::Inactive || !operation.is_persistent(),
            Request,
            "the request {} is already active",
            operation.describe()
        );
        operation.start()
    }

    pub fn cancel(self) -> Result<()> {
        match self {
            Self::Transfer(RequestId::DONE) | Self::NoProc => {}
            Self::Transfer(id) => {
                outcome::live(id)?.cancel(id);
                // Withdrawing a send takes a round trip. One to this process needs nobody else, and programs
                // expect the next test to tell its fate, so the few steps are made here.
                for _ in 0..CANCEL_STEPS {
                    if self.state() == State::Done || !runtime::progress() {
                        break;
                    }
                }
            }
            Self::Operation(operation) => operation.cancel()?,
        }
        Ok(())
    }

    /// Gives up the request. Its operation still runs to the end.
    pub fn free(self) -> Result<()> {
        match self {
            Self::Transfer(RequestId::DONE) | Self::NoProc => {}
            Self::Transfer(id) => outcome::live(id)?.detach(id),
            Self::Operation(operation) => operation.free()?,
        }
        Ok(())
    }

    /// The operation, if it is a `T`.
    pub fn downcast<T: Operation>(self) -> Option<&'a T> {
        let Self::Operation(operation) = self else { return None };
        (operation as &dyn Any).downcast_ref()
    }

    /// Like [`poll`](Self::poll), but leaves the request as it is.
    fn look(self) -> Option<Completion> {
        match self.state() {
            State::Inactive => Some(Completion::EMPTY),
            State::Pending => None,
            State::Done => Some(self.peek()),
        }
    }

    /// The result of a request that is done.
    pub(crate) fn peek(self) -> Completion {
        match self {
            Self::Transfer(RequestId::DONE) => Completion::EMPTY,
            Self::Transfer(id) => {
                let outcome = Outcome::peek(&runtime::enter(), id);
                outcome.expect("a request that is done stays done").completion()
            }
            Self::NoProc => Status::NO_PROC.into(),
            Self::Operation(operation) => operation.peek(),
        }
    }

    #[cold]
    pub(crate) fn describe(self) -> String {
        match self {
            Self::Transfer(RequestId::DONE) | Self::NoProc => String::new(),
            Self::Transfer(id) => {
                let context = runtime::enter().context_of(id);
                context
                    .and_then(Comm::find)
                    .map_or_else(|| "on a freed communicator".into(), |comm| format!("on {comm}"))
            }
            Self::Operation(operation) => operation.describe(),
        }
    }

    #[cold]
    fn blocked(self, call: &'static str) -> Blocked {
        Blocked::new(call, self.describe())
    }
}
