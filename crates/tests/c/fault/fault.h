/* What the tests of ULFM share. */
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <unistd.h>

#include "../check.h"

/* The job would survive a rank that only exits. */
#undef FAIL
#define FAIL(...)                                       \
    do {                                                \
        fprintf(stderr, "%s:%d: ", __FILE__, __LINE__); \
        fprintf(stderr, __VA_ARGS__);                   \
        fputc('\n', stderr);                            \
        MPI_Abort(MPI_COMM_WORLD, 1);                   \
    } while (0)

#define OK(call) CHECK_CLASS(call, MPI_SUCCESS)

static inline int rank_in(MPI_Comm comm) {
    int rank;
    MPI_Comm_rank(comm, &rank);
    return rank;
}

static inline int size_of(MPI_Comm comm) {
    int size;
    MPI_Comm_size(comm, &size);
    return size;
}
