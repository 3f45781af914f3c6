//! The shared file pointer: a word at rank 0 that every rank updates with one-sided atomics. It needs neither
//! a second file nor file locks.

use std::sync::atomic::AtomicU64;

use dunlin_datatype::{Buffer, Element, Kernel, Operator};
use dunlin_rma::{Atomics, Context, Delivery, Place, Segment, SegmentId, Target};
use dunlin_runtime::Blocked;

use crate::{Comm, Result};

pub(super) struct SharedPointer {
    target: Target,
    context: Context,
    /// Rank 0's. The segment goes before its memory.
    _home: Option<(Segment, Box<AtomicU64>)>,
}

impl SharedPointer {
    /// Collective. The pointer counts bytes of the view, and starts at the `offset` of rank 0.
    pub fn new(comm: &Comm, call: &'static str, offset: usize) -> Result<Self> {
        let expose = || {
            let word = Box::new(AtomicU64::new(offset as u64));
            // SAFETY: the word is kept for longer than the segment.
            let segment = unsafe { Segment::expose(word.as_ptr().cast(), size_of::<u64>(), Atomics::Owner) }?;
            Ok((segment, word))
        };
        let home = super::together(comm, call, (comm.rank() == 0).then(expose).transpose())?;
        let mut segment: SegmentId =
            home.as_ref().map_or(bytemuck::Zeroable::zeroed(), |(segment, _)| segment.id());
        comm.team().bcast(call, bytemuck::bytes_of_mut(&mut segment), 0)?;
        let mapped = home.as_ref().map_or(std::ptr::null_mut(), |(_, word)| word.as_ptr().cast());
        let target = Target {
            peer: comm.peers().peer(0),
            segment,
            len: size_of::<u64>(),
            mapped,
            atomics: Atomics::Owner,
        };
        Ok(Self { target, context: Context::new(Delivery::Prompt), _home: home })
    }

    pub fn get(&self, call: &'static str) -> Result<usize> {
        self.advance(call, 0)
    }

    pub fn set(&self, call: &'static str, offset: usize) -> Result<()> {
        self.update(call, Operator::Replace, offset).map(drop)
    }

    /// Returns the offset before.
    pub fn advance(&self, call: &'static str, len: usize) -> Result<usize> {
        self.update(call, Operator::Sum, len)
    }

    fn update(&self, call: &'static str, operator: Operator, operand: usize) -> Result<usize> {
        const LEN: usize = size_of::<u64>();
        let kernel = Kernel::new(operator, Element::U64).expect("integers have every operator");
        let mut old = 0;
        // SAFETY: both words outlast the wait, and rank 0 keeps its segment until all have closed the file.
        let ticket = unsafe {
            let (operand, old) =
                (Buffer::bytes((&raw const operand).cast(), LEN), Buffer::bytes((&raw mut old).cast(), LEN));
            self.context.combine(&self.target, Place::bytes(0, LEN), kernel, &operand, &old)
        }?;
        self.context.wait(self.target.peer, ticket, || Blocked::new(call, "for the shared file pointer"))?;
        Ok(old)
    }
}
