//! `libmpifort.so.12`: the Fortran interfaces over `libmpi.so.12`, as MPICH lays them out.

use dunlin_fortran::{Family, Sentinel};

dunlin_fortran::entry_points!(Mpich);

enum Mpich {}

// The C library defines these, unless the executable does.
unsafe extern "C" {
    safe static mpipriv1_: [u8; 28];
    safe static mpipriv2_: [u8; 24];
    safe static mpiprivc_: [u8; 2];
    safe static mpifcmb5_: [u8; 4];
    safe static mpifcmb9_: [u8; 4];
    safe static mpifcmba_: [u8; 4];
    safe static MPIR_F08_MPI_BOTTOM: u8;
    safe static MPIR_F08_MPI_IN_PLACE: u8;
    safe static MPIR_F08_MPI_STATUS_IGNORE_OBJ: u8;
    safe static MPIR_F08_MPI_STATUSES_IGNORE_OBJ: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_buffer_automatic: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_errcodes_ignore: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_unweighted: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_weights_empty: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_argv_null: u8;
    safe static __mpi_f08_link_constants_MOD_mpi_argvs_null: u8;
}

// The common blocks as `-fno-underscoring` spells them. `-fsecond-underscore` leaves these names alone.
dunlin_fortran::common_blocks! {
    mpipriv1: 28;
    mpipriv2: 24;
    mpiprivc: 2;
    mpifcmb5 mpifcmb9 mpifcmba: 4;
}

impl Family for Mpich {
    #[inline(always)]
    fn addresses(sentinel: Sentinel) -> [*const u8; 3] {
        macro_rules! at {
            ($block:ident | $bare:ident + $offset:literal, $f08:ident) => {
                [&$block[$offset], &$f08, (&raw const $bare).cast::<u8>().wrapping_add($offset)]
            };
        }
        match sentinel {
            Sentinel::Bottom => at!(mpipriv1_ | mpipriv1 + 0, MPIR_F08_MPI_BOTTOM),
            Sentinel::InPlace => at!(mpipriv1_ | mpipriv1 + 4, MPIR_F08_MPI_IN_PLACE),
            Sentinel::StatusIgnore => at!(mpipriv1_ | mpipriv1 + 8, MPIR_F08_MPI_STATUS_IGNORE_OBJ),
            Sentinel::StatusesIgnore => at!(mpipriv2_ | mpipriv2 + 0, MPIR_F08_MPI_STATUSES_IGNORE_OBJ),
            Sentinel::ErrcodesIgnore => {
                at!(mpipriv2_ | mpipriv2 + 20, __mpi_f08_link_constants_MOD_mpi_errcodes_ignore)
            }
            Sentinel::ArgvsNull => at!(mpiprivc_ | mpiprivc + 0, __mpi_f08_link_constants_MOD_mpi_argvs_null),
            Sentinel::ArgvNull => at!(mpiprivc_ | mpiprivc + 1, __mpi_f08_link_constants_MOD_mpi_argv_null),
            Sentinel::Unweighted => {
                at!(mpifcmb5_ | mpifcmb5 + 0, __mpi_f08_link_constants_MOD_mpi_unweighted)
            }
            Sentinel::WeightsEmpty => {
                at!(mpifcmb9_ | mpifcmb9 + 0, __mpi_f08_link_constants_MOD_mpi_weights_empty)
            }
            Sentinel::BufferAutomatic => {
                at!(mpifcmba_ | mpifcmba + 0, __mpi_f08_link_constants_MOD_mpi_buffer_automatic)
            }
        }
    }

    /// A predefined keyval is odd in C, and one more in Fortran. Those made at run time are negative.
    fn keyval(keyval: i32) -> i32 {
        if keyval > 0x6000_0000 { (keyval - 1) | 1 } else { keyval }
    }
}
