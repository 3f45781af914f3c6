/* What operations move and compute, on every flavour of window. */
#include <complex.h>
#include <stdint.h>

#include "window.h"

enum { BYTES = 300000 };

static char local[BYTES], fetched[BYTES], model[BYTES];

static void fence(void) { MPI_Win_fence(0, w.win); }

static void scramble(char *bytes, long len, int seed) {
    for (long i = 0; i < len; i++) bytes[i] = (i * 13 + seed * 101 + i / 251) % 127;
}

static void sizes(void) {
    for (long len = 0; len < BYTES - 2; len = len % 2 ? 2 * len + 2 : len + 1) {
        memset(w.base, 0, len + 2);
        scramble(local, len, rank), scramble(model, len, left);
        fence();
        MPI_Put(local, len, MPI_BYTE, right, AT(right, 1), len, MPI_BYTE, w.win);
        fence();
        CHECK(!memcmp(w.base + 1, model, len) && !w.base[0] && !w.base[len + 1]);
        fetched[len] = -1;
        MPI_Get(fetched, len + 1, MPI_BYTE, right, AT(right, 1), len, MPI_BYTE, w.win);
        fence();
        CHECK(!memcmp(fetched, local, len) && fetched[len] == (char)-1);
    }
}

/* Each type holds this many ints within SPAN bytes, from an origin in their middle. */
#ifndef INTS
#define INTS 2100
#endif
enum { SPAN = 64 * INTS, MIDDLE = SPAN / 2, TYPES = 5 };

static void make_types(MPI_Datatype *types) {
    static int places[INTS / 2], lengths[INTS / 2];
    MPI_Datatype falling;
    for (int i = 0; i < INTS / 2; i++) places[i] = i * 1543 % (INTS / 2) * 4 - INTS, lengths[i] = i % 2 ? 1 : 3;
    MPI_Type_contiguous(INTS, MPI_INT, &types[0]);
    MPI_Type_vector(INTS, 1, 3, MPI_INT, &types[1]);
    MPI_Type_vector(3, INTS / 3, INTS / 2, MPI_INT, &types[2]);
    MPI_Type_indexed(INTS / 2, lengths, places, MPI_INT, &types[3]);
    MPI_Type_create_resized(MPI_INT, 0, -12, &falling);
    MPI_Type_contiguous(INTS, falling, &types[4]);
    MPI_Type_free(&falling);
    for (int i = 0; i < TYPES; i++) MPI_Type_commit(&types[i]);
}

/* A message to this rank itself is the model of what an operation must do. */
static void copy(const void *from, MPI_Datatype from_type, void *to, MPI_Datatype to_type) {
    MPI_Sendrecv(from, 1, from_type, 0, 0, to, 1, to_type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
}

static void derived_types(void) {
    static int packed[INTS], theirs[SPAN / sizeof(int)];
    MPI_Datatype types[TYPES];
    make_types(types);
    scramble(local, SPAN, rank), scramble((char *)theirs, SPAN, left);
    for (int i = 0; i < TYPES * TYPES; i++) {
        MPI_Datatype origin = types[i / TYPES], target = types[i % TYPES];
        memset(w.base, 0, SPAN), memset(model, 0, SPAN), memset(fetched, 0, 2 * SPAN);
        fence();
        MPI_Put(local + MIDDLE, 1, origin, right, AT(right, MIDDLE), 1, target, w.win);
        fence();
        copy((char *)theirs + MIDDLE, origin, model + MIDDLE, target);
        CHECK(!memcmp(w.base, model, SPAN));
        fence();
        MPI_Get_accumulate(local + MIDDLE, 1, origin, fetched + MIDDLE, 1, origin, right, AT(right, MIDDLE), 1, target, MPI_SUM, w.win);
        fence();
        for (size_t at = 0; at < SPAN / sizeof(int); at++) CHECK(((unsigned *)w.base)[at] == 2 * ((unsigned *)model)[at]);
        MPI_Get(fetched + SPAN + MIDDLE, 1, origin, right, AT(right, MIDDLE), 1, target, w.win);
        fence();
        memset(model, 0, SPAN);
        copy(local + MIDDLE, origin, packed, types[0]), copy(packed, types[0], model + MIDDLE, origin);
        CHECK(!memcmp(fetched, model, SPAN));
        for (size_t at = 0; at < SPAN / sizeof(int); at++) CHECK(((unsigned *)(fetched + SPAN))[at] == 2 * ((unsigned *)model)[at]);
    }
    for (int i = 0; i < TYPES; i++) MPI_Type_free(&types[i]);
}

/* MPI_Reduce_local is the model, at an aligned place and at one that is not. */
static void combine(MPI_Datatype type, MPI_Op op, const void *before, const void *operand, int count) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(type, &lower, &extent);
    long len = count * extent;
    memcpy(model, before, len);
    MPI_Reduce_local(operand, model, count, type, op);
    for (int offset = 0; offset < 2; offset++) {
        memcpy(w.base + offset, before, len), memcpy(fetched, before, len);
        fence();
        MPI_Fetch_and_op(operand, fetched, type, right, AT(right, offset), op, w.win);
        MPI_Accumulate((char *)operand + extent, count - 1, type, right, AT(right, offset + extent), count - 1, type, op, w.win);
        /* Accumulations to one place keep their order, so this sees those before. */
        MPI_Get_accumulate(NULL, 0, MPI_DATATYPE_NULL, local, count, type, right, AT(right, offset), count, type, MPI_NO_OP, w.win);
        fence();
        CHECK(!memcmp(fetched, before, len));
        MPI_Sendrecv(local, count, type, 0, 0, fetched, count, type, 0, 0, MPI_COMM_SELF, MPI_STATUS_IGNORE);
        CHECK(!memcmp(w.base + offset, model, len) && !memcmp(fetched, model, len));
    }
}

#define OPERATORS(T, type, ...)                                                   \
    {                                                                             \
        static T before[37], operand[37];                                         \
        MPI_Op ops[] = {__VA_ARGS__};                                             \
        for (int i = 0; i < 37; i++) before[i] = i * 7 - 100, operand[i] = 90 - i * 5; \
        for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) combine(type, ops[i], before, operand, 37); \
    }
#define INTEGER(T, type) OPERATORS(T, type, MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_LAND, MPI_LXOR)

static void operators(void) {
    static struct { short value; int index; } before[9], operand[9];
    INTEGER(int8_t, MPI_INT8_T) INTEGER(uint16_t, MPI_UINT16_T) INTEGER(int, MPI_INT) INTEGER(uint64_t, MPI_UINT64_T)
    OPERATORS(float, MPI_FLOAT, MPI_SUM, MPI_MAX)
    OPERATORS(double complex, MPI_C_DOUBLE_COMPLEX, MPI_SUM, MPI_PROD)
    for (int i = 0; i < 9; i++) before[i].value = i, operand[i].value = 8 - i, operand[i].index = 1;
    combine(MPI_SHORT_INT, MPI_MAXLOC, before, operand, 9);
}

static void compare_and_swap(void) {
    short values[3] = {0, 7, 9}, old[2];
    memset(w.base, 0, 8);
    for (int offset = 0; offset < 8; offset += 5) {
        fence();
        MPI_Compare_and_swap(&values[1], &values[0], &old[0], MPI_SHORT, right, AT(right, offset), w.win);
        MPI_Compare_and_swap(&values[2], &values[0], &old[1], MPI_SHORT, right, AT(right, offset), w.win);
        fence();
        CHECK(old[0] == 0 && old[1] == 7 && !memcmp(w.base + offset, &values[1], sizeof(short)));
    }
}

static void requests(void) {
    enum { LEN = 70000 };
    MPI_Request requests[2];
    MPI_Win_fence(MPI_MODE_NOSUCCEED, w.win);
    MPI_Win_lock_all(0, w.win);
    scramble(local, LEN, rank), scramble(model, LEN, rank);
    MPI_Rput(local, LEN, MPI_BYTE, right, AT(right, 0), LEN, MPI_BYTE, w.win, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    memset(local, 0, LEN);
    MPI_Win_flush(right, w.win);
    MPI_Rget(fetched, LEN, MPI_BYTE, right, AT(right, 0), LEN, MPI_BYTE, w.win, requests);
    for (int done = 0; !done;) MPI_Test(requests, &done, MPI_STATUS_IGNORE);
    CHECK(!memcmp(fetched, model, LEN));
    MPI_Raccumulate(model, LEN, MPI_BYTE, right, AT(right, 0), LEN, MPI_BYTE, MPI_BXOR, w.win, &requests[0]);
    MPI_Rget_accumulate(model, LEN, MPI_BYTE, fetched, LEN, MPI_BYTE, right, AT(right, 0), LEN, MPI_BYTE, MPI_REPLACE, w.win, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(!memcmp(fetched, local, LEN));
    MPI_Get(fetched, 8, MPI_BYTE, right, AT(right, 8), 8, MPI_BYTE, w.win);
    MPI_Rput(local, 1, MPI_INT, MPI_PROC_NULL, 0, 1, MPI_INT, w.win, requests);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Win_flush_local_all(w.win);
    CHECK(!memcmp(fetched, model + 8, 8));
    MPI_Win_unlock_all(w.win);
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    FOR_EACH_FLAVOR(flavor) {
        open_window(flavor, BYTES);
        CASE(sizes); CASE(derived_types); CASE(operators); CASE(compare_and_swap); CASE(requests);
        close_window();
    }
    END_CASES();
    return MPI_Finalize();
}
