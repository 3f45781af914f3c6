/* One-sided cases. Each rank works on the next one's window, and the number is the bytes that it moves. */

static MPI_Win window;
static char *exposed, *own_memory;
static int64_t counted;
static MPI_Group next_group, previous_group;

static void free_window(void) {
    MPI_Win_free(&window), MPI_Group_free(&next_group), MPI_Group_free(&previous_group);
    free(own_memory), own_memory = NULL;
}

static void clear_window(long bytes) {
    MPI_Group everyone;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &next, &next_group), MPI_Group_incl(everyone, 1, &previous, &previous_group);
    MPI_Group_free(&everyone);
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, window), memset(exposed, 0, bytes), MPI_Win_unlock(rank, window);
    MPI_Barrier(WORLD);
    counted = 0, release = free_window;
}

/* Room for two transfers, in whole cache lines. */
static long window_bytes(long bytes) { return 2 * (bytes / LINE + 1) * LINE; }

static void allocate_window(long bytes) {
    MPI_Win_allocate(window_bytes(bytes), 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    clear_window(window_bytes(bytes));
}

static void create_window(long bytes) {
    exposed = own_memory = malloc(window_bytes(bytes));
    MPI_Win_create(exposed, window_bytes(bytes), 1, MPI_INFO_NULL, WORLD, &window);
    clear_window(window_bytes(bytes));
}

static void unlock_and_free(void) { MPI_Win_unlock_all(window), free_window(); }
static void allocate_locked(long bytes) { allocate_window(bytes), MPI_Win_lock_all(0, window), release = unlock_and_free; }
static void create_locked(long bytes) { create_window(bytes), MPI_Win_lock_all(0, window), release = unlock_and_free; }

static void put_at(long place, long bytes) {
    fill(out, bytes, stamp);
    MPI_Put(BYTES(out), next, place, bytes, MPI_BYTE, window);
}

static long put_get(long bytes) {
    put_at(0, bytes), MPI_Win_flush(next, window);
    MPI_Get(BYTES(in), next, 0, bytes, MPI_BYTE, window), MPI_Win_flush(next, window);
    return check(in, bytes, stamp), 2;
}

static long fetch_add(long unused) {
    int64_t one = 1, before;
    MPI_Fetch_and_op(&one, &before, MPI_INT64_T, next, 0, MPI_SUM, window), MPI_Win_flush(next, window);
    return require(before == counted++, "a counter"), 1;
}

static long compare_swap(long unused) {
    int64_t after = counted + 1, before;
    MPI_Compare_and_swap(&after, &counted, &before, MPI_INT64_T, next, 0, window), MPI_Win_flush(next, window);
    return require(before == counted++, "a counter"), 1;
}

static long accumulate(long bytes) {
    fill(out, bytes, stamp);
    MPI_Accumulate(out, bytes / 8, MPI_INT64_T, next, 0, bytes / 8, MPI_INT64_T, MPI_SUM, window);
    return MPI_Win_flush(next, window), 1;
}

static long lock_put(long bytes) {
    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window), put_at(0, bytes), MPI_Win_unlock(next, window);
    return 1;
}

/* Steps take turns between the window's halves, so that one is read while the other is written. */
static long fence(long bytes) {
    long place = stamp % 2 * window_bytes(bytes) / 2;
    put_at(place, bytes), MPI_Win_fence(0, window);
    return check(exposed + place, bytes, stamp), 1;
}
static void allocate_fenced(long bytes) { allocate_window(bytes), MPI_Win_fence(0, window); }
static void create_fenced(long bytes) { create_window(bytes), MPI_Win_fence(0, window); }

static long pscw(long bytes) {
    MPI_Win_post(previous_group, 0, window), MPI_Win_start(next_group, 0, window);
    put_at(0, bytes);
    MPI_Win_complete(window), MPI_Win_wait(window);
    return check(exposed, bytes, stamp), 1;
}

/* Rank 0 puts 16 times while the others compute for 200 us, which are part of the figure. */
static long busy_target(long bytes) {
    for (int i = 0; i < 16 && rank == 0; i++) lock_put(bytes);
    if (rank != 0) compute(2e-4);
    return MPI_Barrier(WORLD), 1;
}

static long new_window(long bytes) {
    MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &exposed, &window);
    return fill(exposed, bytes, stamp), MPI_Win_free(&window), 1;
}

#define WINDOW_CASES \
    {"rma.put_get", put_get, allocate_locked}, {"rma.created_put_get", put_get, create_locked}, \
    {"rma.fetch_add", fetch_add, allocate_locked}, {"rma.created_fetch_add", fetch_add, create_locked}, \
    {"rma.accumulate", accumulate, allocate_locked}, {"rma.created_accumulate", accumulate, create_locked}, \
    {"rma.fence", fence, allocate_fenced}, {"rma.created_fence", fence, create_fenced}, \
    {"rma.compare_swap", compare_swap, allocate_locked}, {"rma.lock_put", lock_put, allocate_window}, \
    {"rma.pscw", pscw, allocate_window}, {"rma.busy_target", busy_target, allocate_window}, \
    {"rma.new_window", new_window}
