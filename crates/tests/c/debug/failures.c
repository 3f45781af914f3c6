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

static void errs_apart(void) {
    MPI_Comm half;
    MPI_Comm_split(MPI_COMM_WORLD, 0, 0, &half); /* split */
    MPI_Send(&rank, 1, MPI_INT, 99, 0, half);
}

static void waits_apart(void) {
    MPI_Comm copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &copy); /* dup */
    MPI_Recv(&rank, 1, MPI_INT, rank, 0, copy, MPI_STATUS_IGNORE);
}

/* Rank 1 computes, and rank 0 sends it more than its budget. */
static void floods(void) {
    static char bytes[1000];
    puts("ready");
    while (rank == 0) MPI_Send(bytes, sizeof bytes, MPI_CHAR, 1, 0, MPI_COMM_WORLD);
    for (;;) pause();
}

static void spawns(void) {
    MPI_Comm children;
    char self[4096] = {0};
    CHECK(readlink("/proc/self/exe", self, sizeof self - 1) > 0);
    MPI_Comm_spawn(self, (char *[]){"orphaned", NULL}, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Barrier(children), MPI_Barrier(children);
}

static void orphaned(void) {
    MPI_Comm parents;
    MPI_Comm_get_parent(&parents), MPI_Barrier(parents);
    errs();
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
    CASE(errs_apart);
    CASE(waits_apart);
    CASE(floods);
    CASE(spawns);
    CASE(orphaned);
    CASE(leaves);
    CASE(stands);
    END_CASES();
    return MPI_Finalize();
}
