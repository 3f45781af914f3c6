/* What a launch chooses: errors are returned from start to end, and two kinds of memory are asked for. With an
 * argument it is launched plainly, and spawns such a job. */
#include <mpi.h>

#include "check.h"

#define ASKED "level_zero:device,mpi:alloc_mem"
#define GRANTED "mpi:alloc_mem,mpi,system"

static void has(MPI_Info info, const char *key, const char *expected) {
    char value[64] = "";
    MPI_Info_get_string(info, key, &(int){sizeof value}, value, &(int){0});
    CHECK_STR(value, expected);
}

static void spawn(char *program) {
    MPI_Info info;
    MPI_Comm children;
    has(MPI_INFO_ENV, "mpi_initial_errhandler", "mpi_errors_are_fatal");
    MPI_Info_create(&info);
    MPI_Info_set(info, "mpi_initial_errhandler", "mpi_errors_return"), MPI_Info_set(info, "mpi_memory_alloc_kinds", ASKED);
    MPI_Comm_spawn(program, MPI_ARGV_NULL, 1, info, 0, MPI_COMM_WORLD, &children, MPI_ERRCODES_IGNORE);
    MPI_Comm_disconnect(&children);
}

int main(int argc, char **argv) {
    MPI_Comm parent;
    MPI_Session session;
    MPI_Info info;
    int rank;
    if (argc > 1) return MPI_Init(NULL, NULL), spawn(argv[0]), MPI_Finalize();

    CHECK_CLASS(MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_ERR_OTHER);
    MPI_Init(NULL, NULL);
    has(MPI_INFO_ENV, "mpi_initial_errhandler", "mpi_errors_return");
    CHECK_CLASS(MPI_Barrier(MPI_COMM_NULL), MPI_ERR_COMM);
    CHECK_CLASS(MPI_Bcast(&rank, 1, MPI_INT, 99, MPI_COMM_WORLD), MPI_ERR_ROOT);
    CHECK_CLASS(MPI_Bcast(&rank, 1, MPI_INT, 99, MPI_COMM_SELF), MPI_ERR_ROOT);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        CHECK_CLASS(MPI_Send(&rank, 1, MPI_INT, 99, 0, parent), MPI_ERR_RANK);
        MPI_Comm_disconnect(&parent);
    }

    has(MPI_INFO_ENV, "mpi_memory_alloc_kinds", GRANTED);
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    has(info, "mpi_memory_alloc_kinds", GRANTED);
    MPI_Info_set(info, "mpi_memory_alloc_kinds", "system");
    MPI_Session_init(info, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_info(session, &info);
    has(info, "mpi_memory_alloc_kinds", "system,mpi");
    MPI_Session_finalize(&session);

    MPI_Finalize();
    CHECK_CLASS(MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_ERR_OTHER);
    puts("returned");
}
