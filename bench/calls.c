/* Preloaded into a program, this logs when each rank enters and leaves the MPI calls that communicate. The log is a
 * file of pairs of doubles, named after the process, in the folder BENCH_CALLS.
 *
 * It works on any MPI library, for C and for Fortran, since every argument of these calls is an integer or a pointer:
 * a wrapper passes on more words than any call takes. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define WORDS(w) w a, w b, w c, w d, w e, w f, w g, w h, w i, w j, w k, w l, w m, w n
typedef int Call(WORDS(long));

static __thread int depth; /* a Fortran binding may call the C function */

static double now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + 1e-9 * t.tv_nsec;
}

static void record(double entered) {
    static FILE *log;
    char path[4096];
    if (!log) snprintf(path, sizeof path, "%s/%d", getenv("BENCH_CALLS"), getpid()), log = fopen(path, "w");
    fwrite((double[]){entered, now()}, sizeof(double), 2, log);
}

#define WRAP(name) \
    int name(WORDS(long)) { \
        static Call *real; \
        if (!real) real = (Call *)dlsym(RTLD_NEXT, #name); \
        double entered = depth++ ? 0 : now(); \
        int result = real(WORDS()); \
        if (!--depth) record(entered); \
        return result; \
    }
#define CALL(in_c, in_fortran) WRAP(MPI_##in_c) WRAP(mpi_##in_fortran##_)

CALL(Send, send) CALL(Ssend, ssend) CALL(Rsend, rsend) CALL(Bsend, bsend) CALL(Isend, isend) CALL(Issend, issend)
CALL(Recv, recv) CALL(Irecv, irecv) CALL(Sendrecv, sendrecv) CALL(Probe, probe) CALL(Iprobe, iprobe)
CALL(Start, start) CALL(Startall, startall) CALL(Wait, wait) CALL(Waitall, waitall) CALL(Waitany, waitany)
CALL(Waitsome, waitsome) CALL(Test, test) CALL(Testall, testall) CALL(Testany, testany) CALL(Testsome, testsome)
CALL(Barrier, barrier) CALL(Ibarrier, ibarrier) CALL(Bcast, bcast) CALL(Reduce, reduce) CALL(Allreduce, allreduce)
CALL(Iallreduce, iallreduce) CALL(Scan, scan) CALL(Exscan, exscan) CALL(Reduce_scatter, reduce_scatter)
CALL(Gather, gather) CALL(Gatherv, gatherv) CALL(Scatter, scatter) CALL(Scatterv, scatterv)
CALL(Allgather, allgather) CALL(Allgatherv, allgatherv) CALL(Alltoall, alltoall) CALL(Alltoallv, alltoallv)
CALL(Comm_dup, comm_dup) CALL(Comm_split, comm_split) CALL(Comm_create, comm_create) CALL(Comm_free, comm_free)
CALL(Win_allocate, win_allocate) CALL(Win_create, win_create) CALL(Win_free, win_free) CALL(Win_fence, win_fence)
CALL(Win_lock, win_lock) CALL(Win_unlock, win_unlock) CALL(Win_flush, win_flush) CALL(Win_flush_all, win_flush_all)
CALL(Win_flush_local, win_flush_local) CALL(Win_sync, win_sync) CALL(Put, put) CALL(Get, get)
CALL(Accumulate, accumulate) CALL(Get_accumulate, get_accumulate) CALL(Fetch_and_op, fetch_and_op)
