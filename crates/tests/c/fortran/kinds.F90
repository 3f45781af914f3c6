! MPI_WTIME and MPI_WTICK in each interface, for flags that change the default kinds of reals.
#define CHECK_CLOCK \
  real(8) :: start; \
  start = MPI_Wtime(); \
  call pause_briefly(); \
  if (kind(MPI_Wtime()) /= 8 .or. kind(PMPI_Wtick()) /= 8) error stop 'the kind'; \
  if (MPI_Wtime() - start < 0.01 .or. MPI_Wtime() - start > 600) error stop 'the time'; \
  if (MPI_Wtick() <= 0 .or. MPI_Wtick() > 0.01) error stop 'the tick'

subroutine pause_briefly()
  integer(8) :: start, now, rate
  call system_clock(start, rate)
  now = start
  do while (now - start < rate / 50)
    call system_clock(now)
  end do
end subroutine

subroutine with_header()
  include 'mpif.h'
  CHECK_CLOCK
end subroutine

subroutine with_module()
  use mpi
  CHECK_CLOCK
end subroutine

program main
  use mpi_f08
  CHECK_CLOCK
  call MPI_Init()
  call with_header()
  call with_module()
  call MPI_Finalize()
end program
