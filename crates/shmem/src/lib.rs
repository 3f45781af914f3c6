//! OpenSHMEM 1.6. A module holds a section of the specification.
//!
//! With the feature `c` it has the C entry points, which `dunlin-shmem-gen` makes from its table; each calls one
//! function here. Most routines cannot report a failure, so a broken rule ends the job with its cause. The Rust
//! interface reaches the same heap and routines through [`Array`].
//!
//! # Safety
//!
//! Every `unsafe` function here trusts the C caller to keep the specification's rules for local pointers and for
//! handles. Symmetric addresses and PE numbers are checked.

#![cfg_attr(not(feature = "c"), allow(dead_code))]

/// Ends the job with a formatted message that names the routine.
macro_rules! fail {
    ($routine:expr, $($message:tt)+) => {
        $crate::fail($routine, format_args!($($message)+))
    };
}

mod access;
mod arena;
mod array;
mod atomic;
mod collective;
mod context;
#[cfg(feature = "c")]
mod entries;
mod environment;
mod exit;
mod globals;
mod heap;
mod lock;
mod registered;
mod setup;
mod strided;
mod symmetric;
mod team;
mod watch;

use std::fmt;

pub use dunlin_rma::{Atomic, Word};

pub use self::array::{Array, Error, fence, quiet, reclaim};

#[cold]
#[inline(never)]
fn fail(routine: &str, message: fmt::Arguments) -> ! {
    match setup::my_pe() {
        ..0 => dunlin_runtime::abort_with_backtrace(1, &format!("{routine}: {message}")),
        pe => dunlin_runtime::abort_with_backtrace(1, &format!("PE {pe}: {routine}: {message}")),
    }
}

trait OrFail<T> {
    /// The value, or the end of the job.
    fn or_fail(self, routine: &str) -> T;
}

impl<T, E: fmt::Display> OrFail<T> for Result<T, E> {
    #[inline(always)]
    fn or_fail(self, routine: &str) -> T {
        self.unwrap_or_else(|error| fail!(routine, "{error}"))
    }
}
