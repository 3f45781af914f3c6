/* How Dunlin uses the driver, by the stand-in's counts. On 2 ranks. usage: driver CASE */
#include <mpi-ext.h>
#include <pthread.h>
#include <unistd.h>

#include "device.h"

enum { LONG = 1 << 20, BYTES = LONG * sizeof(int) };

/* How much a count has grown over some statements. */
#define GROWTH(name, ...) ({ long before_ = count(name); __VA_ARGS__; count(name) - before_; })

static int shift(const int *in, int *out, int len, MPI_Datatype type) {
    return MPI_Sendrecv(in, len, type, next, 0, out, len, type, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Sends `len` ints around the ring, between new arrays. */
static void exchange(Kind kind, int len, int seed) {
    int *in = filled(kind, len, seed + rank), *out = filled(kind, len, 99);
    shift(in, out, len, MPI_INT), check_pattern(out, len, seed + previous);
    MPI_Barrier(WORLD), release(kind, in), release(kind, out);
}

static void begin(void) { load_driver(), choose_device(); }

/* The driver is found after any number of other libraries, each of which can still be unloaded. */
static void late(void) {
    for (int round = atoi(getenv("LIBRARIES")); round > 0; round--) {
        void *other = dlopen("libresolv.so.2", RTLD_NOW);
        CHECK(other);
        MPI_Bcast(&round, 1, MPI_INT, 0, WORLD), dlclose(other);
        CHECK(!dlopen("libresolv.so.2", RTLD_NOW | RTLD_NOLOAD));
    }
    begin(), exchange(DEVICE, 2, 0);
}

static void host_buffers(void) {
    int in[64] = {0}, out[64], counts[] = {2, 3}, places[] = {0, 8};
    load_driver(), shift(in, out, 8, MPI_INT);
    CHECK_EQ(count("starts"), 0);
    choose_device();
    CHECK_EQ(GROWTH("queries", shift(in, out, 8, MPI_INT)), 2);
    CHECK_EQ(GROWTH("queries", MPI_Allreduce(MPI_IN_PLACE, in, 8, MPI_INT, MPI_SUM, WORLD)), 1);
    CHECK_EQ(GROWTH("queries", MPI_Reduce_local(in, out, 8, MPI_INT, MPI_SUM)), 2);
    CHECK_EQ(GROWTH("queries", MPI_Allgatherv(in, counts[rank], MPI_INT, out, counts, places, MPI_INT, WORLD)), 2);
    CHECK_EQ(GROWTH("queries", MPI_Barrier(WORLD), shift(in, out, 0, MPI_INT)), 0);
    CHECK_EQ(count("pinned bytes") + count("contexts on 0"), 0);
    if (is_hip) GPU(, hipGetLastError, 0, 0, 0, 0);
}

static void turned_off(void) {
    int in[8] = {0}, out[8];
    begin(), shift(in, out, 8, MPI_INT);
    CHECK_EQ(count("queries") + MPIX_Query_cuda_support() + MPIX_Query_rocm_support(), 0);
}

static void check_kinds(const char *expected) {
    MPI_Info info;
    char kinds[200];
    int len = sizeof kinds, has;
    MPI_Comm_get_info(WORLD, &info), MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &len, kinds, &has), MPI_Info_free(&info);
    CHECK_STR(has ? kinds : "", expected);
}

/* The job asks for cuda:device, level_zero and rocm:any. */
static void questions(void) {
    int answers[3];
    for (int kind = 0; kind < 3; kind++) MPIX_GPU_query_support(kind, answers + kind);
    CHECK(answers[MPIX_GPU_SUPPORT_CUDA] && answers[MPIX_GPU_SUPPORT_HIP] && !answers[MPIX_GPU_SUPPORT_ZE]);
    CHECK(MPIX_CUDA_AWARE_SUPPORT && MPIX_Query_cuda_support() && MPIX_Query_hip_support() && !MPIX_Query_ze_support());
    check_kinds("cuda:device,mpi,system"), begin();
    check_kinds(is_hip ? "cuda:device,mpi,system,rocm" : "cuda:device,mpi,system,cuda");
}

/* With IPC off. */
static void pipeline(void) {
    MPI_Request requests[40];
    begin();
    long copies = GROWTH("copies", exchange(DEVICE, LONG, 0));
    CHECK_EQ(count("bytes staged"), 2 * BYTES);
    CHECK(copies <= 64 && count("copies behind others") >= copies - 2);
    int *in = filled(DEVICE, LONG / 4, rank), *out = allocate(DEVICE, 5 * BYTES);
    for (int i = 0; i < 20; i++) MPI_Irecv(out + i * LONG / 4, LONG / 4, MPI_INT, previous, 0, WORLD, requests + i);
    for (int i = 0; i < 20; i++) MPI_Isend(in, LONG / 4, MPI_INT, next, 0, WORLD, requests + 20 + i);
    MPI_Waitall(40, requests, MPI_STATUSES_IGNORE);
    for (int i = 0; i < 20; i += 19) check_pattern(out + i * LONG / 4, LONG / 4, previous);
    CHECK(count("pinned bytes") <= 16 << 20);
}

static void strided(void) {
    MPI_Datatype types[4];
    begin();
    int *in = filled(DEVICE, LONG, rank), *out = allocate(DEVICE, BYTES), counts[] = {1, 1, 1, 2000};
    MPI_Type_vector(10000, 1, 3, MPI_INT, types), MPI_Type_vector(10000, 1, -3, MPI_INT, types + 1);
    MPI_Type_create_subarray(3, (int[]){4000, 5, 5}, (int[]){4000, 2, 1}, (int[]){0, 1, 1}, MPI_ORDER_C, MPI_INT, types + 2);
    MPI_Type_indexed(2, (int[]){1, 3}, (int[]){0, 2}, MPI_INT, types + 3);
    for (int i = 0; i < 4; i++) {
        MPI_Type_commit(types + i);
        CHECK(GROWTH("copies", shift(in + LONG / 2, out + LONG / 2, counts[i], types[i])) <= 8);
    }
}

static void ipc(void) {
    begin();
    int *in = filled(DEVICE, LONG, rank), *out = filled(DEVICE, LONG + 1, 99);
    for (int round = 0; round < 3; round++) shift(in, out + 1, LONG, MPI_INT), check_pattern(out + 1, LONG, previous);
    CHECK_EQ(count("bytes across"), 3 * BYTES);
    CHECK_EQ(count("opens"), 1);
    /* The same addresses again, in other allocations. */
    MPI_Barrier(WORLD), release(DEVICE, in), release(DEVICE, out);
    for (int round = 0; round < 3; round++) CHECK_EQ(GROWTH("opens", exchange(DEVICE, LONG, 2 * round)), 1);
    CHECK_EQ(count("bytes staged"), 0);
    /* The job allows two open handles. */
    in = filled(DEVICE, LONG, rank);
    for (int round = 0; round < 4; round++) out = allocate(DEVICE, BYTES), shift(in, out, LONG, MPI_INT), check_pattern(out, LONG, previous);
    CHECK_EQ(count("opens") - count("closes"), 2);
}

static void ipc_refused(void) {
    const char *functions[][2] = {{"cuIpcGet", "hipIpcGet"}, {"cuIpcOpen", "hipIpcOpen"}};
    begin();
    for (int i = 0; i < 2; i++) fail(functions[i][0], functions[i][1], 205, 100), exchange(DEVICE, LONG, i);
    fail("", "", 0, 0), exchange(MANAGED, LONG, 2), exchange(POOLED, LONG, 3);
    CHECK_EQ(count("bytes staged"), 8 * BYTES);
}

/* On a fabric with FI_HMEM. The same addresses come again, in other allocations. */
static void fabric(void) {
    begin();
    for (int round = 0; round < 3; round++) exchange(round == 2 ? POOLED : DEVICE, LONG, 2 * round);
    CHECK_EQ(count("bytes staged") + count("bytes across"), 0);
    exchange(MANAGED, LONG, 0);
    CHECK_EQ(count("bytes staged"), 2 * BYTES);
}

/* The helper thread, which has no context, serves a window while its owner is away. */
static void helper(void) {
    MPI_Win win;
    begin();
    int *memory = filled(DEVICE, 100, rank), *got = allocate(DEVICE, 400);
    MPI_Win_create(memory, 400, 1, MPI_INFO_NULL, WORLD, &win);
    if (rank == 0) {
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win), MPI_Get(got, 100, MPI_INT, 1, 0, 100, MPI_INT, win), MPI_Win_unlock(1, win);
        check_pattern(got, 100, 1);
    }
    while (rank == 1 && !count("copies")) usleep(1000);
    MPI_Win_free(&win);
    CHECK_EQ(count("contexts on 0"), 0);
}

static void *exchange_without_context(void *arrays) {
    int **own = arrays, tag = (int)(long)own[2];
    for (int round = 0; round < 4; round++) MPI_Sendrecv(own[0], LONG / 8, MPI_INT, next, tag, own[1], LONG / 8, MPI_INT, previous, tag, WORLD, MPI_STATUS_IGNORE);
    return NULL;
}

static void threads(void) {
    pthread_t ids[3];
    int *arrays[3][3];
    begin();
    for (long i = 0; i < 3; i++) {
        arrays[i][0] = filled(i + 1, LONG / 8, 2 * i + rank), arrays[i][1] = allocate(i + 1, BYTES / 8), arrays[i][2] = (int *)i;
        pthread_create(ids + i, NULL, exchange_without_context, arrays[i]);
    }
    for (int i = 0; i < 3; i++) pthread_join(ids[i], NULL), check_pattern(arrays[i][1], LONG / 8, 2 * i + previous);
    CHECK_EQ(count("contexts on 0"), 0);
}

static void reset(void) {
    load_driver();
    for (int round = 0; round < 2; round++) {
        int device = choose_device();
        exchange(DEVICE, 100, round), exchange(DEVICE, LONG, round), exchange(POOLED, LONG, round);
        GPU(cuDevicePrimaryCtxReset_v2, hipDeviceReset, device, 0, 0, 0);
    }
}

static void check_error(int code, const char *function) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    CHECK_CLASS(code, MPI_ERR_OTHER);
    MPI_Error_string(code, text, &len);
    if (!strstr(text, function) || !strstr(text, is_hip ? "hipErrorIllegalAddress" : "CUDA_ERROR_ILLEGAL_ADDRESS")) FAIL("the error is \"%s\"", text);
}

static void *succeed(void *unused) {
    CHECK_EQ(MPI_Barrier(MPI_COMM_SELF), MPI_SUCCESS);
    return NULL;
}

/* With IPC off. An error is reported once, stops nobody, and the next transfer works. */
static void errors(void) {
    const char *functions[][2] = {{"cuMemHostAlloc", "hipHostMalloc"}, {"cuMemcpyAsync", "hipMemcpyAsync"}, {"cuEventRecord", "hipEventRecord"}, {"cuEventSynchronize", "hipEventSynchronize"}};
    MPI_Request request;
    begin(), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    int *in = filled(DEVICE, LONG, rank), *out = allocate(DEVICE, BYTES);
    for (int i = 0; i < 4; i++) {
        fail(functions[i][0], functions[i][1], 700, 1), check_error(shift(in, out, i ? LONG / 4 : 1, MPI_INT), functions[i][is_hip]);
        CHECK_EQ(shift(in, out, LONG / 4, MPI_INT), MPI_SUCCESS);
        check_pattern(out, LONG / 4, previous);
    }
    fail(functions[1][0], functions[1][1], 700, 1), check_error(MPI_Allreduce(in, out, 4, MPI_INT, MPI_SUM, WORLD), functions[1][is_hip]);
    pthread_t later;
    pthread_create(&later, NULL, succeed, NULL), pthread_join(later, NULL);
    if (rank == 0) MPI_Irecv(out, 1, MPI_INT, 1, 0, WORLD, &request), fail(functions[1][0], functions[1][1], 700, 1);
    int code = MPI_Barrier(WORLD);
    if (rank == 0) check_error(code ? code : MPI_Wait(&request, MPI_STATUS_IGNORE), functions[1][is_hip]);
    else MPI_Send(in, 1, MPI_INT, 0, 0, WORLD);
}

static void fatal(void) { begin(), fail("cuMemcpyAsync", "hipMemcpyAsync", 700, 1), exchange(DEVICE, 1, 0); }

int main(int argc, char **argv) {
    start_mpi();
    CASE(late); CASE(host_buffers); CASE(turned_off); CASE(questions); CASE(pipeline); CASE(strided); CASE(ipc);
    CASE(ipc_refused); CASE(fabric); CASE(helper); CASE(threads); CASE(reset); CASE(errors); CASE(fatal);
    END_CASES();
    MPI_Finalize();
}
