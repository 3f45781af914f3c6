//! Making contexts.
//!
//! A context is a 62-bit hash of where it was made, so making one takes no message and no table, and jobs
//! that connect later need not agree on anything. Only the contexts of one process must differ, and it checks
//! that whenever it makes a communicator.

use dunlin_engine::Context;

pub(crate) fn world() -> Context {
    Context(dunlin_runtime::job().id).derive([])
}

/// A new context that no other process will make. Its maker sends it to the other members.
pub(crate) fn fresh() -> Context {
    dunlin_runtime::enter().new_context()
}

/// The context for a string tag, which is the same in every process of every job.
pub(crate) fn of_tag(tag: &str) -> Context {
    Context(0).derive(tag.bytes().map(u64::from))
}
