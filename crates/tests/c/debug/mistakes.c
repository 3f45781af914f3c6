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

/* It is too long for its send to end at once. */
static void exchanged_types(void) {
    static int many[1 << 20];
    MPI_Datatype type = rank ? MPI_INT : MPI_FLOAT;
    MPI_Isendrecv_replace(many, 1 << 20, type, other, 0, other, 0, WORLD, &requests[0]); /* exchange */
    MPI_Wait(&requests[0], IGNORE);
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

static void gathered_types(void) {
    int counts[] = {1, 2}, places[] = {0, 4};
    if (rank == 0) MPI_Igatherv(out, 1, MPI_INT, in, counts, places, MPI_INT, 0, WORLD, &requests[0]); /* root */
    else MPI_Igatherv(out, 2, MPI_FLOAT, NULL, NULL, NULL, MPI_INT, 0, WORLD, &requests[0]); /* leaf */
    MPI_Wait(&requests[0], IGNORE);
}

static void overlapping_blocks(void) {
    int counts[] = {2, 2}, places[] = {0, 1};
    MPI_Allgatherv(out, 2, MPI_INT, in, counts, places, MPI_INT, WORLD); /* blocks */
}

static void changed_collective(void) {
    MPI_Allreduce_init(out, in, 4, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &requests[0]); /* planned */
    MPI_Start(&requests[0]);
    out[0]++;
    MPI_Wait(&requests[0], IGNORE);
    MPI_Request_free(&requests[0]);
}

static void operators(void) {
    MPI_Allreduce(out, in, 4, MPI_CHAR, MPI_SUM, WORLD); /* sum of text */
}

static void partitions(MPI_Datatype type, int count, int is_changed) {
    if (rank == 0) MPI_Psend_init(out, 2, 2, MPI_INT, 1, 0, WORLD, MPI_INFO_NULL, &requests[0]); /* parts sent */
    else MPI_Precv_init(in, 1, count, type, 0, 0, WORLD, MPI_INFO_NULL, &requests[0]); /* parts received */
    for (int round = 0; round < 2; round++) {
        MPI_Start(&requests[0]);
        if (rank == 0) out[0]++, MPI_Pready(0, requests[0]), out[2]++, MPI_Pready_range(1, 1, requests[0]);
        out[1] += is_changed;
        MPI_Wait(&requests[0], IGNORE);
    }
    MPI_Request_free(&requests[0]);
}

static void partition_types(void) { partitions(MPI_FLOAT, 4, 0); }
static void partition_lengths(void) { partitions(MPI_INT, 5, 0); }
static void changed_partition(void) { partitions(MPI_INT, 4, 1); }

static void file_types(void) {
    MPI_File file;
    MPI_File_open(MPI_COMM_SELF, "/dev/zero", MPI_MODE_RDONLY, MPI_INFO_NULL, &file);
    MPI_File_set_view(file, 0, MPI_INT, MPI_UNSIGNED, "native", MPI_INFO_NULL); /* view */
    MPI_File_read_at(file, 0, in, 2, MPI_FLOAT, IGNORE); /* read */
    MPI_File_close(&file);
}

static void sessions(void) {
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create(WORLD, group, &comm); /* foreign group */
    MPI_Comm_free(&comm);
    MPI_Comm_create_from_group(group, "mistakes", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Issend(out, 1, MPI_INT, other, 0, comm, &requests[0]), MPI_Irecv(in, 1, MPI_INT, other, 0, WORLD, &requests[1]);
    MPI_Recv(in + 1, 1, MPI_INT, other, 0, comm, IGNORE), MPI_Send(out, 1, MPI_INT, other, 0, WORLD);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE); /* foreign request */
    MPI_Comm_free(&comm), MPI_Group_free(&group), MPI_Session_finalize(&session);
}

/* On three ranks. With `in_turn`, the second sender waits for word that the first message has come. */
static void wildcards(int in_turn) {
    if (rank == 2 && in_turn) MPI_Recv(NULL, 0, MPI_INT, 0, 0, WORLD, IGNORE);
    if (rank > 0) MPI_Send(out, 1, MPI_INT, 0, 0, WORLD);
    if (rank > 0) return;
    MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE); /* wildcard */
    if (in_turn) MPI_Send(NULL, 0, MPI_INT, 2, 0, WORLD);
    MPI_Recv(in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, IGNORE);
}

static void race(void) { wildcards(0); }
static void no_race(void) { wildcards(1); }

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
    static char room[1000];
    MPI_Buffer_attach(room, sizeof room);
    MPI_Bsend(out, 1, MPI_INT, other, 1, WORLD); /* lost message */
    MPI_Probe(other, 1, WORLD, IGNORE);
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
    partitions(MPI_INT32_T, 4, 0);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), other = 1 - rank;
    CASE(types);
    CASE(exchanged_types);
    CASE(persistent_types);
    CASE(collective_types);
    CASE(gathered_types);
    CASE(overlapping_blocks);
    CASE(changed_collective);
    CASE(operators);
    CASE(partition_types);
    CASE(partition_lengths);
    CASE(changed_partition);
    CASE(file_types);
    CASE(sessions);
    CASE(race);
    CASE(no_race);
    CASE(changes);
    CASE(overlaps);
    CASE(aliases);
    CASE(unmapped);
    CASE(leaks);
    CASE(habit);
    CASE(threads);
    CASE(correct);
    END_CASES();
    return MPI_Finalize();
}
