/* Rank 0 sends far ahead of rank 1's receives, while the last rank takes no part until all is received. */
#include <mpi.h>
#include <signal.h>
#include <unistd.h>
#include "../check.h"

#define WORLD MPI_COMM_WORLD
enum { MESSAGES = 3000, EARLY = 0, GO = 1 };
static int rank, word;
static const char *file;

static void send_ahead(void) {
    for (int i = 0; rank == 0 && i < MESSAGES; i++) MPI_Send(&i, 1, MPI_INT, 1, EARLY, WORLD);
}

static void catch_up(void) {
    for (int i = 0; rank == 1 && i < MESSAGES; i++) {
        MPI_Recv(&word, 1, MPI_INT, 0, EARLY, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(word, i);
    }
    if (rank == 1) fclose(fopen(file, "w"));
    while (access(file, F_OK)) usleep(10000);
}

static void pass(int from, int to) {
    if (rank == from) MPI_Send(&word, 1, MPI_INT, to, GO, WORLD);
    if (rank == to) MPI_Recv(&word, 1, MPI_INT, from, GO, WORLD, MPI_STATUS_IGNORE);
}

static void waits_for_the_sender(void) { send_ahead(), pass(0, 1), catch_up(); }
static void waits_through_another(void) { send_ahead(), pass(0, 2), pass(2, 1), catch_up(); }

static void probes_slowly(void) {
    send_ahead();
    for (int found = 0; rank == 1 && !found; usleep(5000)) MPI_Iprobe(0, GO, WORLD, &found, MPI_STATUS_IGNORE);
    pass(0, 1), catch_up();
}

/* Rank 1 waits for a slow rank, and not for the one that floods it. */
static void waits_for_a_slow_rank(void) {
    send_ahead();
    if (rank == 3) usleep(700000);
    pass(3, 1), catch_up();
}

static MPI_Request generalized;
static int query(void *state, MPI_Status *status) { return MPI_SUCCESS; }
static int release(void *state) { return MPI_SUCCESS; }
static int cancel(void *state, int is_complete) { return MPI_SUCCESS; }
static void complete(int signal) { MPI_Grequest_complete(generalized); }

/* Every rank is blocked, but not for good. */
static void waits_for_a_signal(void) {
    MPI_Grequest_start(query, release, cancel, NULL, &generalized);
    MPI_Request awaited = generalized;
    signal(SIGALRM, complete), alarm(1);
    MPI_Wait(&awaited, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv), MPI_Comm_rank(WORLD, &rank);
    file = argv[2];
    CASE(waits_for_the_sender);
    CASE(waits_through_another);
    CASE(probes_slowly);
    CASE(waits_for_a_slow_rank);
    CASE(waits_for_a_signal);
    END_CASES();
    return MPI_Finalize();
}
