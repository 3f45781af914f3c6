/* For sanitizers and Valgrind, on two ranks: a correct program, and receives that overflow their buffers. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { LARGE = 100000 };

static int rank, other, out[2 * LARGE];

/* Rank 1 has room for one item less than it receives. */
static void overflow(int count, MPI_Datatype type, int room) {
    int *in = malloc((room - 1) * sizeof(int));
    if (rank == 0) MPI_Send(out, count, type, 1, 0, WORLD);
    else MPI_Recv(in, count, type, 0, 0, WORLD, IGNORE);
    free(in);
}

static void tiny(void) { overflow(2, MPI_INT, 2); }
static void large(void) { overflow(LARGE, MPI_INT, LARGE); }

static void strided(void) {
    MPI_Datatype every_other;
    MPI_Type_vector(50, 1, 2, MPI_INT, &every_other), MPI_Type_commit(&every_other);
    overflow(1, every_other, 99);
}

static void persistent(void) {
    int in[7];
    MPI_Request request;
    MPI_Recv_init(in, 8, MPI_INT, other, 0, WORLD, &request), MPI_Start(&request);
    MPI_Send(out, 8, MPI_INT, other, 0, WORLD), MPI_Wait(&request, IGNORE);
}

static void gathered(void) {
    int in[5];
    MPI_Allgather(out, 3, MPI_INT, in, 3, MPI_INT, WORLD);
}

static void fetched(void) {
    static int in[3];
    MPI_Win win;
    MPI_Win_create(out, sizeof out, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win), MPI_Get(in, 4, MPI_INT, other, 0, 4, MPI_INT, win), MPI_Win_fence(0, win);
}

static void *converse(void *comm) {
    for (int count = 1; count <= LARGE; count *= 10) {
        int *in = malloc(count * sizeof(int)), sum = 0;
        MPI_Request requests[3];
        MPI_Irecv(in, count, MPI_INT, other, 0, *(MPI_Comm *)comm, &requests[0]);
        MPI_Isend(out, count, MPI_INT, other, 0, *(MPI_Comm *)comm, &requests[1]);
        MPI_Iallreduce(&count, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm, &requests[2]);
        /* Time for the helper thread to do the work. */
        usleep(rank * 10000);
        MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
        CHECK(in[count - 1] == out[count - 1] && sum == 2 * count);
        free(in);
    }
    return NULL;
}

static void correct(void) {
    MPI_Comm comms[2];
    MPI_Win win;
    pthread_t thread;
    int *exposed = calloc(LARGE, sizeof(int));
    for (int i = 0; i < LARGE; i++) out[i] = i;
    MPI_Comm_dup(WORLD, &comms[0]), MPI_Comm_dup(WORLD, &comms[1]);
    pthread_create(&thread, NULL, converse, &comms[0]), converse(&comms[1]), pthread_join(thread, NULL);
    MPI_Win_create(exposed, LARGE * sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, &win);
    if (rank == 0) MPI_Win_lock_all(0, win), MPI_Put(out, LARGE, MPI_INT, 1, 0, LARGE, MPI_INT, win), MPI_Win_unlock_all(win);
    else usleep(50000);
    MPI_Win_free(&win);
    CHECK_EQ(exposed[LARGE - 1], rank * (LARGE - 1));
    free(exposed), MPI_Comm_free(&comms[0]), MPI_Comm_free(&comms[1]);
}

static int shared;

static void *count_up(void *unused) {
    shared++;
    return unused;
}

static void races(void) {
    pthread_t thread;
    MPI_Barrier(WORLD);
    pthread_create(&thread, NULL, count_up, NULL), count_up(NULL), pthread_join(thread, NULL);
}

int main(int argc, char **argv) {
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank), other = 1 - rank;
    CASE(tiny);
    CASE(large);
    CASE(strided);
    CASE(persistent);
    CASE(gathered);
    CASE(fetched);
    CASE(correct);
    CASE(races);
    END_CASES();
    return MPI_Finalize();
}
