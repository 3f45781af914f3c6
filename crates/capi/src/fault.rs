//! User Level Failure Mitigation.

use std::sync::Arc;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use dunlin_mpi::{Comm, Group, Request, Result};

use crate::handle::Stored;
use crate::{arg, kind};

pub fn revoke(comm: &Comm) -> Result<()> {
    comm.revoke()
}

pub fn is_revoked(comm: &Comm) -> Result<bool> {
    Ok(comm.is_revoked())
}

pub fn get_failed(comm: &Comm) -> Result<Group> {
    Ok(comm.failed())
}

pub fn ack_failed(comm: &Comm, count: usize) -> Result<usize> {
    Ok(comm.acknowledge_failures(count))
}

pub fn failure_ack(comm: &Comm) -> Result<()> {
    ack_failed(comm, comm.failed().size()).map(drop)
}

pub fn failure_get_acked(comm: &Comm) -> Result<Group> {
    Ok(comm.acknowledged())
}

/// The flag is stored even if the call fails.
pub unsafe fn agree(comm: &Comm, flag: *mut i32) -> Result<()> {
    // SAFETY: the caller lends the flag for the call.
    let flag = unsafe { lent(flag) }?;
    let (value, outcome) = comm.agree(flag.load(Relaxed) as u32);
    flag.store(value as i32, Relaxed);
    outcome
}

pub unsafe fn iagree(comm: &Arc<Comm>, flag: *mut i32) -> Result<Request> {
    // SAFETY: the caller lends the flag until the request is complete.
    let flag = unsafe { lent(flag) }?;
    Ok(comm.start_agree(flag.load(Relaxed) as u32, |value| flag.store(value as i32, Relaxed)))
}

pub fn shrink(comm: &Comm) -> Result<Arc<Comm>> {
    comm.shrink()
}

/// Other languages' bindings convert the new handle on return. So it is given out at once, and comes to name the result.
pub fn ishrink(comm: &Arc<Comm>) -> Result<(Handle, Request)> {
    let placeholder = comm.placeholder();
    let id = arg::ToArg::<kind::Comm>::to_arg(placeholder.clone());
    let request = comm.start_shrink(move |result| {
        result
            .identity()
            .set_errhandler(placeholder.identity().errhandler())
            .expect("it served a communicator before");
        // SAFETY: the program may not use or free the handle until the request is complete.
        unsafe { kind::Comm::table().replace(id as u32, result) };
    });
    Ok((Handle(id), request))
}

/// A communicator that has its place in the table already.
pub struct Handle(i64);

impl arg::ToArg<kind::Comm> for Handle {
    fn to_arg(self) -> i64 {
        self.0
    }
}

unsafe fn lent(flag: *mut i32) -> Result<&'static AtomicI32> {
    arg::check_pointer(flag, "flag")?;
    // SAFETY: the callers say for how long the place is theirs.
    Ok(unsafe { AtomicI32::from_ptr(flag) })
}
