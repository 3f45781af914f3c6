/* Mistakes for --check, on two ranks, and their correct neighbours. The tests find a line by the comment on it. */
#include <mpi.h>
#include <pthread.h>
#include <sys/mman.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static int rank, other, out[16], in[16];
static MPI_Request requests[2];

static void types(void) {
    if (rank == 0) MPI_Send(out, 2, MPI_INT, 1, 0, WORLD); /* send int */
    else MPI_Recv(in, 2, MPI_FLOAT, MPI_ANY_SOURCE, 0, WORLD, IGNORE); /* receive float */
}

static void persistent_types(void) {
    MPI_Recv_init(in, 2, MPI_INT, other, 0, WORLD, &requests[0]); /* receive ints */
    MPI_Send_init(out, 1, MPI_FLOAT_INT, other, 0, WORLD, &requests[1]); /* send pair */
    MPI_Startall(2, requests);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void collective_types(void) {
    MPI_Bcast(in, 1, rank ? MPI_FLOAT : MPI_INT, 0, WORLD); /* broadcast */
}

static void changes(void) {
    MPI_Isend(out, 4, MPI_INT, other, 0, WORLD, &requests[0]); /* changed send */
    out[3]++;
    MPI_Recv(in, 4, MPI_INT, other, 0, WORLD, IGNORE);
    MPI_Wait(&requests[0], IGNORE); /* its wait */
}

static void overlaps(void) {
    MPI_Irecv(in, 4, MPI_INT, other, 0, WORLD, &requests[0]); /* first receive */
    MPI_Irecv(in + 3, 4, MPI_INT, other, 0, WORLD, &requests[1]); /* second receive */
    MPI_Send(out, 4, MPI_INT, other, 0, WORLD), MPI_Send(out, 4, MPI_INT, other, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
}

static void aliases(void) {
    MPI_Sendrecv(in, 1, MPI_INT, other, 0, in, 1, MPI_INT, other, 0, WORLD, IGNORE); /* aliased */
}

static void unmapped(void) {
    char *page = mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    munmap(page + (1 << 16), 1 << 16);
    MPI_Sendrecv(out, 1, MPI_CHAR, other, 0, page, 1 << 17, MPI_CHAR, other, 0, WORLD, IGNORE); /* hole */
}

static void leaks(void) {
    MPI_Comm comm;
    MPI_Datatype type;
    MPI_Comm_dup(WORLD, &comm); /* leaked communicator */
    MPI_Type_contiguous(2, MPI_INT, &type); /* leaked datatype */
    MPI_Irecv(in, 1, MPI_INT, other, 0, WORLD, &requests[0]); /* leaked request */
}

static void window_types(void) {
    MPI_Win win;
    MPI_Win_create(in, sizeof in, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    MPI_Put(out, 1, MPI_INT, other, 0, 1, MPI_FLOAT, win); /* put */
    MPI_Win_fence(0, win);
    MPI_Win_free(&win);
}

static void habit(void) {
    MPI_Bcast(NULL, 0, MPI_DATATYPE_NULL, 0, WORLD); /* null datatype */
}

static void *meet(void *unused) {
    MPI_Barrier(WORLD); /* other thread */
    return unused;
}

static void threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, meet, NULL), pthread_join(thread, NULL);
}

static void correct(void) {
    MPI_Datatype column;
    MPI_Message message;
    MPI_Type_vector(4, 1, 4, MPI_INT, &column), MPI_Type_commit(&column);
    /* Interleaved receives, two sends of one buffer, and types that differ only in name or in shape. */
    for (int i = 0; i < 2; i++) MPI_Irecv(in + i, 1, column, other, 0, WORLD, &requests[i]);
    MPI_Send(out, 3, MPI_INT32_T, other, 0, WORLD), MPI_Send(out, 2, MPI_2INT, other, 0, WORLD);
    MPI_Wait(&requests[1], IGNORE), MPI_Wait(&requests[0], IGNORE);
    for (int i = 0; i < 2; i++) MPI_Isend(out, 1, column, other, 0, WORLD, &requests[i]);
    out[1]++;
    MPI_Recv(in, 16, MPI_PACKED, other, 0, WORLD, IGNORE);
    MPI_Mprobe(other, 0, WORLD, &message, IGNORE), MPI_Mrecv(in, 16, MPI_INT, &message, IGNORE);
    for (int done = 0; !done;) MPI_Request_get_status(requests[0], &done, IGNORE);
    MPI_Wait(&requests[1], IGNORE);
    out[0]++;
    MPI_Wait(&requests[0], IGNORE);
    for (int i = 0; i < 2; i++) MPI_Irecv(in, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &requests[i]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    MPI_Sendrecv_replace(in, 4, MPI_INT, other, 0, other, 0, WORLD, IGNORE);
    MPI_Bcast(in, rank ? 4 : 1, rank ? MPI_INT : column, 0, WORLD);
    MPI_Allreduce(MPI_IN_PLACE, in, 4, MPI_INT, MPI_SUM, WORLD);
    MPI_Reduce(out, rank ? out : in, 4, MPI_INT, MPI_SUM, 0, WORLD);
    MPI_Type_free(&column);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), other = 1 - rank;
    CASE(types);
    CASE(persistent_types);
    CASE(collective_types);
    CASE(changes);
    CASE(overlaps);
    CASE(aliases);
    CASE(unmapped);
    CASE(leaks);
    CASE(window_types);
    CASE(habit);
    CASE(threads);
    CASE(correct);
    END_CASES();
    return MPI_Finalize();
}
