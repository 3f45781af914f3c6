/* The sweep through MPI's C interface, at any size and on any number of ranks.
 * Pairwise cases join rank r with r^1; the last of an odd number sits them out. */
#include <mpi.h>
#include <pthread.h>
#include <unistd.h>
#include "points.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
enum { STREAM_BYTES = 4 << 20, THREAD_TRIPS = 200 };
static int size, peer, leader, attached, *counts, *shares, *places;
static char *out, *in, *exposed, *own;
static MPI_Request requests[WINDOW], persistent[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
static MPI_Datatype strided = MPI_DATATYPE_NULL;
static MPI_Win window = MPI_WIN_NULL;
static MPI_File file = MPI_FILE_NULL;
static MPI_Comm ring;
static MPI_Group everyone, next, previous;

static double slowest(double seconds) {
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, WORLD);
    return seconds;
}

static void compute(double seconds) {
    for (double end = now() + seconds; now() < end;) {}
}

static void dirty(long bytes) { fill((int64_t *)out, bytes, stamp); }
static void arrived(long bytes) { check((int64_t *)in, peer == MPI_PROC_NULL ? 0 : bytes, stamp, "a message"); }

/* A round trip, in whichever way `put` sends and `take` receives. */
static long trip(long bytes, void (*put)(long), void (*take)(long)) {
    for (int turn = 0; turn < 2; turn++)
        if (turn != leader) dirty(bytes), put(bytes);
        else take(bytes), arrived(bytes);
    return 2;
}
static void put_plain(long bytes) { MPI_Send(out, bytes, MPI_BYTE, peer, 1, WORLD); }
static void put_synchronous(long bytes) { MPI_Ssend(out, bytes, MPI_BYTE, peer, 1, WORLD); }
static void put_persistent(long bytes) { MPI_Start(&persistent[0]), MPI_Wait(&persistent[0], IGNORE); }
static void take_plain(long bytes) { MPI_Recv(in, bytes, MPI_BYTE, peer, 1, WORLD, IGNORE); }
static void take_persistent(long bytes) { MPI_Start(&persistent[1]), MPI_Wait(&persistent[1], IGNORE); }
static void take_probed(long bytes) {
    MPI_Message message;
    MPI_Mprobe(peer, MPI_ANY_TAG, WORLD, &message, IGNORE);
    MPI_Mrecv(in, bytes, MPI_BYTE, &message, IGNORE);
}
static void take_any(long bytes) { MPI_Recv(in, bytes, MPI_BYTE, peer == MPI_PROC_NULL ? peer : MPI_ANY_SOURCE, 1, WORLD, IGNORE); }
static void take_tested(long bytes) {
    int done = 0;
    for (MPI_Irecv(in, bytes, MPI_BYTE, peer, 1, WORLD, requests); !done;) MPI_Test(requests, &done, IGNORE);
}
static long pingpong(long bytes) { return trip(bytes, put_plain, take_plain); }
static long synchronous(long bytes) { return trip(bytes, put_synchronous, take_plain); }
static long reused(long bytes) { return trip(bytes, put_persistent, take_persistent); }
static long probed(long bytes) { return trip(bytes, put_plain, take_probed); }
static long wildcard(long bytes) { return trip(bytes, put_plain, take_any); }
static long tested(long bytes) { return trip(bytes, put_plain, take_tested); }

static void put_buffered(long bytes) { MPI_Bsend(out, bytes, MPI_BYTE, peer, 1, WORLD); }
static long buffered(long bytes) { return trip(bytes, put_buffered, take_plain); }

static long window_of(long bytes, void (*complete)(int)) {
    long room = (bytes + 63) / 64 * 64, count = room * WINDOW > STREAM_BYTES ? STREAM_BYTES / room + 1 : WINDOW;
    if (leader) dirty(count * room);
    for (int i = 0; i < count; i++)
        if (leader) MPI_Isend(out + i * room, bytes, MPI_BYTE, peer, 1, WORLD, &requests[i]);
        else MPI_Irecv(in + i * room, bytes, MPI_BYTE, peer, 1, WORLD, &requests[i]);
    complete(count);
    if (leader) take_plain(0);
    else arrived(bytes), put_plain(0);
    return count;
}
static void wait_all(int count) { MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); }
static void wait_any(int count) {
    for (int left = count, index; left > 0; left--) MPI_Waitany(count, requests, &index, IGNORE);
}
static void test_some(int count) {
    int indices[WINDOW], done = 0;
    while (done != MPI_UNDEFINED) MPI_Testsome(count, requests, &done, indices, MPI_STATUSES_IGNORE);
}
static long stream(long bytes) { return window_of(bytes, wait_all); }
static long stream_any(long bytes) { return window_of(bytes, wait_any); }
static long stream_some(long bytes) { return window_of(bytes, test_some); }

static long shift(long bytes, double busy) {
    dirty(bytes);
    MPI_Irecv(in, bytes, MPI_BYTE, (rank + size - 1) % size, 1, WORLD, &requests[0]);
    MPI_Isend(out, bytes, MPI_BYTE, (rank + 1) % size, 1, WORLD, &requests[1]);
    if (busy) compute(busy);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    return arrived(bytes), 1;
}
static long around(long bytes) { return shift(bytes, 0); }
/* The ranks compute for as long as the transfer would take at 10 GB/s. */
static long overlap(long bytes) { return shift(bytes, 1e-6 + bytes * 1e-10); }

/* The receiver has waited for 5 ms when the message comes; those are part of the figure. */
static long wake(long bytes) {
    if (leader) compute(5e-3);
    return pingpong(bytes), 1;
}

static void *thread_trips(void *tag) {
    int64_t word = 0;
    for (int turn = 0; turn < 2 * THREAD_TRIPS; turn++)
        if (turn % 2 != leader) MPI_Send(&word, 1, MPI_INT64_T, peer, (intptr_t)tag, WORLD);
        else MPI_Recv(&word, 1, MPI_INT64_T, peer, (intptr_t)tag, WORLD, IGNORE);
    return NULL;
}
static long threads(long unused) {
    pthread_t other;
    pthread_create(&other, NULL, thread_trips, (void *)2);
    thread_trips((void *)3);
    return pthread_join(other, NULL), 4 * THREAD_TRIPS;
}

static long datatype(long bytes) {
    return dirty(2 * bytes), MPI_Sendrecv(out, 1, strided, peer, 1, in, 1, strided, peer, 1, WORLD, IGNORE), 1;
}

static long pack(long bytes) {
    int packed = 0, unpacked = 0;
    MPI_Pack(out, 1, strided, in, bytes, &packed, WORLD);
    return MPI_Unpack(in, bytes, &unpacked, out, 1, strided, WORLD), 1;
}

#define BYTES(buffer) buffer, bytes, MPI_BYTE
#define SUMS out, in, (bytes + 7) / 8, MPI_INT64_T, MPI_SUM
#define STEP(name, sent, call) \
    static long name(long bytes) { return dirty(sent), call, 1; }
STEP(sendrecv, bytes, MPI_Sendrecv(BYTES(out), peer, 1, BYTES(in), peer, 1, WORLD, IGNORE))
STEP(replace, bytes, MPI_Sendrecv_replace(BYTES(out), peer, 1, peer, 1, WORLD, IGNORE))
STEP(to_self, bytes, MPI_Sendrecv(BYTES(out), rank, 1, BYTES(in), rank, 1, WORLD, IGNORE))
STEP(barrier, 0, MPI_Barrier(WORLD))
STEP(bcast, bytes, MPI_Bcast(BYTES(out), stamp % size, WORLD))
STEP(reduce, bytes, MPI_Reduce(SUMS, stamp % size, WORLD))
STEP(allreduce, bytes, MPI_Allreduce(SUMS, WORLD))
STEP(iallreduce, bytes, (MPI_Iallreduce(SUMS, WORLD, requests), MPI_Wait(requests, IGNORE)))
STEP(scan, bytes, MPI_Scan(SUMS, WORLD))
STEP(reduce_scatter, bytes * size, MPI_Reduce_scatter_block(SUMS, WORLD))
STEP(gather, bytes, MPI_Gather(BYTES(out), BYTES(in), stamp % size, WORLD))
STEP(scatter, bytes, MPI_Scatter(BYTES(out), BYTES(in), stamp % size, WORLD))
STEP(allgather, bytes, MPI_Allgather(BYTES(out), BYTES(in), WORLD))
STEP(allgatherv, bytes, MPI_Allgatherv(out, shares[rank], MPI_BYTE, in, shares, places, MPI_BYTE, WORLD))
STEP(alltoall, bytes * size, MPI_Alltoall(BYTES(out), BYTES(in), WORLD))
STEP(alltoallv, bytes * size, MPI_Alltoallv(out, counts, places, MPI_BYTE, in, counts, places, MPI_BYTE, WORLD))
STEP(neighbours, bytes, MPI_Neighbor_allgather(BYTES(out), BYTES(in), ring))

static long duplicate(long unused) {
    MPI_Comm copy;
    return MPI_Comm_dup(WORLD, &copy), MPI_Comm_free(&copy), 1;
}

static long split(long unused) {
    MPI_Comm half;
    return MPI_Comm_split(WORLD, rank % 2, -rank, &half), MPI_Comm_free(&half), 1;
}

/* A communicator that lives for a few collectives. */
static long brief(long unused) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; i < 20; i++) MPI_Allreduce(out, in, 1, MPI_INT64_T, MPI_SUM, copy);
    return MPI_Comm_free(&copy), 1;
}

#define NEXT ((rank + 1) % size)
#define LOCKED(call) (MPI_Win_lock(MPI_LOCK_SHARED, NEXT, 0, window), call, MPI_Win_unlock(NEXT, window))
#define PUT MPI_Put(BYTES(out), NEXT, 0, bytes, MPI_BYTE, window)
STEP(put, bytes, LOCKED(PUT))
STEP(get, 0, LOCKED(MPI_Get(BYTES(in), NEXT, 0, bytes, MPI_BYTE, window)))
STEP(accumulate, bytes,
     LOCKED(MPI_Accumulate(out, bytes / 8, MPI_INT64_T, NEXT, 0, bytes / 8, MPI_INT64_T, MPI_SUM, window)))
STEP(fence, bytes, (MPI_Win_fence(MPI_MODE_NOPRECEDE, window), PUT, MPI_Win_fence(MPI_MODE_NOSUCCEED, window)))
STEP(pscw, bytes,
     (MPI_Win_post(previous, 0, window), MPI_Win_start(next, 0, window), PUT, MPI_Win_complete(window), MPI_Win_wait(window)))
STEP(swap, 0, LOCKED(MPI_Compare_and_swap(out, out + 8, in, MPI_INT64_T, NEXT, 0, window)))

static long new_window(long bytes) {
    MPI_Win brief;
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &exposed, &brief);
    return fill((int64_t *)exposed, bytes, stamp), MPI_Win_free(&brief), 1;
}

/* Rank 0 puts 16 times while the others compute for 200 us, which are part of the figure. */
static long busy_target(long bytes) {
    for (int i = 0; i < 16 && rank == 0; i++) put(bytes);
    if (rank != 0) compute(2e-4);
    return MPI_Barrier(WORLD), 1;
}

STEP(write_all, bytes, MPI_File_write_at_all(file, (MPI_Offset)rank * bytes, BYTES(out), IGNORE))

static void release(void) {
    for (int i = 0; i < 2; i++)
        if (persistent[i] != MPI_REQUEST_NULL) MPI_Request_free(&persistent[i]);
    if (strided != MPI_DATATYPE_NULL) MPI_Type_free(&strided);
    if (window != MPI_WIN_NULL) MPI_Win_free(&window);
    if (file != MPI_FILE_NULL) MPI_File_close(&file);
    if (attached) MPI_Buffer_detach(&own, &attached);
    free(out), free(in), free(own);
    own = NULL, attached = 0;
}

static void prepare(const char *name, long bytes) {
    release();
    /* Pages that a case leaves untouched cost nothing. */
    long room = (bytes + 64) * size + 2 * STREAM_BYTES;
    out = calloc(room, 1), in = calloc(room, 1);
    require(out && in, "allocation");
    for (int r = 0; r < size; r++)
        counts[r] = (rank + r) % 3 ? bytes : bytes / 2, shares[r] = r % 3 ? bytes : bytes / 2, places[r] = r * bytes;
    if (!strcmp(name, "p2p.buffered")) MPI_Buffer_attach(own = malloc(2 * bytes + 4096), 2 * bytes + 4096), attached = 1;
    MPI_Send_init(BYTES(out), peer, 1, WORLD, &persistent[0]);
    MPI_Recv_init(BYTES(in), peer, 1, WORLD, &persistent[1]);
    MPI_Type_vector(bytes / 8, 1, 2, MPI_INT64_T, &strided);
    MPI_Type_commit(&strided);
    if (strstr(name, ".created_")) MPI_Win_create(own = calloc(bytes + 8, 1), bytes + 8, 1, MPI_INFO_NULL, WORLD, &window);
    else if (!strncmp(name, "rma.", 4)) MPI_Win_allocate(bytes + 8, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    int mode = MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE;
    if (!strncmp(name, "io.", 3)) require(!MPI_File_open(WORLD, "sweep.data", mode, MPI_INFO_NULL, &file), "open");
}

static const Named CASES[] = {
    {"p2p.pingpong", pingpong}, {"p2p.synchronous", synchronous}, {"p2p.persistent", reused}, {"p2p.probed", probed},
    {"p2p.wildcard", wildcard}, {"p2p.tested", tested}, {"p2p.buffered", buffered}, {"p2p.stream", stream},
    {"p2p.stream_any", stream_any}, {"p2p.stream_some", stream_some}, {"p2p.ring", around},
    {"p2p.sendrecv", sendrecv}, {"p2p.replace", replace}, {"p2p.self", to_self},
    {"datatype.strided", datatype}, {"datatype.pack", pack},
    {"progress.overlap", overlap}, {"progress.wake", wake}, {"threads.pingpong", threads},
    {"coll.barrier", barrier}, {"coll.bcast", bcast}, {"coll.reduce", reduce}, {"coll.allreduce", allreduce},
    {"coll.iallreduce", iallreduce}, {"coll.scan", scan}, {"coll.reduce_scatter", reduce_scatter},
    {"coll.gather", gather}, {"coll.scatter", scatter}, {"coll.allgather", allgather}, {"coll.allgatherv", allgatherv},
    {"coll.alltoall", alltoall}, {"coll.alltoallv", alltoallv}, {"coll.neighbours", neighbours},
    {"comm.dup", duplicate}, {"comm.split", split}, {"comm.brief", brief},
    {"rma.put", put}, {"rma.get", get}, {"rma.accumulate", accumulate}, {"rma.swap", swap}, {"rma.fence", fence},
    {"rma.pscw", pscw}, {"rma.busy_target", busy_target}, {"rma.new_window", new_window},
    {"rma.created_put", put}, {"rma.created_get", get}, {"rma.created_accumulate", accumulate},
    {"rma.created_fence", fence}, {"io.write_all", write_all}, {NULL, NULL},
};

int main(int argc, char **argv) {
    int provided, threaded = argc > 1 && !strncmp(argv[1], "threads.", 8);
    MPI_Init_thread(&argc, &argv, threaded ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    peer = (rank ^ 1) < size ? rank ^ 1 : MPI_PROC_NULL, leader = rank % 2 == 0;
    counts = calloc(size, sizeof *counts), shares = calloc(size, sizeof *shares), places = calloc(size, sizeof *places);
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 1, (int[]){NEXT}, &next), MPI_Group_incl(everyone, 1, (int[]){(rank + size - 1) % size}, &previous);
    MPI_Cart_create(WORLD, 1, &size, (int[]){1}, 0, &ring);
    measure_points(CASES, argc - 1, argv + 1);
    release();
    return MPI_Finalize();
}
