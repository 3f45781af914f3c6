/* Prints the rate of one long message between host buffers, and through the pipeline, in GB/s. On 2 ranks, with IPC off.
   With the stand-in, set STAND_IN_SKIPS_DATA, and its copy rate in GB/s as STAND_IN_RATE. */
#include "device.h"

enum { SAMPLES = 30 };

/* The best of some round trips, since the two ranks may not always have a CPU each. */
static double rate(Kind kind, int bytes) {
    int *array = filled(kind, bytes / sizeof(int), 0);
    double best = 1e9;
    for (int sample = 0; sample < SAMPLES; sample++) {
        double start = MPI_Wtime();
        if (rank == 0) MPI_Send(array, bytes, MPI_BYTE, 1, 0, WORLD);
        MPI_Recv(array, bytes, MPI_BYTE, 1 - rank, 0, WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(array, bytes, MPI_BYTE, 0, 0, WORLD);
        if (MPI_Wtime() - start < best) best = MPI_Wtime() - start;
    }
    return release(kind, array), 2e-9 * bytes / best;
}

int main(void) {
    start_mpi(), load_driver(), choose_device();
    for (int mebibytes = 4; mebibytes <= 64; mebibytes *= 4) {
        double host = rate(HOST, mebibytes << 20), device = rate(DEVICE, mebibytes << 20);
        if (rank == 0) printf("%2d MiB: host %5.2f, device %5.2f\n", mebibytes, host, device);
    }
    MPI_Finalize();
}
