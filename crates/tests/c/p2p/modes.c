/* The send modes in their blocking, nonblocking and persistent forms; probes; sendrecv; buffers. */
#include "ring.h"

static const int SIZES[] = {0, 5, 3000, LARGE};

typedef int Blocking(const void *, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Starting(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);

static void every_form_of_every_mode(void) {
    Blocking *blocking[] = {MPI_Send, MPI_Bsend, MPI_Ssend, MPI_Rsend};
    Starting *starting[] = {MPI_Isend,     MPI_Ibsend,     MPI_Issend,     MPI_Irsend,
                            MPI_Send_init, MPI_Bsend_init, MPI_Ssend_init, MPI_Rsend_init};
    void *attached;
    int room;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int form = 0; form < 12; form++) {
        for (int s = 0; s < LENGTH(SIZES); s++) {
            unsigned char *out = filled(SIZES[s], rank + form), *in = malloc(LARGE);
            MPI_Request receive, send = MPI_REQUEST_NULL;
            MPI_Status status;
            MPI_Irecv(in, LARGE, MPI_BYTE, left, form, WORLD, &receive);
            MPI_Barrier(WORLD);
            if (form < 4) blocking[form](out, SIZES[s], MPI_BYTE, right, form, WORLD);
            else starting[form - 4](out, SIZES[s], MPI_BYTE, right, form, WORLD, &send);
            if (form >= 8) MPI_Start(&send);
            MPI_Wait(&send, IGNORE);
            CHECK_EQ(send != MPI_REQUEST_NULL, form >= 8);
            if (form >= 8) MPI_Request_free(&send);
            MPI_Wait(&receive, &status);
            check_status(&status, left, form, SIZES[s]);
            check_filled(in, SIZES[s], left + form);
            free(out), free(in);
        }
    }
    MPI_Buffer_detach(&attached, &room);
    CHECK(attached == MPI_BUFFER_AUTOMATIC);
}

static void synchronous_send_waits_for_its_receive(void) {
    MPI_Request send;
    int done;
    MPI_Issend(NULL, 0, MPI_BYTE, right, 1, WORLD, &send);
    MPI_Probe(left, 1, WORLD, IGNORE);
    MPI_Barrier(WORLD);
    MPI_Test(&send, &done, IGNORE);
    CHECK(!done);
    MPI_Barrier(WORLD);
    MPI_Recv(NULL, 0, MPI_BYTE, left, 1, WORLD, IGNORE);
    MPI_Wait(&send, IGNORE);
}

static void buffers_are_quotas(void) {
    int room = 2 * (LARGE + MPI_BSEND_OVERHEAD), detached;
    unsigned char *out = filled(LARGE, rank), *in = malloc(LARGE), *memory = malloc(room);
    void *address;
    return_errors(1);
    CHECK_CLASS(MPI_Bsend(out, 1, MPI_BYTE, right, 1, WORLD), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Buffer_attach(memory, room), MPI_SUCCESS);
    CHECK_CLASS(MPI_Buffer_attach(memory, room), MPI_ERR_BUFFER);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 2; i++) CHECK_CLASS(MPI_Bsend(out, LARGE, MPI_BYTE, right, 1, WORLD), MPI_SUCCESS);
        CHECK_CLASS(MPI_Bsend(out, 3, MPI_BYTE, MPI_PROC_NULL, 1, WORLD), MPI_SUCCESS);
        for (int i = 0; i < 2; i++) MPI_Recv(in, LARGE, MPI_BYTE, left, 1, WORLD, IGNORE), check_filled(in, LARGE, left);
        MPI_Buffer_flush();
    }
    MPI_Buffer_detach(&address, &detached);
    CHECK(address == memory && detached == room);
    MPI_Buffer_attach(memory, 100);
    CHECK_CLASS(MPI_Bsend(out, 101, MPI_BYTE, right, 1, WORLD), MPI_ERR_BUFFER);
    MPI_Buffer_detach(&address, &detached);
    return_errors(0);
    free(out), free(in), free(memory);
}

static void a_communicator_has_its_own_buffer(void) {
    unsigned char *out = filled(LARGE, rank), *in = malloc(LARGE);
    MPI_Comm comm;
    MPI_Request flush;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_attach_buffer(comm, MPI_BUFFER_AUTOMATIC, 0);
    for (int i = 0; i < 5; i++) MPI_Bsend(out, LARGE, MPI_BYTE, right, i, comm);
    memset(out, 0, LARGE);
    MPI_Comm_iflush_buffer(comm, &flush);
    for (int i = 4; i >= 0; i--) MPI_Recv(in, LARGE, MPI_BYTE, left, i, comm, IGNORE), check_filled(in, LARGE, left);
    MPI_Wait(&flush, IGNORE);
    MPI_Comm_flush_buffer(comm);
    MPI_Comm_free(&comm);
    free(out), free(in);
}

static void probes(void) {
    for (int s = 0; s < LENGTH(SIZES); s++) {
        int bytes = SIZES[s], found = 0;
        unsigned char *out[] = {filled(bytes, 1), filled(bytes, 2)}, *in = malloc(LARGE);
        MPI_Request sends[2], receive;
        MPI_Message first, second;
        MPI_Status status;
        for (int i = 0; i < 2; i++) MPI_Isend(out[i], bytes, MPI_BYTE, right, 3, WORLD, &sends[i]);
        while (!found) MPI_Iprobe(MPI_ANY_SOURCE, 3, WORLD, &found, &status);
        check_status(&status, left, 3, bytes);
        MPI_Mprobe(left, MPI_ANY_TAG, WORLD, &first, &status);
        check_status(&status, left, 3, bytes);
        for (found = 0; !found;) MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &second, IGNORE);
        MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, IGNORE);
        CHECK(!found);
        MPI_Imrecv(in, LARGE, MPI_BYTE, &second, &receive);
        MPI_Wait(&receive, IGNORE);
        check_filled(in, bytes, 2);
        MPI_Mrecv(in, LARGE, MPI_BYTE, &first, &status);
        check_filled(in, bytes, 1);
        check_status(&status, left, 3, bytes);
        CHECK(first == MPI_MESSAGE_NULL && second == MPI_MESSAGE_NULL);
        for (int i = 0; i < 2; i++) MPI_Wait(&sends[i], IGNORE), free(out[i]);
        MPI_Barrier(WORLD);
        free(in);
    }
}

static void exchanges(void) {
    for (int s = 0; s < LENGTH(SIZES); s++) {
        int bytes = SIZES[s];
        unsigned char *data = filled(bytes, rank), *in = malloc(LARGE);
        MPI_Request request;
        MPI_Status status;
        MPI_Isendrecv(data, bytes, MPI_BYTE, right, 1, in, LARGE, MPI_BYTE, left, MPI_ANY_TAG, WORLD, &request);
        MPI_Wait(&request, &status);
        check_status(&status, left, 1, bytes), check_filled(in, bytes, left);
        MPI_Sendrecv_replace(data, bytes, MPI_BYTE, right, 2, left, 2, WORLD, &status);
        check_status(&status, left, 2, bytes), check_filled(data, bytes, left);
        MPI_Isendrecv_replace(data, bytes, MPI_BYTE, left, 3, right, 3, WORLD, &request);
        MPI_Wait(&request, &status);
        check_status(&status, right, 3, bytes), check_filled(data, bytes, rank);
        MPI_Sendrecv(data, bytes, MPI_BYTE, 0, 4, in, LARGE, MPI_BYTE, 0, 4, MPI_COMM_SELF, &status);
        check_status(&status, 0, 4, bytes), check_filled(in, bytes, rank);
        free(data), free(in);
    }
}

static void nobody(void) {
    int value = 7, found;
    MPI_Request request;
    MPI_Message message;
    MPI_Status status[6];
    MPI_Ssend(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    MPI_Recv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status[0]);
    MPI_Irecv(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Wait(&request, &status[1]);
    MPI_Recv_init(&value, 1, MPI_INT, MPI_PROC_NULL, 0, WORLD, &request);
    MPI_Start(&request), MPI_Wait(&request, &status[2]), MPI_Request_free(&request);
    MPI_Iprobe(MPI_PROC_NULL, 0, WORLD, &found, &status[3]);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status[4]);
    CHECK(found && message == MPI_MESSAGE_NO_PROC);
    MPI_Mrecv(&value, 1, MPI_INT, &message, &status[5]);
    CHECK(value == 7 && message == MPI_MESSAGE_NULL);
    for (int i = 0; i < LENGTH(status); i++) check_status(&status[i], MPI_PROC_NULL, MPI_ANY_TAG, 0);
}

/* Enough messages for each pair to get a ring. Every other round, a receive that was posted earlier takes the first. */
static void a_receive_gets_the_message_that_was_probed(void) {
    enum { ROUNDS = 60, MOST = 40 };
    int out[MOST] = {0}, in[MOST], first, count;
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request early = MPI_REQUEST_NULL, sends[3];
        MPI_Status probed, received;
        if (round % 2) MPI_Irecv(&first, 1, MPI_INT, left, 7, WORLD, &early);
        MPI_Barrier(WORLD);
        MPI_Isend(out, 1, MPI_INT, round % 2 ? right : MPI_PROC_NULL, 7, WORLD, &sends[0]);
        MPI_Isend(out, 2 + round % 30, MPI_INT, right, 7, WORLD, &sends[1]);
        MPI_Isend(out, MOST, MPI_INT, left, 8, WORLD, &sends[2]);
        for (int i = 0; i < 2; i++) {
            MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &probed);
            MPI_Get_count(&probed, MPI_INT, &count);
            CHECK_EQ(count, probed.MPI_TAG == 7 ? 2 + round % 30 : MOST);
            MPI_Recv(in, count, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &received);
            check_status(&received, probed.MPI_SOURCE, probed.MPI_TAG, count * sizeof *in);
        }
        MPI_Wait(&early, IGNORE), MPI_Waitall(3, sends, MPI_STATUSES_IGNORE);
    }
}

int main(int argc, char **argv) {
    join_ring(MPI_THREAD_SINGLE);
    STEP(every_form_of_every_mode);
    STEP(synchronous_send_waits_for_its_receive);
    STEP(buffers_are_quotas);
    STEP(a_communicator_has_its_own_buffer);
    STEP(probes);
    STEP(a_receive_gets_the_message_that_was_probed);
    STEP(exchanges);
    STEP(nobody);
    return leave_ring();
}
