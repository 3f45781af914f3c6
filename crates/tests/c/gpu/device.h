/* The GPU of a test program, through the library that GPU_LIBRARY names: the stand-in, or a real driver. */
#include <dlfcn.h>
#include <mpi.h>

#include "check.h"

typedef enum { HOST, DEVICE, MANAGED, POOLED } Kind;

static void *driver;
static int is_hip, rank, size, next, previous;
#define WORLD MPI_COMM_WORLD

static inline void *symbol(const char *name) {
    void *found = dlsym(driver, name);
    if (!found) FAIL("the driver has no %s", name);
    return found;
}

/* Calls the function that has these names in CUDA and in HIP. Every parameter of theirs travels as a word. */
#define GPU(cuda, hip, a, b, c, d) CHECK_EQ(((int (*)(long, long, long, long))symbol(is_hip ? #hip : #cuda))((long)(a), (long)(b), (long)(c), (long)(d)), 0)

static inline long count(const char *name) { return ((long (*)(const char *))symbol("stand_in_count"))(name); }

static inline void fail(const char *cuda, const char *hip, int code, int times) {
    ((void (*)(const char *, int, int))symbol("stand_in_fail"))(is_hip ? hip : cuda, code, times);
}

static inline void load_driver(void) {
    is_hip = !!strstr(getenv("GPU_LIBRARY"), "hip");
    if (!(driver = dlopen(getenv("GPU_LIBRARY"), RTLD_NOW))) FAIL("%s", dlerror());
}

/* Makes the last device current, so that any use of the first is ours, and gives its number. */
static inline int choose_device(void) {
    int devices;
    void *context;
    if (!is_hip) GPU(cuInit, , 0, 0, 0, 0);
    GPU(cuDeviceGetCount, hipGetDeviceCount, &devices, 0, 0, 0);
    if (!is_hip) GPU(cuDevicePrimaryCtxRetain, , &context, devices - 1, 0, 0);
    GPU(cuCtxSetCurrent, hipSetDevice, is_hip ? devices - 1 : (long)context, 0, 0, 0);
    return devices - 1;
}

/* Starts MPI and uses it, before any driver is loaded. */
static inline void start_mpi(void) {
    int provided;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Bcast(&provided, 1, MPI_INT, 0, WORLD);
}

static inline void *allocate(Kind kind, size_t len) {
    void *base = kind == HOST ? malloc(len) : NULL;
    if (kind == DEVICE) GPU(cuMemAlloc_v2, hipMalloc, &base, len, 0, 0);
    if (kind == MANAGED) GPU(cuMemAllocManaged, hipMallocManaged, &base, len, 1, 0);
    if (kind == POOLED) GPU(cuMemAllocAsync, hipMallocAsync, &base, len, NULL, 0);
    return base;
}

static inline void release(Kind kind, void *base) {
    if (kind == HOST) free(base);
    else GPU(cuMemFree_v2, hipFree, base, 0, 0, 0);
}

static inline void copy(Kind kind, void *to, const void *from, size_t len) {
    if (kind == HOST) memcpy(to, from, len);
    else GPU(cuMemcpy, hipMemcpy, to, from, len, 4);
}

static inline int pattern(int seed, size_t index) { return (seed * 7919 + index * 31 + index / 1021) % 100003; }

/* `len` ints of the pattern. The copy may still be running on the default stream. */
static inline int *filled(Kind kind, size_t len, int seed) {
    int *values = malloc(len * sizeof(int)), *array = allocate(kind, len * sizeof(int));
    for (size_t i = 0; i < len; i++) values[i] = pattern(seed, i);
    copy(kind, array, values, len * sizeof(int));
    return free(values), array;
}

static inline void check_pattern(const int *array, size_t len, int seed) {
    int *values = malloc(len * sizeof(int));
    copy(DEVICE, values, array, len * sizeof(int));
    for (size_t i = 0; i < len; i++) CHECK_EQ(values[i], pattern(seed, i));
    free(values);
}
