//! Put, get, atomics and locks for MPI and OpenSHMEM.
//!
//! Each process of a team exposes memory as a [`Segment`]. They exchange their segments for a [`Directory`], which
//! shows each as a [`Target`], and work on those through a [`Context`], which tells when operations are complete.
//! Where the target's memory is [`mapped`], an operation is a load, a store or an atomic instruction, and is complete
//! on return. Otherwise it becomes requests that the target serves in their order, in its own progress or by its
//! helper thread. Where the network has RDMA, puts and gets without gaps need neither.

mod atomics;
mod attached;
mod context;
mod copy;
mod directory;
mod latch;
mod link;
mod lock;
pub mod mapped;
mod marks;
pub mod memory;
mod nic_atomics;
mod operation;
mod order;
mod origin;
mod rdma;
mod segment;
mod serve;
mod state;
mod target;
mod wire;

/// What `order` and `lock::word` are built on. `tests/loom.rs` compiles those two against loom's instead.
use std::sync::atomic as sync;

use dunlin_engine::Peer;

pub use atomics::{Atomic, Word};
pub use context::{Context, Delivery, Ticket};
pub use directory::{Directory, ExchangeError, Member};
pub use lock::LockMode;
pub use operation::{Deferred, Operation};
pub use segment::{Memory, Segment, may_end_abruptly};
pub use target::{Place, Target, can_map};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// An access that was refused, and so touched nothing outside the exposed memory, or whose target has died. It is one
/// word wide, so that a result fits in registers.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}", .0.0)]
pub struct Error(Box<(String, Option<Peer>)>);

impl Error {
    const WITHDRAWN: &str = "the target no longer exposes this memory";

    /// The target, if its death is the cause.
    pub fn failed_peer(&self) -> Option<Peer> {
        self.0.1
    }

    /// Whether the target had withdrawn its segment.
    pub fn is_withdrawal(&self) -> bool {
        self.0.0 == Self::WITHDRAWN
    }

    #[cold]
    fn new(message: String) -> Self {
        Self(Box::new((message, None)))
    }

    #[cold]
    fn failed(peer: Peer) -> Self {
        Self(Box::new((format!("process {} has failed", peer.0), Some(peer))))
    }

    #[cold]
    fn outside(start: i128, end: i128, len: usize) -> Self {
        Self::new(format!(
            "the access to bytes {start}..{end} is outside the target's exposed bytes 0..{len}"
        ))
    }
}
