//! A first try at the commonest collectives, on the terms of [`crate::express`]: short data of a predefined type,
//! valid arguments, and a communicator that has shared memory.
//!
//! The algorithms are the usual ones, compiled for such a call alone. One that has to wait is left where it stands,
//! and the general entry point resumes it.

use dunlin_datatype::{Buffer, Kernel, Operator, Reduction};
use dunlin_mpi::coll::{Blocks, Call, Root};
use dunlin_mpi::{Comm, coll};

use crate::express::{communicator, dense_len, element, operator, plain_address};
use crate::{Abi, arg, kind};

#[inline(always)]
pub unsafe fn barrier<A: Abi>([comm]: [i64; 1]) -> Option<()> {
    communicator::<A>(comm)?.collective_express(Call::Barrier)
}

#[inline(always)]
pub unsafe fn bcast<A: Abi>([address, count, datatype, root, comm]: [i64; 5]) -> Option<()> {
    let (len, comm) = (short::<A>(count, datatype)?, communicator::<A>(comm)?);
    // SAFETY: the C caller lends the buffer.
    comm.collective_express(Call::Bcast { buffer: unsafe { buffer(address, len) }?, root: rank(comm, root)? })
}

#[inline(always)]
pub unsafe fn allreduce<A: Abi>([send, recv, count, datatype, op, comm]: [i64; 6]) -> Option<()> {
    let (len, op) = (short::<A>(count, datatype)?, reduction::<A>(op, datatype)?);
    // SAFETY: the C caller lends both buffers.
    let (send, recv) = unsafe { operands::<A>(send, recv, len) }?;
    communicator::<A>(comm)?.collective_express(Call::Allreduce { send, recv, op })
}

#[inline(always)]
pub unsafe fn reduce<A: Abi>([send, recv, count, datatype, op, root, comm]: [i64; 7]) -> Option<()> {
    let (len, op, comm) =
        (short::<A>(count, datatype)?, reduction::<A>(op, datatype)?, communicator::<A>(comm)?);
    let root = rank(comm, root)?;
    // SAFETY: the C caller lends the buffers that count at this process.
    let (send, recv) = unsafe {
        if root == Root::Rank(comm.rank()) {
            operands::<A>(send, recv, len)?
        } else {
            (buffer(send, len)?, Buffer::EMPTY)
        }
    };
    comm.collective_express(Call::Reduce { send, recv, op, root })
}

#[inline(always)]
pub unsafe fn allgather<A: Abi>(arguments: [i64; 7]) -> Option<()> {
    let (send, recv, each, comm) = exchange::<A>(arguments)?;
    // SAFETY: the C caller lends a block to send, and one for each rank.
    let (send, all) = unsafe { (buffer(send, each)?, buffer(recv, each * comm.size())?) };
    comm.collective_express(Call::Allgather { send: Some(send), recv: Blocks::Even { all, each } })
}

#[inline(always)]
pub unsafe fn alltoall<A: Abi>(arguments: [i64; 7]) -> Option<()> {
    let (send, recv, each, comm) = exchange::<A>(arguments)?;
    // SAFETY: the C caller lends two blocks for each rank.
    let blocks = |address| Some(Blocks::Even { all: unsafe { buffer(address, each * comm.size()) }?, each });
    comm.collective_express(Call::Alltoall { send: Some(blocks(send)?), recv: blocks(recv)? })
}

/// Both addresses and the length of a block, if the two sides have the same count and type.
#[inline(always)]
fn exchange<A: Abi>(
    [send, count, datatype, recv, recv_count, recv_datatype, comm]: [i64; 7],
) -> Option<(i64, i64, usize, &'static Comm)> {
    if (count, datatype) != (recv_count, recv_datatype) || send == recv {
        return None;
    }
    Some((send, recv, short::<A>(count, datatype)?, communicator::<A>(comm)?))
}

#[inline(always)]
fn short<A: Abi>(count: i64, datatype: i64) -> Option<usize> {
    dense_len::<A>(count, datatype).filter(|&len| len <= coll::SHORT)
}

#[inline(always)]
unsafe fn buffer(address: i64, len: usize) -> Option<Buffer> {
    // SAFETY: the caller's promise.
    Some(unsafe { Buffer::bytes(plain_address(address)?, len) })
}

#[inline(always)]
unsafe fn operands<A: Abi>(send: i64, recv: i64, len: usize) -> Option<(Buffer, Buffer)> {
    let in_place = Some(send) == arg::none_of::<A, kind::Buffer>();
    let input = if in_place { recv } else { Some(send).filter(|&send| send != recv)? };
    // SAFETY: the caller's promise.
    unsafe { Some((buffer(input, len)?, buffer(recv, len)?)) }
}

#[inline(always)]
fn reduction<A: Abi>(op: i64, datatype: i64) -> Option<Reduction> {
    let operator =
        operator::<A>(op).filter(|operator| !matches!(operator, Operator::Replace | Operator::NoOp))?;
    Kernel::new(operator, element::<A>(datatype)?).map(Reduction::Kernel)
}

/// A root that is a constant is negative in every ABI.
#[inline(always)]
fn rank(comm: &Comm, root: i64) -> Option<Root> {
    Some(root as usize).filter(|&root| root < comm.size()).map(Root::Rank)
}
