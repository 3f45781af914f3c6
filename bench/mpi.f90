! The cases of MPI's Fortran interface. Each argument, CASE:BYTES, is a point to time.
program sweep
    implicit none
    include 'mpif.h'
    integer, parameter :: PINGPONG = 1, RING = 2, BARRIER = 3, BCAST = 4, ALLREDUCE = 5, ALLTOALL = 6
    character(*), parameter :: NAMES(6) = [character(16) :: 'p2p.pingpong', 'p2p.ring', 'coll.barrier', &
                                           'coll.bcast', 'coll.allreduce', 'coll.alltoall']
    integer(8), allocatable :: sent(:), got(:)
    integer :: rank, ranks, peer, bytes, which, point, steps, sample, e
    integer(8) :: stamp = 0
    character(64) :: argument
    double precision :: seconds

    call MPI_Init(e)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, e)
    call MPI_Comm_size(MPI_COMM_WORLD, ranks, e)
    peer = merge(ieor(rank, 1), MPI_PROC_NULL, ieor(rank, 1) < ranks)
    do point = 1, command_argument_count()
        call get_command_argument(point, argument)
        which = findloc(NAMES == argument(:index(argument, ':') - 1), .true., 1)
        if (which == 0) error stop 'no such case'
        read (argument(index(argument, ':') + 1:), *) bytes
        allocate (sent((bytes / 8 + 1_8) * merge(ranks, 1, which == ALLTOALL)), source=0_8)
        allocate (got, source=sent)
        steps = 1
        seconds = timed()
        do while (timed() < 0.006d0)
            steps = 2 * steps
        end do
        do sample = 1, 3
            seconds = timed() / steps / merge(2, 1, which == PINGPONG)
            if (rank == 0) print '(a, 1x, f0.2, a)', trim(argument), 1d9 * seconds, ' 0'
        end do
        deallocate (sent, got)
    end do
    call MPI_Finalize(e)

contains

    double precision function timed()
        double precision :: mine
        integer :: i
        call MPI_Barrier(MPI_COMM_WORLD, e)
        mine = -MPI_Wtime()
        do i = 1, steps
            call step()
        end do
        mine = mine + MPI_Wtime()
        call MPI_Allreduce(mine, timed, 1, MPI_DOUBLE_PRECISION, MPI_MAX, MPI_COMM_WORLD, e)
    end function

    subroutine step()
        integer :: turn
        stamp = stamp + 1
        sent(::8) = stamp
        select case (which)
        case (PINGPONG)
            do turn = rank, rank + 1
                if (mod(turn, 2) == 0) call MPI_Send(sent, bytes, MPI_BYTE, peer, 1, MPI_COMM_WORLD, e)
                if (mod(turn, 2) == 1) call MPI_Recv(got, bytes, MPI_BYTE, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
            end do
        case (RING)
            call MPI_Sendrecv(sent, bytes, MPI_BYTE, mod(rank + 1, ranks), 1, got, bytes, MPI_BYTE, &
                              modulo(rank - 1, ranks), 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE, e)
        case (BARRIER)
            call MPI_Barrier(MPI_COMM_WORLD, e)
        case (BCAST)
            call MPI_Bcast(sent, bytes, MPI_BYTE, int(mod(stamp, int(ranks, 8))), MPI_COMM_WORLD, e)
        case (ALLREDUCE)
            call MPI_Allreduce(sent, got, (bytes + 7) / 8, MPI_INTEGER8, MPI_SUM, MPI_COMM_WORLD, e)
        case (ALLTOALL)
            call MPI_Alltoall(sent, bytes, MPI_BYTE, got, bytes, MPI_BYTE, MPI_COMM_WORLD, e)
        end select
    end subroutine
end program
