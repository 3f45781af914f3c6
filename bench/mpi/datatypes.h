/* Derived datatypes. Only the strided layout takes a number: the bytes that it holds. */

static MPI_Datatype layout;
static long last_word; /* the last 8 bytes that the layout covers */

static void free_layout(void) { MPI_Type_free(&layout); }

/* Also checks, untimed, that as many bytes arrive as the layout holds, each in its place, and that no others change. */
static void commit_layout(long last) {
    int32_t *sent = (int32_t *)out, *got = (int32_t *)in;
    long units = 2 * last + LINE, arrived = 0;
    int bytes;
    MPI_Type_commit(&layout), MPI_Type_size(layout, &bytes);
    last_word = last, release = free_layout;
    for (long i = 0; i < units; i++) sent[i] = 2 * i + rank % 2, got[i] = -1;
    MPI_Sendrecv(out, 1, layout, next, 1, in, 1, layout, previous, 1, WORLD, IGNORE);
    for (long i = 0; i < units; i++) {
        require(got[i] == -1 || got[i] == 2 * i + previous % 2, "a datatype's contents");
        arrived += got[i] != -1;
    }
    require(4 * arrived == bytes, "a datatype's size");
}

static void make_strided(long bytes) {
    long words = bytes < 8 ? 1 : bytes / 8;
    MPI_Type_vector(words, 1, 2, MPI_INT64_T, &layout);
    commit_layout(2 * (words - 1));
}

/* Two planes of a cube, across the direction in which it is contiguous. */
static void make_face(long unused) {
    enum { EDGE = 64 };
    MPI_Type_create_subarray(3, (int[]){EDGE, EDGE, EDGE}, (int[]){EDGE, EDGE, 2}, (int[]){0, 0, 0}, MPI_ORDER_C,
                             MPI_INT64_T, &layout);
    commit_layout((EDGE * EDGE - 1) * EDGE + 1);
}

static void make_gathered(long unused) {
    enum { BLOCKS = 8192 };
    static int places[BLOCKS];
    for (int i = 1; i < BLOCKS; i++) places[i] = places[i - 1] + 3 + i * 7 % 5;
    MPI_Type_create_indexed_block(BLOCKS, 3, places, MPI_INT64_T, &layout);
    commit_layout(places[BLOCKS - 1] + 2);
}

static void make_structs(long unused) {
    enum { PARTICLES = 2048 };
    MPI_Datatype fields, particle;
    MPI_Type_create_struct(3, (int[]){3, 1, 1}, (MPI_Aint[]){0, 32, 56},
                           (MPI_Datatype[]){MPI_INT64_T, MPI_INT, MPI_INT64_T}, &fields);
    MPI_Type_create_resized(fields, 0, 64, &particle);
    MPI_Type_contiguous(PARTICLES, particle, &layout);
    MPI_Type_free(&fields), MPI_Type_free(&particle);
    commit_layout(PARTICLES * 8 - 1);
}

static void make_small_struct(int integers) {
    MPI_Type_create_struct(3, (int[]){1, integers, 1}, (MPI_Aint[]){0, 8, 16},
                           (MPI_Datatype[]){MPI_INT64_T, MPI_INT, MPI_DOUBLE}, &layout);
    commit_layout(2);
}
static void make_dense_struct(long unused) { make_small_struct(2); }
static void make_padded_struct(long unused) { make_small_struct(1); }

static void stamp_layout(void) { ((Word *)out)[0] = ((Word *)out)[last_word] = stamp; }
static void check_layout(void) { check_from_peer(in, 8, stamp), check_from_peer(in + 8 * last_word, 8, stamp); }

static long exchange_layout(long unused) {
    stamp_layout();
    MPI_Sendrecv(out, 1, layout, peer, 1, in, 1, layout, peer, 1, WORLD, IGNORE);
    return check_layout(), 1;
}

/* A round trip on a Cartesian communicator. */
static long pingpong_layout(long unused) {
    MPI_Status status;
    for (int turn = 0; turn < 2; turn++)
        if (turn != leader) stamp_layout(), MPI_Send(out, 1, layout, peer, 1, ring);
        else MPI_Recv(in, 1, layout, peer, 1, ring, &status), check_layout();
    return 2;
}

static long pack(long bytes) {
    int packed = 0, unpacked = 0;
    stamp_layout();
    MPI_Pack(out, 1, layout, in, bytes + 8, &packed, WORLD);
    MPI_Unpack(in, packed, &unpacked, out, 1, layout, WORLD);
    return check(in + packed - 8, 8, stamp), 1;
}

static long pack_external(long bytes) {
    MPI_Aint packed = 0;
    stamp_layout();
    MPI_Pack_external("external32", out, 1, layout, in, bytes + 8, &packed);
    return require(in[packed - 1] == (char)stamp, "external32"), 1;
}

#define DATATYPE_CASES \
    {"datatype.strided", exchange_layout, make_strided}, {"datatype.face", exchange_layout, make_face}, \
    {"datatype.gathered", exchange_layout, make_gathered}, {"datatype.structs", exchange_layout, make_structs}, \
    {"datatype.pack", pack, make_strided}, {"datatype.pack_external", pack_external, make_strided}, \
    {"p2p.struct", pingpong_layout, make_dense_struct}, {"p2p.padded_struct", pingpong_layout, make_padded_struct}
