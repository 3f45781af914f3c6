//! The collectives that only move data.

use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::coll::{Blocks, Call, Root};
use dunlin_mpi::{Comm, Result};

use super::{Data, Form, Item, even, in_place_if, require_apart, uneven};
use crate::arg::Array;

#[inline(always)]
pub fn barrier<F: Form>(form: F, comm: &Arc<Comm>) -> Result<F::Output> {
    form.perform(comm, Call::Barrier)
}

#[inline(always)]
pub fn bcast<F: Form>(form: F, buffer: Buffer, root: i32, comm: &Arc<Comm>) -> Result<F::Output> {
    form.perform(comm, Call::Bcast { buffer, root: comm.root(root)? })
}

#[inline(always)]
pub unsafe fn gather<F: Form>(
    form: F,
    send: impl FnOnce() -> Result<Option<Buffer>>,
    recv: impl FnOnce() -> Result<Data>,
    root: i32,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let root = comm.root(root)?;
    let send = own_block(comm, root, "sendbuf", send)?;
    let recv = match comm.is_root(root) {
        // SAFETY: the root lends a block for each rank.
        true => unsafe { even(recv()?, comm.peers().len()) }?,
        false => Blocks::NO_EVEN,
    };
    form.perform(comm, Call::Gather { send, recv, root })
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
#[inline(always)]
pub unsafe fn gatherv<F: Form>(
    form: F,
    send: impl FnOnce() -> Result<Option<Buffer>>,
    address: impl FnOnce() -> Result<*mut u8>,
    counts: impl FnOnce() -> Result<Array<usize>>,
    displacements: impl FnOnce() -> Result<Array<isize>>,
    datatype: impl FnOnce() -> Result<Item>,
    root: i32,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let root = comm.root(root)?;
    let send = own_block(comm, root, "sendbuf", send)?;
    let recv = match comm.is_root(root) {
        true => uneven(&(address()?, counts()?, displacements()?, datatype()?), comm.peers().len())?,
        false => Blocks::NO_UNEVEN,
    };
    form.perform(comm, Call::Gather { send, recv, root })
}

#[inline(always)]
pub unsafe fn scatter<F: Form>(
    form: F,
    send: impl FnOnce() -> Result<Data>,
    recv: impl FnOnce() -> Result<Option<Buffer>>,
    root: i32,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let root = comm.root(root)?;
    let send = match comm.is_root(root) {
        // SAFETY: the root lends a block for each rank.
        true => unsafe { even(send()?, comm.peers().len()) }?,
        false => Blocks::NO_EVEN,
    };
    form.perform(comm, Call::Scatter { send, recv: own_block(comm, root, "recvbuf", recv)?, root })
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
#[inline(always)]
pub unsafe fn scatterv<F: Form>(
    form: F,
    address: impl FnOnce() -> Result<*mut u8>,
    counts: impl FnOnce() -> Result<Array<usize>>,
    displacements: impl FnOnce() -> Result<Array<isize>>,
    datatype: impl FnOnce() -> Result<Item>,
    recv: impl FnOnce() -> Result<Option<Buffer>>,
    root: i32,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let root = comm.root(root)?;
    let send = match comm.is_root(root) {
        true => uneven(&(address()?, counts()?, displacements()?, datatype()?), comm.peers().len())?,
        false => Blocks::NO_UNEVEN,
    };
    form.perform(comm, Call::Scatter { send, recv: own_block(comm, root, "recvbuf", recv)?, root })
}

#[inline(always)]
pub unsafe fn allgather<F: Form>(
    form: F,
    send: Option<Buffer>,
    recv: Data,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let send = in_place_if(!comm.is_inter(), "sendbuf", send)?;
    // SAFETY: the caller lends a block for each rank.
    form.perform(comm, Call::Allgather { send, recv: unsafe { even(recv, comm.peers().len()) }? })
}

#[inline]
pub unsafe fn allgatherv<F: Form>(
    form: F,
    send: Option<Buffer>,
    address: *mut u8,
    counts: Array<usize>,
    displacements: Array<isize>,
    datatype: Item,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let send = in_place_if(!comm.is_inter(), "sendbuf", send)?;
    let recv = uneven(&(address, counts, displacements, datatype), comm.peers().len())?;
    form.perform(comm, Call::Allgather { send, recv })
}

#[inline(always)]
pub unsafe fn alltoall<F: Form>(
    form: F,
    send: Option<Data>,
    recv: Data,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let (send, ranks) = (in_place_if(!comm.is_inter(), "sendbuf", send)?, comm.peers().len());
    let has_same_base = send.is_some_and(|send| send.0 == recv.0 && !send.0.is_null());
    // SAFETY: the caller lends two blocks for each rank.
    let (send, recv) = unsafe { (send.map(|send| even(send, ranks)).transpose()?, even(recv, ranks)?) };
    if let (Some(Blocks::Even { all: send, .. }), Blocks::Even { all: recv, .. }) = (&send, &recv)
        && has_same_base
        && ranks > 1
    {
        require_apart(send, recv)?;
    }
    form.perform(comm, Call::Alltoall { send, recv })
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
#[inline]
pub unsafe fn alltoallv<F: Form>(
    form: F,
    send: Option<*mut u8>,
    send_counts: Array<usize>,
    send_displacements: Array<isize>,
    send_type: impl FnOnce() -> Result<Item>,
    recv: *mut u8,
    recv_counts: Array<usize>,
    recv_displacements: Array<isize>,
    recv_type: Item,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let (send, ranks) = (in_place_if(!comm.is_inter(), "sendbuf", send)?, comm.peers().len());
    let send = send.map(|send| uneven(&(send, send_counts, send_displacements, send_type()?), ranks));
    let recv = uneven(&(recv, recv_counts, recv_displacements, recv_type), ranks)?;
    form.perform(comm, Call::Alltoall { send: send.transpose()?, recv })
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn alltoallw<F: Form>(
    form: F,
    send: Option<*mut u8>,
    send_counts: Array<usize>,
    send_displacements: Array<isize>,
    send_types: Array<Item>,
    recv: *mut u8,
    recv_counts: Array<usize>,
    recv_displacements: Array<isize>,
    recv_types: Array<Item>,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let (send, ranks) = (in_place_if(!comm.is_inter(), "sendbuf", send)?, comm.peers().len());
    let send = send.map(|send| uneven(&(send, send_counts, send_displacements, send_types), ranks));
    let recv = uneven(&(recv, recv_counts, recv_displacements, recv_types), ranks)?;
    form.perform(comm, Call::Alltoall { send: send.transpose()?, recv })
}

/// The block that this process gives to a gather or gets from a scatter. The root's group has none on an
/// intercommunicator.
#[inline(always)]
fn own_block(
    comm: &Comm,
    root: Root,
    name: &str,
    block: impl FnOnce() -> Result<Option<Buffer>>,
) -> Result<Option<Buffer>> {
    match root {
        Root::Rank(_) => in_place_if(comm.is_root(root), name, block()?),
        Root::Here | Root::Beside => Ok(None),
    }
}
