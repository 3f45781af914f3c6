/* What the window tests share: a window of any flavour, chosen by name, and a ring of ranks. */
#ifndef WINDOW_H
#define WINDOW_H

#include <mpi.h>

#include "check.h"

/* "alloc_mem" is a created window on memory that other ranks can map. "shared" needs all ranks on one node. */
#define FOR_EACH_FLAVOR(flavor) \
    for (const char *const *each = FLAVORS, *flavor; (flavor = *each) && (one_node || each[1]); each++)
static const char *const FLAVORS[] = {"create", "alloc_mem", "allocate", "dynamic", "shared", NULL};

static int rank, size, left, right, one_node;

/* Displacements count bytes, and `start[rank]` is that of a rank's first. */
static struct {
    MPI_Win win;
    const char *flavor;
    char *base;
    MPI_Aint start[64];
} w;

#define AT(target, offset) (w.start[target] + (MPI_Aint)(offset))

static inline void begin(int level) {
    MPI_Comm node;
    int provided, neighbours;
    MPI_Init_thread(NULL, NULL, level, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    left = (rank + size - 1) % size, right = (rank + 1) % size;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);
    MPI_Comm_size(node, &neighbours);
    MPI_Comm_free(&node);
    one_node = neighbours == size;
}

static inline int is(const char *flavor) { return !strcmp(w.flavor, flavor); }

/* The memory starts as zeros. The hint matters only on a fabric with atomics. */
static inline void open_window(const char *flavor, MPI_Aint bytes) {
    MPI_Aint start = 0;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "acc_single_intrinsic", "true");
    w.flavor = flavor;
    if (is("allocate")) MPI_Win_allocate(bytes, 1, info, MPI_COMM_WORLD, &w.base, &w.win);
    else if (is("shared")) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    else if (is("alloc_mem")) MPI_Alloc_mem(bytes, MPI_INFO_NULL, &w.base);
    else w.base = malloc(bytes);
    if (is("create") || is("alloc_mem")) MPI_Win_create(w.base, bytes, 1, info, MPI_COMM_WORLD, &w.win);
    if (is("dynamic")) {
        MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &w.win);
        MPI_Win_attach(w.win, w.base, bytes);
        MPI_Get_address(w.base, &start);
    }
    MPI_Info_free(&info);
    memset(w.base, 0, bytes);
    MPI_Allgather(&start, 1, MPI_AINT, w.start, 1, MPI_AINT, MPI_COMM_WORLD);
}

static inline void close_window(void) {
    MPI_Win_free(&w.win);
    CHECK(w.win == MPI_WIN_NULL);
    if (is("alloc_mem")) MPI_Free_mem(w.base);
    if (is("create") || is("dynamic")) free(w.base);
}

#endif
