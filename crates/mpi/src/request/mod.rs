//! Requests: operations in flight (MPI 5.0, sections 3.7 to 3.9).
//!
//! A plain send or receive is only the engine's id, so it costs no allocation, and a persistent one
//! holds such an id while it is active. Everything else is an
//! [`Operation`], which other chapters make with [`Request::spawn`] and [`Request::persistent`].

mod complete;
mod generalized;
mod kinds;
mod outcome;

use std::any::Any;
use std::sync::Arc;

pub use dunlin_engine::RequestId;
use dunlin_runtime::{self as runtime, Blocked, Engine};

pub use self::complete::{AnyDone, Failures, RequestList, Requests};
pub use self::generalized::{Generalized, GeneralizedCallbacks};
pub use self::kinds::Invalid;
pub(crate) use self::outcome::Outcome;
use crate::p2p::PersistentTransfer;
use crate::{Comm, Completion, Result, Status};

/// The most steps of progress that a cancel makes, so that a stream of other messages cannot hold it up.
const CANCEL_STEPS: usize = 256;

/// An operation that has been started, or a persistent one that can be.
///
/// Dropping a request does nothing: complete it or [`free`](RequestRef::free) it.
#[derive(Clone)]
#[must_use]
pub enum Request {
    /// A send or receive of the engine's.
    Transfer(RequestId),
    /// A receive from `MPI_PROC_NULL`.
    NoProc,
    Persistent(Arc<PersistentTransfer>),
    Operation(Arc<dyn Operation>),
}

/// A borrowed [`Request`], which a binding can make straight from its handle.
#[derive(Clone, Copy)]
pub enum RequestRef<'a> {
    Transfer(RequestId),
    NoProc,
    Persistent(&'a PersistentTransfer),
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

    /// Asks the operation to end early, which it need not do.
    fn cancel(&self) -> Result<()> {
        Ok(())
    }

    /// The receive of the engine's that [`finish`](Self::finish) completes, if there is one.
    fn transfer(&self) -> Option<RequestId> {
        None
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

    #[inline(always)]
    pub fn as_ref(&self) -> RequestRef<'_> {
        match self {
            Self::Transfer(id) => RequestRef::Transfer(*id),
            Self::NoProc => RequestRef::NoProc,
            Self::Persistent(transfer) => RequestRef::Persistent(transfer),
            Self::Operation(operation) => RequestRef::Operation(&**operation),
        }
    }

    /// Blocks in `call` until the request is over. A wildcard receive that may wait for a dead process fails.
    #[inline]
    pub fn wait(self, call: &'static str) -> Completion {
        let completion = self.as_ref().wait(call);
        if completion.stays_pending() { self.give_up(call) } else { completion }
    }

    #[cold]
    fn give_up(self, call: &'static str) -> Completion {
        runtime::wait(|| self.as_ref().blocked(call), || self.as_ref().finish())
    }
}

impl<'a> RequestRef<'a> {
    #[inline]
    pub fn state(self) -> State {
        match self {
            Self::Operation(operation) => operation.state(),
            _ => self.state_in(&runtime::enter()).expect("only an operation has a state of its own"),
        }
    }

    /// Whether the request outlives its completion.
    #[inline(always)]
    pub fn is_persistent(self) -> bool {
        match self {
            Self::Transfer(_) | Self::NoProc => false,
            Self::Persistent(_) => true,
            Self::Operation(operation) => operation.is_persistent(),
        }
    }

    /// Blocks in `call` until the request is complete. It is then over, unless it is persistent.
    #[inline(always)]
    pub fn wait(self, call: &'static str) -> Completion {
        let why = move || self.blocked(call);
        let attempt = runtime::wait_for_request(
            if let Self::Transfer(id) = self { Some(id) } else { None },
            &why,
            #[inline(always)]
            |engine| self.attempt(engine),
        );
        attempt.map_or_else(|| self.wait_for_any_kind(&why).reloaded(), Completion::from)
    }

    /// Like [`wait`](Self::wait), after one step of progress at most.
    #[inline(always)]
    pub fn test(self) -> Option<Completion> {
        let attempt = runtime::test_for_input(
            #[inline(always)]
            |engine| self.attempt(engine),
        )?;
        attempt.map_or_else(|| self.test_any_kind().map(Completion::reloaded), |status| Some(status.into()))
    }

    /// Completes a send or receive that has succeeded. `None` if one is pending, and `Some(None)` if the request must be
    /// completed outside the engine's lock: it is an operation, or ends with an error.
    #[inline(always)]
    fn attempt(self, engine: &mut Engine) -> Option<Option<Status>> {
        let status = match self.current() {
            None => Status::EMPTY,
            Some(Self::Transfer(id)) => {
                crate::p2p::observed::completed(engine, id);
                let Some(status) = engine.take_success(id) else {
                    return (!engine.is_pending(id)).then_some(None);
                };
                engine.transport().send_batches();
                status.into()
            }
            Some(Self::NoProc) => Status::NO_PROC,
            Some(_) => return Some(None),
        };
        if let Self::Persistent(transfer) = self {
            transfer.deactivate();
        }
        Some(Some(status))
    }

    /// The state, unless the request is an operation, which must not be asked under the engine's lock.
    #[inline(always)]
    fn state_in(self, engine: &Engine) -> Option<State> {
        match self.current() {
            None => Some(State::Inactive),
            Some(Self::Transfer(id)) if engine.is_pending(id) => Some(State::Pending),
            Some(Self::Operation(_)) => None,
            Some(_) => Some(State::Done),
        }
    }

    /// What a persistent transfer has started, if anything; any other request itself.
    #[inline(always)]
    fn current(self) -> Option<Self> {
        if let Self::Persistent(transfer) = self { transfer.active() } else { Some(self) }
    }

    #[inline(never)]
    fn wait_for_any_kind(self, why: &dyn Fn() -> Blocked) -> Completion {
        runtime::wait(why, || self.poll())
    }

    #[inline(never)]
    fn test_any_kind(self) -> Option<Completion> {
        runtime::test(|| self.poll())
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
                // A program may go on asking, and the message may yet come.
                outcome.inspect(|it| _ = it.stays_pending() && runtime::progress()).map(Outcome::completion)
            }
            Self::NoProc => Some(Status::NO_PROC.into()),
            Self::Persistent(transfer) => transfer
                .active()
                .map_or(Some(Completion::EMPTY), RequestRef::poll)
                .inspect(|completion| _ = (!completion.stays_pending()).then(|| transfer.deactivate())),
            Self::Operation(operation) => match operation.state() {
                State::Inactive => Some(Completion::EMPTY),
                State::Pending => None,
                State::Done => Some(operation.finish()),
            },
        }
    }

    /// The future form of [`wait`](Self::wait), for use inside [`Request::spawn`]. The request is over afterwards.
    pub async fn completion(self) -> Completion {
        loop {
            runtime::until(|| self.state() != State::Pending).await;
            if let Some(completion) = self.finish() {
                return completion;
            }
        }
    }

    /// Like [`poll`](Self::poll), but a wildcard receive that may wait for a dead process fails, and is over.
    pub fn finish(self) -> Option<Completion> {
        let Self::Transfer(id) = self else { return self.poll() };
        let outcome = Outcome::take_for_good(&mut runtime::enter(), id);
        outcome.map(Outcome::completion)
    }

    #[inline(always)]
    pub fn start(self) -> Result<()> {
        if let Self::Persistent(transfer) = self { transfer.start() } else { self.start_operation() }
    }

    #[inline(never)]
    fn start_operation(self) -> Result<()> {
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
            Self::Persistent(transfer) => transfer.active().map_or(Ok(()), RequestRef::cancel)?,
            Self::Operation(operation) => operation.cancel()?,
        }
        Ok(())
    }

    /// Gives up the request. Its operation still runs to the end.
    pub fn free(self) -> Result<()> {
        match self {
            Self::Transfer(RequestId::DONE) | Self::NoProc => {}
            Self::Transfer(id) => outcome::live(id)?.detach(id),
            Self::Persistent(transfer) => {
                transfer.active().map_or(Ok(()), RequestRef::free).inspect(|()| transfer.deactivate())?
            }
            Self::Operation(operation) => operation.free()?,
        }
        Ok(())
    }

    /// The send or receive of the engine's that the request stands for at present.
    pub fn transfer(self) -> Option<RequestId> {
        match self.current()? {
            Self::Transfer(id) => Some(id),
            Self::Operation(operation) => operation.transfer(),
            _ => None,
        }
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
                outcome.map_or_else(Completion::still_pending, Outcome::completion)
            }
            Self::NoProc => Status::NO_PROC.into(),
            Self::Persistent(transfer) => transfer.active().map_or(Completion::EMPTY, RequestRef::peek),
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
            Self::Persistent(transfer) => transfer.active().map(RequestRef::describe).unwrap_or_default(),
            Self::Operation(operation) => operation.describe(),
        }
    }

    #[cold]
    fn blocked(self, call: &'static str) -> Blocked {
        Blocked::new(call, self.describe())
    }
}
