/* Point-to-point cases. The number is a message's bytes, unless a comment says otherwise. */

/* A round trip, in whichever way `send` sends and `receive` receives. */
static inline long trip(long bytes, void (*send)(long), void (*receive)(long)) {
    for (int turn = 0; turn < 2; turn++)
        if (turn != leader) fill(out, bytes, stamp), send(bytes);
        else receive(bytes), check_from_peer(in, bytes, stamp);
    return 2;
}

static void send_plain(long bytes) { MPI_Send(BYTES(out), peer, 1, WORLD); }
static void send_synchronous(long bytes) { MPI_Ssend(BYTES(out), peer, 1, WORLD); }
static void send_buffered(long bytes) { MPI_Bsend(BYTES(out), peer, 1, WORLD); }
static void send_waited(long bytes) { MPI_Isend(BYTES(out), peer, 1, WORLD, requests), MPI_Wait(requests, IGNORE); }
static void receive_plain(long bytes) { MPI_Recv(BYTES(in), peer, 1, WORLD, IGNORE); }

static void receive_waited(long bytes) {
    MPI_Status status;
    MPI_Irecv(BYTES(in), peer, 1, WORLD, requests), MPI_Wait(requests, &status);
}

static void receive_tested(long bytes) {
    int done = 0;
    for (MPI_Irecv(BYTES(in), peer, 1, WORLD, requests); !done;) MPI_Test(requests, &done, IGNORE);
}

static void receive_probed(long unused) {
    MPI_Status status;
    int bytes;
    MPI_Probe(peer, 1, WORLD, &status), MPI_Get_count(&status, MPI_BYTE, &bytes);
    MPI_Recv(BYTES(in), peer, 1, WORLD, &status);
}

static void receive_mprobed(long bytes) {
    MPI_Message message;
    MPI_Mprobe(peer, MPI_ANY_TAG, WORLD, &message, IGNORE), MPI_Mrecv(BYTES(in), &message, IGNORE);
}

static void receive_any(long bytes) {
    MPI_Status status;
    MPI_Recv(BYTES(in), peer == MPI_PROC_NULL ? peer : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
}

static long pingpong(long bytes) { return trip(bytes, send_plain, receive_plain); }
static long synchronous(long bytes) { return trip(bytes, send_synchronous, receive_plain); }
static long buffered(long bytes) { return trip(bytes, send_buffered, receive_plain); }
static long waited(long bytes) { return trip(bytes, send_waited, receive_waited); }
static long tested(long bytes) { return trip(bytes, send_plain, receive_tested); }
static long probed(long bytes) { return trip(bytes, send_plain, receive_probed); }
static long mprobed(long bytes) { return trip(bytes, send_plain, receive_mprobed); }
static long any_source(long bytes) { return trip(bytes, send_plain, receive_any); }

static void detach_buffer(void) {
    void *buffer;
    int bytes;
    MPI_Buffer_detach(&buffer, &bytes), free(buffer);
}

static void attach_buffer(long bytes) {
    MPI_Buffer_attach(malloc(2 * bytes + PAGE), 2 * bytes + PAGE);
    release = detach_buffer;
}

/* A receive from any source stays posted, as in a program that listens for a stop signal. */
static MPI_Request listener;
static void cancel_listener(void) { MPI_Cancel(&listener), MPI_Wait(&listener, IGNORE); }
static void post_listener(long unused) {
    static int64_t word;
    MPI_Irecv(&word, 1, MPI_INT64_T, MPI_ANY_SOURCE, 77, WORLD, &listener);
    release = cancel_listener;
}

static long sendrecv(long bytes) {
    fill(out, bytes, stamp);
    MPI_Sendrecv(BYTES(out), peer, 1, BYTES(in), peer, 1, WORLD, IGNORE);
    return check_from_peer(in, bytes, stamp), 1;
}

static long replace(long bytes) {
    fill(out, bytes, stamp + rank);
    MPI_Sendrecv_replace(BYTES(out), peer, 1, peer, 1, WORLD, IGNORE);
    return check_from_peer(out, bytes, stamp + peer), 1;
}

static long to_self(long bytes) {
    fill(out, bytes, stamp);
    MPI_Sendrecv(BYTES(out), rank, 1, BYTES(in), rank, 1, WORLD, IGNORE);
    return check(in, bytes, stamp), 1;
}

/* Persistent requests exchange messages of 24 bytes. The number is how many go each way. */
static int persistent_requests;
static void free_persistent(void) {
    for (int i = 0; i < persistent_requests; i++) MPI_Request_free(&requests[i]);
}

static void make_persistent(long count) {
    for (int i = 0; i < count; i++) {
        MPI_Recv_init(in + i * LINE, 3, MPI_INT64_T, peer, i, WORLD, &requests[i]);
        MPI_Send_init(out + i * LINE, 3, MPI_INT64_T, peer, i, WORLD, &requests[count + i]);
    }
    persistent_requests = 2 * count, release = free_persistent;
}

static long persistent(long count) {
    fill(out, count * LINE, stamp);
    MPI_Startall(2 * count, requests), MPI_Waitall(2 * count, requests, MPI_STATUSES_IGNORE);
    return check_from_peer(in, count * LINE, stamp), 1;
}

static void wait_all(int count) { MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); }

static void wait_any(int count) {
    for (int left = count, index; left > 0; left--) MPI_Waitany(count, requests, &index, IGNORE);
}

static void test_some(int count) {
    int indices[WINDOW], done = 0;
    while (done != MPI_UNDEFINED) MPI_Testsome(count, requests, &done, indices, MPI_STATUSES_IGNORE);
}

/* A window of messages goes one way, and an empty one answers it. */
static inline long window_of(long bytes, void (*complete)(int)) {
    long room = (bytes + LINE - 1) / LINE * LINE;
    long count = room * WINDOW > STREAM_BYTES ? STREAM_BYTES / room + 1 : WINDOW;
    for (int i = 0; leader && i < count; i++) fill(out + i * room, bytes, stamp + i);
    for (int i = 0; i < count; i++)
        if (leader) MPI_Isend(BYTES(out + i * room), peer, 1, WORLD, &requests[i]);
        else MPI_Irecv(BYTES(in + i * room), peer, 1, WORLD, &requests[i]);
    complete(count);
    for (int i = 0; !leader && i < count; i++) check(in + i * room, bytes, stamp + i);
    leader ? receive_plain(0) : send_plain(0);
    return count;
}
static long stream(long bytes) { return window_of(bytes, wait_all); }
static long stream_any(long bytes) { return window_of(bytes, wait_any); }
static long stream_some(long bytes) { return window_of(bytes, test_some); }

/* Each rank sends to the next, and computes for `seconds` before it waits. */
static long shift(long bytes, double seconds) {
    fill(out, bytes, stamp);
    MPI_Irecv(BYTES(in), previous, 1, WORLD, &requests[0]);
    MPI_Isend(BYTES(out), next, 1, WORLD, &requests[1]);
    if (seconds) compute(seconds);
    return wait_all(2), check(in, bytes, stamp), 1;
}
static long around(long bytes) { return shift(bytes, 0); }
/* The ranks compute for as long as the transfer would take at 10 GB/s. */
static long overlap(long bytes) { return shift(bytes, 1e-6 + bytes * 1e-10); }

/* The receiver has waited for 5 ms when the message comes; those are part of the figure. */
static long wake(long bytes) {
    if (leader) compute(5e-3);
    return pingpong(bytes), 1;
}

static long halo(long bytes) {
    int neighbour[2] = {next, previous};
    for (int s = 0; s < 2; s++) fill(out + s * bytes, bytes, stamp + rank);
    for (int s = 0; s < 2; s++) MPI_Irecv(BYTES(in + s * bytes), neighbour[s], s, WORLD, &requests[s]);
    for (int s = 0; s < 2; s++) MPI_Isend(BYTES(out + s * bytes), neighbour[s], 1 - s, WORLD, &requests[2 + s]);
    wait_all(4);
    for (int s = 0; s < 2; s++) check(in + s * bytes, bytes, stamp + neighbour[s]);
    return 1;
}

/* The 6 faces, 12 edges and 8 corners of a 3-D tile, taken as they arrive. The number is a face's bytes. */
static long halo_3d(long face) {
    enum { N = 26 };
    long bytes[N];
    for (int i = 0; i < N; i++) bytes[i] = i % 13 < 3 ? face : i % 13 < 9 ? face / 16 : 8;
    for (int i = 0; i < N; i++) MPI_Irecv(in + i * face, bytes[i], MPI_BYTE, previous, i, WORLD, &requests[i]);
    for (int i = N - 1; i >= 0; i--) {
        fill(out + i * face, bytes[i], stamp);
        MPI_Isend(out + i * face, bytes[i], MPI_BYTE, next, i, WORLD, &requests[N + i]);
    }
    for (int done = 0, i; done < N; done++) MPI_Waitany(N, requests, &i, IGNORE), check(in + i * face, bytes[i], stamp);
    return MPI_Waitall(N, requests + N, MPI_STATUSES_IGNORE), 1;
}

/* `depth` messages arrive in an order unrelated to that of their receives. */
static long match(long depth, int post_first, int source) {
    int64_t *sent = (int64_t *)out, *got = (int64_t *)in;
    if (leader) {
        if (post_first) receive_plain(0);
        for (long i = 0; i < depth; i++) {
            int tag = i * 2654435761u % depth;
            sent[tag] = stamp + tag;
            MPI_Isend(sent + tag, 1, MPI_INT64_T, peer, 10 + tag, WORLD, &requests[i]);
        }
        if (!post_first) send_plain(0);
    } else {
        if (!post_first) receive_plain(0);
        for (int tag = 0; tag < depth; tag++) MPI_Irecv(got + tag, 1, MPI_INT64_T, source, 10 + tag, WORLD, &requests[tag]);
        if (post_first) send_plain(0);
    }
    wait_all(depth);
    for (int tag = 0; !leader && tag < depth; tag++) require(got[tag] == stamp + tag, "a match");
    if (!post_first) leader ? receive_plain(0) : send_plain(0);
    return depth;
}
static long match_posted(long depth) { return match(depth, 1, peer); }
static long match_wildcard(long depth) { return match(depth, 1, MPI_ANY_SOURCE); }
static long match_unexpected(long depth) { return match(depth, 0, peer); }

static long iprobe_nothing(long unused) {
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, 9, WORLD, &found, IGNORE);
    return require(!found, "a probe"), 1;
}

#define MESSAGE_CASES \
    {"p2p.pingpong", pingpong}, {"p2p.synchronous", synchronous}, {"p2p.buffered", buffered, attach_buffer}, \
    {"p2p.waited", waited}, {"p2p.tested", tested}, {"p2p.probed", probed}, {"p2p.mprobed", mprobed}, \
    {"p2p.any_source", any_source}, {"p2p.beside_wildcard", pingpong, post_listener}, {"p2p.sendrecv", sendrecv}, \
    {"p2p.replace", replace}, {"p2p.self", to_self}, {"p2p.persistent", persistent, make_persistent}, \
    {"p2p.stream", stream}, {"p2p.stream_any", stream_any}, {"p2p.stream_some", stream_some}, {"p2p.ring", around}, \
    {"p2p.halo", halo}, {"p2p.halo_3d", halo_3d}, {"progress.overlap", overlap}, {"progress.wake", wake}, \
    {"match.posted", match_posted}, {"match.wildcard", match_wildcard}, {"match.unexpected", match_unexpected}, \
    {"match.iprobe", iprobe_nothing}
