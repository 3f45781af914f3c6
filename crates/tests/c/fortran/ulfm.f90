! Rank 1 stops without finalizing. The others recover through both modules.
subroutine with_mpi()
  use mpi
  use mpi_ext
  implicit none
  integer :: ierror, class, fresh, size, request
  call MPI_Barrier(MPI_COMM_WORLD, ierror)
  call MPI_Error_class(ierror, class, size)
  if (class /= MPIX_ERR_PROC_FAILED) error stop 'the barrier'
  call MPIX_Comm_ishrink(MPI_COMM_WORLD, fresh, request, ierror)
  call MPI_Wait(request, MPI_STATUS_IGNORE, ierror)
  call MPI_Comm_size(fresh, size, ierror)
  if (size /= 2) error stop 'the size'
end

program ulfm
  use mpi_f08
  implicit none
  integer :: rank, flag, acked
  logical :: is_revoked
  call MPI_Init()
  call MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  if (rank == 1) stop
  call with_mpi()
  call MPIX_Comm_ack_failed(MPI_COMM_WORLD, 3, acked)
  call MPIX_Comm_revoke(MPI_COMM_WORLD)
  call MPIX_Comm_is_revoked(MPI_COMM_WORLD, is_revoked)
  flag = 7 - rank
  call MPIX_Comm_agree(MPI_COMM_WORLD, flag)
  call MPI_Finalize()
  if (acked == 1 .and. is_revoked .and. flag == 5) print '(a)', 'survived'
end
