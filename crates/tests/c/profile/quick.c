/* On 2 ranks: loops of calls too quick to be all timed. Rank 1 is late once for a message and once for a sum. */
#include <mpi.h>
#include <unistd.h>
#include "check.h"

enum { CALLS = 20000, LATE_AT = 15001 };

int main(int argc, char **argv) {
    int rank, word, *exposed;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm comm;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_name(comm, "quick");

    for (int i = 0; i < CALLS; i++) {
        if (rank == 1 && i == LATE_AT) usleep(300000);
        MPI_Send(&i, 1, MPI_INT, 1 - rank, 0, comm);
        MPI_Recv(&word, 1, MPI_INT, 1 - rank, 0, comm, MPI_STATUS_IGNORE);
        CHECK_EQ(word, i);
    }
    for (int i = 0; i < CALLS; i++) {
        if (rank == 1 && i == LATE_AT) usleep(300000);
        MPI_Allreduce(&i, &word, 1, MPI_INT, MPI_SUM, comm);
        CHECK_EQ(word, 2 * i);
    }

    MPI_Win window;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &exposed, &window);
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < CALLS; i++) {
        MPI_Put(&i, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, window);
        MPI_Win_flush(1 - rank, window);
    }
    MPI_Win_unlock_all(window);
    MPI_Win_free(&window);
    return MPI_Finalize();
}
