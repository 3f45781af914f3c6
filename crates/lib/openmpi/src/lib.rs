//! `libmpi.so.40`: Dunlin under the ABI of Open MPI 4.1 and 5.0.
//!
//! A predefined handle is the address of an exported object. An executable that names one gets its own copy
//! from the loader, so the objects may be anywhere: each therefore holds its id.

use dunlin_capi::arg::Kind;
use dunlin_capi::{Abi, export, kind, values};
use dunlin_shmem as _;

/// Defines the objects, which the generated code lists, and the table of their addresses.
macro_rules! predefined {
    ($($kind:ident $row:literal $symbol:ident;)+) => {
        $(
            #[unsafe(no_mangle)]
            static mut $symbol: Predefined<{ size::$kind / 4 }> = Predefined::new::<kind::$kind>($row);
        )+

        pub(super) static ADDRESSES: Addresses = {
            let mut addresses = [std::ptr::null(); values::NAMES.len()];
            $(addresses[$row] = (&raw const $symbol).cast();)+
            Addresses(addresses)
        };
    };
}

dunlin_capi::entry_points!(OpenMpi);

enum OpenMpi {}

impl Abi for OpenMpi {
    const NAME: &'static str = "openmpi";
    const IS_OPEN_MPI: bool = true;
    const VALUES: &'static [i64] = values::OPENMPI;
    /// `OMPI_COMM_TYPE_HWTHREAD` to `OMPI_COMM_TYPE_HOST`. A host has one board.
    const OWN_SPLITS: &'static [(i32, &'static str)] = &[
        (1, "PU"),
        (2, "Core"),
        (3, "L1Cache"),
        (4, "L2Cache"),
        (5, "L3Cache"),
        (6, "Package"),
        (7, "NUMANode"),
        (8, "Machine"),
        (9, "Machine"),
    ];

    type Handle = i64;

    #[inline]
    fn handle<K: Kind>(row: usize) -> i64 {
        if K::SET == kind::Keyval::SET { Self::VALUES[row] } else { entries::ADDRESSES.0[row] as i64 }
    }

    #[inline]
    fn guess_id<K: Kind>(handle: i64) -> u32 {
        // Keyvals, null, and handles cut down to Fortran's integers are no addresses.
        if K::SET == kind::Keyval::SET || handle < 1 << 16 {
            return 0;
        }
        // SAFETY: the C caller's handle was not made at run time, so it is the address of a `Predefined`.
        unsafe { (handle as *const u32).read_unaligned() }
    }

    #[inline(always)]
    fn dense(datatype: i64) -> Option<(u32, usize)> {
        dunlin_capi::datatype::dense_by_id::<Self>(datatype)
    }
}

/// The size in bytes of Open MPI's predefined objects of each kind, which an executable reserves for its copies.
#[expect(non_upper_case_globals, reason = "named like the kinds")]
mod size {
    pub const Comm: usize = 512;
    pub const Datatype: usize = 512;
    pub const Errhandler: usize = 1024;
    pub const File: usize = 1536;
    pub const Group: usize = 256;
    pub const Info: usize = 256;
    pub const Message: usize = 256;
    pub const Op: usize = 2048;
    pub const Request: usize = 256;
    pub const Session: usize = 512;
    pub const Win: usize = 512;
}

#[repr(C, align(16))]
struct Predefined<const WORDS: usize>([u32; WORDS]);

impl<const WORDS: usize> Predefined<WORDS> {
    const fn new<K: Kind>(row: usize) -> Self {
        let mut words = [0; WORDS];
        words[0] = (row - K::SET.start) as u32;
        Self(words)
    }
}

/// The address of each predefined handle, by its row in the table of constants. The loader fills this in, with the
/// address of the executable's copy of an object where it has one.
struct Addresses([*const u32; values::NAMES.len()]);

// SAFETY: nothing is ever written through these pointers.
unsafe impl Sync for Addresses {}

dunlin_capi::attribute_callbacks!(
    duplicate: OMPI_C_MPI_COMM_DUP_FN OMPI_C_MPI_TYPE_DUP_FN OMPI_C_MPI_WIN_DUP_FN OMPI_C_MPI_DUP_FN;
    skip: OMPI_C_MPI_COMM_NULL_COPY_FN OMPI_C_MPI_TYPE_NULL_COPY_FN OMPI_C_MPI_WIN_NULL_COPY_FN
        OMPI_C_MPI_NULL_COPY_FN;
    ignore: OMPI_C_MPI_COMM_NULL_DELETE_FN OMPI_C_MPI_TYPE_NULL_DELETE_FN OMPI_C_MPI_WIN_NULL_DELETE_FN
        OMPI_C_MPI_NULL_DELETE_FN
);

// Fortran's sentinels.
export! {
    mpi_fortran_bottom_: i32 = 0;
    mpi_fortran_in_place_: i32 = 0;
    mpi_fortran_buffer_automatic_: i32 = 0;
    mpi_fortran_status_ignore_: [i32; 6] = [0; _];
    mpi_fortran_statuses_ignore_: [i32; 6] = [0; _];
    mpi_fortran_errcodes_ignore_: i32 = 0;
    mpi_fortran_unweighted_: i32 = 0;
    mpi_fortran_weights_empty_: i32 = 0;
    mpi_fortran_argv_null_: u8 = 0;
    mpi_fortran_argvs_null_: u8 = 0;
    MPI_F_STATUS_IGNORE: *mut [i32; 6] = &raw mut mpi_fortran_status_ignore_;
    MPI_F_STATUSES_IGNORE: *mut [i32; 6] = &raw mut mpi_fortran_statuses_ignore_;
    MPI_F08_STATUS_IGNORE: *mut [i32; 6] = &raw mut mpi_fortran_status_ignore_;
    MPI_F08_STATUSES_IGNORE: *mut [i32; 6] = &raw mut mpi_fortran_statuses_ignore_;
}

// Every C++ program of Open MPI 4.1 loads its library of C++ bindings, which imports these internals. They
// serve only the bindings' callbacks and exceptions.
export! {
    ompi_errcode_intern_lastused: i32 = 0;
    ompi_errcodes_intern: [u64; 16] = [0; _];
    ompi_registered_datareps: [u64; 16] = [0; _];
    ompi_mpi_errors_throw_exceptions: [u8; size::Errhandler] = [0; _];
}
dunlin_capi::unsupported!(
    OpenMpi: ompi_attr_create_keyval ompi_errhandler_create ompi_errhandler_invoke ompi_op_set_cxx_callback
);
