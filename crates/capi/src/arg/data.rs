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

/// Whether a datatype is predefined and has no gaps.
#[inline(always)]
pub fn is_dense<A: Abi>(datatype: i64) -> bool {
    handle::predefined_id::<A, kind::Datatype>(datatype).and_then(Predefined::dense_size).is_some()
}

/// Converts a datatype, in a call whose buffers may be known to lie `ON_HOST`.
#[inline(always)]
pub fn read_datatype<A: Abi, T: FromArg<kind::Datatype>, const ON_HOST: bool>(
    raw: i64,
    name: &'static str,
) -> Result<T> {
    struct OnHost<T>(T);

    impl<T: FromArg<kind::Datatype>> FromArg<kind::Datatype> for OnHost<T> {
        #[inline(always)]
        fn none() -> Option<Self> {
            T::none().map(Self)
        }

        #[inline(always)]
        fn from_arg(value: i64) -> Result<Self> {
            T::from_arg_on_host(value).map(Self)
        }
    }
    if ON_HOST { read::<A, _, OnHost<T>>(raw, name).map(|it| it.0) } else { read::<A, _, T>(raw, name) }
}

/// Converts three arguments, whose names are given in order.
#[inline(always)]
pub unsafe fn data<A: Abi, T: FromData, const ON_HOST: bool>(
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
    let datatype = read_datatype::<A, _, ON_HOST>(datatype, names[2])?;
    // SAFETY: the C caller lends this memory for as long as the operation lasts.
    unsafe { T::from_data(address, count, datatype) }
}

/// As [`data`], for a message or a broadcast. If that is empty, MPICH does not look at the datatype.
#[inline(always)]
pub unsafe fn message<A: Abi, T: FromData, const ON_HOST: bool>(
    address: i64,
    count: i64,
    datatype: i64,
    names: &'static [&'static str; 3],
) -> Result<T> {
    #[cold]
    #[inline(never)]
    fn or_byte<A: Abi, T: FromData>(datatype: i64, names: &'static [&'static str; 3]) -> i64 {
        // SAFETY: no memory is lent.
        let empty = unsafe { data::<A, T, false>(0, 0, datatype, names) };
        if !empty.is_err_and(|error| error.class() == ErrorClass::Type) {
            return datatype;
        }
        tolerate("an empty message whose datatype is null or not committed");
        handle::encode::<A, kind::Datatype>(Predefined::Byte as u32)
    }
    let datatype =
        if is_dense::<A>(datatype) || count != 0 { datatype } else { or_byte::<A, T>(datatype, names) };
    // SAFETY: the caller's promise is passed on.
    unsafe { data::<A, T, ON_HOST>(address, count, datatype, names) }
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
