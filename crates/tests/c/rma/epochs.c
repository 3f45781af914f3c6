/* Synchronisation and its errors, on every flavour of window. */
#include <pthread.h>
#include <unistd.h>

#include "stop.h"
#include "window.h"

enum { BYTES = 1 << 20, ROUNDS = 50, THREADS = 2, TERMS = 600 };

#define WORDS ((volatile long *)w.base)

static MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Win_get_group(w.win, &all);
    MPI_Group_incl(all, 1, &member, &one);
    MPI_Group_free(&all);
    return one;
}

/* No put may land before its target has posted. Every third epoch is empty. */
static void post_start_complete_wait(void) {
    MPI_Group origin = group_of(left), target = group_of(right);
    for (long round = 1; round <= ROUNDS; round++) {
        if (round % size == rank) usleep(300);
        CHECK_EQ(WORDS[0], 0);
        MPI_Win_post(origin, 0, w.win);
        MPI_Win_start(target, 0, w.win);
        if (round % 3) MPI_Put(&round, 1, MPI_LONG, right, AT(right, 0), 1, MPI_LONG, w.win);
        MPI_Win_complete(w.win);
        if (round % 2) MPI_Win_wait(w.win);
        else for (int done = 0; !done;) MPI_Win_test(w.win, &done);
        CHECK_EQ(WORDS[0], round % 3 ? round : 0);
        WORDS[0] = 0;
    }
    MPI_Win_post(origin, MPI_MODE_NOCHECK, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_start(target, MPI_MODE_NOCHECK, w.win);
    MPI_Put(&(long){7}, 1, MPI_LONG, right, AT(right, 0), 1, MPI_LONG, w.win);
    MPI_Win_complete(w.win);
    MPI_Win_wait(w.win);
    CHECK_EQ(WORDS[0], 7);
    MPI_Group_free(&origin), MPI_Group_free(&target);
}

/* Operations are local: the target posts only once it has heard that they have returned. */
static void operations_before_the_post(void) {
    static long many[1000];
    long sum = 0, swapped = -1, got = -1;
    MPI_Group origin = group_of(left), target = group_of(right);
    MPI_Datatype gaps;
    for (int i = 0; i < 1000; i++) many[i] = i + 1;
    MPI_Type_vector(1000, 1, 2, MPI_LONG, &gaps), MPI_Type_commit(&gaps);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    MPI_Win_start(target, 0, w.win);
    MPI_Put(many, 1000, MPI_LONG, right, AT(right, 80), 1, gaps, w.win);
    MPI_Type_free(&gaps);
    for (long term = 1; term <= 3; term++) MPI_Accumulate(&term, 1, MPI_LONG, right, AT(right, 0), 1, MPI_LONG, MPI_SUM, w.win);
    MPI_Fetch_and_op(NULL, &sum, MPI_LONG, right, AT(right, 0), MPI_NO_OP, w.win);
    MPI_Compare_and_swap(&many[8], &many[1], &swapped, MPI_LONG, right, AT(right, 8), w.win);
    MPI_Get(&got, 1, MPI_LONG, right, AT(right, 16), 1, MPI_LONG, w.win);
    if (!is("dynamic")) CHECK_CLASS(MPI_Put(many, 1, MPI_LONG, right, BYTES, 1, MPI_LONG, w.win), MPI_ERR_RMA_RANGE);
    MPI_Barrier(MPI_COMM_WORLD);
    CHECK(!WORDS[0] && !WORDS[10]);
    WORDS[1] = 2, WORDS[2] = 5;
    MPI_Win_post(origin, 0, w.win);
    CHECK_EQ(MPI_Win_complete(w.win), MPI_SUCCESS);
    MPI_Win_wait(w.win);
    CHECK(sum == 6 && swapped == 2 && got == 5 && WORDS[1] == 9 && WORDS[10 + 2 * 999] == 1000);
    MPI_Group_free(&origin), MPI_Group_free(&target);
}

/* Ranks 1 and 2 each hold a shared lock for 10 ms at a time, half a step apart, until the last rank has written. */
static void writer_among_readers(void) {
    long written = 0;
    if (rank == size - 1) {
        usleep(20000);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Put(&(long){1}, 1, MPI_LONG, 0, AT(0, 0), 1, MPI_LONG, w.win);
        MPI_Win_unlock(0, w.win);
    }
    if (rank == 2) usleep(5000);
    while ((rank == 1 || rank == 2) && !written) {
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        MPI_Get(&written, 1, MPI_LONG, 0, AT(0, 0), 1, MPI_LONG, w.win);
        usleep(10000);
        MPI_Win_unlock(0, w.win);
    }
}

/* Rank 0 reads until ranks 1 and 2 have read many times, so they must pass the writer that waits. */
static void readers_pass_a_writer(void) {
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 3) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win), MPI_Win_unlock(0, w.win);
    if (rank == 1 || rank == 2) {
        for (int i = 0; i < ROUNDS; i++) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win), usleep(1500), MPI_Win_unlock(0, w.win);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
    for (int i = 0; rank == 0 && i < 2; i++) MPI_Recv(NULL, 0, MPI_BYTE, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (rank == 0) MPI_Win_unlock(0, w.win);
}

static void cycle_of_locks(void) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank, 0, w.win);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_lock(rank % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, right, 0, w.win);
}

/* Rank 0 puts each number once, into 1 to 17 words at any place in a line. Rank 1 takes and clears the words. */
static void stored_once(void) {
    enum { MOST = 17, PLACES = MOST + 8, DONE = 64 };
    long numbers[MOST], last[PLACES] = {0};
    MPI_Win_lock_all(0, w.win);
    double end = MPI_Wtime() + 0.3;
    for (long number = 1; rank == 0 && (number % 256 || MPI_Wtime() < end); number++) {
        int count = number % 2 ? 1 : 1 + number % MOST;
        for (int i = 0; i < count; i++) numbers[i] = number;
        MPI_Put(numbers, count, MPI_LONG, 1, AT(1, number / 64 % 8 * 8), count, MPI_LONG, w.win);
        MPI_Win_flush_local(1, w.win);
    }
    if (rank == 0) MPI_Put(&(long){1}, 1, MPI_LONG, 1, AT(1, 8 * DONE), 1, MPI_LONG, w.win), MPI_Win_flush(1, w.win);
    while (rank == 1 && !WORDS[DONE])
        for (int i = 0; i < PLACES; i++) {
            long taken = __atomic_exchange_n(&WORDS[i], 0, __ATOMIC_SEQ_CST);
            CHECK(!taken || taken > last[i]);
            if (taken) last[i] = taken;
        }
    MPI_Win_unlock_all(w.win);
}

/* Writers keep two words equal but for the time that they hold the lock. */
static void locks(void) {
    long pair[2];
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, w.win);
        MPI_Get(pair, 2, MPI_LONG, 0, AT(0, 0), 2, MPI_LONG, w.win);
        MPI_Win_flush_local(0, w.win);
        for (int i = 0; i < 2; i++) {
            pair[i]++;
            MPI_Put(&pair[i], 1, MPI_LONG, 0, AT(0, 8 * i), 1, MPI_LONG, w.win);
            MPI_Win_flush_all(w.win);
        }
        MPI_Win_unlock(0, w.win);
        if (round % 2) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, w.win);
        else MPI_Win_lock_all(0, w.win);
        MPI_Get(pair, 2, MPI_LONG, 0, AT(0, 0), 2, MPI_LONG, w.win);
        if (round % 2) MPI_Win_unlock(0, w.win);
        else MPI_Win_unlock_all(w.win);
        CHECK_EQ(pair[0], pair[1]);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) CHECK_EQ(WORDS[1], ROUNDS * size);
}

static void *contend(void *tickets) {
    static const long one = 1;
    int ints[TERMS];
    double doubles[TERMS], old;
    for (int i = 0; i < TERMS; i++) ints[i] = doubles[i] = i;
    for (int round = 0; round < ROUNDS; round++) {
        long ticket, guess, next, found = 0;
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, AT(0, 0), MPI_SUM, w.win);
        MPI_Accumulate(ints, TERMS, MPI_INT, 0, AT(0, 16), TERMS, MPI_INT, MPI_SUM, w.win);
        MPI_Accumulate(&ints[1], 1, MPI_INT, 0, AT(0, 16), 1, MPI_INT, MPI_SUM, w.win);
        MPI_Accumulate(doubles, TERMS, MPI_DOUBLE, 0, AT(0, 8192), TERMS, MPI_DOUBLE, MPI_SUM, w.win);
        MPI_Fetch_and_op(&doubles[1], &old, MPI_DOUBLE, 0, AT(0, 8192), MPI_SUM, w.win);
        do {
            guess = found, next = guess + 1;
            MPI_Compare_and_swap(&next, &guess, &found, MPI_LONG, 0, AT(0, 8), w.win);
            MPI_Win_flush(0, w.win);
        } while (found != guess);
        *(long *)tickets += ticket;
    }
    return NULL;
}

static void contended_atomics(void) {
    pthread_t threads[THREADS];
    long tickets[THREADS] = {0}, total = ROUNDS * THREADS * size;
    MPI_Win_lock_all(0, w.win);
    for (int i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, contend, &tickets[i]);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    MPI_Win_unlock_all(w.win);
    MPI_Allreduce(MPI_IN_PLACE, tickets, THREADS, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(tickets[0] + tickets[1], total * (total - 1) / 2);
    if (rank > 0) return;
    CHECK(WORDS[0] == total && WORDS[1] == total);
    for (int i = 0; i < TERMS; i++) {
        CHECK_EQ(((int *)(w.base + 16))[i], total * (i ? i : 1));
        CHECK_EQ(((double *)(w.base + 8192))[i], total * (i ? i : 1));
    }
}

/* Every rank draws tickets from rank 0 and raises a maximum. Rank 0 prints how many transfers it has made itself. */
static void counters(void) {
    long tickets = 0, total = ROUNDS * size;
    int index, unused;
    unsigned long long transfers;
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &unused);
    CHECK(!MPI_T_pvar_get_index("direct_transfers", MPI_T_PVAR_CLASS_COUNTER, &index));
    MPI_T_pvar_session_create(&session);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &unused);
    MPI_T_pvar_start(session, handle);
    MPI_Win_lock_all(0, w.win);
    for (long round = 0, ticket; round < ROUNDS; round++) {
        MPI_Fetch_and_op(&(long){1}, &ticket, MPI_LONG, 0, AT(0, 0), MPI_SUM, w.win);
        MPI_Win_flush(0, w.win);
        MPI_Accumulate(&(int){ticket}, 1, MPI_INT, 0, AT(0, 8), 1, MPI_INT, MPI_MAX, w.win);
        MPI_Accumulate(&(int){1}, 1, MPI_INT, 0, AT(0, 17), 1, MPI_INT, MPI_SUM, w.win);
        tickets += ticket;
    }
    MPI_Win_unlock_all(w.win);
    MPI_Allreduce(MPI_IN_PLACE, &tickets, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(tickets, total * (total - 1) / 2);
    if (rank > 0) return;
    CHECK(WORDS[0] == total && WORDS[1] == total - 1 && WORDS[2] == total << 8);
    CHECK(!MPI_T_pvar_read(session, handle, &transfers));
    printf("%llu\n", transfers);
}

/* Rank 1 makes no call until rank 0 is done with it. */
static void sleeping_target(void) {
    static long data[BYTES / sizeof(long)], back[BYTES / sizeof(long)];
    const int count = BYTES / sizeof(long) - 1;
    if (rank == 0) {
        usleep(10000);
        data[count - 1] = 5;
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, w.win);
        MPI_Put(data, count, MPI_LONG, 1, AT(1, 8), count, MPI_LONG, w.win);
        MPI_Win_flush(1, w.win);
        MPI_Get(back, count, MPI_LONG, 1, AT(1, 8), count, MPI_LONG, w.win);
        MPI_Win_flush(1, w.win);
        CHECK_EQ(back[count - 1], 5);
        MPI_Accumulate(&(long){1}, 1, MPI_LONG, 1, AT(1, 0), 1, MPI_LONG, MPI_SUM, w.win);
        MPI_Win_unlock(1, w.win);
    }
    while (rank == 1 && !WORDS[0]) usleep(1000);
}

/* With RDMA, puts and gets need nothing of the target. Both ranks run on one kernel. */
static void stopped_target(void) {
    static long data[BYTES / sizeof(long)], back[BYTES / sizeof(long)];
    int pid = getpid();
    MPI_Win_lock_all(0, w.win);
    MPI_Bcast(&pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
    if (rank == 0) {
        stop(pid);
        for (int count = 1; count <= (int)(BYTES / sizeof(long)); count *= 50) {
            data[count - 1] = count;
            MPI_Put(data, count, MPI_LONG, 1, 0, count, MPI_LONG, w.win), MPI_Win_flush(1, w.win);
            MPI_Get(back, count, MPI_LONG, 1, 0, count, MPI_LONG, w.win), MPI_Win_flush(1, w.win);
            CHECK(!memcmp(back, data, count * sizeof(long)));
        }
        CHECK(!kill(pid, SIGCONT));
    }
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Win_unlock_all(w.win);
    CHECK(rank != 1 || WORDS[49] == 50);
}

static void errors(void) {
    static char bytes[BYTES];
    MPI_Group group = group_of(right);
    MPI_Datatype gaps;
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Put(bytes, 1, MPI_BYTE, right, AT(right, 0), 1, MPI_BYTE, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock(right, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_unlock_all(w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_flush(right, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_complete(w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_wait(w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, size, 0, w.win), MPI_ERR_RANK);
    if (!is("dynamic")) CHECK_CLASS(MPI_Win_attach(w.win, w.base + 8, 8), MPI_ERR_RMA_FLAVOR);

    MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win);
    CHECK_CLASS(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_lock_all(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_start(group, 0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
    CHECK_CLASS(MPI_Put(bytes, 2, MPI_INT, right, AT(right, 0), 1, MPI_INT, w.win), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Get(bytes, 1, MPI_INT, right, -1, 1, MPI_INT, w.win), MPI_ERR_DISP);
    CHECK_CLASS(MPI_Accumulate(bytes, 1, MPI_INT, right, AT(right, 0), 1, MPI_FLOAT, MPI_SUM, w.win), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Fetch_and_op(bytes, bytes + 8, MPI_DOUBLE, right, AT(right, 0), MPI_BXOR, w.win), MPI_ERR_OP);

    /* Only the target knows the ranges of a dynamic window, so the error comes with the flush. */
#define REFUSED(call)                                                         \
    do {                                                                      \
        int started = (call), flushed = MPI_Win_flush(right, w.win);          \
        CHECK_CLASS(is("dynamic") ? flushed : started, MPI_ERR_RMA_RANGE);    \
    } while (0)
    memset(bytes, 1, BYTES);
    MPI_Type_vector(2, 1, -1, MPI_LONG, &gaps);
    MPI_Type_commit(&gaps);
    REFUSED(MPI_Put(bytes, 8, MPI_BYTE, right, AT(right, BYTES - 7), 8, MPI_BYTE, w.win));
    REFUSED(MPI_Put(bytes, 2, MPI_LONG, right, AT(right, 0), 1, gaps, w.win));
    REFUSED(MPI_Get(bytes, BYTES, MPI_BYTE, right, AT(right, BYTES), BYTES, MPI_BYTE, w.win));
    REFUSED(MPI_Put(bytes, BYTES, MPI_BYTE, right, AT(right, BYTES), BYTES, MPI_BYTE, w.win));
    REFUSED(MPI_Fetch_and_op(bytes, bytes + 8, MPI_LONG, right, AT(right, BYTES), MPI_SUM, w.win));
    CHECK_EQ(MPI_Win_unlock(right, w.win), MPI_SUCCESS);
    MPI_Barrier(MPI_COMM_WORLD);
    for (size_t i = 0; i < BYTES / sizeof(long); i++) CHECK(!WORDS[i]);
    MPI_Type_free(&gaps), MPI_Group_free(&group);
}

static void fatal_range(void) {
    MPI_Win_lock_all(0, w.win);
    MPI_Put(&(long){0}, 1, MPI_LONG, right, AT(right, BYTES), 1, MPI_LONG, w.win);
    MPI_Win_unlock_all(w.win);
}

int main(int argc, char **argv) {
    CHECK(argc >= 2);
    begin(MPI_THREAD_MULTIPLE);
    FOR_EACH_FLAVOR(flavor) {
        if (argc > 2 && strcmp(flavor, argv[2])) continue;
        open_window(flavor, BYTES);
        CASE(post_start_complete_wait); CASE(locks); CASE(contended_atomics); CASE(sleeping_target);
        CASE(errors); CASE(fatal_range); CASE(operations_before_the_post); CASE(writer_among_readers);
        CASE(readers_pass_a_writer); CASE(cycle_of_locks); CASE(stored_once); CASE(stopped_target);
        CASE(counters);
        close_window();
    }
    END_CASES();
    return MPI_Finalize();
}
