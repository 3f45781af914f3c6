//! The datatype argument of a collective.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Reduction};
use dunlin_mpi::Result;
use dunlin_mpi::datatype::{Datatype, Predefined};
use dunlin_mpi::op::Op;

use crate::arg::{FromArg, FromData};
use crate::{Abi, datatype, kind};

/// Like [`datatype::Item`], with what blocks and operators need besides the size.
#[derive(Clone, Copy)]
pub enum Item {
    /// A predefined type without gaps, by its id, of a buffer that is known to lie in host memory.
    Dense {
        id: u32,
        size: usize,
    },
    Other(&'static Arc<Datatype>),
}

impl FromArg<kind::Datatype> for Item {
    #[inline(always)]
    fn from_arg(id: i64) -> Result<Self> {
        if dunlin_gpu::is_loaded() {
            return FromArg::<kind::Datatype>::from_arg(id).map(Self::Other);
        }
        match Predefined::dense_size(id as u32) {
            Some(size) => Ok(Self::Dense { id: id as u32, size }),
            None => FromArg::<kind::Datatype>::from_arg(id).map(Self::Other),
        }
    }

    #[inline(always)]
    fn common<A: Abi>(raw: i64) -> Option<Self> {
        A::dense(raw).map(|(id, size)| Self::Dense { id, size })
    }
}

impl Item {
    #[inline(always)]
    pub(super) fn size(self) -> usize {
        match self {
            Self::Dense { size, .. } => size,
            Self::Other(datatype) => datatype.size(),
        }
    }

    #[inline(always)]
    pub(super) fn extent(self) -> isize {
        match self {
            Self::Dense { size, .. } => size as isize,
            Self::Other(datatype) => datatype.extent(),
        }
    }

    /// # Safety
    /// The C caller lends `count` items, `offset` bytes into `argument`, until the collective is over.
    #[inline(always)]
    pub(super) unsafe fn block(self, argument: *mut u8, offset: isize, count: usize) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Dense { size, .. } => {
                    Buffer::from_data(argument.wrapping_offset(offset), count, datatype::Item::Dense(size))
                }
                Self::Other(datatype) => datatype::block(argument, offset, count, datatype),
            }
        }
    }

    #[inline(always)]
    pub(super) fn reduction(self, op: &Op) -> Result<Reduction> {
        match self {
            Self::Dense { id, .. } => op.reduction_of_named(Predefined::ALL[id as usize - 1]),
            Self::Other(datatype) => op.reduction(datatype),
        }
    }
}
