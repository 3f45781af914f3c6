/* Every kind of call that takes a buffer leaves in GPU memory what it leaves in host memory, gaps included.
   usage: calls CASE [INTS] */
#include "device.h"

enum { TYPES = 8, MOST_RANKS = 8 };

/* An operation works on `items` of `type` for each rank, in two arrays of its own. */
typedef void Operation(int *in, int *out);
static MPI_Datatype type;
static int items, longest = 40000;
static MPI_Aint extent;
static const char *name;

static MPI_Datatype make_type(int index) {
    MPI_Datatype new, row;
    int sizes[] = {6, 7, 8}, part[] = {5, 6, 2}, starts[] = {1, 0, 3};
    int lengths[] = {1, 3, 2, 1, 1, 1, 4, 1, 2, 1}, places[] = {30, 0, 5, 9, 11, 13, 16, 40, 22, 27};
    switch (index) {
    case 0: return MPI_INT;
    case 1: MPI_Type_vector(50, 2, 6, MPI_INT, &new); break;
    case 2: MPI_Type_create_resized(MPI_INT, 0, 12, &new); break;
    case 3: MPI_Type_create_subarray(3, sizes, part, starts, MPI_ORDER_C, MPI_INT, &new); break;
    case 4: MPI_Type_indexed(10, lengths, places, MPI_INT, &new); break;
    case 5: MPI_Type_create_indexed_block(10, 1, places, MPI_INT, &new); break;
    case 6: MPI_Type_indexed(2, lengths, (int[]){0, 2}, MPI_INT, &new); break;
    default: /* Backwards. */
        MPI_Type_vector(21, 2, -4, MPI_INT, &row);
        MPI_Type_create_hindexed(1, lengths, (MPI_Aint[]){320}, row, &new);
    }
    MPI_Type_commit(&new);
    return new;
}

/* Runs an operation in host memory, and then with each mix of kinds. */
static void compare_once(Operation *operation) {
    static const Kind MIXES[][2][2] = {{{DEVICE, DEVICE}, {DEVICE, DEVICE}}, {{HOST, DEVICE}, {DEVICE, HOST}}, {{MANAGED, POOLED}, {HOST, HOST}}};
    size_t len = (size * items + 1) * (extent / sizeof(int)) + 2, bytes = len * sizeof(int);
    int *expected[] = {filled(HOST, len, rank), filled(HOST, len, 100 + rank)}, *got = malloc(bytes);
    operation(expected[0], expected[1]);
    for (int mix = 0; mix < 3; mix++) {
        const Kind *kinds = MIXES[mix][rank % 2];
        int *arrays[] = {filled(kinds[0], len, rank), filled(kinds[1], len, 100 + rank)};
        operation(arrays[0], arrays[1]);
        for (int which = 0; which < 2; which++) {
            copy(kinds[which], got, arrays[which], bytes);
            if (memcmp(got, expected[which], bytes)) FAIL("%s: array %d differs on rank %d in mix %d, with %d items of extent %ld", name, which, rank, mix, items, (long)extent);
            release(kinds[which], arrays[which]);
        }
    }
    free(expected[0]), free(expected[1]), free(got);
}

/* With the first `types` types, at lengths that take different protocols. */
static void compare(Operation *operation, int types) {
    for (int index = 0; index < types; index++) {
        int bytes;
        MPI_Aint lower;
        MPI_Type_get_extent(type = make_type(index), &lower, &extent), MPI_Type_size(type, &bytes);
        for (int ints = longest, round = 0; round < 3; ints /= 32, round++) {
            items = round == 2 ? 2 : ints * sizeof(int) / bytes / 2 * 2 + 2;
            compare_once(operation);
        }
        if (type != MPI_INT) MPI_Type_free(&type);
    }
}

#define COMPARE(operation, types) (name = #operation, compare(operation, types))
#define OPERATION(operation) static void operation(int *in, int *out)
#define IGNORE MPI_STATUS_IGNORE

static MPI_Request request, pair[2];
static void finish(void) { MPI_Wait(&request, IGNORE); }
static int *item(int *array, int index) { return (int *)((char *)array + index * extent); }

static void send_with(int (*send)(const void *, int, MPI_Datatype, int, int, MPI_Comm), int *in, int *out) {
    MPI_Irecv(out, items, type, previous, 0, WORLD, &request), MPI_Barrier(WORLD);
    send(in, items, type, next, 0, WORLD), finish();
}

OPERATION(standard) { send_with(MPI_Send, in, out); }
OPERATION(synchronous) { send_with(MPI_Ssend, in, out); }
OPERATION(ready) { send_with(MPI_Rsend, in, out); }
OPERATION(buffered) { send_with(MPI_Bsend, in, out); }
OPERATION(to_self) { MPI_Sendrecv(in, items, type, rank, 0, out, items, type, rank, 0, WORLD, IGNORE); }
OPERATION(replace) { MPI_Sendrecv_replace(in, items, type, next, 0, previous, 0, WORLD, IGNORE); }

OPERATION(unexpected) {
    MPI_Message message;
    MPI_Isend(in, items, type, next, 0, WORLD, &request);
    MPI_Mprobe(previous, 0, WORLD, &message, IGNORE), MPI_Mrecv(out, items + 1, type, &message, IGNORE), finish();
}

OPERATION(into_ints) {
    int bytes;
    MPI_Type_size(type, &bytes);
    MPI_Sendrecv(in, items, type, next, 0, out + 1, items * bytes / sizeof(int), MPI_INT, previous, 0, WORLD, IGNORE);
}

OPERATION(truncated) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Sendrecv(in, items, type, next, 0, out, items / 2, type, previous, 0, WORLD, IGNORE), MPI_ERR_TRUNCATE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* The second round must send what the buffer holds by then. */
OPERATION(persistent) {
    MPI_Send_init(in, items, type, next, 0, WORLD, pair), MPI_Recv_init(out, items, type, previous, 0, WORLD, pair + 1);
    for (int round = 0; round < 2; round++) MPI_Startall(2, pair), MPI_Waitall(2, pair, MPI_STATUSES_IGNORE), to_self(out, in);
    MPI_Request_free(pair), MPI_Request_free(pair + 1);
}

OPERATION(partitioned) {
    MPI_Psend_init(in, 2, items / 2, type, next, 0, WORLD, MPI_INFO_NULL, pair);
    MPI_Precv_init(out, 1, items, type, previous, 0, WORLD, MPI_INFO_NULL, pair + 1);
    MPI_Startall(2, pair), MPI_Pready(1, pair[0]), MPI_Pready(0, pair[0]), MPI_Waitall(2, pair, MPI_STATUSES_IGNORE);
    MPI_Request_free(pair), MPI_Request_free(pair + 1);
}

OPERATION(absolute) {
    MPI_Aint address;
    MPI_Datatype placed;
    MPI_Get_address(in, &address), MPI_Type_create_hindexed(1, &items, &address, type, &placed), MPI_Type_commit(&placed);
    MPI_Sendrecv(MPI_BOTTOM, 1, placed, next, 0, out, items, type, previous, 0, WORLD, IGNORE), MPI_Type_free(&placed);
}

static void messages(void) {
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    COMPARE(standard, TYPES), COMPARE(to_self, TYPES), COMPARE(into_ints, TYPES), COMPARE(unexpected, 2), COMPARE(absolute, 2);
    COMPARE(synchronous, 1), COMPARE(ready, 1), COMPARE(buffered, 2), COMPARE(replace, 2), COMPARE(truncated, 2);
    COMPARE(persistent, 2), COMPARE(partitioned, 2);
}

static int counts[MOST_RANKS], places[MOST_RANKS];

/* Blocks in reverse order, of lengths that two ranks agree on. */
static void divide(int with) {
    for (int other = 0; other < size; other++) counts[other] = items - (other + with) % 2, places[other] = (size - 1 - other) * items;
}

static void add(void *in, void *out, int *len, MPI_Datatype *datatype) {
    int bytes, position = 0;
    MPI_Pack_size(*len, *datatype, WORLD, &bytes);
    int *both = malloc(2 * bytes), ints = bytes / sizeof(int);
    CHECK(((volatile char *)in)[0] + ((volatile char *)out)[0] < 256);
    MPI_Pack(in, *len, *datatype, both, 2 * bytes, &position, WORLD), MPI_Pack(out, *len, *datatype, both, 2 * bytes, &position, WORLD);
    for (int i = 0; i < ints; i++) both[i] += both[ints + i];
    position = 0, MPI_Unpack(both, bytes, &position, out, *len, *datatype, WORLD), free(both);
}

static MPI_Op user_sum;
static MPI_Op sum(void) { return type == MPI_INT ? MPI_SUM : user_sum; }

OPERATION(bcast) { MPI_Bcast(in, items, type, 1, WORLD), MPI_Ibcast(out, items, type, 0, WORLD, &request), finish(); }
OPERATION(gather) { MPI_Gather(in, items, type, out, items, type, 1, WORLD); }
OPERATION(scatter) { MPI_Scatter(in, items, type, out, items, type, 0, WORLD); }
OPERATION(gatherv) { divide(0), MPI_Gatherv(in, counts[rank], type, out, counts, places, type, 0, WORLD); }
OPERATION(scatterv) { divide(0), MPI_Scatterv(in, counts, places, type, out, counts[rank], type, 1, WORLD); }
OPERATION(allgather) { MPI_Allgather(in, items, type, out, items, type, WORLD), MPI_Allgather(MPI_IN_PLACE, 0, type, in, items, type, WORLD); }
OPERATION(allgatherv) { divide(0), MPI_Allgatherv(in, counts[rank], type, out, counts, places, type, WORLD); }
OPERATION(alltoall) { MPI_Alltoall(in, items, type, out, items, type, WORLD), MPI_Alltoall(MPI_IN_PLACE, 0, type, in, items, type, WORLD); }
OPERATION(alltoallv) { divide(rank), MPI_Alltoallv(in, counts, places, type, out, counts, places, type, WORLD); }
OPERATION(reduce) { MPI_Reduce(in, out, items, type, sum(), 1, WORLD), MPI_Reduce_local(out, in, items, type, sum()); }
OPERATION(allreduce) { MPI_Allreduce(in, out, items, type, sum(), WORLD), MPI_Iallreduce(MPI_IN_PLACE, in, items, type, sum(), WORLD, &request), finish(); }
OPERATION(reduce_scatter) { divide(0), MPI_Reduce_scatter(in, out, counts, type, sum(), WORLD); }
OPERATION(scan) { MPI_Scan(in, out, items, type, sum(), WORLD), MPI_Exscan(out, in, items, type, sum(), WORLD); }

OPERATION(alltoallw) {
    MPI_Datatype types[MOST_RANKS];
    divide(rank);
    for (int other = 0; other < size; other++) types[other] = type, places[other] *= extent;
    MPI_Alltoallw(in, counts, places, types, out, counts, places, types, WORLD);
}

OPERATION(persistent_allreduce) {
    MPI_Allreduce_init(in, out, items, type, sum(), WORLD, MPI_INFO_NULL, &request);
    for (int round = 0; round < 2; round++) MPI_Start(&request), finish(), to_self(out, in);
    MPI_Request_free(&request);
}

OPERATION(neighbors) {
    MPI_Comm ring;
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring), MPI_Neighbor_alltoall(in, items, type, out, items, type, ring), MPI_Comm_free(&ring);
}

static void collectives(void) {
    MPI_Op_create(add, 1, &user_sum);
    COMPARE(bcast, 2), COMPARE(gather, 2), COMPARE(scatter, 2), COMPARE(gatherv, 2), COMPARE(scatterv, 2), COMPARE(allgather, 2);
    COMPARE(allgatherv, 2), COMPARE(alltoall, 2), COMPARE(alltoallv, 2), COMPARE(alltoallw, 2), COMPARE(neighbors, 2);
    COMPARE(reduce, 2), COMPARE(allreduce, 2), COMPARE(reduce_scatter, 2), COMPARE(scan, 2), COMPARE(persistent_allreduce, 1);
    MPI_Op_free(&user_sum);
}

OPERATION(pack) {
    int at = 4;
    MPI_Pack(in, items, type, out, items * extent + 4, &at, WORLD);
    at = 0, MPI_Unpack(out, items * extent, &at, in, items, type, WORLD);
}

OPERATION(pack_external) {
    MPI_Aint at = 4;
    MPI_Pack_external("external32", in, items, type, out, items * extent + 4, &at);
    at = 0, MPI_Unpack_external("external32", out, items * extent, &at, in, items, type);
}

static void packing(void) { COMPARE(pack, TYPES), COMPARE(pack_external, 2); }

static const char *datarep;

/* The ranks' ints take turns in the file. */
OPERATION(write_and_read) {
    MPI_File file;
    MPI_Datatype spread;
    MPI_Type_create_resized(MPI_INT, 0, size * sizeof(int), &spread), MPI_Type_commit(&spread);
    MPI_File_open(WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    MPI_File_set_view(file, rank * sizeof(int), MPI_INT, spread, datarep, MPI_INFO_NULL);
    MPI_File_write_all(file, in, items, type, IGNORE), MPI_File_read_at(file, 1, out, items - 1, type, IGNORE);
    MPI_Barrier(WORLD), MPI_File_read_at_all(file, 0, item(in, items), items, type, IGNORE);
    MPI_File_set_view(file, rank * items * extent, MPI_INT, MPI_INT, datarep, MPI_INFO_NULL);
    MPI_File_iwrite(file, in, items, type, &request), finish(), MPI_File_iread_at(file, 0, item(out, items), items, type, &request), finish();
    MPI_File_close(&file), MPI_Type_free(&spread);
}

/* Converters for plain ints, which touch the program's buffer as such functions do. */
static int read_ints(void *user, MPI_Datatype unused, int len, void *file, MPI_Offset at, void *state) { return memcpy((int *)user + at, file, len * 4), 0; }
static int write_ints(void *user, MPI_Datatype unused, int len, void *file, MPI_Offset at, void *state) { return memcpy(file, (int *)user + at, len * 4), 0; }
static int int_extent(MPI_Datatype unused, MPI_Aint *bytes, void *state) { return *bytes = 4, 0; }

static void files(void) {
    MPI_Register_datarep("ours", read_ints, write_ints, int_extent, NULL);
    datarep = "native", COMPARE(write_and_read, 2);
    datarep = "external32", COMPARE(write_and_read, 1);
    datarep = "ours", COMPARE(write_and_read, 1);
}

static void access_window(MPI_Win win, int target, MPI_Aint base, int *in) {
    MPI_Win_fence(0, win), MPI_Put(in, items, type, target, base, items, type, win);
    MPI_Win_fence(0, win), MPI_Accumulate(item(in, 1), items, type, target, base, items, type, MPI_SUM, win);
    MPI_Win_fence(0, win), MPI_Get(in, items, type, target, base + extent, items, type, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win), MPI_Win_lock(MPI_LOCK_EXCLUSIVE, target, 0, win);
    MPI_Get_accumulate(in, items, type, item(in, items), items, type, target, base, items, type, MPI_BXOR, win), MPI_Win_flush(target, win);
    MPI_Fetch_and_op(in, in + 1, MPI_INT, target, base, MPI_REPLACE, win), MPI_Win_flush(target, win);
    MPI_Compare_and_swap(in + 2, in, in + 3, MPI_INT, target, base, win), MPI_Win_unlock(target, win), MPI_Barrier(WORLD);
}

OPERATION(created) {
    MPI_Win win;
    int *base, has;
    MPI_Win_create(out, (items + 1) * extent, 1, MPI_INFO_NULL, WORLD, &win);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &base, &has);
    CHECK(has && base == out);
    access_window(win, next, 0, in), access_window(win, rank, 0, in), MPI_Win_free(&win);
}

OPERATION(dynamic) {
    MPI_Win win;
    MPI_Aint base;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win), MPI_Win_attach(win, out, (items + 1) * extent), MPI_Get_address(out, &base);
    MPI_Sendrecv_replace(&base, 1, MPI_AINT, previous, 0, next, 0, WORLD, IGNORE);
    access_window(win, next, base, in), MPI_Win_detach(win, out), MPI_Win_free(&win);
}

OPERATION(allocated) {
    MPI_Win win;
    int *base;
    MPI_Win_allocate((items + 1) * extent, 1, MPI_INFO_NULL, WORLD, &base, &win), memset(base, 1, (items + 1) * extent);
    access_window(win, next, 0, in), to_self(base, out), MPI_Win_free(&win);
}

static void windows(void) { COMPARE(created, 3), COMPARE(dynamic, 2), COMPARE(allocated, 2); }

int main(int argc, char **argv) {
    start_mpi(), load_driver(), choose_device();
    if (argc > 2) longest = atoi(argv[2]);
    CASE(messages); CASE(collectives); CASE(packing); CASE(files); CASE(windows);
    END_CASES();
    if (dlsym(driver, "stand_in_count")) CHECK_EQ(count("contexts on 0"), 0);
    if (is_hip) GPU(, hipGetLastError, 0, 0, 0, 0);
    MPI_Finalize();
}
