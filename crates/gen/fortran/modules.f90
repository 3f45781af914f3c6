! Dunlin's MPI 5.0 modules, for gfortran and flang. mpifort compiles them for each compiler on first use.

! With bind(C), a section of a component, such as a(:)%x, arrives without being copied. gfortran's C descriptors
! are sound only from version 12 on, so earlier versions pass their own.
#if defined(__flang__) || __GNUC__ >= 12
#define WITH_C_DESCRIPTORS(label) bind(C, name=label)
#else
#define WITH_C_DESCRIPTORS(label)
#endif

! What both modules have.
module dunlin_mpi_types
  use, intrinsic :: iso_c_binding, only: c_int
  implicit none
  private :: c_int

  integer, parameter :: MPI_ADDRESS_KIND = 8, MPI_OFFSET_KIND = 8, MPI_COUNT_KIND = 8, MPI_INTEGER_KIND = 4
@NUMBERS@

  type, bind(C) :: MPI_Status
    integer(c_int) :: @STATUS@
  end type
@TYPES@
  interface MPI_Sizeof
    subroutine dunlin_sizeof(x, size, ierror) WITH_C_DESCRIPTORS("dunlin_sizeof_cfi")
      type(*), dimension(..) :: x
      integer, intent(out) :: size
      integer, optional, intent(out) :: ierror
    end
  end interface

  interface MPI_F_sync_reg
    subroutine MPI_F_sync_reg_f08ts(buf) WITH_C_DESCRIPTORS("MPI_F_sync_reg_f08ts")
      type(*), dimension(..), asynchronous, target :: buf
    end
  end interface
contains
@OPERATORS@
end module

module mpi
  use, intrinsic :: iso_c_binding, only: c_ptr
  use dunlin_mpi_types
  implicit none
  private :: c_ptr

@CONSTANTS@
@SHARED@
@INTERFACES@
end module

module mpi_f08
  use, intrinsic :: iso_c_binding, only: c_char, c_int, c_ptr
  use dunlin_mpi_types
  implicit none
  private :: c_char, c_int, c_ptr

@F08 CONSTANTS@
  logical, parameter :: MPI_SUBARRAYS_SUPPORTED = .true., MPI_ASYNC_PROTECTS_NONBLOCKING = .true.

  ! The library knows these by their addresses.
@F08 SENTINELS@

  abstract interface
@F08 CALLBACKS@
  end interface

  procedure(MPI_Comm_copy_attr_function) :: MPI_COMM_DUP_FN, MPI_COMM_NULL_COPY_FN
  procedure(MPI_Type_copy_attr_function) :: MPI_TYPE_DUP_FN, MPI_TYPE_NULL_COPY_FN
  procedure(MPI_Win_copy_attr_function) :: MPI_WIN_DUP_FN, MPI_WIN_NULL_COPY_FN
  procedure(MPI_Comm_delete_attr_function) :: MPI_COMM_NULL_DELETE_FN
  procedure(MPI_Type_delete_attr_function) :: MPI_TYPE_NULL_DELETE_FN
  procedure(MPI_Win_delete_attr_function) :: MPI_WIN_NULL_DELETE_FN
  procedure(MPI_Datarep_conversion_function) :: MPI_CONVERSION_FN_NULL
  procedure(MPI_Datarep_conversion_function_c) :: MPI_CONVERSION_FN_NULL_C

@F08 INTERFACES@
end module

! Programs that were written for Open MPI look for the extensions in these.
module mpi_ext
  use mpi
end module

module mpi_f08_ext
  use mpi_f08
end module
