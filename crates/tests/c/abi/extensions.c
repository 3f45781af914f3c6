/* What mpi-ext.h declares: sums of 16-bit floats, given by their bits, and the questions about GPUs. On 3 ranks. */
#include <mpi-ext.h>

#include "check.h"

enum { LEN = 38 };

static void reduce(MPI_Datatype type, int parts, MPI_Op op, uint16_t operand, uint16_t result) {
    uint16_t values[LEN];
    for (int i = 0; i < LEN; i++) values[i] = operand;
    MPI_Allreduce(MPI_IN_PLACE, values, LEN / parts, type, op, MPI_COMM_WORLD);
    for (int i = 0; i < LEN; i++) CHECK(values[i] == result);
}

int main(void) {
    int is_supported = -1;
    MPI_Init(NULL, NULL);
    /* 1.5 + 1.5 + 1.5 = 4.5, and 1.5 * 1.5 * 1.5 = 3.375. */
    reduce(MPIX_C_FLOAT16, 1, MPI_SUM, 0x3e00, 0x4480);
    reduce(MPIX_SHORT_FLOAT, 1, MPI_PROD, 0x3e00, 0x42c0);
    reduce(MPIX_BFLOAT16, 1, MPI_SUM, 0x3fc0, 0x4090);
    reduce(MPIX_BFLOAT16, 1, MPI_PROD, 0x3fc0, 0x4058);
#ifdef DUNLIN_OPENMPI_ABI
    reduce(MPIX_C_SHORT_FLOAT_COMPLEX, 2, MPI_SUM, 0x3e00, 0x4480);
    reduce(MPIX_CXX_SHORT_FLOAT_COMPLEX, 2, MPI_SUM, 0x3e00, 0x4480);
#else
    reduce(MPIX_C_BF16, 1, MPI_SUM, 0x3fc0, 0x4090);
#endif
    MPIX_GPU_query_support(MPIX_GPU_SUPPORT_CUDA, &is_supported);
    CHECK(is_supported == MPIX_Query_cuda_support());
    MPI_Finalize();
}
