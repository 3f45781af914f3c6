//! The objects and rules of MPI 5.0, in Rust types that belong to no ABI. A module holds a chapter.

#[macro_use]
mod error;

mod attr;
pub mod coll;
pub mod comm;
mod contexts;
pub mod datatype;
pub mod dynamic;
mod errhandler;
mod group;
mod habit;
mod identity;
mod info;
pub mod io;
mod memory_kinds;
pub mod op;
pub mod p2p;
mod partitioned;
pub mod request;
mod session;
mod status;
pub mod tools;
pub mod topology;
pub mod win;
mod world;

pub use attr::{AttrValue, Keyval};
pub use comm::Comm;
pub use errhandler::{Errhandler, UserErrhandler};
pub use error::{Error, ErrorClass, ErrorCode, Result};
pub use group::{Group, Similarity};
pub use habit::tolerate;
pub use identity::{Alias, AliasCell, Identity, ObjectKind};
pub use info::Info;
pub use memory_kinds::{KINDS_KEY, supported_kinds};
pub use request::{Request, RequestId};
pub use session::Session;
pub use status::{Completion, Status};
pub use world::{ThreadLevel, World, finalize, init, is_finalized, is_initialized, world_size};

/// As a source: whoever sends.
pub const ANY_SOURCE: i32 = -1;
/// As the tag of a receive: any.
pub const ANY_TAG: i32 = -2;
/// As a source or destination: nobody, so that the call does nothing.
pub const PROC_NULL: i32 = -3;
/// As the root of a collective on an intercommunicator: this process.
pub const ROOT: i32 = -4;
/// The largest tag.
pub const TAG_UB: i32 = i32::MAX;

const _: () = assert!(ANY_SOURCE == dunlin_engine::ANY_SOURCE && ANY_TAG == dunlin_engine::ANY_TAG);

/// Ends the whole job, and says which rank did, why, and where.
#[cold]
pub fn abort(code: i32, why: &str) -> ! {
    match dunlin_runtime::rank() {
        Some(rank) => dunlin_runtime::abort_with_backtrace(code, &format!("rank {rank}: {why}")),
        None => dunlin_runtime::abort_with_backtrace(code, why),
    }
}

/// This process.
fn me() -> dunlin_engine::Peer {
    dunlin_engine::Peer(dunlin_runtime::job().rank)
}

/// Whether `peer` is a rank of this job, and not of one that connected later.
fn in_job(peer: dunlin_engine::Peer) -> bool {
    peer.0 < dunlin_runtime::job().size
}
