/* What goes wrong for users, one case a run. Built with -DOTHER, it is another program. */
#include <mpi.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "../rma/stop.h"
#include "types.h"

#ifdef OTHER
long padding[100] = {1};
#endif
static long in_data = 10, in_bss, big[1 << 17];

static void globals(void) {
    shmem_long_atomic_add(&in_data, 5, right);
    shmem_long_p(&in_bss, me + 1, right);
    shmem_barrier_all();
    CHECK(in_data == 15 && in_bss == left + 1);
}

static void heap_only(void) {
    long *word = shmem_calloc(1, sizeof *word);
    shmem_long_p(word, me + 1, right);
    shmem_barrier_all();
    CHECK_EQ(*word, left + 1);
}

/* PE 1 makes no call until PE 0 is done with it. */
static void busy_target(void) {
    static long lock;
    static volatile long done;
    shmem_barrier_all();
    if (me == 0) {
        usleep(20000);
        shmem_set_lock(&lock);
        big[7] = 7;
        shmem_long_put(big, big, sizeof big / sizeof *big, 1);
        shmem_quiet();
        CHECK_EQ(shmem_long_atomic_fetch_add(&big[7], 1, 1), 7);
        shmem_long_get(big, big, sizeof big / sizeof *big, 1);
        CHECK_EQ(big[7], 8);
        shmem_clear_lock(&lock);
        /* This one leaves without a quiet, and while this PE makes no call either. */
        shmem_long_p((long *)&done, 1, 1);
    }
    while (!done) usleep(1000);
    if (me == 1) shmem_long_p((long *)&done, 1, 0);
}

/* With RDMA, puts and gets need nothing of the target, on any part of a heap that grows and shrinks. */
static void stopped_target(void) {
    enum { WORDS = 1 << 16 };
    static long pid, back[WORDS];
    long *first = shmem_malloc(64);
    shmem_free(shmem_malloc(1 << 20));
    long *areas[] = {big, shmem_calloc(WORDS, sizeof(long)), shmem_calloc(4 * WORDS, sizeof(long))};
    pid = getpid();
    shmem_barrier_all();
    if (me == 0) {
        stop(pid = shmem_long_g(&pid, 1));
        shmem_long_p(first, 3, 1);
        for (int i = 0; i < 3; i++) {
            areas[i][WORDS - 1] = i + 1;
            shmem_long_put(areas[i], areas[i], WORDS, 1), shmem_quiet();
            shmem_long_get(back, areas[i], WORDS, 1);
            CHECK(back[WORDS - 1] == i + 1 && shmem_long_g(first, 1) == 3);
        }
        CHECK(!kill(pid, SIGCONT));
    }
    shmem_barrier_all();
    CHECK_EQ(areas[2][WORDS - 1], 3);
}

static void forks(void) {
    int status, go[2];
    char byte;
    long *heap = shmem_calloc(2, sizeof *heap);
    CHECK(!pipe(go));
    pid_t child = fork();
    if (child == 0) {
        CHECK(read(go[0], &byte, 1) == 1 && in_data == 10 && in_bss == 0 && heap[0] == 0);
        in_data = in_bss = heap[1] = -1;
        exit(0);
    }
    shmem_barrier_all();
    shmem_long_p(heap, 1, right);
    globals();
    CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(in_data == 15 && shmem_long_g(&in_bss, right) == me + 1 && heap[0] == 1 && heap[1] == 0);
}

/* PE 0 puts each number once, in one of several forms, and PE 1 takes and clears the words. */
static void stored_once(void) {
    static long done;
    static int words[8];
    int last[8] = {0};
    for (int number = 1; me == 0 && (number % 256 || clock() < CLOCKS_PER_SEC / 3); number++) {
        int numbers[] = {number, number, number, number, number, number, number};
        if (number % 3 == 0) shmem_int_iput(words, numbers, 2, 1, 3, 1);
        else shmem_int_put(words, numbers, number % 3 == 1 ? 1 : 1 + number % 7, 1);
    }
    if (me == 0) shmem_long_atomic_set(&done, 1, 1);
    while (me == 1 && !__atomic_load_n(&done, __ATOMIC_ACQUIRE))
        for (int i = 0; i < 8; i++) {
            int taken = __atomic_exchange_n(&words[i], 0, __ATOMIC_SEQ_CST);
            CHECK(!taken || taken > last[i]);
            if (taken) last[i] = taken;
        }
}

static void gibibyte(void) {
    char *heap = shmem_malloc(1 << 30);
    printf("%s\n", heap ? "allocated" : "NULL");
    if (heap) shmem_char_p(heap + (1 << 30) - 1, 1, right);
    shmem_barrier_all();
    CHECK(!heap || heap[(1 << 30) - 1] == 1);
    CHECK(shmem_malloc(1 << 20));
}

static void too_much(void) { CHECK(!shmem_malloc((size_t)1 << 60) && !shmem_calloc((size_t)1 << 40, (size_t)1 << 40)); }

/* PE 0 leaves at once, yet its data stays for the others. */
static void no_finalize(void) {
    if (me == 0) exit(0);
    usleep(50000);
    CHECK_EQ(shmem_long_g(&in_data, 0), 10);
    exit(0);
}

static void leave(int status) {
    if (me == 1) printf("leaving"), shmem_global_exit(status);
    shmem_long_wait_until(&in_bss, SHMEM_CMP_NE, 0);
}
static void exit_5(void) { leave(5); }
static void exit_0(void) { leave(0); }

/* The others have output in their buffers, and wait in the library or outside it. */
static void exit_with_output(void) {
    static char buffer[BUFSIZ];
    setvbuf(stdout, buffer, _IOFBF, sizeof buffer);
    printf("PE %d\n", me);
    shmem_barrier_all();
    if (me == pes - 1) shmem_global_exit(3);
    if (me % 2) shmem_barrier_all();
    for (;;) pause();
}

static void with_mpi(void) {
    long sum;
    MPI_Init(NULL, NULL);
    globals();
    MPI_Allreduce(&in_data, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    CHECK_EQ(sum, 15 * pes);
    MPI_Finalize();
    heap_only();
}

static void past_the_heap(void) { shmem_putmem((char *)shmem_malloc(64) + 60, big, 8, right); }
static void on_the_stack(void) { shmem_long_p(&(long){0}, 1, right); }
static void stride_too_long(void) { shmem_long_iput(shmem_malloc(64), big, 1 << 20, 1, 2, right); }
static void no_such_pe(void) { shmem_long_g(&in_data, pes); }
static void misaligned(void) { shmem_int_atomic_inc((int *)((char *)big + 1), right); }
static void unequal_sizes(void) { shmem_malloc(8 + me); }
static void bad_free(void) { shmem_free((char *)shmem_malloc(64) + 8); }
static void relock(void) {
    if (me == 0) shmem_set_lock(&in_bss), shmem_set_lock(&in_bss);
}
static void after_finalize(void) { shmem_finalize(), shmem_long_p(&in_data, 1, 0); }
static void deadlock(void) { shmem_long_wait_until(&in_bss, SHMEM_CMP_GE, 3); }

int main(int argc, char **argv) {
    CHECK(argc == 2);
    start();
    CASE(globals); CASE(heap_only); CASE(busy_target); CASE(forks); CASE(gibibyte); CASE(too_much);
    CASE(no_finalize); CASE(exit_5); CASE(exit_0); CASE(exit_with_output); CASE(with_mpi); CASE(stored_once); CASE(stopped_target);
    CASE(past_the_heap); CASE(on_the_stack); CASE(stride_too_long); CASE(no_such_pe); CASE(misaligned);
    CASE(unequal_sizes); CASE(bad_free); CASE(relock); CASE(after_finalize); CASE(deadlock);
    END_CASES();
    shmem_finalize();
}
