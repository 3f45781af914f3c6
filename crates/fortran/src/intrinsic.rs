//! The procedures that only Fortran has. The generator exports them under every name that programs know.

use crate::{Cfi, Descriptor, Gfortran, finish};

/// `MPI_F_SYNC_REG`. An opaque call is all that it takes to make the compiler store and reload a variable.
#[unsafe(no_mangle)]
extern "C" fn mpi_f_sync_reg_() {}

macro_rules! duplicate {
    ($($name:ident: $value:ty),+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(_: usize, _: usize, _: usize, old: &$value, new: &mut $value, keep: &mut i32, code: &mut i32) {
            (*new, *keep, *code) = (*old, 1, 0);
        }
    )+};
}

duplicate!(mpi_comm_dup_fn_: i64, mpi_dup_fn_: i32);

#[unsafe(no_mangle)]
extern "C" fn mpi_null_copy_fn_(
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    keep: &mut i32,
    code: &mut i32,
) {
    (*keep, *code) = (0, 0);
}

#[unsafe(no_mangle)]
extern "C" fn mpi_null_delete_fn_(_: usize, _: usize, _: usize, _: usize, code: &mut i32) {
    *code = 0;
}

/// `MPI_CONVERSION_FN_NULL`, which is recognised by its address and never called.
#[unsafe(no_mangle)]
pub(crate) extern "C" fn mpi_conversion_fn_null_() {
    unreachable!("MPI_CONVERSION_FN_NULL is not to be called");
}

#[unsafe(no_mangle)]
extern "C" fn dunlin_handles_equal_(left: &i32, right: &i32) -> i32 {
    (left == right).into()
}

#[unsafe(no_mangle)]
extern "C" fn dunlin_handles_differ_(left: &i32, right: &i32) -> i32 {
    (left != right).into()
}

/// `MPI_SIZEOF` for an argument of any rank, with each form of descriptor.
macro_rules! described_sizes {
    ($($name:ident: $descriptor:ty),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(variable: &$descriptor, size: &mut i32, ierror: *mut i32) {
            *size = variable.element_len() as i32;
            // SAFETY: the pointer is null or the caller's variable.
            unsafe { finish(ierror, 0) }
        }
    )+};
}

described_sizes!(dunlin_sizeof_: Gfortran, dunlin_sizeof_cfi: Cfi);

/// `MPI_SIZEOF` for each size, where other libraries' modules choose a procedure by the argument's type.
macro_rules! sizes {
    ($($name:ident: $size:literal),+) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(_: usize, size: &mut i32, ierror: *mut i32) {
            *size = $size;
            // SAFETY: the pointer is null or the caller's variable.
            unsafe { finish(ierror, 0) }
        }
    )+};
}

sizes!(dunlin_sizeof_1_: 1, dunlin_sizeof_2_: 2, dunlin_sizeof_4_: 4, dunlin_sizeof_8_: 8, dunlin_sizeof_16_: 16, dunlin_sizeof_32_: 32);
