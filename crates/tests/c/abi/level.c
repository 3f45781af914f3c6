/* Prints the thread level that a plain MPI_Init gives, after checking what is known before it. */
#include <mpi.h>

#include "check.h"

int main(void) {
    char text[32];
    int size, found;
    MPI_Info info;
    MPI_Info_create_env(0, NULL, &info);
    MPI_Info_get(info, "maxprocs", sizeof text - 1, text, &found);
    MPI_Init(NULL, NULL);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(found && atoi(text) == size);
    MPI_Info_get(MPI_INFO_ENV, "thread_level", sizeof text - 1, text, &found);
    /* With standard output closed, this must not land in the library's memory. */
    for (int line = 0; line < 1000; line++) puts(text), fflush(stdout);
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
