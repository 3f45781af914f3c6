/* Ways to fail or to stand still. The tests find a line by the comment on it. */
#include <mpi.h>
#include <unistd.h>

#include "check.h"

static int rank, *volatile nowhere;

static void crashes(void) {
    *nowhere = 1; /* crash */
}

static int recurse(int depth) {
    volatile char room[512] = {0};
    return depth < 0 ? 0 : recurse(depth + 1) + room[0];
}

static void overflows(void) { recurse(0); }

/* The allocator aborts while it holds its lock. */
static void frees_twice(void) {
    void *volatile block = malloc(5000), *volatile guard = malloc(5000);
    free(block);
    free(block); /* second free */
    free(guard);
}

static void errs(void) {
    MPI_Send(&rank, 1, MPI_INT, 99, 0, MPI_COMM_WORLD); /* error */
}

static void aborts(void) {
    MPI_Abort(MPI_COMM_WORLD, 7); /* abort */
}

static void leaves(void) {
    static int value;
    MPI_Request request;
    MPI_Send(&rank, 1, MPI_INT, rank, 7, MPI_COMM_WORLD);
    MPI_Irecv(&value, 1, MPI_INT, rank, 8, MPI_COMM_WORLD, &request);
}

static void stands(void) {
    puts("ready");
    if (rank == 0) FAIL("%u seconds too early", sleep(1000)); /* sleep */
    if (rank == 1) while (!nowhere) {} /* compute */
    MPI_Barrier(MPI_COMM_WORLD); /* barrier */
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    CASE(crashes);
    CASE(overflows);
    CASE(frees_twice);
    CASE(errs);
    CASE(aborts);
    CASE(leaves);
    CASE(stands);
    END_CASES();
    return MPI_Finalize();
}
