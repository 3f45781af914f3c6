/* Collectives, whose number is the bytes of one rank's block, and communicators. The root changes at every step. */

#define ROOT ((int)(stamp % size))
#define SUMS out, in, (bytes + 7) / 8, MPI_DOUBLE, MPI_SUM

static void fill_blocks(long bytes) {
    for (int r = 0; r < size; r++) fill(out + r * bytes, bytes, stamp + rank * size + r);
}

static void check_blocks(long bytes) {
    for (int r = 0; r < size; r++) check(in + r * bytes, bytes, stamp + r);
}

static long barrier(long unused) { return MPI_Barrier(WORLD), 1; }

static long bcast(long bytes) {
    if (rank == ROOT) fill(in, bytes, stamp);
    MPI_Bcast(BYTES(in), ROOT, WORLD);
    return check(in, bytes, stamp), 1;
}

static long gather(long bytes) {
    fill(out, bytes, stamp + rank);
    MPI_Gather(BYTES(out), BYTES(in), ROOT, WORLD);
    if (rank == ROOT) check_blocks(bytes);
    return 1;
}

static long scatter(long bytes) {
    if (rank == ROOT) fill_blocks(bytes);
    MPI_Scatter(BYTES(out), BYTES(in), ROOT, WORLD);
    return check(in, bytes, stamp + ROOT * size + rank), 1;
}

static long allgather(long bytes) {
    fill(out, bytes, stamp + rank);
    MPI_Allgather(BYTES(out), BYTES(in), WORLD);
    return check_blocks(bytes), 1;
}

static long alltoall(long bytes) {
    fill_blocks(bytes);
    MPI_Alltoall(BYTES(out), BYTES(in), WORLD);
    for (int r = 0; r < size; r++) check(in + r * bytes, bytes, stamp + r * size + rank);
    return 1;
}

static long neighbours(long bytes) {
    fill(out, bytes, stamp + rank);
    MPI_Neighbor_allgather(BYTES(out), BYTES(in), ring);
    return check(in, bytes, stamp + previous), check(in + bytes, bytes, stamp + next), 1;
}

/* In the vector forms, every third block is half as long. */
static int *shares, *pair_shares, *places;
static void free_vectors(void) { free(shares); }

static void make_vectors(long bytes) {
    shares = calloc(3 * size, sizeof *shares), pair_shares = shares + size, places = shares + 2 * size;
    for (int r = 0; r < size; r++) {
        shares[r] = r % 3 ? bytes : bytes / 2, pair_shares[r] = (rank + r) % 3 ? bytes : bytes / 2;
        places[r] = r * bytes;
    }
    release = free_vectors;
}

static void check_shares(void) {
    for (int r = 0; r < size; r++) check(in + places[r], shares[r], stamp + r);
}

static long gatherv(long unused) {
    fill(out, shares[rank], stamp + rank);
    MPI_Gatherv(out, shares[rank], MPI_BYTE, in, shares, places, MPI_BYTE, ROOT, WORLD);
    if (rank == ROOT) check_shares();
    return 1;
}

static long scatterv(long unused) {
    for (int r = 0; rank == ROOT && r < size; r++) fill(out + places[r], shares[r], stamp + r);
    MPI_Scatterv(out, shares, places, MPI_BYTE, in, shares[rank], MPI_BYTE, ROOT, WORLD);
    return check(in, shares[rank], stamp + rank), 1;
}

static long allgatherv(long unused) {
    fill(out, shares[rank], stamp + rank);
    MPI_Allgatherv(out, shares[rank], MPI_BYTE, in, shares, places, MPI_BYTE, WORLD);
    return check_shares(), 1;
}

static long alltoallv(long unused) {
    for (int r = 0; r < size; r++) fill(out + places[r], pair_shares[r], stamp + rank);
    MPI_Alltoallv(out, pair_shares, places, MPI_BYTE, in, pair_shares, places, MPI_BYTE, WORLD);
    for (int r = 0; r < size; r++) check(in + places[r], pair_shares[r], stamp + r);
    return 1;
}

static int64_t bits(double x) {
    int64_t word;
    return memcpy(&word, &x, sizeof word), word;
}

/* What earlier cases left in the buffer would be subnormal numbers, which are slow to add. */
static void clear_terms(long bytes) { memset(out, 0, bytes + 8); }
static void clear_all_terms(long bytes) { clear_terms((bytes + 8) * size); }
static void fill_terms(void *terms, long bytes) { fill(terms, bytes, bits(stamp + rank)); }
static void check_sum(long bytes, int ranks) { check(in, bytes, bits(stamp * ranks + ranks * (ranks - 1) / 2)); }

static long reduce(long bytes) {
    fill_terms(out, bytes), MPI_Reduce(SUMS, ROOT, WORLD);
    if (rank == ROOT) check_sum(bytes, size);
    return 1;
}

static long allreduce(long bytes) { return fill_terms(out, bytes), MPI_Allreduce(SUMS, WORLD), check_sum(bytes, size), 1; }
static long scan(long bytes) { return fill_terms(out, bytes), MPI_Scan(SUMS, WORLD), check_sum(bytes, rank + 1), 1; }

static long iallreduce(long bytes) {
    fill_terms(out, bytes);
    MPI_Iallreduce(SUMS, WORLD, requests), MPI_Wait(requests, IGNORE);
    return check_sum(bytes, size), 1;
}

static long reduce_scatter(long bytes) {
    for (int r = 0; r < size; r++) fill_terms(out + r * ((bytes + 7) / 8 * 8), bytes);
    MPI_Reduce_scatter_block(SUMS, WORLD);
    return check_sum(bytes, size), 1;
}

static MPI_Op user_op;
static void add_doubles(void *terms, void *sums, int *count, MPI_Datatype *unused) {
    for (int i = 0; i < *count; i++) ((double *)sums)[i] += ((double *)terms)[i];
}
static void free_op(void) { MPI_Op_free(&user_op); }
static void make_op(long bytes) { clear_terms(bytes), MPI_Op_create(add_doubles, 1, &user_op), release = free_op; }

static long allreduce_user_op(long bytes) {
    fill_terms(out, bytes);
    MPI_Allreduce(out, in, (bytes + 7) / 8, MPI_DOUBLE, user_op, WORLD);
    return check_sum(bytes, size), 1;
}

static long duplicate(long unused) {
    MPI_Comm copy;
    return MPI_Comm_dup(WORLD, &copy), MPI_Comm_free(&copy), 1;
}

static long split(long unused) {
    MPI_Comm reversed;
    int place;
    MPI_Comm_split(WORLD, 0, -rank, &reversed), MPI_Comm_rank(reversed, &place);
    require(place == size - 1 - rank, "a split");
    return MPI_Comm_free(&reversed), 1;
}

/* A communicator that lives for a number of collectives. */
static long short_lived(long collectives) {
    MPI_Comm copy;
    MPI_Comm_dup(WORLD, &copy);
    for (int i = 0; i < collectives; i++) fill_terms(out, 8), MPI_Allreduce(out, in, 1, MPI_DOUBLE, MPI_SUM, copy);
    return check_sum(8, size), MPI_Comm_free(&copy), 1;
}

#define COLLECTIVE_CASES \
    {"coll.barrier", barrier}, {"coll.bcast", bcast}, {"coll.gather", gather}, {"coll.scatter", scatter}, \
    {"coll.allgather", allgather}, {"coll.alltoall", alltoall}, {"coll.neighbours", neighbours}, \
    {"coll.gatherv", gatherv, make_vectors}, {"coll.scatterv", scatterv, make_vectors}, \
    {"coll.allgatherv", allgatherv, make_vectors}, {"coll.alltoallv", alltoallv, make_vectors}, \
    {"coll.reduce", reduce, clear_terms}, {"coll.allreduce", allreduce, clear_terms}, {"coll.scan", scan, clear_terms}, \
    {"coll.iallreduce", iallreduce, clear_terms}, {"coll.reduce_scatter", reduce_scatter, clear_all_terms}, \
    {"coll.user_op", allreduce_user_op, make_op}, \
    {"comm.dup", duplicate}, {"comm.split", split}, {"comm.short_lived", short_lived}
