//! Numbers and addresses, between an ABI and Rust.

use dunlin_mpi::{Error, ErrorClass, ErrorCode, Result};

use super::{FromArg, Integer, Kind, Rule, ToArg, none_of};
use crate::values::STANDARD;
use crate::{Abi, consts, handle, kind, row};

/// Brings a value from an ABI's numbering into ours, if it is valid for its kind.
#[inline]
pub fn decode<A: Abi, K: Kind>(raw: i64) -> Option<i64> {
    match K::RULE {
        Rule::Handle(_) => handle::decode::<A, K>(raw).map(i64::from),
        Rule::Address => (Some(raw) != none_of::<A, K>()).then_some(raw),
        _ => renumber::<K>(raw, A::VALUES, STANDARD),
    }
}

/// The inverse of [`decode`]. A number that the ABI has no name for stays as it is.
#[inline]
pub fn encode<A: Abi, K: Kind>(value: i64) -> i64 {
    match K::RULE {
        Rule::Handle(_) => handle::encode::<A, K>(value as u32),
        _ => renumber::<K>(value, STANDARD, A::VALUES).unwrap_or(value),
    }
}

#[inline]
fn renumber<K: Kind>(value: i64, from: &[i64], to: &[i64]) -> Option<i64> {
    match K::RULE {
        Rule::Plain | Rule::Address | Rule::Handle(_) => Some(value),
        Rule::Open if value >= 0 => Some(value),
        // The codes that a program adds are counted from the last predefined one.
        Rule::Code if value > from[row::ERR_LASTCODE] => {
            Some(value - from[row::ERR_LASTCODE] + to[row::ERR_LASTCODE])
        }
        Rule::Open | Rule::Choice | Rule::Code => {
            K::SET.into_iter().find(|row| from[*row] == value).map(|row| to[row])
        }
        Rule::Flags => {
            let present = K::SET.filter(|row| value & from[*row] != 0);
            let (known, renumbered) =
                present.fold((0, 0), |(old, new), row| (old | from[row], new | to[row]));
            (known == value).then_some(renumbered)
        }
    }
}

/// Lets chapters take and return an enum for a kind whose values are constants:
/// `choices!(LockType: Lock { LOCK_SHARED => Shared, LOCK_EXCLUSIVE => Exclusive })`.
#[macro_export]
macro_rules! choices {
    ($kind:ident: $enum:ty { $($constant:ident => $variant:ident),+ $(,)? }) => {
        impl $crate::arg::FromArg<$crate::kind::$kind> for $enum {
            #[inline]
            fn from_arg(value: i64) -> $crate::Result<Self> {
                let class = <$crate::kind::$kind as $crate::arg::Kind>::CLASS;
                match value as i32 {
                    $($crate::consts::$constant => Ok(Self::$variant),)+
                    _ => Err($crate::Error::new(class, "that is not allowed here")),
                }
            }
        }

        impl $crate::arg::ToArg<$crate::kind::$kind> for $enum {
            #[inline]
            fn to_arg(self) -> i64 {
                match self { $(Self::$variant => $crate::consts::$constant.into(),)+ }
            }
        }
    };
}

macro_rules! integers {
    ($($integer:ty),+) => {$(
        impl<K: Integer> FromArg<K> for $integer {
            #[inline]
            fn from_arg(value: i64) -> Result<Self> {
                Self::try_from(value).map_err(|_| out_of_range(K::CLASS, value))
            }

            #[inline(always)]
            fn common<A: Abi>(raw: i64) -> Option<Self> {
                Self::try_from(decode::<A, K>((raw >= 0).then_some(raw)?)?).ok()
            }
        }

        impl<K: Integer> ToArg<K> for $integer {
            #[inline]
            fn to_arg(self) -> i64 {
                self as i64
            }
        }
    )+};
}

integers!(i32, u32, i64, u64, isize, usize);

macro_rules! addresses {
    ($($kind:ident),+) => {$(
        addresses!(@one $kind, *mut u8);
        addresses!(@one $kind, usize);
    )+};
    (@one $kind:ident, $address:ty) => {
        impl FromArg<kind::$kind> for $address {
            #[inline]
            fn from_arg(value: i64) -> Result<Self> {
                Ok(value as Self)
            }
        }

        impl ToArg<kind::$kind> for $address {
            #[inline]
            fn to_arg(self) -> i64 {
                self as i64
            }
        }
    };
}

addresses!(Buffer, Attached, Pointer, ConstPointer, Base, Value, OldValue);

impl FromArg<kind::Bool> for bool {
    #[inline]
    fn from_arg(value: i64) -> Result<Self> {
        Ok(value != 0)
    }
}

impl ToArg<kind::Bool> for bool {
    #[inline]
    fn to_arg(self) -> i64 {
        self.into()
    }
}

impl FromArg<kind::Code> for ErrorCode {
    fn from_arg(value: i64) -> Result<Self> {
        if let Ok(index @ 1..) = u32::try_from(value - i64::from(consts::ERR_LASTCODE)) {
            return Ok(Self::User(index));
        }
        Ok(Self::Class(ErrorClass::with_number(value as usize).unwrap_or(ErrorClass::Unknown)))
    }
}

impl ToArg<kind::Code> for ErrorCode {
    fn to_arg(self) -> i64 {
        match self {
            Self::Class(class) => class as i64,
            Self::User(index) => i64::from(consts::ERR_LASTCODE) + i64::from(index),
        }
    }
}

#[cold]
fn out_of_range(class: ErrorClass, value: i64) -> Error {
    Error::new(class, if value < 0 { "it must not be negative" } else { "that is too large" })
}
