//! Checks and converts arguments. The entry points call these functions, and chapters take the views.

mod array;
mod callback;
mod data;
mod number;
mod status;
mod text;

use std::ops::Range;

use dunlin_mpi::{Error, ErrorClass, Result};

pub use self::array::{Array, ArrayOut, Requests, is_weighted};
pub use self::callback::Callback;
pub use self::data::{FromData, common_data, data, message};
pub use self::number::{decode, encode};
pub use self::status::{
    Field, FromStatus, StatusRef, Statuses, ToStatus, check_status, is_status, status, write_status,
};
pub use self::text::{
    FromText, ToText, check_text_size, text, text_bytes, texts, write_sized_text, write_text,
};
use crate::abi::Word;
use crate::{Abi, consts, values};

/// A kind of parameter whose values are numbers, addresses or handles: a line of `gen/api/kinds.txt`.
pub trait Kind: 'static {
    const RULE: Rule;
    /// The class of the error that a bad value raises.
    const CLASS: ErrorClass;
    /// The rows of the constants that it takes.
    const SET: Range<usize>;
    /// The row of the constant that Rust sees as `None`.
    const NONE: Option<usize>;
}

/// A kind whose values are numbers.
pub trait Integer: Kind {}

/// How the values of a kind are brought from an ABI's numbering into ours.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Plain,
    Open,
    Choice,
    Flags,
    Code,
    Address,
    /// With the number that tells this kind's handles from others.
    Handle(u32),
}

/// A type that a chapter's function may take for a parameter of kind `K`.
pub trait FromArg<K: Kind>: Sized {
    /// What stands for the kind's "none", if anything does.
    #[inline]
    fn none() -> Option<Self> {
        None
    }

    /// `value` is a number as in the standard ABI, an address, or a handle's id. An error says only what is
    /// wrong: the name and the value of the argument are put before it.
    fn from_arg(value: i64) -> Result<Self>;

    /// What [`read`] gives for an ABI's value that is common, and cheap to convert. It may refuse any value, and may
    /// assume that the call's buffers lie in host memory.
    #[inline(always)]
    fn common<A: Abi>(raw: i64) -> Option<Self> {
        if K::RULE == Rule::Open && raw < 0 { None } else { Self::from_arg(decode::<A, K>(raw)?).ok() }
    }
}

/// A type that a chapter's function may return for a parameter of kind `K`.
pub trait ToArg<K: Kind>: Sized {
    /// The inverse of [`FromArg::from_arg`].
    fn to_arg(self) -> i64;

    /// The value as an ABI has it, or `None` to leave the output alone.
    #[inline(always)]
    fn encode<A: Abi>(self) -> Option<i64> {
        Some(encode::<A, K>(self.to_arg()))
    }
}

/// An output that is left alone if there is no value.
pub struct IfAny<T>(pub Option<T>);

/// Converts the argument called `name`.
#[inline(always)]
pub fn read<A: Abi, K: Kind, T: FromArg<K>>(raw: i64, name: &'static str) -> Result<T> {
    if let Some(none) = T::none()
        && Some(raw) == none_of::<A, K>()
    {
        return Ok(none);
    }
    match decode::<A, K>(raw).map(T::from_arg) {
        Some(Ok(value)) => Ok(value),
        Some(Err(why)) => Err(refuse::<A, K>(raw, name, Some(why))),
        None => Err(refuse::<A, K>(raw, name, None)),
    }
}

/// [`read`] for the copy of a `fast` entry point that takes only [common](FromArg::common) arguments.
#[inline(always)]
pub fn common<A: Abi, K: Kind, T: FromArg<K>>(raw: i64) -> Option<T> {
    T::none().filter(|_| Some(raw) == none_of::<A, K>()).or_else(
        #[inline(always)]
        || T::common::<A>(raw),
    )
}

/// [`common`] for the source or tag of a receive, which may also be the wildcard in this row.
#[inline(always)]
pub fn common_or<A: Abi>(raw: i32, wildcard: usize) -> Option<i32> {
    if raw >= 0 {
        return Some(raw);
    }
    std::hint::cold_path();
    (i64::from(raw) == A::VALUES[wildcard]).then_some(values::STANDARD[wildcard] as i32)
}

/// Stores an output. A number that does not fit becomes `MPI_UNDEFINED`.
#[inline(always)]
pub unsafe fn write<A: Abi, K: Kind>(place: *mut impl Word, value: impl ToArg<K>) {
    fn fit<W: Word>(value: i64) -> W {
        let word = W::narrow(value);
        if word.into() == value { word } else { W::narrow(consts::UNDEFINED.into()) }
    }
    if let Some(value) = value.encode::<A>() {
        let word = if matches!(K::RULE, Rule::Handle(_)) { Word::narrow(value) } else { fit(value) };
        // SAFETY: the C caller gave this place for the output. Fortran's may be less aligned than C's.
        unsafe { place.write_unaligned(word) }
    }
}

/// Stores the null handle in the output of a call that has failed, as Open MPI and MPICH mostly do.
#[cold]
pub unsafe fn write_null<A: Abi, K: Kind>(place: *mut impl Word) {
    if !place.is_null() {
        // SAFETY: as in `write`.
        unsafe { place.write_unaligned(Word::narrow(encode::<A, K>(0))) }
    }
}

/// Reads an input that is passed by address.
#[inline]
pub unsafe fn load(place: *mut impl Word, name: &'static str) -> Result<i64> {
    // SAFETY: the caller's promise is that of `peek`.
    unsafe { peek(place) }.ok_or_else(|| null(name))
}

/// The value at `place`, unless that is null.
#[inline]
pub unsafe fn peek(place: *mut impl Word) -> Option<i64> {
    // SAFETY: the C caller's pointer is null or valid.
    unsafe { place.as_ref() }.map(|word| (*word).into())
}

#[inline]
pub fn check_pointer<T>(pointer: *mut T, name: &'static str) -> Result<()> {
    if pointer.is_null() { Err(null(name)) } else { Ok(()) }
}

impl<K: Kind, T: FromArg<K>> FromArg<K> for Option<T> {
    #[inline]
    fn none() -> Option<Self> {
        Some(None)
    }

    #[inline]
    fn from_arg(value: i64) -> Result<Self> {
        T::from_arg(value).map(Some)
    }

    #[inline(always)]
    fn common<A: Abi>(raw: i64) -> Option<Self> {
        T::common::<A>(raw).map(Some)
    }
}

impl<K: Kind, T: ToArg<K>> ToArg<K> for Option<T> {
    fn to_arg(self) -> i64 {
        self.map_or(consts::UNDEFINED.into(), T::to_arg)
    }

    #[inline]
    fn encode<A: Abi>(self) -> Option<i64> {
        self.map_or_else(none_of::<A, K>, T::encode::<A>)
    }
}

impl<K: Kind, T: ToArg<K>> ToArg<K> for IfAny<T> {
    fn to_arg(self) -> i64 {
        self.0.to_arg()
    }

    #[inline]
    fn encode<A: Abi>(self) -> Option<i64> {
        self.0?.encode::<A>()
    }
}

/// The value in an ABI of a constant of this kind.
#[inline]
fn constant<A: Abi, K: Kind>(row: usize) -> i64 {
    if matches!(K::RULE, Rule::Handle(_)) { A::handle::<K>(row) } else { A::VALUES[row] }
}

#[inline]
pub(crate) fn none_of<A: Abi, K: Kind>() -> Option<i64> {
    K::NONE.map(constant::<A, K>)
}

#[cold]
fn null(name: &str) -> Error {
    Error::new(ErrorClass::Arg, format_args!("{name} is a null pointer"))
}

#[cold]
#[inline(never)]
fn refuse<A: Abi, K: Kind>(raw: i64, name: &str, why: Option<Error>) -> Error {
    let row = K::SET.chain(K::NONE).find(|row| K::RULE != Rule::Flags && constant::<A, K>(*row) == raw);
    describe(K::RULE, K::CLASS, name, raw, row.map(|row| values::NAMES[row]), why)
}

fn describe(
    rule: Rule,
    class: ErrorClass,
    name: &str,
    raw: i64,
    known: Option<&str>,
    why: Option<Error>,
) -> Error {
    let value = match (known, rule) {
        (Some(constant), _) => constant.to_owned(),
        (None, Rule::Handle(_)) if i32::try_from(raw).is_ok() => format!("{:#x}", raw as i32),
        (None, Rule::Handle(_) | Rule::Address | Rule::Flags) => format!("{raw:#x}"),
        (None, _) => raw.to_string(),
    };
    let why = why.unwrap_or_else(|| {
        let why = match rule {
            Rule::Handle(_) => "that is no handle of this kind",
            Rule::Open => "it must not be negative",
            Rule::Code => "that is no error code",
            Rule::Address => "that is not allowed here",
            Rule::Plain | Rule::Choice | Rule::Flags => "the call knows no such value",
        };
        Error::new(class, why)
    });
    Error::new(why.code(), format_args!("{name} is {value}: {}", why.message()))
}
