! Sections of components in calls that outlive their statement, which the compiler must not copy.
program main
  use mpi_f08
  implicit none
  type particle
    real(8) :: mass
    integer :: id
  end type
  type(particle), asynchronous :: p(6)
  integer, asynchronous :: sent, got
  type(MPI_Request) :: r(2)
  integer :: i
  call MPI_Init()
  p = particle(0.5, 0)
  call MPI_Irecv(p(2::2)%id, 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF, r(1))
  call MPI_Send([7, 8, 9], 3, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
  call MPI_Wait(r(1), MPI_STATUS_IGNORE)
  if (any(p%id /= [0, 7, 0, 8, 0, 9]) .or. any(p%mass /= 0.5)) error stop 'a component'

  ! The optimiser must know that MPI_Startall reads and MPI_Waitall writes these variables.
  call MPI_Recv_init(got, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, r(1))
  call MPI_Send_init(sent, 1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, r(2))
  do i = 1, 3
    sent = i
    got = 0
    call MPI_Startall(2, r)
    call MPI_Waitall(2, r, MPI_STATUSES_IGNORE)
    if (got /= i) error stop 'persistent requests'
  end do
  call MPI_Finalize()
end program
