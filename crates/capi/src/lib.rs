//! The C interface of MPI, written once for every ABI.
//!
//! A library in `crates/lib` implements [`Abi`] and includes entry points that `dunlin-gen` makes from its
//! table (`crates/gen/api`). An entry point checks and converts its arguments by their kinds, calls the
//! function of this crate that is named like the call, in the module named like the table file, stores the
//! results, and on failure calls the error handler. That function serves every ABI and both widths of count.
//!
//! ```text
//! Comm_split(comm, color: Int, key: Int, out newcomm: Comm)                       gen/api/comm.api
//! pub fn comm_split(comm: &Comm, color: Option<u32>, key: i32) -> Result<Option<Arc<Comm>>>    comm.rs
//! ```
//!
//! # What the function takes
//!
//! Its parameters are the inputs in order, and their Rust types choose the conversions ([`arg::FromArg`]).
//! Constants arrive numbered as in [`consts`], whatever the ABI.
//!
//! | in the table | Rust type |
//! |---|---|
//! | a number | any integer type (`usize` refuses a negative), `bool`, or an enum given to [`choices!`] |
//! | a handle | `&T`, for a type given to [`object!`]; `&Identity` |
//! | `info` | `Info` (a copy; empty for `MPI_INFO_NULL`) |
//! | an address | `*mut u8`, `usize` |
//! | any of these | `Option<T>`: `None` for the kind's "none" (`MPI_UNDEFINED`, a null handle, `MPI_IN_PLACE`) |
//! | buffer, count, datatype in a row | one [`arg::FromData`]: `Buffer`, `(*mut u8, usize, &Datatype)`, an `Option` |
//! | `Text` | `&str`, `String` (lossy), `&Path` |
//! | `Kind[n]` | `Vec<T>`, and `n` is not passed; ranges are `Vec<[i32; 3]>` |
//! | `Kind[]` | [`arg::Array<T>`]; weights are an `Option` of it, `None` for `MPI_UNWEIGHTED` |
//! | `out Kind[n]`, `out Kind[]`, `out Kind[1]` | [`arg::ArrayOut<T>`] |
//! | `inout Int[1]` | `*mut i32`, for a value that is stored even after an error, or later |
//! | `inout request`, `Request[n]` | [`arg::Requests<A>`] |
//! | `status`, `inout status` | `Status`, [`arg::StatusRef<A>`] |
//! | `out Status[n]` | [`arg::Statuses<A>`] |
//! | a function | [`arg::Callback<A>`] |
//! | `TextList`, `Argv` and the like | a raw pointer; see [`arg::texts`] |
//! | `free x`, `ref x` | as `x`. After a successful `free`, the entry point releases and nulls the handle |
//! | `x?` | `impl FnOnce() -> Result<T>`, to be called only where the argument counts |
//!
//! # What it returns
//!
//! A `Result` of the single `out` and `inout` values in order, as a tuple if there are several
//! ([`arg::ToArg`]). An object gets a handle, `None` is the kind's "none", [`arg::IfAny`] may leave the output
//! alone, and a number too large for an `int` becomes `MPI_UNDEFINED`. A string is a `String`, a `&str` or an
//! `Option`, and its length is filled in. A status is a `Status`, an `Option` or a `Completion`.
//!
//! A collective's function serves its three forms, and is told the form first.
//!
//! After `=` the table may name another function, with generic arguments: `A` is the ABI, and `LARGE` tells
//! whether this is the large-count form. The table marks the calls whose
//! speed counts most as `fast`; mark their functions `#[inline(always)]`. Such an entry point has a second copy for the
//! arguments that [`arg::FromArg::common`] takes.
//!
//! # Safety
//!
//! Every `unsafe` function here trusts the C caller to keep the standard's rules: pointers are valid for
//! what the call does with them, and no thread frees a handle that another is using. A chapter's function
//! that follows a raw pointer is `unsafe` for that reason. A panic ends the job with its message.

#![expect(clippy::missing_safety_doc, reason = "one contract, stated above, covers every function")]

pub mod abi;
pub mod arg;
pub mod check;
mod cxx;
pub mod handle;
mod raise;

pub mod attr;
pub mod coll;
pub mod comm;
pub mod convert;
pub mod datatype;
pub mod dynamic;
pub mod env;
pub mod errors;
pub mod extension;
pub mod fault;
pub mod group;
pub mod info;
pub mod io;
pub mod op;
pub mod p2p;
pub mod partitioned;
pub mod request;
pub mod session;
pub mod tool;
pub mod topo;
pub mod win;

pub use abi::Abi;
pub use dunlin_gpu::may_be_loaded as may_have_gpu;
pub use dunlin_mpi::{Error, Result};
pub use dunlin_observer as observer;
pub use dunlin_sys::valgrind::Allocator;
pub use raise::{code, raise, raise_to, tool_code, unsupported};

include!(concat!(env!("OUT_DIR"), "/values.rs"));

/// Runs the part of an entry point that can fail.
#[inline(always)]
pub fn run<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    call()
}

/// As [`run`], for a call that takes buffers or completes their transfers. It also reports a GPU driver's errors.
#[inline(always)]
pub fn run_moving_data(call: impl FnOnce() -> Result<()>) -> Result<()> {
    #[cold]
    #[inline(never)]
    fn end(gpu: dunlin_gpu::Call, outcome: Result<()>) -> Result<()> {
        gpu.end().map_err(Error::from).and(outcome)
    }
    let gpu = dunlin_gpu::Call::begin();
    let outcome = call();
    match gpu {
        Some(gpu) => end(gpu, outcome),
        None => outcome,
    }
}

/// Includes the generated entry points in a library, for its implementation of [`Abi`].
#[macro_export]
macro_rules! entry_points {
    ($abi:ty) => {
        #[global_allocator]
        static ALLOCATOR: $crate::Allocator = $crate::Allocator;

        #[allow(unused, non_upper_case_globals, clippy::all, clippy::undocumented_unsafe_blocks)]
        mod entries {
            use std::ffi::c_void;

            use $crate::{self as capi, Abi, arg, kind, row};

            use super::*;

            type A = $abi;
            type Handle = <A as Abi>::Handle;

            include!(concat!(env!("OUT_DIR"), "/entries.rs"));
        }
    };
}

/// Defines variables that a library exports. They are mutable, so that the compiler assumes nothing of them:
/// the loader may put an executable's copy in their place.
#[macro_export]
macro_rules! export {
    ($($name:ident: $type:ty = $value:expr;)+) => {
        $(#[unsafe(no_mangle)] static mut $name: $type = $value;)+
    };
}

/// Defines functions of another MPI's own that libraries import, whether or not they use them. They fail.
#[macro_export]
macro_rules! unsupported {
    ($abi:ty: $($name:ident)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> i32 {
            $crate::unsupported::<$abi>(stringify!($name))
        }
    )+};
}
