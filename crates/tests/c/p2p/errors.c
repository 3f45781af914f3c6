/* Bad arguments and truncated messages give the standard's classes, on the right communicator. */
#include "ring.h"

static void bad_arguments(void) {
    int value, *limit, found;
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Message message = MPI_MESSAGE_NULL;
    MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &limit, &found);
    return_errors(1);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, size, 0, WORLD), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Sendrecv(&rank, 1, MPI_INT, rank, *limit, &value, 1, MPI_INT, rank, *limit, WORLD, IGNORE), MPI_SUCCESS);
    CHECK(*limit == INT32_MAX && value == rank);
    CHECK_CLASS(MPI_Send(&value, -1, MPI_INT, 0, 0, WORLD), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Send(NULL, 1, MPI_INT, 0, 0, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_DATATYPE_NULL, 0, 0, WORLD), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Recv(&value, 1, MPI_INT, -77, 0, WORLD, IGNORE), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Irecv(&value, 1, MPI_INT, 0, -77, WORLD, &request), MPI_ERR_TAG);
    CHECK_CLASS(MPI_Irecv(&value, 1, MPI_INT, 0, 0, WORLD, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Sendrecv(&value, 1, MPI_INT, rank, 0, &found, 1, MPI_INT, size, 0, WORLD, IGNORE), MPI_ERR_RANK);
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Cancel(&request), MPI_ERR_REQUEST);
    CHECK_CLASS(MPI_Request_free(&request), MPI_ERR_REQUEST);
    CHECK(MPI_Mrecv(&value, 1, MPI_INT, &message, IGNORE) != MPI_SUCCESS);
    CHECK(MPI_Waitall(-1, &request, MPI_STATUSES_IGNORE) != MPI_SUCCESS);
    return_errors(0);
    /* None of those has sent anything, and the largest tag works. */
    MPI_Status status;
    MPI_Sendrecv(&rank, 1, MPI_INT, rank, *limit, &value, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
    check_status(&status, rank, *limit, sizeof value);
}

static void misused_requests(void) {
    int value;
    MPI_Request request, stale;
    return_errors(1);
    MPI_Recv_init(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    MPI_Start(&request);
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    MPI_Send(&rank, 1, MPI_INT, rank, 0, WORLD);
    MPI_Wait(&request, IGNORE);
    stale = request;
    MPI_Request_free(&request);
    CHECK_CLASS(MPI_Wait(&stale, IGNORE), MPI_ERR_REQUEST);

    MPI_Irecv(&value, 1, MPI_INT, rank, 0, WORLD, &request);
    CHECK_CLASS(MPI_Start(&request), MPI_ERR_REQUEST);
    MPI_Send(&rank, 1, MPI_INT, rank, 0, WORLD);
    stale = request;
    MPI_Wait(&request, IGNORE);
    CHECK_CLASS(MPI_Wait(&stale, IGNORE), MPI_ERR_REQUEST);
    return_errors(0);
}

static int handled;
static void count_error(MPI_Comm *comm, int *code, ...) { handled++; }

/* The world's handler stays fatal, so an error on the wrong communicator ends the job. */
static void truncation(void) {
    const int sizes[] = {8, 3000, LARGE};
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    for (int s = 0; s < LENGTH(sizes); s++) {
        int bytes = sizes[s], room = bytes / 2;
        unsigned char *out = filled(bytes, 0), *in = calloc(bytes, 1);
        MPI_Request requests[5];
        MPI_Status statuses[5];
        for (int i = 0; i < 3; i++) MPI_Isend(out, bytes, MPI_BYTE, right, i, comm, &requests[i]);
        CHECK_CLASS(MPI_Recv(in, room, MPI_BYTE, left, 0, comm, statuses), MPI_ERR_TRUNCATE);
        CHECK(statuses[0].MPI_SOURCE == left && statuses[0].MPI_TAG == 0);
        MPI_Irecv(in, room, MPI_BYTE, left, 1, comm, &requests[3]);
        CHECK_CLASS(MPI_Wait(&requests[3], IGNORE), MPI_ERR_TRUNCATE);
        MPI_Irecv(in, room, MPI_BYTE, left, 2, comm, &requests[3]);
        MPI_Irecv(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, comm, &requests[4]);
        CHECK_CLASS(MPI_Waitall(5, requests, statuses), MPI_ERR_IN_STATUS);
        for (int i = 0; i < 5; i++) {
            CHECK_CLASS(statuses[i].MPI_ERROR, i == 3 ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
            CHECK(requests[i] == MPI_REQUEST_NULL);
        }
        check_filled(in, room, 0);
        for (int i = room; i < bytes; i++) CHECK_EQ(in[i], 0);
        free(out), free(in);
    }
    CHECK_EQ(handled, 3 * LENGTH(sizes));
    MPI_Errhandler_free(&handler), MPI_Comm_free(&comm);
}

int main(int argc, char **argv) {
    join_ring(MPI_THREAD_SINGLE);
    if (argc > 1 && !strcmp(argv[1], "fatal")) {
        if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 7, 0, WORLD);
        return MPI_Finalize();
    }
    STEP(bad_arguments);
    STEP(misused_requests);
    STEP(truncation);
    return leave_ring();
}
