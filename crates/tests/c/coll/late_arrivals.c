/* Ranks reach a barrier 10 ms apart. A sleeper naps with a growing time-out, and only the last arrival wakes it. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sys/resource.h>
#include <unistd.h>

#include "check.h"

int main(void) {
    int rank, size;
    struct rusage before, after;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < 20; i++) MPI_Barrier(MPI_COMM_WORLD);
    usleep(rank * 10000);
    getrusage(RUSAGE_THREAD, &before);
    MPI_Barrier(MPI_COMM_WORLD);
    getrusage(RUSAGE_THREAD, &after);
    long sleeps = after.ru_nvcsw - before.ru_nvcsw;
    MPI_Allreduce(MPI_IN_PLACE, &sleeps, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    if (sleeps > 32 * size) FAIL("%ld sleeps in one barrier of %d ranks", sleeps, size);
    if (rank == 0) printf("%ld sleeps\n", sleeps);
    return MPI_Finalize();
}
