/* chaos SEED VICTIMS: mixed traffic, in which a timer kills each victim at some instruction. Whatever succeeds must
 * have the right data, and the survivors go on until all victims are gone. */
#include <time.h>

#include "fault.h"

#define MOST 70000
#define TRY(call)                           \
    do {                                    \
        if (!succeeded(call)) return 0;     \
    } while (0)

static long out[MOST], in[MOST];
static MPI_Comm comm;
static int rank, size;

static int succeeded(int code) {
    int class, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Error_class(code, &class);
    MPI_Error_string(code, text, &length);
    if (code != MPI_SUCCESS && class != MPIX_ERR_PROC_FAILED && class != MPIX_ERR_REVOKED) FAIL("%s", text);
    return code == MPI_SUCCESS;
}

static void fill(int count, long first) {
    for (int i = 0; i < count; i++) out[i] = first + i, in[i] = -1;
}

static void expect(int count, long first, long step) {
    for (int i = 0; i < count; i++) CHECK_EQ(in[i], first + i * step);
}

static int ring(int count, int round) {
    int distance = 1 + round % size, to = (rank + distance) % size, from = (rank + size - distance) % size;
    fill(count, rank + round);
    TRY(MPI_Sendrecv(out, count, MPI_LONG, to, 0, in, count, MPI_LONG, from, 0, comm, MPI_STATUS_IGNORE));
    expect(count, from + round, 1);
    return 1;
}

static int wildcards(int count, int round) {
    MPI_Status status;
    fill(count, rank);
    if (rank != round % size) return succeeded(MPI_Send(out, count, MPI_LONG, round % size, 1 + round, comm));
    for (int i = 1; i < size; i++) {
        TRY(MPI_Recv(in, count, MPI_LONG, MPI_ANY_SOURCE, 1 + round, comm, &status));
        expect(count, status.MPI_SOURCE, 1);
    }
    return 1;
}

static int collectives(int count, int round) {
    MPI_Request request;
    int each = count / size;
    fill(count, rank + round);
    TRY(MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, comm));
    expect(count, size * (size - 1) / 2 + size * round, size);
    TRY(MPI_Ibcast(rank == round % size ? out : in, count, MPI_LONG, round % size, comm, &request));
    TRY(MPI_Wait(&request, MPI_STATUS_IGNORE));
    if (rank != round % size) expect(count, round % size + round, 1);
    TRY(MPI_Alltoall(out, each, MPI_LONG, in, each, MPI_LONG, comm));
    for (int i = 0; i < each * size; i++) CHECK_EQ(in[i], i / each + round + rank * each + i % each);
    return succeeded(MPI_Barrier(comm));
}

static int communicators(int count, int round) {
    MPI_Comm part;
    (void)count;
    TRY(MPI_Comm_split(comm, (rank + round) % 2, 0, &part));
    CHECK_EQ(size_of(part), (size + 1 - rank % 2) / 2);
    return succeeded(MPI_Comm_free(&part));
}

static int in_window(MPI_Win win, int count, int round) {
    int target = round % size;
    TRY(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win));
    fill(count, rank);
    int is_read = succeeded(MPI_Accumulate(out, count, MPI_LONG, target, 0, count, MPI_LONG, MPI_REPLACE, win)) &&
                  succeeded(MPI_Win_flush(target, win)) &&
                  succeeded(MPI_Get(in, count, MPI_LONG, target, 0, count, MPI_LONG, win));
    TRY(MPI_Win_unlock(target, win));
    if (!is_read) return 0;
    expect(count, rank, 1);
    TRY(MPI_Win_fence(0, win));
    TRY(MPI_Accumulate(out, count, MPI_LONG, target, 0, count, MPI_LONG, MPI_SUM, win));
    return succeeded(MPI_Win_fence(MPI_MODE_NOSUCCEED, win));
}

static int windows(int count, int round) {
    static long exposed[MOST];
    MPI_Win win;
    long *memory;
    if (round % 2) TRY(MPI_Win_allocate(count * sizeof(long), sizeof(long), MPI_INFO_NULL, comm, &memory, &win));
    else TRY(MPI_Win_create(exposed, sizeof exposed, sizeof(long), MPI_INFO_NULL, comm, &win));
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    int is_well = in_window(win, count, round) && in_window(win, count, round + 1);
    OK(MPI_Win_free(&win));
    return is_well;
}

static void die_after(long microseconds) {
    timer_t timer;
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    struct itimerspec time = {.it_value = {microseconds / 1000000, microseconds % 1000000 * 1000 + 1}};
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &time, NULL) == 0);
}

int main(int argc, char **argv) {
    int (*const kinds[])(int, int) = {ring, wildcards, collectives, collectives, communicators, windows};
    const int counts[] = {1, 1, 9, 100, 3000, MOST};
    unsigned seed = atoi(argv[1]) * 2654435761u;
    int victims = atoi(argv[2]);
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int ranks = size_of(MPI_COMM_WORLD), first = rand_r(&seed) % ranks;
    /* Victims often die together, or while the others recover from the one before. */
    for (long i = 0, time = 0; i < victims; i++) {
        time += rand_r(&seed) % (long[]){1, 3000, 60000}[rand_r(&seed) % 3];
        if ((first + 3 * i) % ranks == rank_in(MPI_COMM_WORLD)) die_after(time);
    }
    OK(MPIX_Comm_shrink(MPI_COMM_WORLD, &comm));
    for (int calm = 0; calm < 6; calm += size == ranks - victims) {
        rank = rank_in(comm), size = size_of(comm);
        int kind = rand_r(&seed) % 6, count = counts[rand_r(&seed) % 6], rounds = count > 100 || kind == 5 ? 2 : 20;
        int is_well = 1;
        for (int round = 0; is_well && round < rounds; round++) is_well = kinds[kind](count, round);
        if (!is_well) MPIX_Comm_revoke(comm);
        if (MPIX_Comm_agree(comm, &is_well) != MPI_SUCCESS || !is_well) {
            MPI_Comm old = comm;
            CHECK(size > ranks - victims);
            OK(MPIX_Comm_shrink(old, &comm));
            OK(MPI_Comm_free(&old));
        }
    }
    OK(MPI_Finalize());
    puts("survived");
}
