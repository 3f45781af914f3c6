! Handles and a status in class(*), which takes the descriptions of their types from the module's library.
program main
  use mpi_f08
  implicit none
  class(*), allocatable :: world, self, copy, other
  type(MPI_Status) :: status
  call MPI_Init()
  allocate(world, source=MPI_COMM_WORLD)
  allocate(self, source=MPI_COMM_SELF)
  allocate(copy, source=self)
  if (.not. same_type_as(world, copy) .or. transfer(copy, 0) /= MPI_COMM_SELF%MPI_VAL) error stop 'a handle'
  status%MPI_ERROR = 7
  allocate(other, source=status)
  if (same_type_as(world, other) .or. storage_size(other) /= storage_size(status)) error stop 'a status'
  call MPI_Finalize()
end program
