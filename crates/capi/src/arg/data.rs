//! A buffer, a count and a datatype, taken together.

use dunlin_mpi::datatype::Predefined;
use dunlin_mpi::{ErrorClass, Result, tolerate};

use super::{FromArg, none_of, read};
use crate::{Abi, handle, kind};

/// A type that a chapter's function may take for a buffer with its count and datatype.
pub trait FromData: Sized {
    /// The form in which it wants the datatype.
    type Datatype: FromArg<kind::Datatype>;

    /// What stands for `MPI_IN_PLACE`, if that is allowed. The count and the datatype are then ignored.
    #[inline]
    fn in_place() -> Option<Self> {
        None
    }

    unsafe fn from_data(address: *mut u8, count: usize, datatype: Self::Datatype) -> Result<Self>;
}

/// [`data`] for [common](super::common) arguments.
#[inline(always)]
pub unsafe fn common_data<A: Abi, T: FromData>(address: i64, count: i64, datatype: i64) -> Option<T> {
    let in_place = none_of::<A, kind::Buffer>();
    if address <= in_place.unwrap_or(0).max(0) {
        return T::in_place().filter(|_| Some(address) == in_place);
    }
    let (count, datatype) = (usize::try_from(count).ok()?, T::Datatype::common::<A>(datatype)?);
    // SAFETY: the C caller lends this memory for as long as the operation lasts.
    unsafe { T::from_data(address as *mut u8, count, datatype) }.ok()
}

/// Converts three arguments, whose names are given in order.
#[inline(always)]
pub unsafe fn data<A: Abi, T: FromData>(
    address: i64,
    count: i64,
    datatype: i64,
    names: &'static [&'static str; 3],
) -> Result<T> {
    if let Some(in_place) = T::in_place()
        && Some(address) == none_of::<A, kind::Buffer>()
    {
        return Ok(in_place);
    }
    let address = read::<A, kind::Buffer, _>(address, names[0])?;
    let count = read::<A, kind::Count, _>(count, names[1])?;
    let datatype = read::<A, kind::Datatype, _>(datatype, names[2])?;
    // SAFETY: the C caller lends this memory for as long as the operation lasts.
    unsafe { T::from_data(address, count, datatype) }
}

/// As [`data`], for a message or a broadcast. If that is empty, MPICH does not look at the datatype.
#[inline(always)]
pub unsafe fn message<A: Abi, T: FromData>(
    address: i64,
    count: i64,
    datatype: i64,
    names: &'static [&'static str; 3],
) -> Result<T> {
    #[cold]
    #[inline(never)]
    fn or_byte<A: Abi, T: FromData>(datatype: i64, names: &'static [&'static str; 3]) -> i64 {
        // SAFETY: no memory is lent.
        let empty = unsafe { data::<A, T>(0, 0, datatype, names) };
        if !empty.is_err_and(|error| error.class() == ErrorClass::Type) {
            return datatype;
        }
        tolerate("an empty message whose datatype is null or not committed");
        handle::encode::<A, kind::Datatype>(Predefined::Byte as u32)
    }
    let datatype =
        if count != 0 || A::dense(datatype).is_some() { datatype } else { or_byte::<A, T>(datatype, names) };
    // SAFETY: the caller's promise is passed on.
    unsafe { data::<A, T>(address, count, datatype, names) }
}

impl<D: FromArg<kind::Datatype>> FromData for (*mut u8, usize, D) {
    type Datatype = D;

    #[inline]
    unsafe fn from_data(address: *mut u8, count: usize, datatype: D) -> Result<Self> {
        Ok((address, count, datatype))
    }
}

impl<T: FromData> FromData for Option<T> {
    type Datatype = T::Datatype;

    #[inline]
    fn in_place() -> Option<Self> {
        Some(None)
    }

    #[inline]
    unsafe fn from_data(address: *mut u8, count: usize, datatype: T::Datatype) -> Result<Self> {
        // SAFETY: the caller's promise is passed on.
        unsafe { T::from_data(address, count, datatype) }.map(Some)
    }
}
