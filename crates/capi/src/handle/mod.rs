//! Handles, and the objects behind them.
//!
//! Each kind of handle numbers its objects with ids: 0 is the null handle, the predefined handles follow in
//! the order of the table of constants, and the rest are given out at run time. Those look the same in every
//! ABI and language: a negative `int` that holds the kind and the id. No address is negative, and the
//! standard ABI reserves only small positive values.

mod table;

use dunlin_mpi::{Alias, Identity, Result, error};

pub use self::table::Table;
use crate::abi::Word;
use crate::arg::{FromArg, Kind, Rule};
use crate::{Abi, kind, row, values};

/// The number of bits in an id.
pub const ID_BITS: u32 = 26;

/// What a handle stands for. Cloning it must give the same object.
pub trait Object: Clone + 'static {
    /// The predefined object with this C name. It is asked for once, when a program first uses the handle.
    fn predefined(name: &'static str) -> Result<Self> {
        Err(error!(Other, "Dunlin does not provide {name}"))
    }

    /// The inverse of [`predefined`](Self::predefined).
    fn predefined_name(&self) -> Option<&str> {
        None
    }

    /// Its name, error handler and attributes, if it has such.
    fn identity(&self) -> Option<&Identity> {
        None
    }

    /// The same for the null handle: `MPI_FILE_NULL` has an error handler.
    fn null_identity() -> Option<&'static Identity> {
        None
    }

    /// The value of a predefined attribute, such as [`WIN_BASE`](crate::consts::WIN_BASE), if it has that.
    fn predefined_attr(&self, _key: i32) -> Option<isize> {
        None
    }

    /// The id that it was last given. An object that remembers this keeps one handle, which is counted;
    /// any other gets a new handle each time that a call returns it.
    fn alias(&self) -> Alias {
        self.identity().map_or(Alias(0), Identity::alias)
    }

    fn set_alias(&self, alias: Alias) {
        if let Some(identity) = self.identity() {
            identity.set_alias(alias);
        }
    }
}

/// A kind of handle whose objects live in a table. [`object!`](crate::object) implements it.
pub trait Stored: Kind + Sized {
    type Object: Object;

    fn table() -> &'static Table<Self>;
}

/// Gives a kind of handle a table of [`Object`]s: `object!(Group: Group)`. A chapter's function may then
/// take a reference to one and return one. After a comma comes a type that the object derefs to, which
/// functions may take too.
#[macro_export]
macro_rules! object {
    ($kind:ident: $object:ty $(, $target:ty)?) => {
        impl $crate::handle::Stored for $crate::kind::$kind {
            type Object = $object;

            #[inline]
            fn table() -> &'static $crate::handle::Table<Self> {
                static TABLE: $crate::handle::Table<$crate::kind::$kind> = $crate::handle::Table::new();
                &TABLE
            }
        }

        impl $crate::arg::ToArg<$crate::kind::$kind> for $object {
            fn to_arg(self) -> i64 {
                <$crate::kind::$kind as $crate::handle::Stored>::table().insert(self).into()
            }
        }

        $crate::object!(@borrow $kind, $object);
        $($crate::object!(@borrow $kind, $target);)?
    };
    (@borrow $kind:ident, $target:ty) => {
        impl $crate::arg::FromArg<$crate::kind::$kind> for &'static $target {
            #[inline]
            fn from_arg(id: i64) -> $crate::Result<Self> {
                let object = <$crate::kind::$kind as $crate::handle::Stored>::table().get(id as u32)?;
                Ok(object)
            }

            #[inline(always)]
            fn common<A: $crate::Abi>(raw: i64) -> Option<Self> {
                let object = $crate::handle::find_quickly::<A, $crate::kind::$kind>(raw)?;
                Some(object)
            }
        }
    };
}

impl<K: Stored> FromArg<K> for &'static Identity {
    fn none() -> Option<Self> {
        K::Object::null_identity()
    }

    fn from_arg(id: i64) -> Result<Self> {
        K::table().get(id as u32)?.identity().ok_or_else(|| error!(Arg, "it has no attributes"))
    }
}

/// The id in a handle, if it has the form of one of this kind.
#[inline]
pub fn decode<A: Abi, K: Kind>(handle: i64) -> Option<u32> {
    decode_quickly::<A, K>(handle).or_else(|| search::<A, K>(handle))
}

/// The object of a handle, if that takes no call to find.
#[inline(always)]
pub fn find_quickly<A: Abi, K: Stored>(handle: i64) -> Option<&'static K::Object> {
    K::table().get_quickly(decode_quickly::<A, K>(handle)?)
}

/// Like [`decode`], but it may miss a rare predefined handle.
#[inline(always)]
fn decode_quickly<A: Abi, K: Kind>(handle: i64) -> Option<u32> {
    // The commonest handles are tried first.
    if K::SET == kind::Comm::SET && handle == A::handle::<K>(row::COMM_WORLD) {
        Some((row::COMM_WORLD - K::SET.start) as u32)
    } else if K::SET == kind::Datatype::SET || K::SET == kind::Op::SET {
        predefined_id::<A, K>(handle).or_else(|| issued_id::<K>(handle))
    } else if let Some(id) = issued_id::<K>(handle) {
        Some(id)
    } else {
        std::hint::cold_path();
        predefined_id::<A, K>(handle)
    }
}

/// The id of a predefined handle, but for a rare one.
#[inline(always)]
pub fn predefined_id<A: Abi, K: Kind>(handle: i64) -> Option<u32> {
    let guess = A::guess_id::<K>(handle);
    ((guess as usize) < K::SET.len() && A::handle::<K>(K::SET.start + guess as usize) == handle)
        .then_some(guess)
}

/// The handle with this id.
#[inline]
pub fn encode<A: Abi, K: Kind>(id: u32) -> i64 {
    if (id as usize) < K::SET.len() { A::handle::<K>(K::SET.start + id as usize) } else { issued::<K>(id) }
}

/// The value in Fortran of the handle with this id.
#[inline]
pub fn integer<A: Abi, K: Kind>(id: u32) -> i32 {
    (if (id as usize) < K::SET.len() { A::VALUES[K::SET.start + id as usize] } else { issued::<K>(id) })
        as i32
}

/// The inverse of [`integer`].
#[inline]
pub fn from_integer<A: Abi, K: Kind>(integer: i32) -> Option<u32> {
    let predefined = || A::VALUES[K::SET].iter().position(|value| *value == i64::from(integer));
    let guess = crate::abi::guess_integer::<A, K>(integer.into());
    if A::VALUES[K::SET.start + guess as usize] == i64::from(integer) {
        return Some(guess);
    }
    issued_id::<K>(integer.into()).or_else(|| predefined().map(|id| id as u32))
}

/// Runs `body` with the id of an object that a callback has to be told about. If the program has freed its
/// last handle to the object, one is made for the occasion.
pub fn lend<K: Stored, R>(object: &K::Object, body: impl FnOnce(u32) -> R) -> R {
    let id = K::table().insert(object.clone());
    let result = body(id);
    K::table().release(id);
    result
}

/// Gives up the handle at `place`, which the entry point has checked, and puts the null handle there.
pub unsafe fn free<A: Abi, K: Stored>(place: *mut impl Word) {
    // SAFETY: the entry point has just read a handle there.
    let handle = unsafe { place.replace(Word::narrow(encode::<A, K>(0))) };
    if let Some(id) = decode::<A, K>(handle.into()) {
        K::table().release(id);
    }
}

/// The name of the predefined handle with this id.
pub fn name<K: Kind>(id: u32) -> Option<&'static str> {
    values::NAMES[K::SET].get(id as usize).copied()
}

#[inline]
fn issued<K: Kind>(id: u32) -> i64 {
    let Rule::Handle(kind) = K::RULE else { unreachable!("only handles have ids") };
    (1 << 31 | kind << ID_BITS | id).cast_signed().into()
}

/// The id of a handle made at run time. The ids of predefined handles do not count: MPICH's pair types have
/// that form.
#[inline]
pub(crate) fn issued_id<K: Kind>(handle: i64) -> Option<u32> {
    let id = handle.wrapping_sub(issued::<K>(0));
    (K::SET.len() as i64..1 << ID_BITS).contains(&id).then_some(id as u32)
}

#[cold]
fn search<A: Abi, K: Kind>(handle: i64) -> Option<u32> {
    K::SET.into_iter().position(|row| A::handle::<K>(row) == handle).map(|id| id as u32)
}
