! Array sections with gaps in nonblocking, persistent and one-sided calls, and large counts.
program main
  use mpi_f08
  implicit none
  integer, asynchronous :: x(5, 4, 3), y(5, 4, 3), exposed(6)
  integer :: start(5, 4, 3), flat(18), rank, n, i, count, length, e
  integer(MPI_COUNT_KIND) :: large
  complex, asynchronous :: z(6)
  type(MPI_Request) :: r(2)
  type(MPI_Datatype) :: ends
  type(MPI_Status) :: status
  type(MPI_Win) :: win
  type(MPI_Info) :: info
  class(*), allocatable :: anything
  character(4) :: value
  logical :: flag
  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, n)
  if (.not. MPI_SUBARRAYS_SUPPORTED) error stop 'not supported'
  start = reshape([(i, i = 1, 60)], shape(start))
  x = start

  ! Every prefix of a section that runs backwards in one dimension.
  do count = 0, 18
    y = 0
    call MPI_Irecv(y(2:4, 1:4:2, :), count, MPI_INTEGER, 0, 0, MPI_COMM_SELF, r(1))
    call MPI_Isend(x(5:1:-2, 2:3, :), count, MPI_INTEGER, 0, 0, MPI_COMM_SELF, r(2))
    call MPI_Waitall(2, r, MPI_STATUSES_IGNORE)
    flat = reshape(start(5:1:-2, 2:3, :), [18])
    flat(count + 1:) = 0
    if (any(reshape(y(2:4, 1:4:2, :), [18]) /= flat) .or. sum(y) /= sum(flat)) error stop 'prefix'
  end do

  z = 0
  call MPI_Irecv(z(::2), 3, MPI_REAL, 0, 0, MPI_COMM_SELF, r(1))
  call MPI_Send([1.0, 2.0, 3.0], 3_MPI_COUNT_KIND, MPI_REAL, 0, 0, MPI_COMM_SELF)
  call MPI_Wait(r(1), status)
  call MPI_Get_count(status, MPI_REAL, large)
  if (any(z(:3) /= [(1, 2), (0, 0), (3, 0)]) .or. large /= 3) error stop 'parts of elements'

  y = 0
  call MPI_Type_vector(2, 1, 3, MPI_INTEGER, ends)
  call MPI_Type_commit(ends)
  call MPI_Irecv(y(1, :, 1), 1, ends, 0, 0, MPI_COMM_SELF, r(1))
  call MPI_Send([8, 9], 2, MPI_INTEGER, 0, 0, MPI_COMM_SELF)
  flag = .false.
  do while (.not. flag)
    call MPI_Test(r(1), flag, MPI_STATUS_IGNORE)
  end do
  if (any(y(1, :, 1) /= [8, 0, 0, 9]) .or. sum(y) /= 17) error stop 'a datatype with gaps'

  y = 0
  call MPI_Iallgather([rank], 1, MPI_INTEGER, y(2, :n, 2), 1, MPI_INTEGER, MPI_COMM_WORLD, r(1))
  call MPI_Wait(r(1), MPI_STATUS_IGNORE)
  if (any(y(2, :n, 2) /= [(i, i = 0, n - 1)])) error stop 'iallgather'

  call MPI_Allreduce_init(x(1, :, 1), y(3, :, 3), 4, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, MPI_INFO_NULL, r(1))
  do i = 1, 3
    x = i * start
    call MPI_Start(r(1))
    call MPI_Wait(r(1), MPI_STATUS_IGNORE)
    if (any(y(3, :, 3) /= n * i * start(1, :, 1))) error stop 'persistent allreduce'
  end do
  y = -1
  call MPI_Request_free(r(1))
  if (any(y /= -1)) error stop 'a freed request wrote'

  exposed = rank
  call MPI_Win_create(exposed, 24_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_WORLD, win)
  call MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN)
  call MPI_Win_fence(0, win)
  call MPI_Get(y(1, :, 1), 4, MPI_INTEGER, mod(rank + 1, n), 0_MPI_ADDRESS_KIND, 4, MPI_INTEGER, win)
  call MPI_Get(y(2, :, 1), 5, MPI_INTEGER, rank, 0_MPI_ADDRESS_KIND, 5, MPI_INTEGER, win, e)
  call MPI_Win_fence(0, win)
  if (any(y(1, :, 1) /= mod(rank + 1, n)) .or. any(y(2, :, 1) /= -1) .or. e /= MPI_ERR_BUFFER) error stop 'get'
  call MPI_Win_free(win)
  call MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN)
  call MPI_Win_create(exposed(::2), 12_MPI_ADDRESS_KIND, 4, MPI_INFO_NULL, MPI_COMM_SELF, win, e)
  if (e /= MPI_ERR_BUFFER) error stop 'a window with gaps'

  call MPI_Info_create(info)
  call MPI_Info_set(info, 'colour', 'ultramarine')
  length = len(value)
  call MPI_Info_get_string(info, 'colour', length, value, flag)
  if (value /= 'ultr' .or. length /= 11) error stop 'a long string'
  allocate(anything, source=info)
  if (.not. same_type_as(anything, anything)) error stop 'a polymorphic handle'
  call MPI_Finalize()
end program
