/* ScaLAPACK 2.2's p?lacon reads its estimate before setting it, so ranks may part ways on any MPI
 * (Reference-ScaLAPACK/scalapack#121). Preloaded, this zeroes the estimate first, as later versions do. */
#define _GNU_SOURCE
#include <dlfcn.h>

#define VECTORS void *n, void *v, void *iv, void *jv, void *descv, void *x, void *ix, void *jx, void *descx
#define PASSED n, v, iv, jv, descv, x, ix, jx, descx
#define CALL(name, ...)            \
    if (*step == 0) *estimate = 0; \
    ((__typeof__(&name))dlsym(RTLD_NEXT, #name))(__VA_ARGS__, estimate, step)

void pslacon_(VECTORS, void *signs, float *estimate, int *step) { CALL(pslacon_, PASSED, signs); }
void pdlacon_(VECTORS, void *signs, double *estimate, int *step) { CALL(pdlacon_, PASSED, signs); }
void pclacon_(VECTORS, float *estimate, int *step) { CALL(pclacon_, PASSED); }
void pzlacon_(VECTORS, double *estimate, int *step) { CALL(pzlacon_, PASSED); }
