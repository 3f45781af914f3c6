//! `libmpi.so.12`: Dunlin under the ABI of MPICH and Intel MPI.

use dunlin_capi::{Abi, export, row, values};
use dunlin_shmem as _;

dunlin_capi::entry_points!(Mpich);

enum Mpich {}

impl Abi for Mpich {
    const NAME: &'static str = "mpich";
    const VALUES: &'static [i64] = values::MPICH;

    type Handle = i32;

    /// The first int has the low 32 bits of the length. The second has the cancelled flag, and above it the high bits.
    #[inline]
    unsafe fn set_length(status: *mut i32, bytes: usize, cancelled: bool) {
        // SAFETY: a status has five ints.
        unsafe { *status.cast() = [bytes as u32, (bytes >> 32 << 1) as u32 | u32::from(cancelled)] }
    }

    unsafe fn length(status: *const i32) -> (usize, bool) {
        // SAFETY: a status has five ints.
        let [low, high]: [u32; 2] = unsafe { *status.cast() };
        (low as usize | (high as usize >> 1 << 32), high & 1 != 0)
    }
}

export! {
    // In MPICH these constants are variables. Programs pass on their values, which need only differ from every address.
    MPI_UNWEIGHTED: i64 = values::MPICH[row::UNWEIGHTED];
    MPI_WEIGHTS_EMPTY: i64 = values::MPICH[row::WEIGHTS_EMPTY];
    MPI_T_PVAR_ALL_HANDLES: i64 = values::MPICH[row::T_PVAR_ALL_HANDLES];
    MPIR_C_MPI_UNWEIGHTED: i64 = values::MPICH[row::UNWEIGHTED];
    MPIR_C_MPI_WEIGHTS_EMPTY: i64 = values::MPICH[row::WEIGHTS_EMPTY];
}

dunlin_capi::attribute_callbacks!(duplicate: MPIR_Dup_fn; skip:; ignore:);

// Fortran's sentinels: the common blocks of `mpif.h`, then the variables of `mpi_f08`.
export! {
    mpipriv1_: [u8; 28] = [0; _];
    mpipriv2_: [u8; 24] = [0; _];
    mpiprivc_: [u8; 2] = [0; _];
    mpifcmb5_: [u8; 4] = [0; _];
    mpifcmb9_: [u8; 4] = [0; _];
    mpifcmba_: [u8; 4] = [0; _];
    MPI_F_STATUS_IGNORE: *mut i32 = (&raw mut mpipriv1_).cast::<i32>().wrapping_add(2);
    MPI_F_STATUSES_IGNORE: *mut i32 = (&raw mut mpipriv2_).cast();

    MPIR_F08_MPI_BOTTOM: i32 = 0;
    MPIR_F08_MPI_IN_PLACE: i32 = 0;
    MPIR_F08_MPI_STATUS_IGNORE_OBJ: [i32; 5] = [0; 5];
    MPIR_F08_MPI_STATUSES_IGNORE_OBJ: [i32; 5] = [0; 5];
    __mpi_f08_link_constants_MOD_mpi_buffer_automatic: i32 = 0;
    __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: i32 = 0;
    __mpi_f08_link_constants_MOD_mpi_unweighted: i32 = 0;
    __mpi_f08_link_constants_MOD_mpi_weights_empty: i32 = 0;
    __mpi_f08_link_constants_MOD_mpi_argv_null: u8 = 0;
    __mpi_f08_link_constants_MOD_mpi_argvs_null: u8 = 0;
    MPI_F08_STATUS_IGNORE: *mut [i32; 5] = &raw mut MPIR_F08_MPI_STATUS_IGNORE_OBJ;
    MPI_F08_STATUSES_IGNORE: *mut [i32; 5] = &raw mut MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
    MPIR_fortran_true: i32 = 1;
    MPIR_fortran_false: i32 = 0;
}

// PETSc imports these, for streams of a GPU.
dunlin_capi::unsupported!(Mpich: MPIX_Isend_enqueue MPIX_Irecv_enqueue MPIX_Waitall_enqueue);
