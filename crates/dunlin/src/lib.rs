//! MPI and symmetric memory for Rust: safe, and with no C library or launcher to install.
//!
//! ```
//! use dunlin::op::Sum;
//!
//! fn main() -> dunlin::Result<()> {
//!     let world = dunlin::launch(4)?; // starts 4 ranks, unless mpiexec or srun has started some
//!     let total = world.all_reduce(world.rank() + 1, Sum)?;
//!     assert_eq!(total, 10);
//!     Ok(())
//! }
//! ```
//!
//! | to | use |
//! |---|---|
//! | start | [`launch`], [`world`], [`#[dunlin::test]`](macro@test) |
//! | send and receive | [`Comm::send`] and [`Comm::recv`] with any [`Data`] or [`Strided`] view; [`Comm::send_value`] with any `serde` value |
//! | work together | [`Comm::barrier`], [`Comm::all_reduce`] and the other collectives; [`op`] |
//! | overlap | [`Comm::scope`] on borrowed memory; futures from [`Comm::recv_async`] and its kin |
//! | arrange ranks | [`Comm::split`], [`Grid`], [`Graph`] |
//! | reach into other ranks | [`Symmetric`] arrays on the OpenSHMEM heap; [`Window`]s on any communicator |
//!
//! # The end of a job
//!
//! There is nothing to finalize, and so no communicator that outlives the library. A rank that exits with status 0
//! first waits for the others. Any other status ends the whole job at once, so `?` and panics in `main` just work.

#![warn(missing_docs)]

// The macros name this crate.
extern crate self as dunlin;

mod address;
mod check;
mod coll;
mod comm;
mod data;
mod fault;
mod future;
mod job;
pub mod op;
mod p2p;
mod ragged;
mod scope;
mod strided;
mod symmetric;
mod testing;
mod topology;
mod value;
mod window;

/// Derives [`trait@Data`] for a struct whose fields all have it.
pub use dunlin_macros::Data;
/// Makes a function a test that runs on several ranks under plain `cargo test`.
///
/// ```no_run
/// #[dunlin::test(ranks = 4)]
/// fn every_rank_is_counted(world: &dunlin::Comm) -> dunlin::Result<()> {
///     assert_eq!(world.all_reduce(1, dunlin::op::Sum)?, 4);
///     Ok(())
/// }
/// ```
///
/// `ranks` is 2 and `timeout` 60 seconds unless given. The test fails if any rank does, and shows what the ranks
/// printed. `#[should_panic(expected = "...")]` looks for its text in their standard error.
pub use dunlin_macros::test;
pub use dunlin_mpi::{Error, ErrorClass, Result};

pub use self::address::{Any, Dest, Origin, Status, Tag};
pub use self::comm::Comm;
pub use self::data::{Data, Sink, Source};
pub use self::future::Transfer;
pub use self::job::{abort, launch, world};
pub use self::ragged::Ragged;
pub use self::scope::{Pending, Scope};
pub use self::strided::Strided;
pub use self::symmetric::{Slot, Symmetric};
pub use self::topology::{Graph, Grid};
pub use self::window::Window;

/// What the macros' output calls.
#[doc(hidden)]
pub mod __private {
    pub use crate::data::Shape;
    pub use crate::testing::run_test;
}
