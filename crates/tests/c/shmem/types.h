/* What the OpenSHMEM tests share: the specification's type sets as lists of X(name, type), and a ring of PEs. */
#ifndef TYPES_H
#define TYPES_H

#include <shmem.h>

#include "check.h"

#define CLASSIC(X) X(int, int) X(long, long) X(longlong, long long)
#define WIDE_UNSIGNED(X) X(uint, unsigned) X(ulong, unsigned long) X(ulonglong, unsigned long long)
#define BITWISE(X) WIDE_UNSIGNED(X) X(int32, int32_t) X(int64, int64_t) X(uint32, uint32_t) X(uint64, uint64_t)
#define STANDARD(X) CLASSIC(X) BITWISE(X) X(size, size_t) X(ptrdiff, ptrdiff_t)
#define FLOATS(X) X(float, float) X(double, double)
#define COMPLEX(X) X(complexf, float _Complex) X(complexd, double _Complex)
#define SHORTS(X) X(short, short) X(ushort, unsigned short)
#define NARROW(X) X(uchar, unsigned char) X(int8, int8_t) X(int16, int16_t) X(uint8, uint8_t) X(uint16, uint16_t)
#define MASKS(X) NARROW(X) BITWISE(X) X(ushort, unsigned short) X(size, size_t)
#define RMA(X) STANDARD(X) FLOATS(X) SHORTS(X) NARROW(X) X(longdouble, long double) X(char, char) X(schar, signed char)

/* One type of each set, for an emulated machine. */
#ifdef FEW_TYPES
#undef CLASSIC
#undef BITWISE
#undef STANDARD
#undef FLOATS
#undef RMA
#define CLASSIC(X) X(int, int)
#define BITWISE(X) X(uint32, uint32_t)
#define STANDARD(X) X(long, long)
#define FLOATS(X) X(double, double)
#define RMA(X) X(short, short)
#endif

static int me, pes, left, right;

static inline void start(void) {
    shmem_init();
    me = shmem_my_pe(), pes = shmem_n_pes();
    left = (me + pes - 1) % pes, right = (me + 1) % pes;
}

/* A context on all PEs in falling order, so that mistaking it for the default one shows. */
static inline shmem_ctx_t mirrored_context(void) {
    shmem_team_t team;
    shmem_ctx_t ctx;
    CHECK(!shmem_team_split_strided(SHMEM_TEAM_WORLD, pes - 1, -1, pes, NULL, 0, &team));
    CHECK(!shmem_team_create_ctx(team, 0, &ctx));
    return ctx;
}

/* A test macro gets one of these as CALL, to call a routine on the PE to the right in one of its two forms. */
#define DEFAULT(routine, ...) shmem_##routine(__VA_ARGS__, right)
#define EXPLICIT(routine, ...) shmem_ctx_##routine(ctx, __VA_ARGS__, pes - 1 - right)

#endif
