/* How windows get their memory, and what they tell of it. All ranks are on one node. */
#include <stdint.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "window.h"

static MPI_Info hint(const char *key, const char *value) {
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, key, value);
    return info;
}

static void check_hint(MPI_Win win, const char *key, const char *expected) {
    MPI_Info info;
    char value[32];
    int len = sizeof value, found;
    MPI_Win_get_info(win, &info);
    MPI_Info_get_string(info, key, &len, value, &found);
    CHECK_STR(found ? value : "(unset)", expected);
    MPI_Info_free(&info);
}

/* Rank r has r ints, so rank 0 has none. */
static void shared_parts(void) {
    for (int apart = 0; apart < 2; apart++) {
        MPI_Info info = hint("alloc_shared_noncontig", apart ? "true" : "false");
        MPI_Win win;
        MPI_Aint bytes;
        int *mine, *part, *first, unit;
        MPI_Win_allocate_shared(rank * sizeof(int), sizeof(int), info, MPI_COMM_WORLD, &mine, &win);
        check_hint(win, "alloc_shared_noncontig", apart ? "true" : "false");
        MPI_Win_lock_all(MPI_MODE_NOCHECK, win);
        for (int i = 0; i < rank; i++) mine[i] = rank;
        MPI_Win_sync(win), MPI_Barrier(MPI_COMM_WORLD), MPI_Win_sync(win);
        MPI_Win_shared_query(win, MPI_PROC_NULL, &bytes, &unit, &first);
        CHECK(bytes == sizeof(int) && *first == 1);
        for (int other = 0; other < size; other++) {
            MPI_Win_shared_query(win, other, &bytes, &unit, &part);
            CHECK(bytes == other * (MPI_Aint)sizeof(int) && unit == sizeof(int) && (other != rank || part == mine));
            CHECK(apart || part == first + other * (other - 1) / 2);
            for (int i = 0; i < other; i++) CHECK_EQ(part[i], other);
        }
        MPI_Win_unlock_all(win);
        MPI_Win_free(&win), MPI_Info_free(&info);
    }
}

/* Each rank has its own displacement unit. */
static void attributes_and_hints(void) {
    MPI_Info info = hint("mpi_minimum_memory_alignment", "1048576");
    MPI_Win win;
    MPI_Aint *bytes;
    char *base, *told;
    int *number, found;
    MPI_Win_allocate(100, rank + 1, info, MPI_COMM_WORLD, &base, &win);
    CHECK((uintptr_t)base % 1048576 == 0);
    MPI_Win_get_attr(win, MPI_WIN_BASE, &told, &found), MPI_Win_get_attr(win, MPI_WIN_SIZE, &bytes, &found);
    CHECK(told == base && *bytes == 100);
    MPI_Win_get_attr(win, MPI_WIN_MODEL, &number, &found);
    CHECK_EQ(*number, MPI_WIN_UNIFIED);
    MPI_Win_fence(MPI_MODE_NOPRECEDE, win);
    MPI_Put("x", 1, MPI_CHAR, right, 5, 1, MPI_CHAR, win);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
    CHECK_EQ(base[5 * (rank + 1)], 'x');
    check_hint(win, "no_locks", "false");
    MPI_Info_set(info, "no_locks", "true"), MPI_Info_set(info, "unknown", "1");
    MPI_Win_set_info(win, info);
    check_hint(win, "no_locks", "true"), check_hint(win, "unknown", "(unset)");
    MPI_Win_free(&win), MPI_Info_free(&info);
}

/* One type may reach into several attached ranges, but not into one that is detached. */
static void attached_ranges(void) {
    static long words[5];
    MPI_Datatype ends;
    MPI_Aint start;
    MPI_Win win;
    MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    MPI_Win_set_errhandler(win, MPI_ERRORS_RETURN);
    for (int i = 0; i < 5; i++) CHECK(i == 2 || !MPI_Win_attach(win, &words[i], sizeof(long)));
    MPI_Get_address(words, &start);
    MPI_Sendrecv_replace(&start, 1, MPI_AINT, left, 0, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Type_vector(2, 2, 3, MPI_LONG, &ends);
    MPI_Type_commit(&ends);
    for (int detached = 0; detached < 2; detached++) {
        MPI_Win_fence(0, win);
        MPI_Put((long[]){1, 2, 3, 4 + detached}, 4, MPI_LONG, right, start, 1, ends, win);
        CHECK_CLASS(MPI_Win_fence(0, win), detached ? MPI_ERR_RMA_RANGE : MPI_SUCCESS);
        CHECK(words[1] == 2 && words[2] == 0 && words[4] == 4);
        CHECK(detached || !MPI_Win_detach(win, &words[4]));
    }
    MPI_Win_free(&win), MPI_Type_free(&ends);
}

static void one_rank_fails(void) {
    MPI_Aint bytes = rank == 1 ? (MPI_Aint)1 << 46 : 8;
    MPI_Win win;
    void *base;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK_CLASS(MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
    CHECK_CLASS(MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &base, &win), MPI_ERR_NO_MEM);
}

static void many_windows(void) {
    static MPI_Win wins[300];
    static int words[300];
    for (int i = 0; i < 300; i++) MPI_Win_create(&words[i], sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &wins[i]);
    for (int i = 0; i < 300; i++) {
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, wins[i]);
        MPI_Put(&i, 1, MPI_INT, right, 0, 1, MPI_INT, wins[i]);
        MPI_Win_unlock(right, wins[i]);
        MPI_Win_free(&wins[i]);
        CHECK_EQ(words[i], i);
    }
}

/* Parent and child each keep the values of the moment of the fork, whatever the other writes. */
static void forks(void) {
    const char *const flavors[] = {"alloc_mem", "allocate"};
    for (int i = 0; i < 4; i++) {
        int last = (i / 2 ? 100000 : 64) - 1, go[2], status;
        open_window(flavors[i % 2], last + 1);
        w.base[0] = w.base[last] = 1;
        CHECK(!pipe(go));
        pid_t child = fork();
        if (child == 0) {
            w.base[0] = 2;
            _exit(read(go[0], &status, 1) != 1 || w.base[0] != 2 || w.base[last] != 1);
        }
        MPI_Win_fence(0, w.win);
        MPI_Put("\3", 1, MPI_CHAR, right, last, 1, MPI_CHAR, w.win);
        MPI_Win_fence(0, w.win);
        CHECK(write(go[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
        CHECK(w.base[0] == 1 && w.base[last] == 3);
        close_window();
    }
}

static void reused_memory_starts_as_zeros(void) {
    for (int i = 0; i < 6; i++) {
        int bytes = i / 3 ? 100000 : 64;
        MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
        CHECK(!w.base[0] && !memcmp(w.base, w.base + 1, bytes - 1));
        memset(w.base, 1, bytes);
        MPI_Win_free(&w.win);
    }
}

static long shared_kib(void) {
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "RssShmem: %ld", &kib);
    return fclose(status), kib;
}

/* The rank that brings a page in decides its NUMA node. */
static void each_rank_brings_in_its_own_part(void) {
    enum { KIB = 8192 };
    long before = shared_kib();
    MPI_Win_allocate_shared(KIB * 1024 + 100, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
    long grown = shared_kib() - before;
    CHECK(grown > KIB * 3 / 4 && grown < KIB * 3 / 2);
    MPI_Win_free(&w.win);
}

/* No two windows have the same size, and together they take five times the limit. */
static void freed_windows_leave_room_in_the_file(void) {
    struct rlimit limit = {48 << 20, 48 << 20};
    CHECK(!setrlimit(RLIMIT_FSIZE, &limit));
    for (int i = 1; i <= 100; i++) {
        (i % 4 ? MPI_Win_allocate : MPI_Win_allocate_shared)(i * 16000, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.base, &w.win);
        MPI_Win_free(&w.win);
    }
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    CASE(shared_parts); CASE(attributes_and_hints); CASE(attached_ranges); CASE(one_rank_fails); CASE(many_windows);
    CASE(forks); CASE(reused_memory_starts_as_zeros); CASE(each_rank_brings_in_its_own_part);
    CASE(freed_windows_leave_room_in_the_file);
    END_CASES();
    return MPI_Finalize();
}
