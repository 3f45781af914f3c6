//! What differs between the ABIs: constants, predefined handles and the layout of a status.

use std::marker::PhantomData;

use dunlin_mpi::datatype::Predefined;

use crate::arg::Kind;
use crate::kind;

/// Stands in [`Abi::VALUES`] for a constant that the ABI lacks.
pub const ABSENT: i64 = i64::MIN;

/// A binary interface of MPI.
pub trait Abi: Sized + 'static {
    /// The ABI's name, as users see it in messages.
    const NAME: &'static str;
    /// Whether this is the ABI of MPI 5.0, chapter 20.
    const IS_STANDARD: bool = false;
    /// Whether this is Open MPI's ABI, whose programs may lean on behaviour that only Open MPI has.
    const IS_OPEN_MPI: bool = false;
    /// The value of each constant, by its [`row`](crate::row). For a handle it is the value in Fortran.
    const VALUES: &'static [i64];
    /// The values that the original library has added for `MPI_Comm_split_type`, each with the resource that it means.
    const OWN_SPLITS: &'static [(i32, &'static str)] = &[];

    /// How C passes a handle. `MPI_File` is always pointer-sized, and a keyval always an `int`.
    type Handle: Word;

    /// The value in C of a predefined handle.
    #[inline]
    fn handle<K: Kind>(row: usize) -> i64 {
        Self::VALUES[row]
    }

    /// Guesses quickly where a handle is in its kind's set of predefined ones. The caller checks the guess.
    #[inline]
    fn guess_id<K: Kind>(handle: i64) -> u32 {
        guess_integer::<Self, K>(handle)
    }

    /// The id and the size of a predefined datatype that holds data and has no gaps. It may miss a rare one.
    #[inline(always)]
    fn dense(datatype: i64) -> Option<(u32, usize)> {
        let Dense { handle, id, size } = Guesses::<Self, kind::Datatype>::DENSE[usize::from(datatype as u8)];
        (i64::from(handle) == datatype).then_some((id.into(), size.into()))
    }

    /// Stores the length and the cancelled flag in the private part of a status.
    /// Unless an ABI says otherwise, they follow the three public fields.
    #[inline]
    unsafe fn set_length(status: *mut i32, bytes: usize, cancelled: bool) {
        // SAFETY: such a status has at least six ints, and is aligned only for them.
        unsafe {
            *status.add(3) = cancelled.into();
            status.add(4).cast::<usize>().write_unaligned(bytes);
        }
    }

    /// The inverse of [`set_length`](Self::set_length).
    unsafe fn length(status: *const i32) -> (usize, bool) {
        // SAFETY: as in `set_length`.
        unsafe { (status.add(4).cast::<usize>().read_unaligned(), *status.add(3) != 0) }
    }

    /// The value of a constant that is a size or a position.
    #[inline]
    fn limit(row: usize) -> usize {
        Self::VALUES[row] as usize
    }
}

/// A C integer or pointer. All are widened to 64 bits on the way in.
pub trait Word: Copy + Into<i64> + Send + Sync + 'static {
    /// Keeps the low bits.
    fn narrow(value: i64) -> Self;
}

impl Word for i32 {
    #[inline]
    fn narrow(value: i64) -> Self {
        value as i32
    }
}

impl Word for i64 {
    #[inline]
    fn narrow(value: i64) -> Self {
        value
    }
}

const _: () = assert!(size_of::<usize>() == size_of::<i64>(), "pointers are passed as 64-bit integers");

/// [`Abi::guess_id`] for a handle that is an integer of [`Abi::VALUES`].
#[inline]
pub(crate) fn guess_integer<A: Abi, K: Kind>(handle: i64) -> u32 {
    Guesses::<A, K>::IDS[hash(handle)].into()
}

struct Guesses<A, K>(PhantomData<(A, K)>);

impl<A: Abi, K: Kind> Guesses<A, K> {
    const IDS: &[u8; 256] = &{
        let mut ids = [0; 256];
        let mut row = K::SET.start + 1;
        while row < K::SET.end {
            if A::VALUES[row] != ABSENT {
                ids[hash(A::VALUES[row])] = (row - K::SET.start) as u8;
            }
            row += 1;
        }
        ids
    };
}

#[derive(Clone, Copy)]
struct Dense {
    handle: i32,
    id: u8,
    size: u8,
}

impl<A: Abi> Guesses<A, kind::Datatype> {
    /// By the low byte of the handle. An unused entry has a handle with another low byte, which no lookup can match.
    const DENSE: &[Dense; 256] = &{
        let mut types = [Dense { handle: 0, id: 0, size: 0 }; 256];
        types[0].handle = 1;
        let mut index = 0;
        while index < Predefined::ALL.len() {
            let (id, size) = (index as u8 + 1, Predefined::ALL[index].size_without_gaps());
            let handle = A::VALUES[kind::Datatype::SET.start + index + 1];
            if size > 0 && handle > 0 && handle <= i32::MAX as i64 {
                types[handle as u8 as usize] = Dense { handle: handle as i32, id, size };
            }
            index += 1;
        }
        types
    };
}

/// The low byte tells the handles of a kind apart, but for MPICH's pair types, which have the sign bit too.
#[inline]
const fn hash(handle: i64) -> usize {
    (handle ^ (handle >> 24 & 0x80)) as u8 as usize
}
