/* Every collective, on a team or an active set of the even PEs and then of all. */
#include "types.h"

enum { N = 3, MOST = 19, ROOM = 4 * N * MOST };

static long double sources[ROOM], dests[ROOM], work[SHMEM_REDUCE_MIN_WRKDATA_SIZE];
static long sync_words[SHMEM_SYNC_SIZE];
static shmem_team_t team;
static int log_stride, size, rank;

#define SET 0, log_stride, size
#define VALUE(pe, i) (1 + (pe) * 11 + (i))
#define FILL(T, value)                                     \
    T *source = (T *)sources, *dest = (T *)dests;          \
    for (int i = 0, pe = rank; i < ROOM; i++) source[i] = (T)(value), dest[i] = 0;
#define EXPECT(T, count, value)                            \
    for (int i = 0; i < (count); i++) CHECK(dest[i] == (T)(value)); \
    CHECK(dest[count] == 0);

/* CALL runs a routine with these arguments, on the team or on the active set. */
#define ON_TEAM(routine, ...) CHECK(!shmem_##routine(team, __VA_ARGS__))
#define ON_SET(routine, ...) shmem_##routine(__VA_ARGS__, SET, sync_words)

#define MOVES(CALL, T, broadcast, collect, fcollect, alltoall, alltoalls, root_too)                   \
    { FILL(T, VALUE(pe, i)) CALL(broadcast, dest, source, N, size - 1);                               \
      EXPECT(T, N, root_too || rank < size - 1 ? VALUE(size - 1, i) : 0) }                            \
    { FILL(T, pe + 1) CALL(collect, dest, source, rank);                                              \
      for (int pe = 0; pe < size; dest += pe++) for (int i = 0; i < pe; i++) CHECK(dest[i] == pe + 1); \
      CHECK(*dest == 0); }                                                                            \
    { FILL(T, VALUE(pe, i)) CALL(fcollect, dest, source, N); EXPECT(T, N * size, VALUE(i / N, i % N)) } \
    { FILL(T, VALUE(pe, i)) CALL(alltoall, dest, source, N); EXPECT(T, N * size, VALUE(i / N, rank * N + i % N)) } \
    { FILL(T, VALUE(pe, i)) CALL(alltoalls, dest, source, 2, 3, N);                                   \
      EXPECT(T, 2 * N * size, i % 2 ? 0 : VALUE(i / 2 / N, 3 * (rank * N + i / 2 % N))) }
#define TYPED_MOVES(name, T) \
    MOVES(ON_TEAM, T, name##_broadcast, name##_collect, name##_fcollect, name##_alltoall, name##_alltoalls, 1)

/* The result must be that of folding the first `terms` PEs' operands with `step`. */
#define FOLD(T, call, operand, terms, step)                    \
    {                                                          \
        FILL(T, operand)                                       \
        call;                                                  \
        for (int i = 0; i < N; i++) {                          \
            T a = 0;                                           \
            for (int pe = 0; pe < (terms); pe++) {             \
                T b = (T)(operand);                            \
                a = pe ? (T)(step) : b;                        \
            }                                                  \
            CHECK(dest[i] == a);                               \
        }                                                      \
        CHECK(dest[N] == 0);                                   \
    }
#define REDUCE(name, T, op, operand, step) FOLD(T, ON_TEAM(name##_##op##_reduce, dest, source, N), operand, size, step)
#define TO_ALL(name, T, op, operand, step) \
    FOLD(T, shmem_##name##_##op##_to_all(dest, source, N, SET, (T *)work, sync_words), operand, size, step)

#define BITS(FORM, name, T) \
    FORM(name, T, and, ~(1 << pe << i), a & b) FORM(name, T, or, 3 << pe, a | b) FORM(name, T, xor, 3 << pe, a ^ b)
#define ORDER(FORM, name, T) FORM(name, T, max, pe - i, a > b ? a : b) FORM(name, T, min, i - pe, a < b ? a : b)
/* A float holds every product of these factors exactly, so their order does not matter. */
#define ARITHMETIC(FORM, name, T) FORM(name, T, sum, pe + i, a + b) FORM(name, T, prod, 1 + (pe + i) % 3, a * b)

#define TEAM_BITS(name, T) BITS(REDUCE, name, T)
#define SET_BITS(name, T) BITS(TO_ALL, name, T)
#define ORDERED(name, T) ORDER(REDUCE, name, T) ORDER(TO_ALL, name, T)
#define NUMERIC(name, T)                                                            \
    ARITHMETIC(REDUCE, name, T) ARITHMETIC(TO_ALL, name, T)                         \
    FOLD(T, ON_TEAM(name##_sum_inscan, dest, source, N), pe + i + 1, rank + 1, a + b) \
    FOLD(T, (*dest = 9, shmem_##name##_sum_exscan(team, dest, source, N)), pe + i + 1, rank, a + b)

static void families(void) {
    RMA(TYPED_MOVES)
    MOVES(ON_TEAM, unsigned char, broadcastmem, collectmem, fcollectmem, alltoallmem, alltoallsmem, 1)
    MOVES(ON_SET, int32_t, broadcast32, collect32, fcollect32, alltoall32, alltoalls32, 0)
    MOVES(ON_SET, int64_t, broadcast64, collect64, fcollect64, alltoall64, alltoalls64, 0)
    MASKS(TEAM_BITS)
    CLASSIC(SET_BITS) SHORTS(SET_BITS) WIDE_UNSIGNED(SET_BITS) SET_BITS(uchar, unsigned char)
    RMA(ORDERED)
    RMA(NUMERIC) COMPLEX(NUMERIC)
}

/* A barrier completes puts; a sync only orders what is complete. */
static void barriers(void) {
    static int flag;
    int next = (rank + 1) % size << log_stride;
    shmem_int_p(&flag, 1, next);
    shmem_barrier(SET, sync_words);
    CHECK_EQ(flag, 1);
    shmem_sync(SET, sync_words);
    shmem_int_p(&flag, 2, next);
    shmem_quiet();
    CHECK(!shmem_sync(team));
    CHECK_EQ(flag, 2);
    CHECK(!shmem_team_sync(team));
}

static void large_in_place(void) {
    enum { COUNT = 100000 };
    static long terms[COUNT];
    for (long i = 0; i < COUNT; i++) terms[i] = i + rank;
    CHECK(!shmem_long_sum_reduce(team, terms, terms, COUNT));
    for (long i = 0; i < COUNT; i++) CHECK_EQ(terms[i], i * size + size * (size - 1) / 2);
}

int main(void) {
    start();
    CHECK(pes <= MOST);
    for (log_stride = 1; log_stride >= 0; log_stride--) {
        size = (pes + log_stride) >> log_stride;
        CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, 0, 1 << log_stride, size, NULL, 0, &team));
        rank = shmem_team_my_pe(team);
        if (rank < 0) {
            CHECK(shmem_team_sync(team));
            continue;
        }
        families();
        barriers();
        large_in_place();
    }
    shmem_finalize();
}
