//! The collectives that combine data.

use std::sync::Arc;

use dunlin_datatype::{Buffer, Operator};
use dunlin_mpi::coll::{Call, Root, Shares};
use dunlin_mpi::datatype::Predefined;
use dunlin_mpi::op::Op;
use dunlin_mpi::{Comm, Result};

use super::{Data, Form, Item, buffer, in_place_if, require_apart};
use crate::arg::Array;

#[expect(clippy::too_many_arguments, reason = "the standard's")]
#[inline(always)]
pub unsafe fn reduce<F: Form>(
    form: F,
    send: impl FnOnce() -> Result<Option<*mut u8>>,
    recv: impl FnOnce() -> Result<*mut u8>,
    count: usize,
    datatype: Item,
    op: &Op,
    root: i32,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let root = comm.root(root)?;
    // SAFETY: the caller lends the buffers that count at this process.
    let (send, recv) = unsafe {
        match root {
            Root::Rank(_) if comm.is_root(root) => operands(comm, send()?, (recv()?, count, datatype))?,
            Root::Rank(_) => {
                let send = in_place_if(false, "sendbuf", send()?)?.unwrap_or_default();
                (buffer((send, count, datatype))?, Buffer::EMPTY)
            }
            Root::Here => (Buffer::EMPTY, buffer((recv()?, count, datatype))?),
            Root::Beside => (Buffer::EMPTY, Buffer::EMPTY),
        }
    };
    let op = match root {
        // This process combines nothing, so its operator need not suit its type.
        Root::Beside => Op::Predefined(Operator::BitOr).reduction_of_named(Predefined::Byte),
        _ => datatype.reduction(op),
    };
    form.perform(comm, Call::Reduce { send, recv, op: op?, root })
}

#[inline(always)]
pub unsafe fn allreduce<F: Form>(
    form: F,
    send: Option<*mut u8>,
    recv: Data,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let op = recv.2.reduction(op)?;
    // SAFETY: the caller lends both buffers.
    let (send, recv) = unsafe { operands(comm, send, recv) }?;
    form.perform(comm, Call::Allreduce { send, recv, op })
}

pub unsafe fn reduce_scatter<F: Form>(
    form: F,
    send: Option<*mut u8>,
    recv: *mut u8,
    counts: Array<usize>,
    datatype: Item,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let (mut total, mut ends) = (0usize, Vec::with_capacity(comm.size()));
    for rank in 0..comm.size() {
        total = total.saturating_add(counts.get(rank)?);
        ends.push(total.saturating_mul(datatype.size()));
    }
    let recv = (recv, counts.get(comm.rank())?, datatype);
    // SAFETY: the caller lends both buffers.
    form.perform(comm, unsafe { scattering(comm, (send, total), recv, op, Shares::Uneven(ends)) }?)
}

#[inline(always)]
pub unsafe fn reduce_scatter_block<F: Form>(
    form: F,
    send: Option<*mut u8>,
    recv: Data,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let (total, shares) =
        (recv.1.saturating_mul(comm.size()), Shares::Even(recv.1.saturating_mul(recv.2.size())));
    // SAFETY: the caller lends both buffers.
    form.perform(comm, unsafe { scattering(comm, (send, total), recv, op, shares) }?)
}

#[inline(always)]
pub unsafe fn scan<F: Form>(
    form: F,
    send: Option<*mut u8>,
    recv: Data,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    comm.require_intra()?;
    let op = recv.2.reduction(op)?;
    // SAFETY: the caller lends both buffers.
    let (send, recv) = unsafe { operands(comm, send, recv) }?;
    form.perform(comm, Call::Scan { send, recv, op, inclusive: true })
}

#[inline(always)]
pub unsafe fn exscan<F: Form>(
    form: F,
    send: Option<*mut u8>,
    recv: Data,
    op: &Op,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    comm.require_intra()?;
    let op = recv.2.reduction(op)?;
    // SAFETY: the caller lends both buffers, though rank 0 gets no result and may have no room for one.
    let (send, recv) = unsafe {
        match send {
            Some(send) if comm.rank() == 0 => (buffer((send, recv.1, recv.2))?, Buffer::EMPTY),
            _ => operands(comm, send, recv)?,
        }
    };
    form.perform(comm, Call::Scan { send, recv, op, inclusive: false })
}

/// The input and the output of a reduction. Open MPI lets a single item be both, and programs lean on that.
#[inline(always)]
unsafe fn operands(
    comm: &Comm,
    send: Option<*mut u8>,
    (recv, count, datatype): Data,
) -> Result<(Buffer, Buffer)> {
    let has_same_base = send == Some(recv) && !recv.is_null();
    let send = in_place_if(!comm.is_inter(), "sendbuf", send)?.unwrap_or(recv);
    // SAFETY: the caller's promise.
    let (send, recv) = unsafe { (buffer((send, count, datatype))?, buffer((recv, count, datatype))?) };
    if has_same_base && count > 1 {
        require_apart(&send, &recv)?;
    }
    Ok((send, recv))
}

/// A reduce-scatter of `total` items.
#[inline(always)]
unsafe fn scattering(
    comm: &Comm,
    (send, total): (Option<*mut u8>, usize),
    recv: Data,
    op: &Op,
    shares: Shares,
) -> Result<Call> {
    let (send, op) =
        (in_place_if(!comm.is_inter(), "sendbuf", send)?.unwrap_or(recv.0), recv.2.reduction(op)?);
    // SAFETY: the caller's promise.
    unsafe {
        Ok(Call::ReduceScatter { send: buffer((send, total, recv.2))?, recv: buffer(recv)?, op, shares })
    }
}
