//! The operating system and the copy kernels, as Dunlin uses them.

mod copy;
pub mod cpu;
pub mod futex;
mod host;
pub mod memory;
pub mod process;
pub mod sanitizer;
pub mod thread;
pub mod topology;
pub mod valgrind;

pub use copy::{
    Chooser, CopyKernel, Cost, UNCACHED, copy, copy_exactly, copy_once, end_streaming, prefetch,
    prefetch_for_write, stream,
};
pub use cpu::CpuSet;
pub use host::{host_name, random};

/// The bytes of a cache line.
pub const LINE: usize = 64;
