//! What the Fortran entry points do besides calling C, for the conventions of gfortran and flang.
//!
//! `dunlin-gen` makes an entry point for each call of its table. It converts handles, strings, sentinels and
//! array sections with the help of this crate, and calls the C function by its `MPI_` name, so that profilers
//! see it. Beyond the C interface, it uses only the `MPII_` calls of `gen/api/extension.api` and the values of
//! Dunlin's handles.
//!
//! # Safety
//!
//! Every `unsafe` function trusts the Fortran caller to pass what the standard says it passes.

#![expect(clippy::missing_safety_doc, reason = "one contract, stated above, covers every function")]

/// Calls the C function at an address, or that of a name, which returns an `int` unless told otherwise.
/// The arguments must have the widths of its parameters.
#[macro_export]
macro_rules! c {
    ($function:ident($($argument:expr),* $(,)?) $(-> $returns:ty)?) => {{
        unsafe extern "C" {
            fn $function();
        }
        $crate::c!([$function as $crate::Function]($($argument),*) $(-> $returns)?)
    }};
    ([$function:expr]($($argument:expr),* $(,)?)) => {
        $crate::c!([$function]($($argument),*) -> i32)
    };
    ([$function:expr]($($argument:expr),* $(,)?) -> $returns:ty) => {
        std::mem::transmute::<$crate::Function, unsafe extern "C" fn($($crate::c!(@any $argument)),*) -> $returns>(
            $function,
        )($($argument),*)
    };
    (@any $argument:expr) => { _ };
}

/// Defines the variables that a library exports for programs to replace with their own. They are mutable, so
/// that the compiler assumes nothing of them.
#[macro_export]
macro_rules! common_blocks {
    ($($($name:ident)+: $bytes:literal;)+) => {
        $($(#[unsafe(no_mangle)] static mut $name: [u8; $bytes] = [0; _];)+)+
    };
}

/// Includes the generated entry points in a library, for its implementation of [`Family`].
#[macro_export]
macro_rules! entry_points {
    ($family:ty) => {
        #[allow(
            unused,
            non_snake_case,
            non_upper_case_globals,
            clippy::all,
            clippy::undocumented_unsafe_blocks
        )]
        mod entries {
            use $crate::*;

            use super::*;

            type F = $family;

            include!(concat!(env!("OUT_DIR"), "/entries.rs"));
        }
    };
}

pub mod attr;
pub mod callback;
mod descriptor;
mod handles;
mod intrinsic;
mod section;
pub mod text;
mod vtable;

pub use descriptor::{Cfi, Descriptor, Gfortran};
pub use handles::{Handle, Handles, Predefined, Room, neighbors, peers};
pub use section::{Packed, Section, SectionTypes};
pub use vtable::Vtable;

/// A function of any type.
pub type Function = unsafe extern "C" fn();

/// `MPI_UNDEFINED`, in every ABI.
const UNDEFINED: i32 = -32766;

/// What differs between the Fortran interfaces of MPICH and Open MPI, apart from the C ABI below.
pub trait Family {
    /// The variables that stand for a constant: those of `mpif.h` and `mpi_f08`, and those that a compiler
    /// makes of `mpif.h` when it is told to append another number of underscores.
    fn addresses(sentinel: Sentinel) -> [*const u8; 3];

    /// Converts a keyval from Fortran's numbering to C's.
    fn keyval(keyval: i32) -> i32 {
        keyval
    }
}

/// The constants that Fortran has as variables, to be recognised by their addresses.
#[derive(Clone, Copy)]
pub enum Sentinel {
    Bottom,
    InPlace,
    BufferAutomatic,
    StatusIgnore,
    StatusesIgnore,
    ErrcodesIgnore,
    Unweighted,
    WeightsEmpty,
    ArgvNull,
    ArgvsNull,
}

/// Whether `address` is that of a variable which stands for `sentinel`.
#[inline(always)]
pub fn is_sentinel<F: Family, T>(address: *mut T, sentinel: Sentinel) -> bool {
    let ([first, second, third], address) = (F::addresses(sentinel), address.cast_const().cast());
    address == first || address == second || address == third
}

/// Stores the error code, unless `mpi_f08`'s optional argument is absent.
#[inline]
pub unsafe fn finish(ierror: *mut i32, code: i32) {
    // SAFETY: the pointer is null or the caller's variable.
    if let Some(ierror) = unsafe { ierror.as_mut() } {
        *ierror = code;
    }
}

/// Adds 1 to the first `len` indices of requests, as Fortran counts them. They and `len` may be `MPI_UNDEFINED`.
#[inline]
pub unsafe fn count_from_one(indices: *mut i32, len: i32) {
    // SAFETY: the C function has just stored that many.
    let indices = unsafe { std::slice::from_raw_parts_mut(indices, len.max(0) as usize) };
    indices.iter_mut().filter(|index| **index != UNDEFINED).for_each(|index| *index += 1);
}

/// Converts an array of addresses, which the calls of MPI-1 take as default integers, to C's `MPI_Aint`.
pub unsafe fn widen(integers: *const i32, len: i32) -> Vec<i64> {
    // SAFETY: the caller's array has that many.
    (0..len.max(0) as usize).map(|index| unsafe { *integers.add(index) }.into()).collect()
}

/// Whether this process is the root of a call on an intracommunicator.
pub unsafe fn is_root<Comm: Handle>(comm: i32, root: i32) -> bool {
    let mut rank = -1;
    // SAFETY: the call takes a handle and the address of an int.
    unsafe { c!(PMPI_Comm_rank(Comm::to_c(comm), &raw mut rank)) };
    rank == root
}
