//! The status of a finished operation (MPI 5.0, section 3.2.5).

use crate::{ANY_SOURCE, ANY_TAG, Error, ErrorClass, PROC_NULL, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub source: i32,
    pub tag: i32,
    /// The packed bytes that were transferred.
    pub bytes: usize,
    pub cancelled: bool,
}

impl Status {
    /// The status of a null or inactive request, and of an operation that has no source, tag or length.
    pub const EMPTY: Self = Self { source: ANY_SOURCE, tag: ANY_TAG, bytes: 0, cancelled: false };
    /// The status of a receive from [`PROC_NULL`].
    pub const NO_PROC: Self = Self { source: PROC_NULL, ..Self::EMPTY };

    /// The status of a file access.
    pub const fn of_bytes(bytes: usize) -> Self {
        Self { bytes, ..Self::EMPTY }
    }
}

/// How an operation ended. One that failed has a status too: a truncated receive still tells its source.
#[derive(Clone, Debug)]
#[must_use]
pub struct Completion {
    pub status: Status,
    pub error: Option<Error>,
}

impl Completion {
    pub const EMPTY: Self = Self { status: Status::EMPTY, error: None };

    /// The same value, for one that a call has returned in memory. Where it then meets the result of an inlined path, both
    /// can stay in registers.
    #[inline(always)]
    pub(crate) fn reloaded(self) -> Self {
        Self { status: self.status, error: self.error }
    }

    /// Whether this only tells that a wildcard receive may wait for a dead process. The request is then still active.
    #[inline(always)]
    pub fn stays_pending(&self) -> bool {
        self.error.as_ref().is_some_and(|error| error.class() == ErrorClass::ProcFailedPending)
    }

    /// Of such a receive, which another thread has seen to be matched since its state was asked for.
    #[cold]
    pub(crate) fn still_pending() -> Self {
        Err::<(), _>(error!(ProcFailedPending, "a process has failed that may have been the sender")).into()
    }

    #[inline]
    pub fn into_result(self) -> Result<Status> {
        self.error.map_or(Ok(self.status), Err)
    }
}

impl From<Status> for Completion {
    #[inline]
    fn from(status: Status) -> Self {
        Self { status, error: None }
    }
}

impl From<()> for Completion {
    #[inline]
    fn from((): ()) -> Self {
        Self::EMPTY
    }
}

impl<T: Into<Completion>> From<Result<T>> for Completion {
    #[inline]
    fn from(result: Result<T>) -> Self {
        result.map_or_else(|error| Self { status: Status::EMPTY, error: Some(error) }, Into::into)
    }
}
