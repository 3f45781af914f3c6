//! Ranks, tags and statuses.

use dunlin_mpi as mpi;

use crate::Result;
use crate::data::{Data, packed_size};

/// As the source or the tag of a receive: whichever comes.
#[derive(Clone, Copy, Debug)]
pub struct Any;

/// Where a message goes: a rank, or an `Option` of one. `None` is nobody, as beyond the edge of a grid, and makes
/// the send do nothing.
#[derive(Clone, Copy, Debug)]
pub struct Dest(pub(crate) i32);

/// Where a message comes from: what a [`Dest`] may be, or [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct Origin(pub(crate) i32);

/// The tag that a receive wants: a `u32` below 2<sup>30</sup>, or [`Any`].
#[derive(Clone, Copy, Debug)]
pub struct Tag(pub(crate) i32);

/// What a receive or a probe found.
#[derive(Clone, Copy, Debug)]
pub struct Status(pub(crate) mpi::Status);

impl Status {
    /// The sender's rank; `None` after a receive from nobody, or a cancelled one.
    pub fn source(&self) -> Option<usize> {
        self.0.source.try_into().ok().filter(|_| !self.0.cancelled)
    }

    /// The message's tag; 0 where there is no [`source`](Self::source).
    pub fn tag(&self) -> u32 {
        self.0.tag.max(0) as u32
    }

    /// How many whole items of type `T` the message holds.
    pub fn count<T: Data>(&self) -> usize {
        self.0.bytes / packed_size::<T>()
    }

    /// As [`count`](Self::count), where bytes that are left over would be lost.
    pub(crate) fn whole_count<T: Data>(&self) -> Result<usize> {
        let (bytes, name) = (self.0.bytes, std::any::type_name::<T>());
        let is_whole = bytes.is_multiple_of(packed_size::<T>());
        mpi::ensure!(is_whole, Type, "the message has {bytes} bytes, which is no whole number of {name}");
        Ok(self.count::<T>())
    }
}

/// A rank for the layer below. One that is too large stays too large, and never becomes a wildcard.
#[inline(always)]
pub(crate) fn raw(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

/// A tag for the layer below, where every positive number is one. One that is too large stays invalid.
#[inline(always)]
pub(crate) fn raw_tag(tag: u32) -> i32 {
    tag.try_into().unwrap_or(i32::MIN)
}

macro_rules! conversions {
    ($($from:ty => $to:ident, |$value:pat_param| $raw:expr;)+) => {$(
        impl From<$from> for $to {
            #[inline(always)]
            fn from($value: $from) -> Self {
                Self($raw)
            }
        }
    )+};
}

conversions! {
    usize => Dest, |rank| raw(rank);
    Option<usize> => Dest, |rank| rank.map_or(mpi::PROC_NULL, raw);
    usize => Origin, |rank| raw(rank);
    Option<usize> => Origin, |rank| Dest::from(rank).0;
    Any => Origin, |_| mpi::ANY_SOURCE;
    u32 => Tag, |tag| raw_tag(tag);
    Any => Tag, |_| mpi::ANY_TAG;
}
