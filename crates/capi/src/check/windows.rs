//! One-sided operations and their synchronisation.

use std::sync::Arc;

pub use dunlin_check::Synchronisation;
use dunlin_check::{Assertions, Effect, Remote};
use dunlin_datatype::Operator;
use dunlin_mpi::Group;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::op::Op;
use dunlin_mpi::win::{LockType, Win};

use super::{Entry, RawData, data, load, object};
use crate::abi::Word;
use crate::{Abi, consts, kind};

const _: () = assert!(
    Assertions::NOCHECK.bits() == consts::MODE_NOCHECK
        && Assertions::NOPRECEDE.bits() == consts::MODE_NOPRECEDE
        && Assertions::NOPUT.bits() == consts::MODE_NOPUT
        && Assertions::NOSTORE.bits() == consts::MODE_NOSTORE
        && Assertions::NOSUCCEED.bits() == consts::MODE_NOSUCCEED
);

/// What a one-sided call does at its target.
#[derive(Clone, Copy)]
pub enum Operation {
    Put,
    Get,
    /// With this operator.
    Accumulate(i64),
    CompareAndSwap,
}

impl<A: Abi> Entry<A> {
    /// Each of the origin's `buffers` comes with whether it is written.
    pub unsafe fn accesses(
        mut self,
        operation: Operation,
        buffers: &[(RawData, bool)],
        [rank, disp, count, datatype]: [i64; 4],
        win: i64,
    ) -> Self {
        let (Some(target), Some(win), Ok(rank), Ok(disp), Ok(count @ 1..)) = (
            object::<A, kind::Datatype, &Arc<Datatype>>(datatype),
            object::<A, kind::Win, &Arc<Win>>(win),
            usize::try_from(rank),
            usize::try_from(disp),
            usize::try_from(count),
        ) else {
            return self;
        };
        let fetches = buffers.iter().any(|(_, is_written)| *is_written);
        let atomic = |writes| Effect::Atomic {
            element: target.element().map_or(u8::MAX, |it| it as u8),
            writes,
            fetches,
        };
        let effect = match operation {
            Operation::Put => Effect::Write,
            Operation::Get => Effect::Read,
            Operation::CompareAndSwap => atomic(true),
            Operation::Accumulate(op) => {
                self = self.combines(op, datatype, true);
                atomic(!matches!(object::<A, kind::Op, &Op>(op), Some(Op::Predefined(Operator::NoOp))))
            }
        };
        let mut bytes = count.saturating_mul(target.size());
        // With `MPI_NO_OP`, the origin's arguments need not be valid.
        for &(raw, is_written) in buffers.iter().filter(|(_, is_written)| *is_written || effect.writes()) {
            // SAFETY: the C caller lends this memory.
            let Some(data) = (unsafe { data::<A>(raw) }) else { continue };
            self.call.matches(data.types(), "target_datatype", target);
            bytes = bytes.min(data.buffer.len());
            self.call.uses(data.argument, &[data.buffer.prefix(bytes)], is_written);
        }
        self.call.accesses(win, Remote { rank, disp, bytes, datatype: target.clone(), effect });
        self
    }

    pub fn exposes(self, base: i64, size: i64) -> Self {
        if base != 0 && size > 0 {
            self.call.exposes(std::ptr::with_exposed_provenance(base as usize), size as usize);
        }
        self
    }

    pub fn synchronises(mut self, how: Option<Synchronisation>, assert: i64, win: i64) -> Self {
        let assertions = object::<A, kind::Assert, i32>(assert).map(Assertions::from_bits_truncate);
        if let (Some(how), Some(assertions), Some(win)) = (how, assertions, object::<A, kind::Win, _>(win)) {
            self.call.synchronises(win, how, assertions);
        }
        self
    }

    pub fn synchronises_with(
        self,
        how: fn(Group) -> Synchronisation,
        group: i64,
        assert: i64,
        win: i64,
    ) -> Self {
        self.synchronises(object::<A, kind::Group, &Group>(group).cloned().map(how), assert, win)
    }

    /// With `MPI_PROC_NULL` for `rank`, the call does nothing.
    pub fn completes_on(self, how: fn(Option<usize>) -> Synchronisation, rank: i64, win: i64) -> Self {
        self.synchronises(usize::try_from(rank).ok().map(|rank| how(Some(rank))), 0, win)
    }

    pub fn locks(self, lock_type: i64, rank: i64, assert: i64, win: i64) -> Self {
        let is_exclusive = object::<A, kind::LockType, _>(lock_type) == Some(LockType::Exclusive);
        self.synchronises((rank >= 0).then_some(Synchronisation::Lock { is_exclusive }), assert, win)
    }

    pub unsafe fn tests_epoch(self, flag: *const i32, win: i64) -> Self {
        self.synchronises(Some(Synchronisation::Wait), 0, win).then(move |call| {
            // SAFETY: the call has stored its answer there, unless it has failed.
            if unsafe { load(flag) } == Some(0) {
                call.did_not_synchronise();
            }
        })
    }

    pub unsafe fn frees_window(self, place: *const impl Word) -> Self {
        // SAFETY: the C caller gave a handle there.
        match unsafe { load(place) } {
            Some(win) => self.synchronises(Some(Synchronisation::Free), 0, win),
            None => self,
        }
    }
}
