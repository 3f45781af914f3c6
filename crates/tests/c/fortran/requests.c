/* Completes a request for a Fortran program, as a library written in C would. */
#include <mpi.h>

void wait_in_c(MPI_Fint *handle) {
    MPI_Request request = MPI_Request_f2c(*handle);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    *handle = MPI_Request_c2f(request);
}
