/* Messages of every size arrive intact. usage: sizes [CASE [LARGEST]] */
#include "ring.h"

static size_t largest = 1 << 20;

static void pass(size_t bytes, int post_first) {
    unsigned char *out = filled(bytes, rank + bytes), *in = calloc(bytes + 1, 1);
    MPI_Request request;
    MPI_Status status;
    in[bytes] = 255;
    if (post_first) {
        MPI_Irecv(in, bytes + 1, MPI_BYTE, left, 1, WORLD, &request);
        MPI_Barrier(WORLD);
        MPI_Send(out, bytes, MPI_BYTE, right, 1, WORLD);
        MPI_Wait(&request, &status);
    } else {
        MPI_Isend(out, bytes, MPI_BYTE, right, 1, WORLD, &request);
        MPI_Barrier(WORLD);
        MPI_Recv(in, bytes + 1, MPI_BYTE, left, 1, WORLD, &status);
        MPI_Wait(&request, IGNORE);
    }
    check_status(&status, left, 1, bytes);
    check_filled(in, bytes, left + bytes);
    CHECK_EQ(in[bytes], 255);
    free(out), free(in);
}

/* Thresholds lie at small sizes, at powers of two, and a header's length below those. */
static void thresholds(void) {
    for (size_t bytes = 0; bytes < 130; bytes++) pass(bytes, bytes % 2), pass(bytes, !(bytes % 2));
    for (size_t power = 256; power <= largest; power *= 2)
        for (int header = 0; header <= (power <= 1 << 16 ? 64 : 0); header += 32)
            for (int off = -1; off <= 1; off++) pass(power - header + off, 0), pass(power - header + off, 1);
}

/* Gaps on one side, the other, or both. */
static void layouts(void) {
    for (int items = 1; items * 16 <= (long)largest; items *= 7) {
        MPI_Datatype strided;
        MPI_Type_vector(items, 1, 2, MPI_INT, &strided);
        MPI_Type_commit(&strided);
        int *out = malloc(2 * items * sizeof *out), *in = malloc(2 * items * sizeof *in);
        for (int gaps = 1; gaps < 4; gaps++) {
            int from = gaps & 1, to = gaps >> 1;
            for (int i = 0; i < 2 * items; i++) out[i] = i + left, in[i] = -1;
            MPI_Sendrecv(out, from ? 1 : items, from ? strided : MPI_INT, left, 2, in, to ? 1 : items,
                         to ? strided : MPI_INT, right, 2, WORLD, IGNORE);
            for (int i = 0; i < items; i++) {
                CHECK_EQ(in[i << to], (i << from) + rank);
                CHECK_EQ(in[to ? 2 * i + 1 : items + i], -1);
            }
        }
        MPI_Type_free(&strided);
        free(out), free(in);
    }
}

/* So many messages of a kind that every way to move them has its trial, from ordinary and from shared memory. */
static void repeated(void) {
    static const size_t sizes[] = {4096, 5003, 40009, 300007};
    for (int kind = 0; kind < 2 * LENGTH(sizes); kind++) {
        size_t bytes = sizes[kind / 2];
        unsigned char *block, *in = malloc(bytes);
        if (kind % 2) MPI_Alloc_mem(bytes + 1, MPI_INFO_NULL, &block);
        else block = malloc(bytes + 1);
        for (int round = 0; round < 60; round++) {
            unsigned char *data = filled(bytes, rank + round), *out = memcpy(block + 1, data, bytes);
            MPI_Sendrecv(out, bytes, MPI_BYTE, right, 3, in, bytes, MPI_BYTE, left, 3, WORLD, IGNORE);
            check_filled(in, bytes, left + round);
            free(data);
        }
        if (kind % 2) MPI_Free_mem(block);
        else free(block);
        free(in);
    }
}

/* Long messages and collectives pass their buffers on from rank to rank, whatever length comes next. */
static void mixed(void) {
    srand(1);
    for (int round = 0; round < 600; round++) {
        size_t bytes = (512 + rand() % 512) << rand() % 8;
        int *all = malloc(2 * size * bytes * sizeof *all), *in = all + size * bytes, count = bytes / sizeof *all;
        for (int i = 0; i < size * count; i++) all[i] = i + round + rank;
        switch (rand() % 4) {
        case 0:
            MPI_Alltoall(all, count, MPI_INT, in, count, MPI_INT, WORLD);
            for (int i = 0; i < size * count; i++) CHECK_EQ(in[i], rank * count + i % count + round + i / count);
            break;
        case 1:
            MPI_Reduce_scatter_block(round % 2 ? all : MPI_IN_PLACE, round % 2 ? in : all, count, MPI_INT, MPI_MAX, WORLD);
            for (int i = 0; i < count; i++) CHECK_EQ((round % 2 ? in : all)[i], rank * count + i + round + size - 1);
            break;
        case 2:
            MPI_Bcast(all, count, MPI_INT, round % size, WORLD);
            for (int i = 0; i < count; i++) CHECK_EQ(all[i], i + round + round % size);
            break;
        default: pass(bytes, round % 2);
        }
        free(all);
    }
}

int main(int argc, char **argv) {
    if (argc > 2) largest = atol(argv[2]);
    join_ring(MPI_THREAD_SINGLE);
    STEP(thresholds);
    STEP(layouts);
    if (argc > 1) STEP(repeated);
    STEP(mixed);
    return leave_ring();
}
