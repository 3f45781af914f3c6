/* Prints the microseconds from the kill of the last rank until the slowest survivor has finished an allreduce on the
 * shrunk communicator. Run it on one node, with --with-ft ulfm. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

int main(int argc, char **argv) {
    int rank, size, victim = getpid(), one = 1, survivors;
    MPI_Comm comm, shrunk;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &size);
    MPI_Bcast(&victim, 1, MPI_INT, size - 1, comm);
    double killed = 0;
    for (int i = 0; MPI_Allreduce(&one, &survivors, 1, MPI_INT, MPI_SUM, comm) == MPI_SUCCESS; i++)
        if (rank == 0 && i == 1000) killed = now(), kill(victim, SIGKILL);
    MPIX_Comm_revoke(comm);
    MPIX_Comm_shrink(comm, &shrunk);
    MPI_Allreduce(&one, &survivors, 1, MPI_INT, MPI_SUM, shrunk);
    double recovered = now();
    MPI_Allreduce(MPI_IN_PLACE, &recovered, 1, MPI_DOUBLE, MPI_MAX, shrunk);
    if (rank == 0) printf("recover %.0f us, %d of %d ranks left\n", recovered - killed, survivors, size);
    MPI_Finalize();
    return survivors != size - 1;
}
