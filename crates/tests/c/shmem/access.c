/* Every put and get routine, on the heap and on a static array. */
#include "types.h"

enum { N = 48, ROOM = 16 * N };

static shmem_ctx_t ctx;
static uint64_t arrived, signals;
static _Alignas(16) unsigned char variable[ROOM];
static unsigned char *area;
static _Alignas(16) unsigned char local[ROOM], expected[ROOM];

static void settle(void) {
    shmem_ctx_quiet(ctx);
    shmem_barrier_all();
}

static void pattern(unsigned char *bytes, int pe) {
    static unsigned char all[2 * ROOM];
    if (!all[0])
        for (int i = 0; i < 2 * ROOM; i++) all[i] = 1 + i * 7 % 250;
    memcpy(bytes, all + pe, ROOM);
}

static void prepare(unsigned char *source, unsigned char *dest) {
    settle();
    pattern(source, me);
    memset(dest, 0, ROOM);
    settle();
}

/* `dest` must hold blocks of the pattern of `pe`, and zeros between them. Distances count elements. */
static void verify(const char *routine, unsigned char *dest, int pe, int size, int dst, int sst, int block, int count) {
    unsigned char source[ROOM];
    pattern(source, pe);
    memset(expected, 0, ROOM);
    for (int i = 0; i < count; i++) memcpy(expected + i * dst * size, source + i * sst * size, block * size);
    if (memcmp(dest, expected, ROOM)) FAIL("%s moved the wrong bytes", routine);
}

#define PUT(CALL, routine, size, dst, sst, block, count, ...)  \
    prepare(local, area);                                      \
    CALL(routine, (void *)area, (void *)local, __VA_ARGS__);   \
    settle();                                                  \
    verify(#routine, area, left, size, dst, sst, block, count);

#define GET(CALL, routine, size, wait, dst, sst, block, count, ...) \
    prepare(area, local);                                           \
    CALL(routine, (void *)local, (void *)area, __VA_ARGS__);        \
    if (wait) settle();                                             \
    verify(#routine, local, right, size, dst, sst, block, count);

/* Only the signal says that the data is there. */
#define SIGNAL(CALL, routine, size, value, op)                                        \
    prepare(local, area);                                                             \
    signals++;                                                                        \
    CALL(routine, (void *)area, (void *)local, N, &arrived, value, op);                \
    CHECK_EQ(shmem_signal_wait_until(&arrived, SHMEM_CMP_GE, signals), signals);       \
    verify(#routine, area, left, size, 1, 1, N, 1);

#define CONTIGUOUS(CALL, put, get, size)                    \
    PUT(CALL, put, size, 1, 1, N, 1, N)                     \
    PUT(CALL, put##_nbi, size, 1, 1, N, 1, N)               \
    GET(CALL, get, size, 0, 1, 1, N, 1, N)                  \
    GET(CALL, get##_nbi, size, 1, 1, 1, N, 1, N)            \
    SIGNAL(CALL, put##_signal, size, signals, SHMEM_SIGNAL_SET) \
    SIGNAL(CALL, put##_signal_nbi, size, 1, SHMEM_SIGNAL_ADD)

#define STRIDED(CALL, iput, iget, ibput, ibget, size)  \
    PUT(CALL, iput, size, 3, 2, 1, 15, 3, 2, 15)       \
    GET(CALL, iget, size, 0, 2, 3, 1, 15, 2, 3, 15)    \
    PUT(CALL, ibput, size, 5, 4, 3, 9, 5, 4, 3, 9)     \
    GET(CALL, ibget, size, 0, 4, 5, 3, 9, 4, 5, 3, 9)

#define TYPED_FORM(CALL, name, T)                                                            \
    CONTIGUOUS(CALL, name##_put, name##_get, sizeof(T))                                      \
    STRIDED(CALL, name##_iput, name##_iget, name##_ibput, name##_ibget, sizeof(T))           \
    prepare(local, area);                                                                    \
    CALL(name##_p, (T *)area + 1, (T)((T)-1 < 0 ? -2.5L - me : me + 200));                  \
    settle();                                                                                \
    CHECK(CALL(name##_g, (T *)area + 1) == (T)((T)-1 < 0 ? -2.5L - me : me + 200));          \
    CHECK(((T *)area)[0] == 0 && ((T *)area)[1] != 0 && ((T *)area)[2] == 0);

#define SIZED_FORM(CALL, bits)                       \
    CONTIGUOUS(CALL, put##bits, get##bits, bits / 8) \
    STRIDED(CALL, iput##bits, iget##bits, ibput##bits, ibget##bits, bits / 8)

#define TYPED(name, T) TYPED_FORM(DEFAULT, name, T) TYPED_FORM(EXPLICIT, name, T)
#define SIZED(bits) SIZED_FORM(DEFAULT, bits) SIZED_FORM(EXPLICIT, bits)

static void families(void) {
    RMA(TYPED)
#ifndef FEW_TYPES
    SIZED(8) SIZED(16) SIZED(32) SIZED(64) SIZED(128)
#endif
    CONTIGUOUS(DEFAULT, putmem, getmem, 1)
    CONTIGUOUS(EXPLICIT, putmem, getmem, 1)
}

static void signal_updates(void) {
    int mirrored = pes - 1 - right;
    settle();
    shmem_signal_set(&arrived, 5, right);
    shmem_fence();
    shmem_signal_add(&arrived, 2, right);
    shmem_pe_quiet(&right, 1);
    shmem_sync_all();
    CHECK_EQ(shmem_signal_fetch(&arrived), 7);
    shmem_sync_all();
    shmem_ctx_signal_set(ctx, &arrived, 50, mirrored);
    shmem_ctx_fence(ctx);
    shmem_ctx_signal_add(ctx, &arrived, 20, mirrored);
    shmem_ctx_pe_quiet(ctx, &mirrored, 1);
    shmem_sync_all();
    CHECK_EQ(shmem_signal_fetch(&arrived), 70);
}

/* Sizes around each threshold. A fence alone orders the data before the flag. */
static void sizes(void) {
    enum { MOST = 1 << 19 };
    static long flag;
    unsigned char *heap = shmem_malloc(MOST + 2), *mine = malloc(MOST + 2);
    for (long size = 1, round = 1; size <= MOST; size = size % 2 ? 2 * size + 2 : size + 1, round++) {
        memset(heap, 0, size + 2);
        for (long i = 0; i < size; i++) mine[i] = i % 251 + me;
        shmem_barrier_all();
        shmem_putmem_nbi(heap + 1, mine, size, right);
        shmem_fence();
        shmem_long_p(&flag, round, right);
        shmem_long_wait_until(&flag, SHMEM_CMP_EQ, round);
        for (long i = 0; i < size; i++) CHECK_EQ(heap[1 + i], (unsigned char)(i % 251 + left));
        CHECK(!heap[0] && !heap[size + 1]);
        shmem_barrier_all();
        memset(mine, 0, size + 1);
        shmem_getmem(mine, heap + 1, size, right);
        for (long i = 0; i < size; i++) CHECK_EQ(mine[i], (unsigned char)(i % 251 + me));
        CHECK(!mine[size]);
        shmem_barrier_all();
    }
}

/* Far more operations than there are bounce buffers or room for answers, and strides that fall. */
static void floods(void) {
    enum { MANY = 5000 };
    static long there[2 * MANY], here[MANY];
    static const long constant[2] = {3, 4};
    for (long i = 0; i < MANY; i++) shmem_long_p(&there[2 * i], i + me, right);
    shmem_quiet();
    for (long i = 0; i < MANY; i++) shmem_long_get_nbi(&here[i], &there[2 * i], 1, right);
    shmem_quiet();
    for (long i = 0; i < MANY; i++) CHECK_EQ(here[i], i + me);
    shmem_long_iput(&there[2 * MANY - 1], here, -2, 1, MANY, right);
    shmem_quiet();
    shmem_long_iget(here, &there[1], 1, 2, MANY, right);
    for (long i = 0; i < MANY; i++) CHECK_EQ(here[i], MANY - 1 - i + me);
    CHECK_EQ(shmem_long_g(&constant[1], right), 4);
    shmem_putmem(NULL, NULL, 0, right);
}

int main(void) {
    start();
    ctx = mirrored_context();
    area = variable;
    families();
    area = shmem_malloc(ROOM);
    families();
    signal_updates();
    sizes();
    floods();
    shmem_finalize();
}
