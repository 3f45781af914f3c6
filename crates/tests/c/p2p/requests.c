/* Every way to complete, cancel and free a request; persistent and generalised requests. */
#include "ring.h"

enum { N = 9 };
static int in[N];
static MPI_Request requests[N + 1];
static MPI_Status statuses[N + 1];

/* Plain and persistent receives in turn, and a null request at the end. */
static void post(void) {
    for (int i = 0; i < N; i++) {
        in[i] = -1;
        if (i % 3) MPI_Irecv(&in[i], 1, MPI_INT, left, i, WORLD, &requests[i]);
        else MPI_Recv_init(&in[i], 1, MPI_INT, left, i, WORLD, &requests[i]), MPI_Start(&requests[i]);
    }
    requests[N] = MPI_REQUEST_NULL;
}

static void send_all(void) {
    MPI_Barrier(WORLD);
    for (int i = N - 1; i >= 0; i--) MPI_Send(&i, 1, MPI_INT, right, i, WORLD);
}

static void check_one(int index, const MPI_Status *status) {
    check_status(status, left, index, sizeof(int));
    CHECK_EQ(in[index], index);
    CHECK_EQ(requests[index] == MPI_REQUEST_NULL, index % 3 != 0);
    in[index] = -2;
}

/* What is left is null or inactive. */
static void check_none_active(void) {
    int index, flag, count, indices[N + 1];
    for (int i = 0; i < N; i++) CHECK_EQ(in[i], -2);
    MPI_Waitany(N + 1, requests, &index, statuses);
    CHECK_EQ(index, MPI_UNDEFINED);
    check_status(statuses, MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    MPI_Testany(N + 1, requests, &index, &flag, IGNORE);
    CHECK(flag && index == MPI_UNDEFINED);
    MPI_Waitsome(N + 1, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Testsome(N + 1, requests, &count, indices, statuses);
    CHECK_EQ(count, MPI_UNDEFINED);
    MPI_Waitall(N + 1, requests, statuses);
    for (int i = 0; i <= N; i++) check_status(&statuses[i], MPI_ANY_SOURCE, MPI_ANY_TAG, 0);
    for (int i = 0; i < N; i += 3) MPI_Request_free(&requests[i]);
}

static void all(void) {
    for (int testing = 0; testing < 2; testing++) {
        int flag;
        post();
        MPI_Testall(N + 1, requests, &flag, statuses);
        CHECK(!flag);
        send_all();
        for (int i = 0; i < N; i++) statuses[i].MPI_ERROR = 42;
        if (!testing) MPI_Waitall(N + 1, requests, statuses);
        while (testing && !flag) MPI_Testall(N + 1, requests, &flag, statuses);
        for (int i = 0; i < N; i++) {
            check_one(i, &statuses[i]);
            if (!testing) CHECK_EQ(statuses[i].MPI_ERROR, MPI_SUCCESS);
        }
        check_none_active();
    }
}

static void any(void) {
    int flag, index;
    post();
    MPI_Testany(N + 1, requests, &index, &flag, IGNORE);
    CHECK(!flag && index == MPI_UNDEFINED);
    send_all();
    for (int i = 0; i < N; i++) {
        if (i % 2) MPI_Waitany(N + 1, requests, &index, statuses);
        else for (flag = 0; !flag;) MPI_Testany(N + 1, requests, &index, &flag, statuses);
        check_one(index, statuses);
    }
    check_none_active();
}

static void some(void) {
    for (int testing = 0; testing < 2; testing++) {
        int count, indices[N + 1];
        post();
        MPI_Testsome(N + 1, requests, &count, indices, statuses);
        CHECK_EQ(count, 0);
        send_all();
        for (int done = 0; done < N; done += count) {
            (testing ? MPI_Testsome : MPI_Waitsome)(N + 1, requests, &count, indices, statuses);
            CHECK(testing || count > 0);
            for (int i = 0; i < count; i++) check_one(indices[i], &statuses[i]);
        }
        check_none_active();
    }
}

static void looking_completes_nothing(void) {
    int flag, index, count, indices[N + 1];
    post();
    MPI_Request_get_status(requests[1], &flag, IGNORE);
    CHECK(!flag);
    send_all();
    while (!flag) MPI_Request_get_status_all(N + 1, requests, &flag, statuses);
    check_status(&statuses[4], left, 4, sizeof(int));
    MPI_Request_get_status_any(N + 1, requests, &index, &flag, statuses);
    check_status(statuses, left, index, sizeof(int));
    MPI_Request_get_status_some(N + 1, requests, &count, indices, statuses);
    CHECK_EQ(count, N);
    for (int i = 0; i < N; i++) {
        MPI_Test(&requests[i], &flag, statuses);
        CHECK(flag);
        check_one(i, statuses);
    }
    check_none_active();
}

static void persistent_requests_outlive_their_communicator_and_type(void) {
    int out[4] = {0}, got[4] = {0};
    MPI_Comm comm;
    MPI_Datatype ends;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Type_vector(2, 1, 3, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Send_init(out, 1, ends, right, 0, comm, &requests[0]);
    MPI_Recv_init(got, 1, ends, left, 0, comm, &requests[1]);
    MPI_Type_free(&ends), MPI_Comm_free(&comm);
    for (int round = 1; round < 50; round++) {
        out[0] = out[1] = round, out[3] = rank;
        MPI_Startall(2, requests);
        MPI_Waitall(2, requests, statuses);
        CHECK(got[0] == round && got[1] == 0 && got[3] == left);
    }
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);
}

static void cancelling(void) {
    int cancelled, got = -1;
    MPI_Irecv(&got, 1, MPI_INT, MPI_ANY_SOURCE, 5, WORLD, &requests[0]);
    MPI_Recv_init(&got, 1, MPI_INT, left, 5, WORLD, &requests[1]);
    MPI_Start(&requests[1]);
    for (int i = 0; i < 2; i++) {
        MPI_Cancel(&requests[i]), MPI_Wait(&requests[i], statuses), MPI_Test_cancelled(statuses, &cancelled);
        CHECK(cancelled && got == -1);
    }
    MPI_Start(&requests[1]);
    MPI_Barrier(WORLD);
    MPI_Ssend(&rank, 1, MPI_INT, right, 5, WORLD);
    MPI_Barrier(WORLD);
    MPI_Cancel(&requests[1]), MPI_Wait(&requests[1], statuses);
    check_status(statuses, left, 5, sizeof got);
    CHECK_EQ(got, left);
    MPI_Request_free(&requests[1]);
}

/* Either the message is withdrawn or it is there to be received, and the wait returns in both cases. */
static void cancelling_a_send(void) {
    unsigned char *data = filled(LARGE, 0), *got = malloc(LARGE);
    int mine, theirs, found;
    MPI_Issend(data, LARGE, MPI_BYTE, right, 6, WORLD, requests);
    MPI_Cancel(requests), MPI_Wait(requests, statuses), MPI_Test_cancelled(statuses, &mine);
    MPI_Sendrecv(&mine, 1, MPI_INT, right, 7, &theirs, 1, MPI_INT, left, 7, WORLD, IGNORE);
    MPI_Iprobe(left, 6, WORLD, &found, IGNORE);
    CHECK_EQ(found, !theirs);
    if (found) MPI_Recv(got, LARGE, MPI_BYTE, left, 6, WORLD, IGNORE);
    free(data), free(got);
}

static void a_send_to_oneself_is_cancelled_at_once(void) {
    for (int i = 0; i < 200; i++) {
        int done, cancelled;
        MPI_Request other;
        MPI_Irecv(in, 1, MPI_INT, left, 9, WORLD, &other);
        MPI_Send(&i, 1, MPI_INT, right, 9, WORLD);
        MPI_Issend(&i, 1, MPI_INT, rank, 8, WORLD, requests);
        MPI_Cancel(requests), MPI_Test(requests, &done, statuses);
        CHECK(done);
        MPI_Test_cancelled(statuses, &cancelled);
        CHECK(cancelled);
        MPI_Wait(&other, IGNORE);
    }
}

static void a_freed_send_still_arrives(void) {
    unsigned char *data = filled(LARGE, rank), *got = malloc(LARGE);
    MPI_Isend(data, LARGE, MPI_BYTE, right, 0, WORLD, requests);
    MPI_Request_free(requests);
    CHECK(requests[0] == MPI_REQUEST_NULL);
    MPI_Recv(got, LARGE, MPI_BYTE, left, 0, WORLD, IGNORE);
    check_filled(got, LARGE, left);
    MPI_Barrier(WORLD);
    free(data), free(got);
}

typedef struct { int queried, freed, cancelled; } Calls;

static int query(void *calls, MPI_Status *status) {
    ((Calls *)calls)->queried++;
    status->MPI_SOURCE = 3, status->MPI_TAG = 4;
    MPI_Status_set_cancelled(status, 0);
    return MPI_Status_set_elements(status, MPI_BYTE, 5);
}
static int release(void *calls) { return ((Calls *)calls)->freed++, MPI_SUCCESS; }
static int cancel(void *calls, int complete) { return ((Calls *)calls)->cancelled += 1 + complete, MPI_SUCCESS; }

static void generalised(void) {
    Calls calls = {0};
    int flag;
    MPI_Grequest_start(query, release, cancel, &calls, requests);
    MPI_Test(requests, &flag, IGNORE);
    MPI_Cancel(requests);
    CHECK(!flag && calls.cancelled == 1 && !calls.queried);
    MPI_Grequest_complete(requests[0]);
    MPI_Wait(requests, statuses);
    check_status(statuses, 3, 4, 5);
    CHECK(calls.queried == 1 && calls.freed == 1 && requests[0] == MPI_REQUEST_NULL);

    MPI_Grequest_start(query, release, cancel, &calls, requests);
    MPI_Request copy = requests[0];
    MPI_Request_free(requests);
    CHECK_EQ(calls.freed, 1);
    MPI_Grequest_complete(copy);
    CHECK(calls.queried == 1 && calls.freed == 2);
}

int main(int argc, char **argv) {
    join_ring(MPI_THREAD_SINGLE);
    STEP(all);
    STEP(any);
    STEP(some);
    STEP(looking_completes_nothing);
    STEP(persistent_requests_outlive_their_communicator_and_type);
    STEP(cancelling);
    STEP(cancelling_a_send);
    /* Only by name: where a fabric does the matching, such a send may leave the process. */
    if (argc > 1) STEP(a_send_to_oneself_is_cancelled_at_once);
    STEP(a_freed_send_still_arrives);
    STEP(generalised);
    return leave_ring();
}
