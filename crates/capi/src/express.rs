//! A first try at the commonest calls, for a predefined datatype and valid arguments.
//!
//! An entry point passes its arguments as they came to the function here that is named like it. That does the
//! whole call, or nothing, and never calls out on the way; so the entry point needs hardly a stack frame, and
//! otherwise jumps to the general code with its registers intact. Each is compiled twice: knowing that a message is
//! `SHORT` rids the code of its payload's place and of its call to copy that.

use std::ffi::c_void;

use dunlin_mpi::datatype::Predefined;
use dunlin_mpi::request::RequestRef;
use dunlin_mpi::{Comm, Request, p2p::SHORT_MESSAGE};
use dunlin_observer::Witness;

use crate::handle::{self, Stored};
use crate::{Abi, arg, kind, row};

const WORLD: u32 = (row::COMM_WORLD - <kind::Comm as arg::Kind>::SET.start) as u32;

/// A buffer, count, datatype, rank, tag and communicator.
pub type Message = [i64; 6];

#[inline(always)]
pub unsafe fn send<A: Abi, const SHORT: bool>(message: Message, witness: impl Witness) -> Option<()> {
    let (data, dest, tag, comm) = convert::<A, SHORT>(message)?;
    // SAFETY: the C caller lends this memory.
    comm.send_express(unsafe { &*data }, dest, tag, true, witness)
}

#[inline(always)]
pub unsafe fn isend<A: Abi, const SHORT: bool>(
    message: Message,
    witness: impl Witness,
    request: *mut A::Handle,
) -> Option<()> {
    let (data, dest, tag, comm) = convert::<A, SHORT>(message).filter(|_| !request.is_null())?;
    // SAFETY: the C caller lends the memory, and gave a place for the request.
    unsafe {
        comm.send_express(&*data, dest, tag, false, witness)?;
        arg::write::<A, kind::Request>(request, Request::DONE);
    }
    Some(())
}

#[inline(always)]
pub unsafe fn recv<A: Abi, const SHORT: bool>(
    message: Message,
    witness: impl Witness,
    status: *mut c_void,
) -> Option<()> {
    // SAFETY: the C caller's promise.
    unsafe {
        let (room, source, tag, comm) =
            convert::<A, SHORT>(message).filter(|_| arg::is_status::<A>(status))?;
        arg::write_status::<A>(status, comm.recv_express(room, source, tag, witness)?).ok()
    }
}

#[inline(always)]
pub unsafe fn irecv<A: Abi, const SHORT: bool>(
    message: Message,
    witness: impl Witness,
    request: *mut A::Handle,
) -> Option<()> {
    // SAFETY: the C caller's promise.
    unsafe {
        let (room, source, tag, comm) = convert::<A, SHORT>(message).filter(|_| !request.is_null())?;
        arg::write::<A, kind::Request>(request, comm.irecv_express(room, source, tag, witness)?);
    }
    Some(())
}

#[inline(always)]
pub unsafe fn iprobe<A: Abi>(
    source: i32,
    tag: i32,
    comm: A::Handle,
    flag: *mut i32,
    status: *mut c_void,
) -> Option<()> {
    let (source, tag, comm) = address::<A>(source.into(), tag.into(), comm.into())?;
    // SAFETY: the C caller's promise.
    unsafe {
        deny::<A>(
            flag,
            status,
            #[inline(always)]
            || comm.iprobe_in_vain(source, tag),
        )
    }
}

#[inline(always)]
pub unsafe fn test<A: Abi>(request: *mut A::Handle, flag: *mut i32, status: *mut c_void) -> Option<()> {
    // SAFETY: the C caller's promise.
    unsafe {
        let id = crate::request::transfer::<A>((*request.as_ref()?).into())?;
        deny::<A>(
            flag,
            status,
            #[inline(always)]
            || RequestRef::Transfer(id).test_in_vain(),
        )
    }
}

/// Lowers `flag` if the outputs are there and `is_in_vain` says so.
#[inline(always)]
unsafe fn deny<A: Abi>(
    flag: *mut i32,
    status: *mut c_void,
    is_in_vain: impl FnOnce() -> Option<()>,
) -> Option<()> {
    // SAFETY: the C caller gave a place for the flag, if any.
    let flag = unsafe { flag.as_mut() }.filter(|_| arg::is_status::<A>(status))?;
    is_in_vain().map(|()| *flag = 0)
}

#[inline(always)]
fn convert<A: Abi, const SHORT: bool>(
    [base, count, datatype, rank, tag, comm]: Message,
) -> Option<(*mut [u8], i32, i32, &'static Comm)> {
    let len = dense_len::<A>(count, datatype).filter(|&len| !SHORT || len <= SHORT_MESSAGE)?;
    let base = plain_address(base).or_else(|| (len == 0).then(std::ptr::dangling_mut))?;
    let (rank, tag, comm) = address::<A>(rank, tag, comm)?;
    Some((std::ptr::slice_from_raw_parts_mut(base, len), rank, tag, comm))
}

#[inline(always)]
fn address<A: Abi>(rank: i64, tag: i64, comm: i64) -> Option<(i32, i32, &'static Comm)> {
    let comm = communicator::<A>(comm)?;
    Some((arg::decode::<A, kind::Rank>(rank)? as i32, arg::decode::<A, kind::Tag>(tag)? as i32, comm))
}

#[inline(always)]
pub(crate) fn communicator<A: Abi>(handle: i64) -> Option<&'static Comm> {
    let is_world = handle == A::handle::<kind::Comm>(row::COMM_WORLD);
    let id = if is_world { WORLD } else { handle::decode_quickly::<A, kind::Comm>(handle)? };
    Some(kind::Comm::table().get_quickly(id)?)
}

/// The bytes in `count` items of a predefined type without gaps.
#[inline(always)]
pub(crate) fn dense_len<A: Abi>(count: i64, datatype: i64) -> Option<usize> {
    let size = Predefined::dense_size(handle::predefined_id::<A, kind::Datatype>(datatype)?)?;
    Some(u32::try_from(count).ok()? as usize * size)
}

/// An address that is no sentinel, such as `MPI_IN_PLACE`. Those are all within a page of null.
#[inline(always)]
pub(crate) fn plain_address(address: i64) -> Option<*mut u8> {
    (address >= 4096).then_some(address as *mut u8)
}
