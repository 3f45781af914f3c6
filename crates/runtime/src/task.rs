//! Futures, which is how operations of several steps are written.
//!
//! They are polled until they end, so they need no waker; and outside the engine's lock, so they may enter
//! it and may call the user's functions.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

use crate::life::node;
use crate::{Blocked, Guard, enter, helper, stir, wait};

/// The futures that progress polls, oldest first.
pub(crate) type Tasks = Vec<Running>;

pub(crate) struct Running {
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
    threads: Threads,
}

/// Who may poll a task.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Threads {
    /// It may run the program's code, as a user's operator or a destructor is.
    Program,
    /// The helper too, so that it goes on while the program computes.
    Any,
}

/// Held while the helper polls tasks.
static HELPING: Mutex<()> = Mutex::new(());

/// The result of a [spawned](spawn) future. Dropping it lets the future run on.
pub struct Task<T>(Arc<Outcome<T>>);

struct Outcome<T> {
    is_done: AtomicBool,
    value: Mutex<Option<T>>,
}

impl<T> Task<T> {
    #[inline]
    pub fn is_done(&self) -> bool {
        self.0.is_done.load(Acquire)
    }

    /// The result, the first time that this is called after the future has ended.
    #[inline]
    pub fn take(&self) -> Option<T> {
        if self.is_done() { self.0.value.lock().take() } else { None }
    }
}

/// Polls a future once, and leaves the rest to progress.
pub fn spawn<T: Send + 'static>(
    threads: Threads,
    future: impl Future<Output = T> + Send + 'static,
) -> Task<T> {
    let outcome = Arc::new(Outcome { is_done: AtomicBool::new(false), value: Mutex::new(None) });
    let task = Task(outcome.clone());
    let mut running = Box::pin(async move {
        let value = future.await;
        *outcome.value.lock() = Some(value);
        outcome.is_done.store(true, Release);
    });
    if poll_once(running.as_mut()).is_none() {
        let mut engine = enter();
        engine.tasks().push(Running { future: running, threads });
        if threads == Threads::Any {
            helper::watch_tasks(&engine);
        }
    }
    task
}

/// Runs a future to its end on this thread's stack.
#[inline(always)]
pub fn block_on<F: Future>(why: impl Fn() -> Blocked, future: F) -> F::Output {
    let mut future = pin!(future);
    wait(why, || poll_once(future.as_mut()))
}

/// A future that ends once `condition` holds.
#[inline]
pub fn until(mut condition: impl FnMut() -> bool) -> impl Future<Output = ()> {
    poll_fn(move |_| {
        if !condition() {
            return Poll::Pending;
        }
        stir();
        Poll::Ready(())
    })
}

/// Ends the job if `action` panics. The library's requests point into the frames that a panic would unwind, and progress
/// runs the program's closures and destructors on whichever thread is waiting.
#[inline(always)]
pub fn abort_on_panic<R>(action: impl FnOnce() -> R) -> R {
    #[cold]
    fn end(payload: &(dyn Any + Send)) -> ! {
        /// The status with which Rust programs end after a panic.
        const PANICKED: i32 = 101;
        let text = payload
            .downcast_ref::<&str>()
            .copied()
            .or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        let rank = crate::rank().map_or_else(|| "a process".into(), |rank| format!("rank {rank}"));
        crate::abort(PANICKED, &format!("{rank} panicked: {}", text.unwrap_or("see its output")))
    }
    catch_unwind(AssertUnwindSafe(action)).unwrap_or_else(|payload| end(&*payload))
}

/// Polls every task that no other thread is polling, and tells whether one ended.
#[inline(never)]
pub(crate) fn poll_all(engine: Guard) -> bool {
    poll_some(engine, |_| true)
}

/// [`poll_all`] for the helper thread.
pub(crate) fn help() -> bool {
    let _helping = HELPING.lock();
    poll_some(enter(), |task| task.threads == Threads::Any)
}

pub(crate) fn any_wants_help(engine: &mut Guard) -> bool {
    engine.tasks().iter().any(|task| task.threads == Threads::Any)
}

/// Keeps the helper off the tasks that a program has left unfinished, whose buffers it may now free.
pub(crate) fn abandon() {
    let _helping = HELPING.lock();
    enter().tasks().iter_mut().for_each(|task| task.threads = Threads::Program);
}

#[inline(always)]
fn poll_some(mut engine: Guard, is_due: impl Fn(&Running) -> bool) -> bool {
    let mut tasks = std::mem::take(engine.tasks());
    drop(engine);
    let before = tasks.len();
    tasks.retain_mut(|task| !is_due(task) || poll_once(task.future.as_mut()).is_none());
    let some_ended = tasks.len() < before;
    let mut engine = enter();
    tasks.append(engine.tasks());
    *engine.tasks() = tasks;
    // The helper may have found none while they were out.
    if !helper::is_watching_tasks() && any_wants_help(&mut engine) {
        helper::watch_tasks(&engine);
    }
    if some_ended {
        stir();
        node().wake_self();
    }
    some_ended
}

#[inline(always)]
fn poll_once<F: Future + ?Sized>(future: Pin<&mut F>) -> Option<F::Output> {
    match abort_on_panic(
        #[inline(always)]
        || future.poll(&mut Context::from_waker(Waker::noop())),
    ) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}
