! Each kind of call on array sections must do what it does on contiguous copies of them, and touch nothing else.
module calls
  use, intrinsic :: iso_c_binding
  use mpi_f08
  implicit none
  integer, parameter :: CALL_COUNT = 34
  integer :: rank, n
  type(MPI_Comm) :: world, ring
  ! Integers 0 and 2 of every 3.
  type(MPI_Datatype) :: ends
  type(MPI_Op) :: op
  interface
    subroutine wait_in_c(request) bind(C)
      import
      type(MPI_Request) :: request
    end subroutine
  end interface
contains
  ! It does not commute, and it leans on the layout of its datatype.
  subroutine append(input, inout, len, datatype)
    type(c_ptr), value :: input, inout
    integer :: len
    type(MPI_Datatype) :: datatype
    integer, pointer :: a(:, :), b(:, :)
    if (datatype /= ends) error stop 'the datatype of an operator'
    call c_f_pointer(input, a, [3, len])
    call c_f_pointer(inout, b, [3, len])
    b(1, :) = a(1, :) + b(1, :)
    b(3, :) = a(3, :)
  end subroutine

  subroutine convert(user, datatype, count, file, position, state, ierror, is_read)
    type(c_ptr), value :: user, file
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    logical :: is_read
    integer, pointer :: native(:), stored(:)
    if (datatype /= MPI_INTEGER) error stop 'the datatype of a conversion'
    call c_f_pointer(user, native, [position + count])
    call c_f_pointer(file, stored, [count])
    if (is_read) native(position + 1:) = stored - 1
    if (.not. is_read) stored = -native(position + 1:)
    ierror = MPI_SUCCESS
  end subroutine

  subroutine on_read(user, datatype, count, file, position, state, ierror)
    type(c_ptr), value :: user, file
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    call convert(user, datatype, count, file, position, state, ierror, .true.)
  end subroutine

  subroutine on_write(user, datatype, count, file, position, state, ierror)
    type(c_ptr), value :: user, file
    type(MPI_Datatype) :: datatype
    integer :: count, ierror
    integer(MPI_OFFSET_KIND) :: position
    integer(MPI_ADDRESS_KIND) :: state
    call convert(user, datatype, count, file, position, state, ierror, .false.)
  end subroutine

  subroutine measure(datatype, extent, state, ierror)
    type(MPI_Datatype) :: datatype
    integer(MPI_ADDRESS_KIND) :: extent, state
    integer :: ierror
    extent = 4
    ierror = MPI_SUCCESS
  end subroutine

  ! Makes call number `which` from `x` to `y`, with blocks of about `k` items. Both have at least 6 k n elements.
  subroutine perform(which, k, x, y)
    integer :: which, k
    integer, asynchronous :: x(:, :), y(:, :)
    type(MPI_Request) :: r(2)
    type(MPI_Datatype) :: types(n)
    integer :: counts(n), places(n), left, right, last, position, i
    integer(MPI_ADDRESS_KIND) :: long_position
    left = modulo(rank - 1, n)
    right = modulo(rank + 1, n)
    last = n - 1
    counts = [(k - mod(i, 2), i = 1, n)]
    places = [((n - i) * k + 1, i = 1, n)]
    types = [(merge(ends, MPI_INTEGER, mod(i + rank, 2) == 0), i = 1, n)]
    r = MPI_REQUEST_NULL
    select case (which)
    case (1)
      call MPI_Irecv(y, 2 * k, ends, left, 0, world, r(1))
      call MPI_Send(x, 3 * k, MPI_INTEGER, right, 0, world)
      call wait_in_c(r(1))
    case (2)
      call MPI_Irecv(y, k, MPI_INTEGER, left, 0, world, r(1))
      call MPI_Isend(x, k, MPI_INTEGER, right, 0, world, r(2))
      call MPI_Request_free(r(2))
      call MPI_Wait(r(1), MPI_STATUS_IGNORE)
      call MPI_Barrier(world)
    case (3)
      call MPI_Recv_init(y, k, ends, left, 0, world, r(1))
      call MPI_Send_init(x, k, ends, right, 0, world, r(2))
      x = x + 1
      call MPI_Startall(2, r)
    case (4)
      call MPI_Precv_init(y, 2, int(k, MPI_COUNT_KIND), ends, left, 0, world, MPI_INFO_NULL, r(1))
      call MPI_Psend_init(x, 4, int(k, MPI_COUNT_KIND), MPI_INTEGER, right, 0, world, MPI_INFO_NULL, r(2))
      call MPI_Startall(2, r)
      call MPI_Pready_range(0, 3, r(2))
    case (5)
      call MPI_Isendrecv_replace(y, k, ends, right, 0, left, 0, world, r(1))
    case (6)
      call MPI_Ibcast(y, k, ends, last, world, r(1))
    case (7)
      call MPI_Igather(x, 2 * k, MPI_INTEGER, y, k, ends, last, world, r(1))
    case (8)
      ! The datatype counts only at the root.
      call MPI_Gatherv(x, counts(rank + 1), ends, y, counts, places, merge(ends, MPI_DATATYPE_NULL, rank == 0), 0, world)
    case (9)
      call MPI_Iscatter(x, k, MPI_INTEGER, y, k, MPI_INTEGER, last, world, r(1))
    case (10)
      call MPI_Iscatterv(x, counts, places, MPI_INTEGER, y, counts(rank + 1), MPI_INTEGER, 0, world, r(1))
    case (11)
      call MPI_Iallgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, y, k, MPI_INTEGER, world, r(1))
    case (12)
      call MPI_Allgatherv_init(x, counts(rank + 1), ends, y, counts, places, ends, world, MPI_INFO_NULL, r(1))
      call MPI_Start(r(1))
    case (13)
      call MPI_Ialltoall(x, k, ends, y, 2 * k, MPI_INTEGER, world, r(1))
    case (14)
      call MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, y, k, MPI_INTEGER, world)
    case (15)
      counts = k
      call MPI_Ialltoallv(x, counts, places, MPI_INTEGER, y, counts, places, MPI_INTEGER, world, r(1))
    case (16)
      counts = k
      call MPI_Alltoallw(x, counts, 12 * places, types, y, counts, 12 * places, types, world)
    case (17)
      call MPI_Ineighbor_alltoall(x, k, ends, y, k, ends, ring, r(1))
    case (18)
      call MPI_Neighbor_alltoallw(x, [k, k], [0_8, 12_8 * k], [ends, ends], y, [k, k], [12_8 * k, 0_8], [ends, ends], ring)
    case (19)
      call MPI_Iallreduce(x, y, 3 * k, MPI_INTEGER, MPI_SUM, world, r(1))
    case (20)
      call MPI_Allreduce(MPI_IN_PLACE, y, int(k, MPI_COUNT_KIND), MPI_2INTEGER, MPI_MAXLOC, world)
    case (21)
      call MPI_Ireduce(x, y, k, ends, op, last, world, r(1))
    case (22)
      call MPI_Allreduce_init(x, y, k, ends, op, world, MPI_INFO_NULL, r(1))
      call MPI_Start(r(1))
    case (23)
      call MPI_Ireduce_scatter(x, y, counts, MPI_INTEGER, MPI_MAX, world, r(1))
    case (24)
      call MPI_Reduce_scatter_block(x, y, k, ends, op, world)
    case (25)
      call MPI_Iexscan(x, y, k, MPI_INTEGER, MPI_SUM, world, r(1))
    case (26)
      call MPI_Reduce_local(x, y, k, ends, op)
      call MPI_Reduce_local(x, y, k, MPI_INTEGER, MPI_SUM)
    case (27)
      position = 2
      call MPI_Pack(x, k, ends, y, 4 * size(y), position, world)
      position = 6
      call MPI_Unpack(y, 4 * size(y), position, x, k, MPI_INTEGER, world)
    case (28)
      long_position = 4
      call MPI_Pack_external('external32', x, k, ends, y, 4_8 * size(y), long_position)
      long_position = 8
      call MPI_Unpack_external('external32', y, 4_8 * size(y), long_position, x, k, MPI_INTEGER)
    case (29:31)
      call access_window(which - 28, k, x, y, right)
    case (32:34)
      call access_file(which - 31, k, x, y)
    end select
    call MPI_Waitall(2, r, MPI_STATUSES_IGNORE)
    do i = 1, 2
      if (r(i) /= MPI_REQUEST_NULL) call MPI_Request_free(r(i))
    end do
  end subroutine

  subroutine access_window(which, k, x, y, other)
    integer :: which, k, other, i
    integer, asynchronous :: x(:, :), y(:, :), exposed(2 * k)
    type(MPI_Win) :: win
    exposed = [(-i, i = 1, 2 * k)]
    call MPI_Win_create(exposed, 8_8 * k, 4, MPI_INFO_NULL, world, win)
    call MPI_Win_fence(0, win)
    select case (which)
    case (1)
      call MPI_Put(x, k, ends, other, 0_8, 2 * k, MPI_INTEGER, win)
      call MPI_Win_fence(0, win)
      call MPI_Get(y, k, ends, other, 0_8, 2 * k, MPI_INTEGER, win)
    case (2)
      call MPI_Accumulate(x, k, ends, other, 0_8, 2 * k, MPI_INTEGER, MPI_SUM, win)
      call MPI_Get_accumulate(x, k, MPI_INTEGER, y, k, MPI_INTEGER, other, 0_8, k, MPI_INTEGER, MPI_SUM, win)
    case (3)
      call MPI_Fetch_and_op(x, y, MPI_2INTEGER, other, 0_8, MPI_MAXLOC, win)
    end select
    call MPI_Win_fence(0, win)
    call MPI_Win_free(win)
    x(1, 1) = exposed(2)
  end subroutine

  subroutine access_file(which, k, x, y)
    integer :: which, k
    integer, asynchronous :: x(:, :), y(:, :)
    character(10), parameter :: DATAREPS(3) = [character(10) :: 'native', 'external32', 'negated']
    type(MPI_File) :: file
    type(MPI_Request) :: request
    call MPI_File_open(world, 'data', MPI_MODE_CREATE + MPI_MODE_RDWR + MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, file)
    call MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL)
    call MPI_File_set_view(file, 12_8 * k * rank, MPI_INTEGER, MPI_INTEGER, DATAREPS(which), MPI_INFO_NULL)
    call MPI_File_iwrite_at(file, 0_8, x, 3 * k, MPI_INTEGER, request)
    call MPI_Wait(request, MPI_STATUS_IGNORE)
    call MPI_File_read_all_begin(file, y, k, merge(MPI_INTEGER, ends, which == 3))
    call MPI_File_read_all_end(file, y, MPI_STATUS_IGNORE)
    call MPI_File_close(file)
  end subroutine

  ! `gaps` tells whether the first buffer has gaps, the second, or both.
  subroutine compare(which, k, gaps)
    integer :: which, k, gaps, i
    integer, target, asynchronous :: a(10, 2 * k * n), b(4, 4 * k * n), x(5, 2 * k * n), y(3, 2 * k * n)
    integer :: want_a(10, 2 * k * n), want_b(4, 4 * k * n)
    a = reshape([(1000 * rank + i, i = 1, size(a))], shape(a))
    b = reshape([(-7 * rank - i, i = 1, size(b))], shape(b))
    want_a = a
    want_b = b
    x = a(9:1:-2, :)
    y = b(2:, ::2)
    call perform(which, k, x, y)
    want_a(9:1:-2, :) = x
    want_b(2:, ::2) = y
    x = a(9:1:-2, :)
    y = b(2:, ::2)
    if (gaps == 1) call perform(which, k, a(9:1:-2, :), y)
    if (gaps == 2) call perform(which, k, x, b(2:, ::2))
    if (gaps == 3) call perform(which, k, a(9:1:-2, :), b(2:, ::2))
    if (gaps == 1) b(2:, ::2) = y
    if (gaps == 2) a(9:1:-2, :) = x
    if (all(a == want_a) .and. all(b == want_b)) return
    print *, 'call', which, 'with blocks of', k, 'and gaps', gaps, 'differs on rank', rank
    error stop 1
  end subroutine
end module

program main
  use calls
  implicit none
  integer :: which, gaps
  call MPI_Init()
  world = MPI_COMM_WORLD
  call MPI_Comm_rank(world, rank)
  call MPI_Comm_size(world, n)
  call MPI_Cart_create(world, 1, [n], [.true.], .false., ring)
  call MPI_Type_vector(2, 1, 2, MPI_INTEGER, ends)
  call MPI_Type_commit(ends)
  call MPI_Op_create(append, .false., op)
  call MPI_Register_datarep('negated', on_read, on_write, measure, 0_8)
  do which = 1, CALL_COUNT
    do gaps = 1, 3
      call compare(which, 4, gaps)
    end do
    call compare(which, 1501, 3)
  end do
  call MPI_Finalize()
end program
