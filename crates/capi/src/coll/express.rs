//! A first try at the commonest collectives, on the terms of [`crate::express`]: short data of a predefined type,
//! valid arguments, and a communicator that has shared memory.
//!
//! One that has to wait is left where it stands, and the general entry point resumes it. A root that is a constant is
//! negative in every ABI, and so names no rank.

use dunlin_datatype::{Kernel, Operator};

use crate::express::{communicator, dense_len, element, operator, plain_address};
use crate::{Abi, arg, kind};

#[inline(always)]
pub fn barrier<A: Abi>([comm]: [i64; 1]) -> Option<()> {
    communicator::<A>(comm)?.team().barrier_express()
}

#[inline(always)]
pub unsafe fn bcast<A: Abi>([buffer, count, datatype, root, comm]: [i64; 5]) -> Option<()> {
    let (buffer, len) = (plain_address(buffer)?, dense_len::<A>(count, datatype)?);
    // SAFETY: the C caller lends the buffer.
    unsafe { communicator::<A>(comm)?.team().bcast_express(buffer, len, root as usize) }
}

#[inline(always)]
pub unsafe fn allreduce<A: Abi>([send, recv, count, datatype, op, comm]: [i64; 6]) -> Option<()> {
    let (buffers, len) = (operands::<A>(send, recv)?, dense_len::<A>(count, datatype)?);
    // SAFETY: the C caller lends both buffers.
    unsafe { communicator::<A>(comm)?.team().reduce_express(buffers, len, kernel::<A>(op, datatype)?, None) }
}

#[inline(always)]
pub unsafe fn reduce<A: Abi>([send, recv, count, datatype, op, root, comm]: [i64; 7]) -> Option<()> {
    let (team, len, root) =
        (communicator::<A>(comm)?.team(), dense_len::<A>(count, datatype)?, root as usize);
    let buffers = if root == team.rank() {
        operands::<A>(send, recv)?
    } else {
        (plain_address(send)?, std::ptr::dangling_mut())
    };
    // SAFETY: the C caller lends the buffers that count at this process.
    unsafe { team.reduce_express(buffers, len, kernel::<A>(op, datatype)?, Some(root)) }
}

#[inline(always)]
pub unsafe fn allgather<A: Abi>([arguments @ .., comm]: [i64; 7]) -> Option<()> {
    let (buffers, each) = blocks::<A>(arguments)?;
    // SAFETY: the C caller lends a block to send, and one for each rank.
    unsafe { communicator::<A>(comm)?.team().allgather_express(buffers, each) }
}

#[inline(always)]
pub unsafe fn alltoall<A: Abi>([arguments @ .., comm]: [i64; 7]) -> Option<()> {
    let (buffers, each) = blocks::<A>(arguments)?;
    // SAFETY: the C caller lends two blocks for each rank.
    unsafe { communicator::<A>(comm)?.team().alltoall_express(buffers, each) }
}

/// Both buffers and the length of a block, if the two sides have the same count and type.
#[inline(always)]
fn blocks<A: Abi>(
    [send, count, datatype, recv, recv_count, recv_datatype]: [i64; 6],
) -> Option<((*mut u8, *mut u8), usize)> {
    let is_alike = (count, datatype) == (recv_count, recv_datatype);
    Some((apart(send, recv).filter(|_| is_alike)?, dense_len::<A>(count, datatype)?))
}

#[inline(always)]
fn operands<A: Abi>(send: i64, recv: i64) -> Option<(*mut u8, *mut u8)> {
    let is_in_place = Some(send) == arg::none_of::<A, kind::Buffer>();
    if is_in_place { plain_address(recv).map(|recv| (recv, recv)) } else { apart(send, recv) }
}

#[inline(always)]
fn apart(send: i64, recv: i64) -> Option<(*mut u8, *mut u8)> {
    plain_address(send).zip(plain_address(recv)).filter(|_| send != recv)
}

#[inline(always)]
fn kernel<A: Abi>(op: i64, datatype: i64) -> Option<Kernel> {
    let operator =
        operator::<A>(op).filter(|operator| !matches!(operator, Operator::Replace | Operator::NoOp))?;
    Kernel::new(operator, element::<A>(datatype)?)
}
