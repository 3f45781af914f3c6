//! `libmpi_mpifh.so.40`: the Fortran interfaces over `libmpi.so.40`, as Open MPI lays them out. It also
//! stands in for the libraries of Open MPI's two modules.

use dunlin_fortran::{Family, Sentinel};

dunlin_fortran::entry_points!(OpenMpi);

enum OpenMpi {}

/// Gives each sentinel its size in bytes and its common block: as gfortran spells that by default, with
/// `-fno-underscoring` and with `-fsecond-underscore`. The C library defines the first, and this one the others.
macro_rules! sentinels {
    ($($sentinel:ident $bytes:literal: $usual:ident $bare:ident $double:ident;)+) => {
        unsafe extern "C" {
            $(safe static $usual: u8;)+
        }
        dunlin_fortran::common_blocks!($($bare $double: $bytes;)+);

        impl Family for OpenMpi {
            #[inline(always)]
            fn addresses(sentinel: Sentinel) -> [*const u8; 3] {
                match sentinel {
                    $(Sentinel::$sentinel => [&$usual, (&raw const $bare).cast(), (&raw const $double).cast()],)+
                }
            }
        }
    };
}

sentinels! {
    Bottom 4: mpi_fortran_bottom_ mpi_fortran_bottom mpi_fortran_bottom__;
    InPlace 4: mpi_fortran_in_place_ mpi_fortran_in_place mpi_fortran_in_place__;
    BufferAutomatic 4: mpi_fortran_buffer_automatic_ mpi_fortran_buffer_automatic mpi_fortran_buffer_automatic__;
    StatusIgnore 24: mpi_fortran_status_ignore_ mpi_fortran_status_ignore mpi_fortran_status_ignore__;
    StatusesIgnore 24: mpi_fortran_statuses_ignore_ mpi_fortran_statuses_ignore mpi_fortran_statuses_ignore__;
    ErrcodesIgnore 4: mpi_fortran_errcodes_ignore_ mpi_fortran_errcodes_ignore mpi_fortran_errcodes_ignore__;
    Unweighted 4: mpi_fortran_unweighted_ mpi_fortran_unweighted mpi_fortran_unweighted__;
    WeightsEmpty 4: mpi_fortran_weights_empty_ mpi_fortran_weights_empty mpi_fortran_weights_empty__;
    ArgvNull 1: mpi_fortran_argv_null_ mpi_fortran_argv_null mpi_fortran_argv_null__;
    ArgvsNull 1: mpi_fortran_argvs_null_ mpi_fortran_argvs_null mpi_fortran_argvs_null__;
}
