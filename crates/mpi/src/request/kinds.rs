//! The kinds of request that every chapter shares.

use dunlin_runtime::{self as runtime, Task, Threads};
use parking_lot::Mutex;

use super::{Operation, Request, State};
use crate::{Completion, Result};

impl Request {
    /// An operation that ended before its call returned.
    pub fn ready(completion: impl Into<Completion>) -> Self {
        Self::custom(Ready(completion.into()))
    }

    /// Has the progress loop drive `future`. `describe` runs only in long waits: see [`Operation::describe`].
    pub fn spawn<T: Into<Completion> + Send + 'static>(
        describe: impl Fn() -> String + Send + Sync + 'static,
        future: impl Future<Output = T> + Send + 'static,
    ) -> Self {
        Self::from_task(describe, runtime::spawn(Threads::Program, future))
    }

    /// Like [`spawn`](Self::spawn), for a future that is running already.
    pub fn from_task<T: Into<Completion> + Send + 'static>(
        describe: impl Fn() -> String + Send + Sync + 'static,
        task: Task<T>,
    ) -> Self {
        Self::custom(Spawned { describe, stage: Mutex::new(Stage::Running(task)) })
    }

    /// An inactive request that calls `begin` at each start.
    pub fn persistent(begin: impl Fn() -> Result<Request> + Send + Sync + 'static) -> Self {
        Self::custom(Persistent { begin, active: Mutex::new(None) })
    }
}

/// Stands for a handle that names no request, so that completing it is an error.
pub struct Invalid;

impl Operation for Invalid {
    fn state(&self) -> State {
        State::Done
    }

    fn peek(&self) -> Completion {
        Err::<(), _>(super::outcome::stale()).into()
    }

    fn describe(&self) -> String {
        String::new()
    }
}

struct Ready(Completion);

impl Operation for Ready {
    fn state(&self) -> State {
        State::Done
    }

    fn peek(&self) -> Completion {
        self.0.clone()
    }

    fn describe(&self) -> String {
        String::new()
    }
}

struct Spawned<D, T> {
    describe: D,
    stage: Mutex<Stage<T>>,
}

enum Stage<T> {
    Running(Task<T>),
    Ended(Completion),
}

impl<D, T> Operation for Spawned<D, T>
where
    D: Fn() -> String + Send + Sync + 'static,
    T: Into<Completion> + Send + 'static,
{
    fn state(&self) -> State {
        let mut stage = self.stage.lock();
        if let Stage::Running(task) = &*stage {
            let Some(output) = task.take() else { return State::Pending };
            *stage = Stage::Ended(output.into());
        }
        State::Done
    }

    fn peek(&self) -> Completion {
        match &*self.stage.lock() {
            Stage::Running(_) => unreachable!("the state was not asked for first"),
            Stage::Ended(completion) => completion.clone(),
        }
    }

    fn describe(&self) -> String {
        (self.describe)()
    }
}

struct Persistent<F> {
    begin: F,
    active: Mutex<Option<Request>>,
}

impl<F: Fn() -> Result<Request> + Send + Sync + 'static> Operation for Persistent<F> {
    fn state(&self) -> State {
        self.active.lock().as_ref().map_or(State::Inactive, |request| request.as_ref().state())
    }

    fn peek(&self) -> Completion {
        self.active.lock().as_ref().map_or(Completion::EMPTY, |request| request.as_ref().peek())
    }

    fn finish(&self) -> Completion {
        let active = self.active.lock().take();
        active.and_then(|request| request.as_ref().poll()).unwrap_or(Completion::EMPTY)
    }

    fn describe(&self) -> String {
        self.active.lock().as_ref().map(|request| request.as_ref().describe()).unwrap_or_default()
    }

    fn is_persistent(&self) -> bool {
        true
    }

    fn start(&self) -> Result<()> {
        let request = (self.begin)()?;
        *self.active.lock() = Some(request);
        Ok(())
    }

    fn cancel(&self) -> Result<()> {
        self.active.lock().as_ref().map_or(Ok(()), |request| request.as_ref().cancel())
    }

    fn free(&self) -> Result<()> {
        let active = self.active.lock().take();
        active.map_or(Ok(()), |request| request.as_ref().free())
    }
}
