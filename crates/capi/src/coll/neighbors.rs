//! The collectives between the neighbours of a topology.

use std::sync::Arc;

use dunlin_datatype::Buffer;
use dunlin_mpi::coll::Call;
use dunlin_mpi::{Comm, Result};

use super::{Data, Form, Indexed, Item};
use crate::arg::Array;

pub unsafe fn neighbor_allgather<F: Form>(
    form: F,
    send: Buffer,
    recv: Data,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    form.perform(comm, exchange(comm, &send, &recv)?)
}

pub unsafe fn neighbor_allgatherv<F: Form>(
    form: F,
    send: Buffer,
    address: *mut u8,
    counts: Array<usize>,
    displacements: Array<isize>,
    datatype: Item,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    form.perform(comm, exchange(comm, &send, &(address, counts, displacements, datatype))?)
}

pub unsafe fn neighbor_alltoall<F: Form>(
    form: F,
    send: Data,
    recv: Data,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    form.perform(comm, exchange(comm, &send, &recv)?)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn neighbor_alltoallv<F: Form>(
    form: F,
    send: *mut u8,
    send_counts: Array<usize>,
    send_displacements: Array<isize>,
    send_type: Item,
    recv: *mut u8,
    recv_counts: Array<usize>,
    recv_displacements: Array<isize>,
    recv_type: Item,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let send = (send, send_counts, send_displacements, send_type);
    form.perform(comm, exchange(comm, &send, &(recv, recv_counts, recv_displacements, recv_type))?)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn neighbor_alltoallw<F: Form>(
    form: F,
    send: *mut u8,
    send_counts: Array<usize>,
    send_displacements: Array<isize>,
    send_types: Array<Item>,
    recv: *mut u8,
    recv_counts: Array<usize>,
    recv_displacements: Array<isize>,
    recv_types: Array<Item>,
    comm: &Arc<Comm>,
) -> Result<F::Output> {
    let send = (send, send_counts, send_displacements, send_types);
    form.perform(comm, exchange(comm, &send, &(recv, recv_counts, recv_displacements, recv_types))?)
}

fn exchange(comm: &Comm, send: &impl Indexed, recv: &impl Indexed) -> Result<Call> {
    comm.neighbor_call(|index| send.block(index), |index| recv.block(index))
}

/// The same block for every neighbour.
impl Indexed for Buffer {
    #[inline(always)]
    fn block(&self, _: usize) -> Result<Buffer> {
        Ok(self.clone())
    }
}
