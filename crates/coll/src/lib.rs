//! Collective algorithms for MPI and OpenSHMEM.
//!
//! A [`Call`] describes one collective and a [`Team`] performs it. Every algorithm is polled until it ends,
//! so the blocking, nonblocking and persistent forms differ only in who polls it.
//!
//! A module imports only those below it:
//!
//! | module | its job |
//! |---|---|
//! | `team`, `route` | order a team's calls, and take each to one of the following |
//! | `check`, `inter`, `nodes` | compare arguments; compose algorithms between two groups, and across nodes |
//! | `shared` | algorithms in the memory of one node |
//! | `message` | algorithms over the engine's messages |
//! | `subgroup`, `network`, `scratch` | the ranks of one phase, and how to reach them |
//! | `call`, `blocks`, `buffers` | the arguments |
//! | `order`, `grain` | how a reduction brackets its operands, and where it cuts them |
//! | `signature`, `error`, `kind` | how disagreement shows |

mod blocks;
mod buffers;
mod call;
mod check;
mod error;
mod grain;
mod inter;
mod kind;
mod message;
mod network;
mod nodes;
mod order;
mod route;
mod scratch;
mod shared;
mod signature;
mod subgroup;
mod team;
#[cfg(test)]
mod tests;

pub use blocks::{Blocks, Shares};
pub use call::{Call, Root};
pub use dunlin_engine::Members;
pub use error::{Cause, Difference, Error, Result};
pub use kind::Kind;
pub use team::{Team, Ticket};
