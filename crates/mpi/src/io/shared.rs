//! The shared file pointer: a word at rank 0 that every rank updates with one-sided atomics. It needs neither
//! a second file nor file locks.

use std::sync::atomic::AtomicU64;

use dunlin_datatype::Buffer;
use dunlin_rma::{Atomic, Context, Delivery, Directory, Memory, Segment};
use dunlin_runtime::Blocked;

use crate::{Comm, Result};

pub(super) struct SharedPointer {
    directory: Directory,
    context: Context,
    /// Only rank 0's is used. It is dropped after the directory.
    _word: Box<AtomicU64>,
}

impl SharedPointer {
    /// Collective. The pointer counts bytes of the view, and starts at the `offset` of rank 0.
    pub fn new(comm: &Comm, call: &'static str, offset: usize) -> Result<Self> {
        let word = Box::new(AtomicU64::new(offset as u64));
        let memory = Memory {
            base: word.as_ptr().cast(),
            len: size_of::<u64>(),
            location: None,
            has_direct_atomics: false,
        };
        // SAFETY: the word is kept for longer than the segment.
        let segment = unsafe { Segment::expose(memory, 0) };
        let directory = Directory::exchange(comm.team(), call, comm.context(), segment.ok())?;
        Ok(Self { directory, context: Context::new(Delivery::Prompt), _word: word })
    }

    pub fn get(&self, call: &'static str) -> Result<usize> {
        self.advance(call, 0)
    }

    pub fn set(&self, call: &'static str, offset: usize) -> Result<()> {
        self.update(call, Atomic::Set, offset).map(drop)
    }

    /// Returns the offset before.
    pub fn advance(&self, call: &'static str, len: usize) -> Result<usize> {
        self.update(call, Atomic::Add, len)
    }

    fn update(&self, call: &'static str, atomic: Atomic, operand: usize) -> Result<usize> {
        let (target, mut old) = (&self.directory.member(0).target, 0u64);
        // SAFETY: the word outlasts the wait.
        let room = unsafe { Buffer::bytes((&raw mut old).cast(), size_of::<u64>()) };
        let ticket = self.context.start_atomic(target, 0, atomic, operand as u64, &room)?;
        self.context.wait(target.peer(), ticket, || Blocked::new(call, "for the shared file pointer"))?;
        Ok(old as usize)
    }
}
