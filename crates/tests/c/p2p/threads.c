/* MPI_THREAD_MULTIPLE: eight threads a rank use the library at once. */
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "ring.h"

enum { THREADS = 8, MESSAGES = 500 };

static void in_threads(void *(*work)(void *)) {
    pthread_t threads[THREADS];
    for (long i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
}

static void *stream(void *argument) {
    int thread = (long)argument, is_main;
    unsigned char *in = malloc(100000);
    MPI_Is_thread_main(&is_main);
    CHECK(!is_main);
    for (int i = 0; i < MESSAGES; i++) {
        int bytes = i % 50 ? 1 + i % 7 : 100000;
        unsigned char *out = filled(bytes, thread + i);
        MPI_Request send;
        MPI_Isend(out, bytes, MPI_BYTE, right, thread, WORLD, &send);
        MPI_Recv(in, bytes, MPI_BYTE, left, thread, WORLD, IGNORE);
        MPI_Wait(&send, IGNORE);
        check_filled(in, bytes, thread + i);
        free(out);
    }
    return free(in), NULL;
}
static void each_threads_order_holds(void) { in_threads(stream); }

static void *pass_long(void *argument) {
    enum { BYTES = 1300003 };
    int thread = (long)argument, to = thread % 2 ? right : rank, from = thread % 2 ? left : rank;
    unsigned char *in = malloc(BYTES), *data = filled(BYTES, thread), *mapped;
    MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &mapped);
    memcpy(mapped, data, BYTES);
    for (int i = 0; i < 4; i++) {
        memset(in, 0, BYTES);
        MPI_Sendrecv(i % 2 ? mapped : data, BYTES, MPI_BYTE, to, thread, in, BYTES, MPI_BYTE, from, thread, WORLD, IGNORE);
        check_filled(in, BYTES, thread);
    }
    return MPI_Free_mem(mapped), free(data), free(in), NULL;
}
static void long_messages_arrive_in_any_thread(void) { in_threads(pass_long); }

/* The copy stops at a protected page until another thread has used the library. */
static unsigned char *trap;
static _Atomic int stage;
static void wait_for_the_other_thread(int signal) {
    for (stage = 1; stage == 1;) usleep(1000);
    mprotect(trap, 1, PROT_READ | PROT_WRITE);
}
static void *use_the_library(void *unused) {
    int word = 7, got = 0;
    while (stage == 0) usleep(1000);
    MPI_Sendrecv(&word, 1, MPI_INT, rank, 1, &got, 1, MPI_INT, rank, 1, WORLD, IGNORE);
    CHECK_EQ(got, 7);
    return stage = 2, NULL;
}
static void *probe_once(void *unused) {
    int found;
    return MPI_Iprobe(rank, 0, WORLD, &found, IGNORE), NULL;
}
static void a_long_copy_leaves_the_library_to_other_threads(void) {
    unsigned char *in = mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    unsigned char *out = filled(LARGE, 5);
    in_threads(probe_once);
    trap = in + LARGE / 4;
    struct sigaction handler = {.sa_handler = wait_for_the_other_thread}, before;
    sigaction(SIGSEGV, &handler, &before);
    pthread_t other;
    CHECK(!mprotect(trap, 1, PROT_NONE) && !pthread_create(&other, NULL, use_the_library, NULL));
    MPI_Sendrecv(out, LARGE, MPI_BYTE, rank, 0, in, LARGE, MPI_BYTE, rank, 0, WORLD, IGNORE);
    pthread_join(other, NULL);
    check_filled(in, LARGE, 5);
    sigaction(SIGSEGV, &before, NULL), free(out), munmap(in, LARGE);
}

static _Atomic long total;
static void *take_any(void *argument) {
    for (int i = 0; i < MESSAGES / 5; i++) {
        int got;
        MPI_Message message;
        MPI_Request send;
        MPI_Issend(&i, 1, MPI_INT, right, 0, WORLD, &send);
        MPI_Mprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &message, IGNORE);
        MPI_Mrecv(&got, 1, MPI_INT, &message, IGNORE);
        MPI_Wait(&send, IGNORE);
        total += got;
    }
    return NULL;
}
static void matched_probes_share_out_messages(void) {
    in_threads(take_any);
    CHECK_EQ(total, THREADS * (MESSAGES / 5) * (MESSAGES / 5 - 1) / 2);
}

static MPI_Comm parents[THREADS];
static void *breed(void *argument) {
    long thread = (long)argument;
    MPI_Group everyone;
    MPI_Comm_group(WORLD, &everyone);
    for (int i = 0; i < 6; i++) {
        MPI_Comm child;
        if (i % 3 == 0) MPI_Comm_dup(parents[thread], &child);
        else if (i % 3 == 1) MPI_Comm_split(parents[thread], rank % 2, -rank, &child);
        else MPI_Comm_create_group(WORLD, everyone, thread, &child);
        check_ring(child);
        MPI_Comm_free(&child);
    }
    return MPI_Group_free(&everyone), NULL;
}
static void communicators_are_made_at_once(void) {
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(WORLD, &parents[i]);
    in_threads(breed);
    for (int i = 0; i < THREADS; i++) MPI_Comm_free(&parents[i]);
}

static MPI_Request halves[2];
static int parts_out[THREADS], parts_in[THREADS];
static void *ready_one(void *argument) {
    int thread = (long)argument, arrived = 0;
    parts_out[thread] = rank + thread;
    MPI_Pready(thread, halves[0]);
    while (!arrived) MPI_Parrived(halves[1], thread, &arrived);
    CHECK_EQ(parts_in[thread], left + thread);
    return NULL;
}
static void each_thread_has_a_partition(void) {
    MPI_Psend_init(parts_out, THREADS, 1, MPI_INT, right, 0, WORLD, MPI_INFO_NULL, &halves[0]);
    MPI_Precv_init(parts_in, THREADS, 1, MPI_INT, left, 0, WORLD, MPI_INFO_NULL, &halves[1]);
    MPI_Startall(2, halves);
    in_threads(ready_one);
    for (int i = 0; i < 2; i++) MPI_Wait(&halves[i], IGNORE), MPI_Request_free(&halves[i]);
}

static MPI_Request listening;
static void *cancel_soon(void *request) {
    return usleep(20000), MPI_Cancel(request), NULL;
}
static void a_waiting_thread_is_freed_by_a_cancel(void) {
    for (int persistent = 0; persistent < 2; persistent++) {
        int word, cancelled;
        pthread_t other;
        MPI_Status status;
        if (persistent) MPI_Recv_init(&word, 1, MPI_INT, left, 99, WORLD, &listening), MPI_Start(&listening);
        else MPI_Irecv(&word, 1, MPI_INT, left, 99, WORLD, &listening);
        MPI_Request copy = listening;
        pthread_create(&other, NULL, cancel_soon, &copy);
        MPI_Wait(&listening, &status);
        pthread_join(other, NULL);
        MPI_Test_cancelled(&status, &cancelled);
        CHECK(cancelled);
        if (persistent) MPI_Request_free(&listening);
    }
}

int main(int argc, char **argv) {
    join_ring(MPI_THREAD_MULTIPLE);
    STEP(each_threads_order_holds);
    STEP(long_messages_arrive_in_any_thread);
    STEP(a_long_copy_leaves_the_library_to_other_threads);
    STEP(matched_probes_share_out_messages);
    STEP(communicators_are_made_at_once);
    STEP(each_thread_has_a_partition);
    STEP(a_waiting_thread_is_freed_by_a_cancel);
    return leave_ring();
}
