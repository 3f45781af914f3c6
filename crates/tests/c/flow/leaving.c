/* Ranks that end their session, or finalize, while something is left over. Nothing may wait for a rank that has left. */
#include <mpi.h>
#include <unistd.h>
#include "../check.h"

enum { LARGE = 1 << 20 };
static int rank, size, data[LARGE], more[2 * LARGE];
static MPI_Session session;
static MPI_Comm all;
static const char *argument;

static void begin(void) {
    MPI_Group group;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &all);
    MPI_Group_free(&group);
    MPI_Comm_set_name(all, "all");
    MPI_Comm_rank(all, &rank), MPI_Comm_size(all, &size);
}

static void end(void) { MPI_Comm_free(&all), MPI_Session_finalize(&session); }

/* Rank 0 deals out messages and leaves. The others receive them later, which returns more credit than its queue holds. */
static void deal(int lives_on) {
    enum { PIECES = 200, INTS = 64 };
    begin();
    for (int piece = 0; rank == 0 && piece < PIECES; piece++)
        for (int to = 1; to < size; to++) MPI_Send((int[INTS]){piece}, INTS, MPI_INT, to, 0, all);
    MPI_Barrier(all);
    if (rank) usleep(50000);
    for (int piece = 0; rank && piece < PIECES; piece++) {
        MPI_Recv(data, INTS, MPI_INT, 0, 0, all, MPI_STATUS_IGNORE);
        CHECK_EQ(data[0], piece);
    }
    end();
    if (rank == size - 1) fclose(fopen(argument, "w"));
    while (rank == 0 && lives_on && access(argument, F_OK)) usleep(10000);
}

static void dealer_exits(void) { deal(0); }
static void dealer_lives_on(void) { deal(1); }

/* Ranks 0 and 1 exit, and the last two each wait for the other. */
static void deadlock_after_exits(void) {
    begin();
    if (rank >= size - 2) MPI_Recv(data, 1, MPI_INT, 2 * size - 3 - rank, 4, all, MPI_STATUS_IGNORE);
    end();
}

/* Rank 0 exits and rank 1 only ends its session. The rest talk until the file exists. */
static void talk_after_exits(void) {
    begin();
    int stop = 0;
    if (rank < 2) end();
    if (rank > 0) puts("ready"), fflush(stdout);
    while (rank == 1 && access(argument, F_OK)) usleep(10000);
    while (rank > 1 && !stop) {
        stop = rank == 2 && !access(argument, F_OK);
        rank == 2 ? MPI_Ssend(&stop, 1, MPI_INT, 3, 0, all) : MPI_Recv(&stop, 1, MPI_INT, 2, 0, all, MPI_STATUS_IGNORE);
        usleep(1000);
    }
    if (rank > 1) end();
}

/* Both sides start a transfer of the given kind, and finalize without waiting for it. */
static void finalize_pending(void) {
    int kind = atoi(argument);
    MPI_Request request;
    MPI_Datatype gaps;
    MPI_Init(NULL, NULL), MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Type_vector(LARGE, 1, 2, MPI_INT, &gaps), MPI_Type_commit(&gaps);
    if (kind == 0) MPI_Ibcast(data, LARGE, MPI_INT, 0, MPI_COMM_WORLD, &request);
    else if (kind == 1) MPI_Iallreduce(data, more, LARGE, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    else if (rank == 0) MPI_Isend(data, LARGE, MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    else MPI_Irecv(more, kind & 1 ? 1 : LARGE, kind & 1 ? gaps : MPI_INT, 0, 0, MPI_COMM_WORLD, &request);
    if (kind > 3) MPI_Request_free(&request);
    MPI_Finalize();
}

static void freed_receive_is_truncated(void) {
    MPI_Request request;
    begin();
    MPI_Irecv(data, 1, MPI_INT, rank, 6, all, &request), MPI_Request_free(&request);
    MPI_Ssend(more, 2, MPI_INT, rank, 6, all);
    end();
}

int main(int argc, char **argv) {
    argument = argv[2];
    CASE(dealer_exits);
    CASE(dealer_lives_on);
    CASE(deadlock_after_exits);
    CASE(talk_after_exits);
    CASE(finalize_pending);
    CASE(freed_receive_is_truncated);
    END_CASES();
}
