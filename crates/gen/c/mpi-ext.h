/* Dunlin's extensions of MPI, under the names that MPICH and Open MPI gave them. The standard ABI has none. */

#ifndef DUNLIN_MPI_H
#include "mpi.h"
#endif

#if !defined(DUNLIN_MPI_EXT_H) && !defined(MPI_ABI_VERSION)
#define DUNLIN_MPI_EXT_H

#ifdef __cplusplus
extern "C" {
#endif

/* Buffers may lie in GPU memory. MPIX_Query_cuda_support and its kin tell whether a setting has turned that off. */
#define MPIX_CUDA_AWARE_SUPPORT 1
#define MPIX_ROCM_AWARE_SUPPORT 1

#ifdef DUNLIN_OPENMPI_ABI

#define OMPI_HAVE_MPI_EXT_FTMPI 1
#define OMPI_HAVE_MPIX_COMM_ACK_FAILED 1
#define OMPI_HAVE_MPIX_COMM_GET_FAILED 1
#define OMPI_HAVE_MPIX_COMM_ISHRINK 1
#define OMPI_HAVE_MPI_EXT_CUDA 1
#define OMPI_HAVE_MPI_EXT_ROCM 1

@OPEN MPI CONSTANTS@

#else

@MPICH CONSTANTS@

#endif

@CALLBACKS@

@CALLS@

#ifdef __cplusplus
}
#endif

#endif
