/* Calls that describe their data in unusual ways. Each runs often enough to use messages and then shared memory. */
#include <mpi.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
enum { ROUNDS = 12, MOST_RANKS = 16 };

static int rank, size;

static void add_doubles(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    for (long i = 0; i < (long)*count * bytes / 8; i++) ((double *)inout)[i] += ((double *)in)[i];
}

/* Odd ranks describe the same doubles as rows of three. */
static void mixed_types(void) {
    enum { ROW = 3, LONGEST = 15000 };
    static double mine[LONGEST], result[LONGEST];
    MPI_Datatype row;
    MPI_Op op;
    MPI_Type_contiguous(ROW, MPI_DOUBLE, &row), MPI_Type_commit(&row), MPI_Op_create(add_doubles, 1, &op);
    MPI_Datatype type = rank % 2 ? row : MPI_DOUBLE;
    for (int i = 0; i < LONGEST; i++) mine[i] = i + 1;
    for (int round = 0; round < 2 * ROUNDS; round++) {
        int share = (int[]){3, 300, LONGEST / ROW / size * ROW}[round % 3], call = round % 4;
        int doubles = share * size, count = doubles / (rank % 2 ? ROW : 1);
        if (call == 0) MPI_Allreduce(mine, result, count, type, op, WORLD);
        if (call == 1) MPI_Reduce(mine, result, count, type, op, 1, WORLD);
        if (call == 2) MPI_Scan(mine, result, count, type, op, WORLD);
        if (call == 3) MPI_Reduce_scatter_block(mine, result, count / size, type, op, WORLD);
        int got = call == 3 ? share : call == 1 && rank != 1 ? 0 : doubles, first = call == 3 ? rank * share : 0;
        for (int i = 0; i < got; i++) CHECK_EQ(result[i], (call == 2 ? rank + 1 : size) * mine[first + i]);
    }
}

/* One address serves as both buffers, since the types name different bytes, or none. */
static void same_base(void) {
    struct { int out, in; } links[MOST_RANKS];
    MPI_Datatype fields[2], field, nothing;
    for (int i = 0; i < 2; i++) {
        MPI_Type_create_indexed_block(1, 1, &i, MPI_INT, &field);
        MPI_Type_create_resized(field, 0, sizeof links[0], &fields[i]), MPI_Type_commit(&fields[i]);
    }
    MPI_Type_contiguous(0, MPI_INT, &nothing), MPI_Type_commit(&nothing);
    MPI_Op op;
    MPI_Op_create(add_doubles, 1, &op);
    for (int round = 0; round < ROUNDS; round++) {
        for (int i = 0; i < size; i++) links[i].out = 100 * rank + i, links[i].in = -1;
        MPI_Alltoall(links, 1, fields[0], links, 1, fields[1], WORLD);
        for (int i = 0; i < size; i++) CHECK_EQ(links[i].in, 100 * i + rank);
        MPI_Allgather(links, 1, fields[0], links, 1, fields[1], WORLD);
        for (int i = 0; i < size; i++) CHECK_EQ(links[i].in, 100 * i);
        MPI_Alltoall(links, 2, nothing, links, 2, nothing, WORLD);
        MPI_Allreduce(links, links, 2, nothing, op, WORLD);
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Alltoall(links, 1, fields[1], links, 1, fields[1], WORLD), MPI_ERR_BUFFER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void check_block(const char *block, int room, char letter, int len) {
    for (int i = 0; i < room; i++) CHECK_EQ(block[i], i < len ? letter : 0);
}

/* Rank r has r bytes, and every receiver has room for more. */
static void spare_room(void) {
    enum { ROOM = 64 };
    char mine[ROOM], all[MOST_RANKS][ROOM], got[MOST_RANKS][ROOM];
    int counts[MOST_RANKS], rooms[MOST_RANKS], at[MOST_RANKS];
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    memset(mine, 'a' + rank, ROOM);
    for (int i = 0; i < size; i++) counts[i] = i, rooms[i] = ROOM, at[i] = i * ROOM, memset(all[i], 'a' + i, ROOM);
    for (int round = 0; round < ROUNDS; round++) {
        int root = round % size, before = (rank + size - 1) % size;
        MPI_Scatterv(all, counts, at, MPI_CHAR, memset(got, 0, ROOM), ROOM, MPI_CHAR, root, WORLD);
        check_block(got[0], ROOM, 'a' + rank, rank);
        MPI_Scatter(mine, 2, MPI_CHAR, memset(got, 0, ROOM), ROOM, MPI_CHAR, root, WORLD);
        check_block(got[0], ROOM, 'a' + root, 2);
        MPI_Gatherv(mine, rank, MPI_CHAR, memset(got, 0, sizeof got), rooms, at, MPI_CHAR, root, WORLD);
        for (int i = 0; rank == root && i < size; i++) check_block(got[i], ROOM, 'a' + i, i);
        MPI_Gather(mine, rank, MPI_CHAR, memset(got, 0, sizeof got), ROOM, MPI_CHAR, root, WORLD);
        for (int i = 0; rank == root && i < size; i++) check_block(got[i], ROOM, 'a' + i, i);
        MPI_Neighbor_allgather(mine, rank, MPI_CHAR, memset(got, 0, sizeof got), ROOM, MPI_CHAR, ring);
        check_block(got[0], ROOM, 'a' + before, before);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CHECK(size <= MOST_RANKS);
    CASE(mixed_types);
    CASE(same_base);
    CASE(spare_room);
    END_CASES();
    return MPI_Finalize();
}
