//! Collective algorithms for MPI and OpenSHMEM.
//!
//! A [`Call`] describes one collective and a [`Team`] performs it. Every algorithm is polled until it ends,
//! so the blocking, nonblocking and persistent forms differ only in who polls it.
//!
//! | module | its job |
//! |---|---|
//! | `team`, `route` | order a team's calls, and take each to one of the following |
//! | `shared` | algorithms in the memory of one node |
//! | `message` | algorithms over the engine's messages |
//! | `tiers`, `inter` | compose those across nodes, and between two groups |
//! | `tree` | the one order in which operands are combined |

mod blocks;
mod buffers;
mod call;
mod check;
mod error;
mod inter;
mod members;
mod message;
mod network;
mod note;
mod party;
mod route;
mod scratch;
mod shared;
mod team;
#[cfg(test)]
mod tests;
mod tiers;
mod tree;

pub use blocks::{Blocks, Shares};
pub use call::{Call, Root};
pub use error::{Difference, Error, Result};
pub use members::Members;
pub use note::Kind;
pub use team::{Team, Ticket};
