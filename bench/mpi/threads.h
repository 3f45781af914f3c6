/* Several threads of each rank communicate at once, each on its own communicator. The number is how many. */

enum { MAX_THREADS = 16, THREAD_STEPS = 250, THREAD_WINDOWS = 50 };
static MPI_Comm thread_comms[MAX_THREADS];
static int thread_count;

static void free_thread_comms(void) {
    for (int i = 0; i < thread_count; i++) MPI_Comm_free(&thread_comms[i]);
}

static void make_thread_comms(long threads) {
    require(threads <= MAX_THREADS, "the number of threads");
    for (thread_count = 0; thread_count < threads; thread_count++) MPI_Comm_dup(WORLD, &thread_comms[thread_count]);
    release = free_thread_comms;
}

static void in_threads(void *(*work)(void *)) {
    pthread_t others[MAX_THREADS];
    for (int i = 1; i < thread_count; i++) pthread_create(&others[i], NULL, work, &thread_comms[i]);
    work(&thread_comms[0]);
    for (int i = 1; i < thread_count; i++) pthread_join(others[i], NULL);
}

static void *thread_trips(void *comm) {
    for (int64_t turn = 0, word; turn < 2 * THREAD_STEPS; turn++)
        if (turn % 2 != leader) MPI_Send(&turn, 1, MPI_INT64_T, peer, 1, *(MPI_Comm *)comm);
        else MPI_Recv(&word, 1, MPI_INT64_T, peer, 1, *(MPI_Comm *)comm, IGNORE), check_from_peer(&word, 8, turn);
    return NULL;
}

static void *thread_windows(void *comm) {
    MPI_Request own[WINDOW];
    int64_t words[WINDOW];
    for (int step = 0; step < THREAD_WINDOWS; step++) {
        for (int i = 0; i < WINDOW; i++)
            if (leader) words[i] = step, MPI_Isend(&words[i], 1, MPI_INT64_T, peer, 1, *(MPI_Comm *)comm, &own[i]);
            else MPI_Irecv(&words[i], 1, MPI_INT64_T, peer, 1, *(MPI_Comm *)comm, &own[i]);
        MPI_Waitall(WINDOW, own, MPI_STATUSES_IGNORE);
        check(words, sizeof words, step);
    }
    return NULL;
}

static void *thread_sums(void *comm) {
    for (int64_t step = 0, sum; step < THREAD_STEPS; step++)
        MPI_Allreduce(&step, &sum, 1, MPI_INT64_T, MPI_SUM, *(MPI_Comm *)comm), check(&sum, 8, step * size);
    return NULL;
}

/* The first thread makes the round trips, while the others sit in a receive. */
static void *thread_trips_or_listens(void *comm) {
    if (comm != thread_comms) return MPI_Recv(NULL, 0, MPI_BYTE, peer, 2, *(MPI_Comm *)comm, IGNORE), NULL;
    thread_trips(comm);
    for (int i = 1; i < thread_count; i++) MPI_Send(NULL, 0, MPI_BYTE, peer, 2, thread_comms[i]);
    return NULL;
}

static long threads_listener(long threads) { return in_threads(thread_trips_or_listens), THREAD_STEPS * 2; }
static long threads_pingpong(long threads) { return in_threads(thread_trips), threads * THREAD_STEPS * 2; }
static long threads_stream(long threads) { return in_threads(thread_windows), threads * THREAD_WINDOWS * WINDOW; }
static long threads_allreduce(long threads) { return in_threads(thread_sums), threads * THREAD_STEPS; }

#define THREAD_CASES \
    {"threads.pingpong", threads_pingpong, make_thread_comms}, {"threads.stream", threads_stream, make_thread_comms}, \
    {"threads.allreduce", threads_allreduce, make_thread_comms}, {"threads.listener", threads_listener, make_thread_comms}
