/* An operation ends for the other ranks although one rank stays outside the library once it has started it.
 * That rank comes back only when the others have each left a file. usage: absent FOLDER */
#include <unistd.h>

#include "ring.h"

enum { RING, BARRIER, BCAST, REDUCE, ALLREDUCE, ALLGATHER, ALLTOALL, SCAN, OPERATOR, PERSISTENT, KINDS };

static int *out, *in;
static MPI_Op larger;

static void keep_larger(void *from, void *into, int *count, MPI_Datatype *type) {
    for (int i = 0, *a = from, *b = into; i < *count; i++) b[i] = a[i] > b[i] ? a[i] : b[i];
}

/* Returns the number of requests. */
static int start(int kind, int count, MPI_Request *requests) {
    switch (kind) {
    case RING:
        MPI_Irecv(in, count, MPI_INT, left, 0, WORLD, &requests[0]);
        MPI_Isend(out, count, MPI_INT, right, 0, WORLD, &requests[1]);
        return 2;
    case BARRIER: MPI_Ibarrier(WORLD, requests); break;
    case BCAST: MPI_Ibcast(rank ? in : memcpy(in, out, count * sizeof *in), count, MPI_INT, 0, WORLD, requests); break;
    case REDUCE: MPI_Ireduce(out, in, count, MPI_INT, MPI_MAX, 0, WORLD, requests); break;
    case ALLREDUCE: MPI_Iallreduce(out, in, count, MPI_INT, MPI_MAX, WORLD, requests); break;
    case ALLGATHER: MPI_Iallgather(out, count, MPI_INT, in, count, MPI_INT, WORLD, requests); break;
    case ALLTOALL: MPI_Ialltoall(out, count, MPI_INT, in, count, MPI_INT, WORLD, requests); break;
    case SCAN: MPI_Iscan(out, in, count, MPI_INT, MPI_MAX, WORLD, requests); break;
    case OPERATOR: MPI_Iallreduce(out, in, count, MPI_INT, larger, WORLD, requests); break;
    default:
        MPI_Allreduce_init(out, in, count, MPI_INT, MPI_MAX, WORLD, MPI_INFO_NULL, requests);
        MPI_Start(requests);
    }
    return 1;
}

/* The rank whose data the first block of `in` holds, or -1. */
static int origin(int kind) {
    if (kind == BARRIER || (kind == REDUCE && rank)) return -1;
    if (kind == RING || kind == SCAN) return kind == RING ? left : rank;
    return kind == REDUCE || kind == ALLREDUCE || kind >= OPERATOR ? size - 1 : 0;
}

static void run(const char *folder, int kind, int count, int absent) {
    static int round;
    char path[4096];
    MPI_Request requests[2];
    round++;
    for (int i = 0; i < size * count; i++) out[i] = i % count + round + rank;
    int started = start(kind, count, requests);
    for (int other = 0; rank == absent && other < size; other++) {
        snprintf(path, sizeof path, "%s/%d.%d", folder, round, other);
        while (other != rank && access(path, F_OK)) usleep(1000);
    }
    for (int i = 0; i < started; i++) MPI_Wait(&requests[i], IGNORE);
    if (kind == PERSISTENT) MPI_Request_free(requests);
    snprintf(path, sizeof path, "%s/%d.%d", folder, round, rank);
    CHECK(!fclose(fopen(path, "w")));
    for (int i = 0, from = origin(kind); from >= 0 && i < count; i++) CHECK_EQ(in[i], i + round + from);
}

int main(int argc, char **argv) {
    enum { MOST = LARGE / sizeof(int) + 3 };
    CHECK_EQ(argc, 2);
    join_ring(MPI_THREAD_MULTIPLE);
    MPI_Op_create(keep_larger, 1, &larger);
    out = malloc(size * MOST * sizeof *out), in = malloc(size * MOST * sizeof *in);
    for (int kind = 0; kind < KINDS; kind++)
        for (int absent = 0; absent < size; absent += size - 1) run(argv[1], kind, 3, absent), run(argv[1], kind, MOST, absent);
    MPI_Op_free(&larger);
    return MPI_Finalize();
}
