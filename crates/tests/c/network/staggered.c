/* ranks: 3. Sessions start and end one after another, so a start or an end that waited for others would hang.
 * The arguments are a folder in which the ranks leave marks, and this process's rank. */
#include <mpi.h>
#include <unistd.h>

#include "check.h"

static void mark(const char *name) { fclose(fopen(name, "w")); }

static void await(const char *name) {
    while (access(name, F_OK)) usleep(2000);
}

int main(int argc, char **argv) {
    CHECK(argc == 3 && chdir(argv[1]) == 0);
    int rank = atoi(argv[2]), value = rank, members[] = {0, 1};
    MPI_Session session;
    MPI_Group world, pair;
    MPI_Comm comm;
    for (int round = 0; round < 2 && rank < 2; round++) {
        /* Rank 0 first sends to a rank that has not started, and then to one that has left. */
        if (rank == 1) await(round ? "again" : "started"), usleep(100000);
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        if (rank == 0) mark(round ? "again" : "started");
        MPI_Group_from_session_pset(session, "mpi://WORLD", &world);
        MPI_Group_incl(world, 2, members, &pair);
        MPI_Comm_create_from_group(pair, round ? "second" : "first", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
        value = rank ? 0 : 40 + round;
        MPI_Bcast(&value, 1, MPI_INT, 0, comm);
        CHECK_EQ(value, 40 + round);
        MPI_Comm_free(&comm), MPI_Group_free(&pair), MPI_Group_free(&world);
        MPI_Session_finalize(&session);
        if (rank == 1) mark(round ? "ended" : "left");
        else if (round == 0) await("left");
    }
    if (rank == 2) {
        await("ended");
        MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
        MPI_Session_finalize(&session);
    }
    return 0;
}
