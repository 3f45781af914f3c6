/* Fast senders and a slow receiver. The second argument is the number of messages from each sender. */
#include <mpi.h>
#include <sys/resource.h>
#include <unistd.h>
#include "../check.h"

static int rank, size;
static long count;

static long peak_kib(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Rank 0 takes in all that comes while it makes slow progress with something else. */
static void dawdle(void) {
    for (int round = 0; rank == 0 && round < 300; round++) {
        int found;
        for (int i = 0; i < 3000; i++) MPI_Iprobe(MPI_ANY_SOURCE, 99, MPI_COMM_SELF, &found, MPI_STATUS_IGNORE);
        MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        usleep(1000);
    }
}

static void flood(int words) {
    static long data[4096];
    dawdle();
    /* Sender by sender, so that the others' messages pile up. */
    for (int from = 1; from < size; from++) {
        for (long i = 0; i < count && rank == from; i++) {
            data[0] = data[words - 1] = i;
            MPI_Send(data, words, MPI_LONG, 0, 1, MPI_COMM_WORLD);
        }
        for (long i = 0; i < count && rank == 0; i++) {
            MPI_Recv(data, words, MPI_LONG, from, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            CHECK(data[0] == i && data[words - 1] == i);
        }
    }
}

static void small(void) { flood(1); }
static void medium(void) { flood(1024); }
static void large(void) { flood(4096); }

static void broadcasts(void) {
    dawdle();
    for (long i = 0; i < count; i++) {
        long value = rank == 1 ? i : -1;
        MPI_Bcast(&value, 1, MPI_LONG, 1, MPI_COMM_WORLD);
        CHECK_EQ(value, i);
    }
}

static void last_first(void) {
    long *values = malloc(count * sizeof *values), value;
    MPI_Request *requests = malloc(count * sizeof *requests);
    if (rank == 1) {
        for (long i = 0; i < count; i++) {
            values[i] = i;
            MPI_Isend(&values[i], 1, MPI_LONG, 0, i, MPI_COMM_WORLD, &requests[i]);
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    }
    for (long i = count - 1; rank == 0 && i >= 0; i--) {
        MPI_Probe(1, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&value, 1, MPI_LONG, 1, i, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(value, i);
    }
}

/* Each rank sends everything before it receives anything, which only buffering lets end. */
static void lean(int poll) {
    for (long i = 0; i < count; i++) {
        MPI_Request request;
        MPI_Isend(&i, 1, MPI_LONG, (rank + 1) % size, 0, MPI_COMM_WORLD, &request);
        for (int done = !poll; !done;) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    for (long i = 0, value; i < count; i++) {
        MPI_Recv(&value, 1, MPI_LONG, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(value, i);
    }
}

static void lean_waiting(void) { lean(0); }
static void lean_polling(void) { lean(1); }

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    count = atol(argv[2]);
    long before = peak_kib();
    CASE(small);
    CASE(medium);
    CASE(large);
    CASE(broadcasts);
    CASE(last_first);
    CASE(lean_waiting);
    CASE(lean_polling);
    END_CASES();
    if (rank == 0) printf("%ld\n", peak_kib() - before);
    return MPI_Finalize();
}
