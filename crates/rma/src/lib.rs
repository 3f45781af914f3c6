//! Put, get and atomics for MPI and OpenSHMEM.
//!
//! A process exposes memory as a [`Segment`]; the others see it as a [`Target`], and work on it through a
//! [`Context`], which tells when their operations are complete. Where the target's memory is mapped, an operation
//! is a load, a store or an atomic instruction, and is complete on return. Otherwise it becomes requests that the
//! target serves in their order, in its own progress or by its helper thread.

mod atomics;
mod context;
mod latch;
mod link;
mod marks;
mod operation;
mod origin;
mod segment;
mod serve;
mod station;
mod target;
mod wire;

pub use atomics::{Atomic, Atomics, Word};
pub use context::{Context, Delivery, Ticket};
pub use latch::Latch;
pub use segment::{Segment, SegmentId};
pub use target::{Place, Target, can_map};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An access that was refused. Nothing outside the exposed memory was touched.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
#[expect(clippy::box_collection, reason = "one word wide, so that a result fits in registers")]
pub struct Error(Box<String>);

impl Error {
    #[cold]
    fn new(message: String) -> Self {
        Self(Box::new(message))
    }

    #[cold]
    fn outside(start: i128, end: i128, len: usize) -> Self {
        Self::new(format!(
            "the access to bytes {start}..{end} is outside the target's exposed bytes 0..{len}"
        ))
    }
}
