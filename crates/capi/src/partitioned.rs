//! Partitioned communication (MPI 5.0, chapter 4).

use std::sync::Arc;

use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::request::RequestRef;
use dunlin_mpi::{Comm, Info, Request, Result, ensure};

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn psend_init(
    address: *mut u8,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    dest: i32,
    tag: i32,
    comm: &Arc<Comm>,
    _: Info,
) -> Result<Request> {
    datatype.check_at(address, partitions.saturating_mul(count))?;
    let partition = |index: usize| {
        let start = address.wrapping_offset(datatype.extent().wrapping_mul((index * count) as isize));
        // SAFETY: the C caller lends that many partitions until the request is freed.
        unsafe { datatype.block(address, start, count) }
    };
    comm.psend_init((0..partitions).map(partition), dest, tag)
}

#[expect(clippy::too_many_arguments, reason = "the standard's")]
pub unsafe fn precv_init(
    address: *mut u8,
    partitions: usize,
    count: usize,
    datatype: &Datatype,
    source: i32,
    tag: i32,
    comm: &Arc<Comm>,
    _: Info,
) -> Result<Request> {
    let total = partitions.saturating_mul(count);
    datatype.check_at(address, total)?;
    // SAFETY: as in `psend_init`.
    comm.precv_init(unsafe { datatype.buffer(address, total) }, partitions, source, tag)
}

pub fn pready(partition: i32, request: RequestRef<'static>) -> Result<()> {
    request.mark_ready([partition])
}

pub fn pready_range(low: i32, high: i32, request: RequestRef<'static>) -> Result<()> {
    ensure!(low <= high, Arg, "partition_low is {low}, above partition_high, {high}");
    request.mark_ready(low..=high)
}

pub fn pready_list(partitions: Vec<i32>, request: RequestRef<'static>) -> Result<()> {
    request.mark_ready(partitions)
}

pub fn parrived(request: Option<RequestRef<'static>>, partition: i32) -> Result<bool> {
    request.map_or(Ok(true), |request| request.has_arrived(partition))
}
