! The mpi module: each kind of argument that Fortran passes differently from C.
module cases
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  integer, parameter :: aint = MPI_ADDRESS_KIND
  integer :: rank, n, e, seen(2) = 0
contains
  subroutine check(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what
    if (.not. holds) error stop what
  end subroutine

  subroutine requests
    integer :: r(3), statuses(MPI_STATUS_SIZE, 3), indices(3), done, got, index
    r = MPI_REQUEST_NULL
    call MPI_Irecv(got, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, r(3), e)
    call MPI_Send(42, 1, MPI_INTEGER, 0, 5, MPI_COMM_SELF, e)
    call MPI_Waitsome(3, r, done, indices, statuses, e)
    call MPI_F_sync_reg(got)
    call check(done == 1 .and. indices(1) == 3 .and. statuses(MPI_TAG, 1) == 5 .and. got == 42, 'waitsome')
    call MPI_Ibarrier(MPI_COMM_WORLD, r(2), e)
    call MPI_Waitany(3, r, index, MPI_STATUS_IGNORE, e)
    call check(index == 2 .and. all(r == MPI_REQUEST_NULL), 'waitany')
    call MPI_Waitany(3, r, index, MPI_STATUS_IGNORE, e)
    call MPI_Waitall(3, r, MPI_STATUSES_IGNORE, e)
    call check(index == MPI_UNDEFINED .and. all(MPI_STATUS_IGNORE == 0), 'nothing to wait for')
  end subroutine

  subroutine datatypes
    integer :: i, made, types(n), counts(n), places(n), x(n), parts(2), integers(3), bytes
    integer(aint) :: addresses(2)
    double precision, volatile :: d
    integer, volatile :: k
    types = MPI_INTEGER; counts = 1; places = [(4 * i, i = 0, n - 1)]; x = rank
    call MPI_Alltoallw(MPI_IN_PLACE, counts, places, types, x, counts, places, types, MPI_COMM_WORLD, e)
    call check(all(x == places / 4), 'alltoallw')
    call MPI_Get_address(k, addresses(1), e)
    call MPI_Get_address(d, addresses(2), e)
    call MPI_Type_create_struct(2, [1, 1], addresses, [MPI_INTEGER, MPI_DOUBLE_PRECISION], made, e)
    call MPI_Type_commit(made, e)
    k = rank + 1; d = rank + 2
    call MPI_Bcast(MPI_BOTTOM, 1, made, 0, MPI_COMM_WORLD, e)
    call MPI_Type_get_contents(made, 3, 2, 2, integers, addresses, parts, e)
    call MPI_Sizeof(d, bytes, e)
    call check(k == 1 .and. d == 2 .and. parts(2) == MPI_DOUBLE_PRECISION .and. bytes == 8, 'struct')
  end subroutine

  subroutine strings
    integer :: info
    character(8) :: value
    logical :: found
    call MPI_Info_create(info, e)
    call MPI_Info_set(info, '  colour ', ' red  ', e)
    value = 'intact'
    call MPI_Info_get(info, 'shape', 8, value, found, e)
    call check(.not. found .and. value == 'intact', 'a missing key')
    call MPI_Info_get(info, 'colour', 8, value, found, e)
    call check(found .and. value == 'red', 'a key')
    call MPI_Info_free(info, e)
  end subroutine

  subroutine on_error(comm, code)
    integer :: comm, code
    seen = [comm, code]
  end subroutine

  subroutine on_delete(comm, key, value, state, code)
    integer :: comm, key, code
    integer(aint) :: value, state
    seen = int([value / 2_aint**32, state]); code = MPI_SUCCESS
  end subroutine

  subroutine on_query(state, status, code)
    integer(aint) :: state
    integer :: status(MPI_STATUS_SIZE), code
    call MPI_Status_set_cancelled(status, .false., code)
    status(MPI_TAG) = int(state)
  end subroutine

  subroutine on_free(state, code)
    integer(aint) :: state
    integer :: code
    seen = int(state); state = 7; code = MPI_SUCCESS
  end subroutine

  subroutine on_cancel(state, complete, code)
    integer(aint) :: state
    logical :: complete
    integer :: code
    code = MPI_SUCCESS
  end subroutine

  subroutine callbacks
    integer :: handler, key, comm, request, status(MPI_STATUS_SIZE)
    integer(aint), save, volatile :: state = 6
    call MPI_Comm_create_errhandler(on_error, handler, e)
    call MPI_Comm_set_errhandler(MPI_COMM_SELF, handler, e)
    call MPI_Send(key, -1, MPI_INTEGER, 0, 0, MPI_COMM_SELF, e)
    call check(e == MPI_ERR_COUNT .and. all(seen == [MPI_COMM_SELF, e]), 'error handler')
    call MPI_Comm_create_keyval(MPI_COMM_DUP_FN, on_delete, key, state, e)
    call MPI_Comm_set_attr(MPI_COMM_WORLD, key, 3 * 2_aint**32, e)
    call MPI_Comm_dup(MPI_COMM_WORLD, comm, e)
    call MPI_Comm_free(comm, e)
    call check(all(seen == [3, 6]), 'attribute')
    call MPI_Grequest_start(on_query, on_free, on_cancel, state, request, e)
    call MPI_Grequest_complete(request, e)
    call MPI_Wait(request, status, e)
    call check(status(MPI_TAG) == 6 .and. all(seen == 6) .and. state == 7, 'generalized request')
  end subroutine

  subroutine neighbours
    integer :: ring, sources, destinations, got(1)
    logical :: weighted
    call MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, 1, [mod(rank + n - 1, n)], MPI_UNWEIGHTED, 1, &
      [mod(rank + 1, n)], MPI_UNWEIGHTED, MPI_INFO_NULL, .false., ring, e)
    call MPI_Dist_graph_neighbors_count(ring, sources, destinations, weighted, e)
    call MPI_Neighbor_alltoallw([rank], [1], [0_aint], [MPI_INTEGER], got, [1], [0_aint], [MPI_INTEGER], ring, e)
    call check(.not. weighted .and. got(1) == mod(rank + n - 1, n), 'neighbours')
  end subroutine

  subroutine windows_and_files
    integer :: win, file, x(1)
    integer(aint) :: bytes
    integer, pointer :: own
    type(c_ptr) :: base
    logical :: found
    call MPI_Win_allocate(4_aint, 4, MPI_INFO_NULL, MPI_COMM_WORLD, base, win, e)
    call c_f_pointer(base, own)
    call MPI_Win_get_attr(win, MPI_WIN_SIZE, bytes, found, e)
    call MPI_Win_fence(0, win, e)
    call MPI_Put(rank, 1, MPI_INTEGER, mod(rank + 1, n), 0_aint, 1, MPI_INTEGER, win, e)
    call MPI_Win_fence(0, win, e)
    call check(found .and. bytes == 4 .and. own == mod(rank + n - 1, n), 'window')
    call MPI_Win_free(win, e)
    call MPI_File_open(MPI_COMM_WORLD, 'numbers  ', MPI_MODE_CREATE + MPI_MODE_RDWR, MPI_INFO_NULL, file, e)
    call MPI_File_write_at(file, 4_MPI_OFFSET_KIND * rank, [rank + 9], 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_read_at(file, 4_MPI_OFFSET_KIND * rank, x, 1, MPI_INTEGER, MPI_STATUS_IGNORE, e)
    call MPI_File_close(file, e)
    inquire(file='numbers', exist=found)
    call check(found .and. x(1) == rank + 9 .and. file == MPI_FILE_NULL, 'file')
  end subroutine

  ! The children send back how many arguments they have, and the length of the last.
  subroutine spawning
    character(4096) :: programs(2)
    character(8) :: arguments(2, 3)
    integer :: children, got(2, 2)
    call get_command_argument(0, programs(1))
    programs(2) = programs(1)
    arguments = reshape([character(8) :: 'a', 'bb', ' ', 'ccc', ' ', ' '], [2, 3])
    call MPI_Comm_spawn_multiple(2, programs, arguments, [1, 1], [MPI_INFO_NULL, MPI_INFO_NULL], 0, &
      MPI_COMM_WORLD, children, MPI_ERRCODES_IGNORE, e)
    call MPI_Allgather(rank, 0, MPI_INTEGER, got, 2, MPI_INTEGER, children, e)
    call check(all(got == reshape([1, 1, 2, 3], [2, 2])), 'spawn')
    call MPI_Comm_disconnect(children, e)
  end subroutine
end module

program main
  use cases
  integer :: parent, told(2)
  call MPI_Init(e)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
  call MPI_Comm_size(MPI_COMM_WORLD, n, e)
  call MPI_Comm_get_parent(parent, e)
  if (parent == MPI_COMM_NULL) then
    call requests
    call datatypes
    call strings
    call callbacks
    call neighbours
    call windows_and_files
    call spawning
  else
    told(1) = command_argument_count()
    call get_command_argument(told(1), length=told(2))
    call MPI_Allgather(told, 2, MPI_INTEGER, rank, 0, MPI_INTEGER, parent, e)
    call MPI_Comm_disconnect(parent, e)
  end if
  call MPI_Finalize(e)
end program
