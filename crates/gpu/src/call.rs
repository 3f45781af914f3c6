//! One call of the program's: the answers that the driver has given in it, and the errors that it must report.
//!
//! Progress copies on whichever thread is inside the library, for any request. So a failed copy is told as CUDA tells
//! its own asynchronous errors: by each thread's next call that moves data, the present one included. No thread sees
//! an operation succeed whose copy has failed, without having been told first.

use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

use crate::context::Context;
use crate::{Error, Result};

/// No call has more buffer arguments.
const ARGUMENTS: usize = 3;

/// By the address of an argument, or 0 where a place is free.
type Answers = [(usize, Option<&'static Context>); ARGUMENTS];

/// How many copies have failed, and the error of the first since one was last reported.
static FAILURES: AtomicU64 = AtomicU64::new(0);
static CAUSE: Mutex<Option<(Error, IsReported)>> = Mutex::new(None);

type IsReported = bool;

thread_local! {
    /// `None` outside a call, where memory may be freed and allocated again.
    static ANSWERS: Cell<Option<Answers>> = const { Cell::new(None) };
    /// The failures that this thread has been told of, or that another had been before this one's first call.
    static REPORTED: Cell<u64> = Cell::new(match *CAUSE.lock() {
        Some((_, true)) => FAILURES.load(Acquire),
        _ => 0,
    });
}

/// Lasts while a thread is in a call that takes buffers or completes their transfers, if a driver is loaded.
#[must_use]
pub struct Call(());

impl Call {
    #[inline(always)]
    pub fn begin() -> Option<Self> {
        #[cold]
        #[inline(never)]
        fn begin() -> Option<Call> {
            let call = crate::is_loaded().then_some(Call(()))?;
            REPORTED.with(|_| ());
            ANSWERS.set(Some([(0, None); _]));
            Some(call)
        }
        if crate::may_be_loaded() { begin() } else { None }
    }

    /// Fails if a copy has failed that this thread has not been told of.
    #[cold]
    pub fn end(self) -> Result {
        ANSWERS.set(None);
        let failures = FAILURES.load(Acquire);
        if REPORTED.replace(failures) == failures {
            return Ok(());
        }
        let mut cause = CAUSE.lock();
        let (error, is_reported) = cause.as_mut().expect("a failure is counted after its cause is kept");
        *is_reported = true;
        Err(error.clone())
    }
}

/// Keeps an error for the calls that are to report it.
#[cold]
pub(crate) fn fail(error: Error) {
    let mut cause = CAUSE.lock();
    if cause.as_ref().is_none_or(|(_, is_reported)| *is_reported) {
        *cause = Some((error, false));
    }
    FAILURES.fetch_add(1, Release);
}

/// What `query` says, unless this call has asked about `argument` before.
pub(crate) fn remember(
    argument: usize,
    query: impl FnOnce() -> Option<&'static Context>,
) -> Option<&'static Context> {
    let Some(mut answers) = ANSWERS.get().filter(|_| argument != 0) else { return query() };
    if let Some(&(_, answer)) = answers.iter().find(|(known, _)| *known == argument) {
        return answer;
    }
    answers.rotate_right(1);
    answers[0] = (argument, query());
    ANSWERS.set(Some(answers));
    answers[0].1
}
