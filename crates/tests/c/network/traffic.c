/* Traffic for the tests of networks. The first argument names the case. */
#define _GNU_SOURCE
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
static int rank, size, next, previous;
static const char *argument;

static void fill(uint64_t *words, long count, uint64_t seed) {
    for (long i = 0; i < count; i++) words[i] = seed * 0x9e3779b97f4a7c15 + i;
}

static void verify(const uint64_t *words, long count, uint64_t seed) {
    for (long i = 0; i < count; i++) CHECK(words[i] == seed * 0x9e3779b97f4a7c15 + i);
}

static void say(const char *text) {
    printf("%s %d %d\n", text, rank, getpid());
    fflush(stdout);
}

static int exists(const char *path) { return access(path, F_OK) == 0; }

/* Every rank sends to every other at once, at three sizes. */
static void everyone(void) {
    for (long count = 1; count < 200000; count *= 300) {
        uint64_t *out = malloc(8 * count), *in = malloc(8 * count * size);
        MPI_Request requests[2 * size];
        fill(out, count, rank);
        for (int peer = 0; peer < size; peer++) {
            MPI_Isend(out, count, MPI_UINT64_T, peer, 0, WORLD, &requests[2 * peer]);
            MPI_Irecv(in + peer * count, count, MPI_UINT64_T, peer, 0, WORLD, &requests[2 * peer + 1]);
        }
        MPI_Waitall(2 * size, requests, MPI_STATUSES_IGNORE);
        for (int peer = 0; peer < size; peer++) verify(in + peer * count, count, peer);
        free(out), free(in);
    }
}

/* Numbered messages of all sizes go round the ring until the file `argument` exists. */
static void stream(void) {
    enum { BURST = 8, MOST = 150000 };
    uint64_t *out = malloc(8 * BURST * MOST), *in = malloc(8 * MOST);
    for (long number = 0, stop = 0; !stop; number += BURST) {
        MPI_Request requests[BURST];
        for (long i = 0; i < BURST; i++) {
            fill(out + i * MOST, MOST >> (number + i) % 19, number + i);
            MPI_Isend(out + i * MOST, MOST >> (number + i) % 19, MPI_UINT64_T, next, i, WORLD, &requests[i]);
        }
        for (long i = 0; i < BURST; i++) {
            MPI_Status status;
            int count;
            MPI_Recv(in, MOST, MPI_UINT64_T, previous, MPI_ANY_TAG, WORLD, &status);
            MPI_Get_count(&status, MPI_UINT64_T, &count);
            CHECK_EQ(count, MOST >> (number + i) % 19);
            verify(in, count, number + i);
        }
        MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        if (number % (16 * BURST)) continue;
        say("streaming");
        stop = exists(argument);
        MPI_Allreduce(MPI_IN_PLACE, &stop, 1, MPI_LONG, MPI_MAX, WORLD);
    }
    int is_left;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &is_left, MPI_STATUS_IGNORE);
    CHECK(!is_left);
}

/* Rank 1 waits on a quiet connection for a rank 0 that never sends. */
static void idle(void) {
    everyone();
    say("idle");
    if (rank == 0) pause();
    MPI_Recv(NULL, 0, MPI_BYTE, 0, 1, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 0 sends bursts, and then stays out of the library until rank 1 has made the file `argument`. */
static void burst_then_compute(void) {
    enum { BURST = 20 };
    MPI_Request requests[BURST];
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < BURST; i++) {
            if (rank == 0) MPI_Isend(&rank, 1, MPI_INT, 1, i, WORLD, &requests[i]);
            else MPI_Recv(&next, 1, MPI_INT, 0, i, WORLD, MPI_STATUS_IGNORE);
        }
        if (rank == 1) fclose(fopen(argument, "w"));
        while (rank == 0 && unlink(argument)) {}
        if (rank == 0) MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        MPI_Barrier(WORLD);
    }
}

/* Rank 0 waits for its bursts, and then stops with its helper thread until rank 1 has them. */
static void burst_then_stop(void) {
    enum { BURST = 3 };
    MPI_Request requests[BURST];
    int pid = getpid(), index, is_done;
    MPI_Bcast(&pid, 1, MPI_INT, 0, WORLD), MPI_Barrier(WORLD);
    for (int round = 0; round < 30; round++) {
        for (int i = 0; i < BURST; i++) {
            if (rank == 0) MPI_Isend(&round, 1, MPI_INT, 1, i, WORLD, &requests[i]);
            else MPI_Recv(&index, 1, MPI_INT, 0, i, WORLD, MPI_STATUS_IGNORE);
            CHECK(rank == 0 || index == round);
        }
        if (rank == 0 && round % 3 == 0) MPI_Waitall(BURST, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < BURST && rank == 0 && round % 3; i++) {
            if (round % 3 == 1) MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
            else MPI_Waitany(BURST, requests, &index, MPI_STATUS_IGNORE);
        }
        if (rank == 0) raise(SIGSTOP);
        MPI_Ibarrier(WORLD, requests);
        do {
            if (rank == 1) kill(pid, SIGCONT);
            MPI_Test(requests, &is_done, MPI_STATUS_IGNORE);
        } while (!is_done);
    }
}

/* Rank 0 prints the Mbit/s at which it sends large messages to rank 1, in the best of several tries. */
static void bandwidth(void) {
    enum { COUNT = 8 << 20 };
    uint64_t *words = malloc(8L * COUNT);
    double best = 0;
    fill(words, COUNT, rank);
    for (int try = 0; try < 8; try++) {
        MPI_Barrier(WORLD);
        double start = MPI_Wtime();
        if (rank == 0) MPI_Send(words, COUNT, MPI_UINT64_T, 1, 0, WORLD);
        else MPI_Recv(words, COUNT, MPI_UINT64_T, 0, 0, WORLD, MPI_STATUS_IGNORE);
        MPI_Barrier(WORLD);
        double rate = 64e-6 * COUNT / (MPI_Wtime() - start);
        if (rate > best) best = rate;
    }
    verify(words, COUNT, 0);
    if (rank == 0) printf("%.0f\n", best);
}

static void no_network(void) {
    everyone();
    DIR *descriptors = opendir("/proc/self/fd");
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        struct sockaddr_storage address = {0};
        getsockname(atoi(entry->d_name), (struct sockaddr *)&address, &(socklen_t){sizeof address});
        CHECK(address.ss_family != AF_INET && address.ss_family != AF_INET6);
    }
    CHECK(!dlopen("libfabric.so.1", RTLD_NOW | RTLD_NOLOAD));
}

/* Exchanges messages from and into memory that is mapped afresh, at the same addresses, every time. */
static void *remap_thread(void *tag) {
    enum { COUNT = 40000, BYTES = 2 * 8 * COUNT };
    uint64_t *words = NULL;
    for (int round = 0; round < 20; round++) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | (words ? MAP_FIXED : 0);
        uint64_t *own = words = mmap(words, BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (round % 4 > 1) MPI_Alloc_mem(BYTES, MPI_INFO_NULL, &own);
        for (int again = 0; again < 2; again++) {
            fill(own, COUNT, round + again + (long)tag);
            MPI_Sendrecv(own, COUNT, MPI_UINT64_T, next, (long)tag, own + COUNT, COUNT, MPI_UINT64_T, previous,
                         (long)tag, WORLD, MPI_STATUS_IGNORE);
            verify(own + COUNT, COUNT, round + again + (long)tag);
        }
        if (own != words) MPI_Free_mem(own);
    }
    return NULL;
}

static struct { unsigned char code[6][16]; struct sigaction actions[32]; } before, after;

/* The first instructions of libc's memory functions, which a hook would overwrite, and the signal handlers. */
static void look_at_process(__typeof__(before) *state) {
    const char *names[] = {"mmap", "munmap", "mremap", "madvise", "brk", "shmdt"};
    for (int i = 0; i < 6; i++) memcpy(state->code[i], dlsym(RTLD_DEFAULT, names[i]), 16);
    for (int signal = 1; signal < 32; signal++) sigaction(signal, NULL, &state->actions[signal]);
}

static void remap(void) {
    pthread_t threads[3];
    for (long i = 0; i < 3; i++) pthread_create(&threads[i], NULL, remap_thread, (void *)i);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    look_at_process(&after);
    CHECK(!memcmp(before.code, after.code, sizeof after.code));
    for (int signal = 1; signal < 32; signal++) CHECK(before.actions[signal].sa_handler == after.actions[signal].sa_handler);
}

/* Every rank sends far more than it has slots for, and only then receives. */
static void overflow(void) {
    enum { MESSAGES = 3000 };
    MPI_T_pvar_session session;
    MPI_T_pvar_handle handle;
    unsigned long long epochs = 0;
    int index, unused;
    MPI_T_init_thread(MPI_THREAD_SINGLE, &unused);
    MPI_T_pvar_session_create(&session);
    CHECK_EQ(MPI_T_pvar_get_index("epochs", MPI_T_PVAR_CLASS_COUNTER, &index), MPI_SUCCESS);
    MPI_T_pvar_handle_alloc(session, index, NULL, &handle, &unused);
    MPI_T_pvar_start(session, handle);
    MPI_Barrier(WORLD);
    for (int i = 0; i < MESSAGES; i++) MPI_Send(&i, 1, MPI_INT, next, i % 7, WORLD);
    for (int i = 0, got; i < MESSAGES; i++) {
        MPI_Recv(&got, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK_EQ(got, i);
    }
    MPI_T_pvar_read(session, handle, &epochs);
    CHECK(epochs > 0);
    MPI_T_finalize();
}

/* The ranks first talk once the file `argument` exists. */
static void late_contact(void) {
    say("ready");
    while (!exists(argument)) usleep(10000);
    everyone();
}

/* Sends from blocks that are freed, moved and discarded between sends carry what the block holds now. */
static void recycle(void) {
    enum { COUNT = 40000, BYTES = 8 * COUNT };
    static uint64_t in[COUNT];
    MPI_Request inactive = MPI_REQUEST_NULL;
    uint64_t *words = NULL;
    mallopt(M_MMAP_THRESHOLD, 1 << 17);
    for (int round = 0; round < 12; round++) {
        if (round % 4 == 2) madvise((char *)words + 8192 - (uintptr_t)words % 4096, BYTES / 2, MADV_DONTNEED);
        else if (round % 4 == 3) words = realloc(words, (round + 2) * BYTES);
        else free(words), words = malloc(BYTES);
        fill(words, COUNT, round + rank);
        if (round == 0) {
            MPI_Send_init(words, COUNT, MPI_UINT64_T, next, 0, WORLD, &inactive);
            MPI_Start(&inactive);
            MPI_Recv(in, COUNT, MPI_UINT64_T, previous, 0, WORLD, MPI_STATUS_IGNORE);
            MPI_Wait(&inactive, MPI_STATUS_IGNORE);
        }
        MPI_Sendrecv(words, COUNT, MPI_UINT64_T, next, 0, in, COUNT, MPI_UINT64_T, previous, 0, WORLD, MPI_STATUS_IGNORE);
        verify(in, COUNT, round + previous);
        MPI_Sendrecv(in, COUNT, MPI_UINT64_T, previous, 0, words, COUNT, MPI_UINT64_T, next, 0, WORLD, MPI_STATUS_IGNORE);
        verify(words, COUNT, round + rank);
    }
    MPI_Request_free(&inactive);
}

static long status_field(const char *path, const char *name) {
    char line[200];
    long value = -1;
    FILE *file = fopen(path, "r");
    while (fgets(line, sizeof line, file))
        if (!strncmp(line, name, strlen(name))) value = atol(line + strlen(name));
    fclose(file);
    return value;
}

/* Rank 0 prints the KiB that it has pinned: at first, after sending one buffer often, and after freeing that. */
static void pinned(void) {
    enum { BYTES = 1 << 20 };
    long kib[3];
    MPI_Barrier(WORLD);
    char *block = memset(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, BYTES);
    kib[0] = status_field("/proc/self/status", "VmPin:");
    for (int i = 0; i < 10; i++) {
        if (rank == 0) MPI_Send(block, BYTES, MPI_BYTE, 1, 0, WORLD);
        else MPI_Recv(block, BYTES, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    }
    kib[1] = status_field("/proc/self/status", "VmPin:");
    munmap(block, BYTES);
    for (int i = 0; i < 5; i++) MPI_Barrier(WORLD);
    kib[2] = status_field("/proc/self/status", "VmPin:");
    if (rank == 0) printf("%ld %ld %ld\n", kib[0], kib[1], kib[2]);
}

static long wake_ups(void) {
    long sum = 0;
    char path[300];
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) {
        snprintf(path, sizeof path, "/proc/self/task/%s/status", task->d_name);
        if (task->d_name[0] != '.') sum += status_field(path, "voluntary_ctxt_switches:");
    }
    closedir(tasks);
    return sum;
}

/* While both ranks stay out of the library their helpers sleep, and rank 0's still takes a message that wakes it. */
static void sleeping_helper(void) {
    MPI_Request request;
    everyone();
    if (rank == 0) MPI_Irecv(NULL, 0, MPI_BYTE, 1, 9, WORLD, &request);
    usleep(300000);
    long before = wake_ups();
    sleep(1);
    long woken = wake_ups() - before;
    CHECK(woken < 60);
    if (rank == 1) MPI_Ssend(NULL, 0, MPI_BYTE, 0, 9, WORLD), fclose(fopen(argument, "w"));
    while (rank == 0 && unlink(argument)) usleep(1000);
    if (rank == 0) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void deadlock(void) { MPI_Recv(NULL, 0, MPI_BYTE, next, 5, WORLD, MPI_STATUS_IGNORE); }

int main(int argc, char **argv) {
    int provided;
    CHECK(argc > 1);
    argument = argv[2];
    /* Dunlin would take a crash signal that had its default action. */
    for (const int *crash = (int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, 0}; *crash; crash++) signal(*crash, _Exit);
    look_at_process(&before);
    MPI_Init_thread(&argc, &argv, strcmp(argv[1], "remap") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &size);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    CASE(everyone);
    CASE(stream);
    CASE(idle);
    CASE(burst_then_compute);
    CASE(burst_then_stop);
    CASE(bandwidth);
    CASE(no_network);
    CASE(remap);
    CASE(overflow);
    CASE(late_contact);
    CASE(recycle);
    CASE(pinned);
    CASE(sleeping_helper);
    CASE(deadlock);
    END_CASES();
    return MPI_Finalize();
}
