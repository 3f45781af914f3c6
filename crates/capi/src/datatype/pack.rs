//! Explicit packing (MPI 5.0, sections 5.2 and 5.3).

use dunlin_datatype::Buffer;
use dunlin_mpi::datatype::Datatype;
use dunlin_mpi::{Comm, Result, ensure};

use super::buffer;

type Data<'a> = (*mut u8, usize, &'a Datatype);

pub unsafe fn pack(data: Buffer, packed: *mut u8, size: usize, position: usize, _: &Comm) -> Result<usize> {
    // SAFETY: the C caller's promise.
    Datatype::pack(&data, &unsafe { bytes(packed, size) }?, position)
}

pub unsafe fn unpack(packed: *mut u8, size: usize, position: usize, data: Buffer, _: &Comm) -> Result<usize> {
    // SAFETY: the C caller's promise.
    Datatype::unpack(&unsafe { bytes(packed, size) }?, position, &data)
}

pub fn pack_size(count: usize, datatype: &Datatype, _: &Comm) -> Result<usize> {
    datatype.packed_size(count)
}

pub unsafe fn pack_external(
    name: &str,
    (address, count, datatype): Data,
    packed: *mut u8,
    size: usize,
    position: usize,
) -> Result<usize> {
    check_name(name)?;
    // SAFETY: the C caller's promise.
    unsafe { datatype.pack_external(&buffer(address, count, datatype)?, &bytes(packed, size)?, position) }
}

pub unsafe fn unpack_external(
    name: &str,
    packed: *mut u8,
    size: usize,
    position: usize,
    (address, count, datatype): Data,
) -> Result<usize> {
    check_name(name)?;
    // SAFETY: the C caller's promise.
    unsafe { datatype.unpack_external(&bytes(packed, size)?, position, &buffer(address, count, datatype)?) }
}

pub fn pack_external_size(name: &str, count: usize, datatype: &Datatype) -> Result<usize> {
    check_name(name)?;
    datatype.packed_size(count)?;
    Ok(count * datatype.external_size())
}

fn check_name(name: &str) -> Result<()> {
    ensure!(name == "external32", UnsupportedDatarep, "datarep is {name:?}: it must be \"external32\"");
    Ok(())
}

unsafe fn bytes(packed: *mut u8, size: usize) -> Result<Buffer> {
    ensure!(
        size == 0 || !packed.is_null(),
        Buffer,
        "the packed buffer is a null pointer, yet its size is {size}"
    );
    // SAFETY: the C caller lends this memory.
    let addresses = unsafe { Buffer::bytes(packed, size) };
    Ok(if size == 0 { Buffer::EMPTY } else { dunlin_gpu::place(addresses, packed) })
}
