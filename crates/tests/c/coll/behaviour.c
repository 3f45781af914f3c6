/* What collectives promise beyond their results. */
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static int rank, size;

static int sum_of_ranks(int each) { return size * (size - 1) / 2 + size * each; }

/* Prints the bits of a sum that rounds differently in every order. */
static void float_bits(void) {
    enum { LONGEST = 30000 };
    static float out[LONGEST], in[LONGEST], first[64];
    srand48(rank + 1);
    for (int i = 0; i < LONGEST; i++) out[i] = (drand48() - 0.5) * (1 << lrand48() % 20);
    srand48(getpid() + time(NULL));
    for (int round = 0; round < 24; round++) {
        int count = (int[]){64, 2000, LONGEST}[round % 3], root = round % size;
        usleep(lrand48() % 300);
        if (round % 2) MPI_Reduce(out, in, count, MPI_FLOAT, MPI_SUM, root, WORLD);
        else MPI_Allreduce(out, in, count, MPI_FLOAT, MPI_SUM, WORLD);
        if (round == 0) memcpy(first, in, sizeof first);
        CHECK(!memcmp(first, in, sizeof first));
    }
    for (int i = 0; i < 64; i++) printf("%a%c", first[i], i < 63 ? ' ' : '\n');
}

/* Enough calls for every kernel to have its trial. */
static void long_payloads(void) {
    enum { EACH = 1501, MOST_RANKS = 4 };
    static int out[MOST_RANKS * EACH], in[MOST_RANKS * EACH];
    CHECK(size <= MOST_RANKS);
    for (int round = 0; round < 100; round++) {
        int root = round / 50;
        for (int i = 0; i < size * EACH; i++) in[i] = out[i] = round + 3 * i + rank;
        MPI_Bcast(in, size * EACH, MPI_INT, root, WORLD);
        for (int i = 0; i < size * EACH; i++) CHECK_EQ(in[i], round + 3 * i + root);
        MPI_Alltoall(out, EACH, MPI_INT, in, EACH, MPI_INT, WORLD);
        for (int i = 0; i < size * EACH; i++) CHECK_EQ(in[i], round + 3 * (rank * EACH + i % EACH) + i / EACH);
        MPI_Allreduce(out, in, size * EACH, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < size * EACH; i++) CHECK_EQ(in[i], sum_of_ranks(round + 3 * i));
        MPI_Gather(out, EACH, MPI_INT, in, EACH, MPI_INT, root, WORLD);
        for (int i = 0; rank == root && i < size * EACH; i++) CHECK_EQ(in[i], round + 3 * (i % EACH) + i / EACH);
    }
}

/* Many at once, of which the later ones are awaited first, with a blocking one at any place among them. */
static void overlapping(void) {
    enum { MANY = 150 };
    MPI_Request requests[MANY];
    int values[MANY];
    for (int i = 0; i < MANY; i++) {
        values[i] = rank + i;
        if (i % 2) MPI_Ibcast(&values[i], 1, MPI_INT, i % size, WORLD, &requests[i]);
        else MPI_Iallreduce(MPI_IN_PLACE, &values[i], 1, MPI_INT, MPI_SUM, WORLD, &requests[i]);
        if (i == MANY / 2 + rank) MPI_Barrier(WORLD);
    }
    for (int i = MANY - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK_EQ(values[i], i % 2 ? i % size + i : sum_of_ranks(i));
    }
}

/* Rank 0 blocks in a receive whose sender first needs its part of the collective. */
static void progress_elsewhere(void) {
    enum { COUNT = 200000 };
    static int values[COUNT];
    for (int round = 0; round < 12; round++) {
        MPI_Request request;
        values[COUNT - 1] = rank;
        MPI_Iallreduce(MPI_IN_PLACE, values, COUNT, MPI_INT, MPI_SUM, WORLD, &request);
        if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        CHECK_EQ(values[COUNT - 1], sum_of_ranks(0));
    }
}

static void persistent_in_any_order(void) {
    MPI_Comm comm;
    MPI_Request requests[2];
    int out[2], in[2];
    MPI_Comm_dup(WORLD, &comm);
    for (int i = 0; i < 2; i++) MPI_Allreduce_init(&out[i], &in[i], 1, MPI_INT, MPI_SUM, comm, MPI_INFO_NULL, &requests[i]);
    MPI_Comm_free(&comm);
    for (int round = 0; round < 50; round++) {
        out[0] = rank + round, out[1] = rank - round;
        for (int i = 0; i < 2; i++) MPI_Start(&requests[(i + rank) % 2]);
        for (int i = 0; i < 2; i++) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        CHECK(in[0] == sum_of_ranks(round) && in[1] == sum_of_ranks(-round));
    }
    for (int i = 0; i < 2; i++) MPI_Request_free(&requests[i]);
}

/* More busy communicators than there is shared memory for, freed while a slow rank has yet to read. */
static void many_communicators(void) {
    enum { MANY = 40 };
    MPI_Comm comms[MANY];
    for (int pass = 0; pass < 2; pass++) {
        for (int c = 0; c < MANY; c++) {
            MPI_Comm_dup(WORLD, &comms[c]);
            for (int i = 0, sum; i < 10; i++) {
                MPI_Allreduce(&(int){rank + c}, &sum, 1, MPI_INT, MPI_SUM, comms[c]);
                CHECK_EQ(sum, sum_of_ranks(c));
            }
        }
        if (rank == 1) usleep(20000);
        for (int c = 0; c < MANY; c++) {
            int value = rank + c;
            MPI_Bcast(&value, 1, MPI_INT, 0, comms[c]);
            MPI_Comm_free(&comms[c]);
            CHECK_EQ(value, c);
        }
    }
}

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* The root offers 100 MB while a rank sleeps. */
static void fast_root(void) {
    static int64_t block[128];
    long before = peak_kib();
    for (int i = 0; i < 100000; i++) {
        if (rank == 0) block[127] = i;
        if (rank == 1 && i % 50000 == 100) usleep(100000);
        MPI_Bcast(block, 128, MPI_INT64_T, 0, WORLD);
        CHECK_EQ(block[127], i);
    }
    CHECK(peak_kib() - before < 16 << 10);
}

static void *reduce_often(void *comm) {
    for (int i = 0, sum; i < 100; i++) {
        MPI_Request request;
        MPI_Iallreduce(&(int){rank + i}, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm, &request);
        MPI_Barrier(*(MPI_Comm *)comm);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK_EQ(sum, sum_of_ranks(i));
    }
    return NULL;
}

static void threads(void) {
    MPI_Comm comms[3];
    pthread_t ids[3];
    for (int t = 0; t < 3; t++) MPI_Comm_dup(WORLD, &comms[t]);
    for (int t = 0; t < 3; t++) pthread_create(&ids[t], NULL, reduce_often, &comms[t]);
    for (int t = 0; t < 3; t++) pthread_join(ids[t], NULL);
}

/* A run of ranks. Joining two is associative, and works in one order only. */
typedef struct { int first, gap, last; } Run;

static void join(void *left, void *right, int *count, MPI_Datatype *type) {
    (void)type;
    for (Run *a = left, *b = right, *end = a + *count; a < end; a++, b++) {
        CHECK_EQ(a->last + 1, b->first);
        b->first = a->first;
    }
}

static void ordered_operator_with_gaps(void) {
    enum { COUNT = 5000 };
    static Run out[COUNT], in[COUNT];
    MPI_Datatype type;
    MPI_Op op;
    MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Op_create(join, 0, &op);
    for (int round = 0; round < 24; round++) {
        int count = round % 2 ? COUNT : 2, call = round % 3, root = round % size;
        for (int i = 0; i < count; i++) out[i] = (Run){rank + i, 0, rank + i}, in[i].gap = 7;
        if (call == 0) MPI_Allreduce(out, in, count, type, op, WORLD);
        if (call == 1) MPI_Scan(out, in, count, type, op, WORLD);
        if (call == 2) MPI_Reduce(out, in, count, type, op, root, WORLD);
        for (int i = 0; i < count && (call != 2 || rank == root); i++)
            CHECK(in[i].first == i && in[i].gap == 7 && in[i].last == i + (call == 1 ? rank : size - 1));
    }
}

static void bad_arguments(void) {
    int out[64] = {0}, in[64];
    MPI_Comm comm;
    MPI_Datatype loose;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Type_contiguous(2, MPI_INT, &loose);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, size, comm), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(in, 1, MPI_INT, MPI_ROOT, comm), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(in, -1, MPI_INT, 0, comm), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Allgather(out, 2, MPI_INT, in, 1, loose, comm), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Allgather(out, 2, MPI_INT, in, 1, MPI_INT, comm), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Allreduce(out, in, 1, MPI_INT, MPI_OP_NULL, comm), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(out, in, 1, MPI_FLOAT, MPI_BAND, comm), MPI_ERR_OP);
    CHECK_CLASS(MPI_Allreduce(out, out, 2, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(out, NULL, 2, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(out, MPI_IN_PLACE, 2, MPI_INT, MPI_SUM, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Gather(MPI_IN_PLACE, 1, MPI_INT, in, 1, MPI_INT, (rank + 1) % size, comm), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Allreduce(&rank, in, 1, MPI_INT, MPI_SUM, comm), MPI_SUCCESS);
    CHECK_EQ(in[0], sum_of_ranks(0));
}

int main(int argc, char **argv) {
    int provided;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    CASE(float_bits);
    CASE(long_payloads);
    CASE(overlapping);
    CASE(progress_elsewhere);
    CASE(persistent_in_any_order);
    CASE(many_communicators);
    CASE(fast_root);
    CASE(threads);
    CASE(ordered_operator_with_gaps);
    CASE(bad_arguments);
    END_CASES();
    return MPI_Finalize();
}
