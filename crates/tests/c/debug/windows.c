/* Misuse of a window for --check, on three ranks, and its correct neighbours. Rank 1 is the target. The tests find a line
   by the comment on it. */
#include <mpi.h>

#include "check.h"

static int rank, memory[16], out[4], in[4];
static MPI_Win win;

static void fence(int assertions) { MPI_Win_fence(assertions, win); } /* fence */
static void put(int place) { MPI_Put(out, 2, MPI_INT, 1, place, 2, MPI_INT, win); } /* put */
static void get(int place) { MPI_Get(in, 2, MPI_INT, 1, place, 2, MPI_INT, win); } /* get */
static void add(int place) { MPI_Accumulate(out, 2, MPI_INT, 1, place, 2, MPI_INT, MPI_SUM, win); }
static void lock(int type) { MPI_Win_lock(type, 1, 0, win); } /* late lock */
static void unlock(void) { MPI_Win_unlock(1, win); }

/* Rank 0 writes items 0 and 1, and rank 2 reads two from `place` on. */
static void put_and_get(int place) {
    if (rank == 0) put(0);
    if (rank == 2) get(place);
}

static void posted(int place, int start_assertions) {
    MPI_Group all, origins, target;
    MPI_Win_get_group(win, &all);
    MPI_Group_excl(all, 1, (int[]){1}, &origins), MPI_Group_incl(all, 1, (int[]){1}, &target);
    if (rank == 1) MPI_Win_post(origins, 0, win); /* post */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank != 1) MPI_Win_start(target, start_assertions, win); /* start */
    put_and_get(place);
    if (rank != 1) MPI_Win_complete(win);
    for (int done = rank != 1; !done;) MPI_Win_test(win, &done);
    MPI_Group_free(&all), MPI_Group_free(&origins), MPI_Group_free(&target);
}

static void types(void) {
    fence(0);
    if (rank == 0) MPI_Put(out, 1, MPI_INT, 1, 0, 1, MPI_FLOAT, win); /* mistyped */
    fence(0);
}

static void unclosed(void) { fence(0), put_and_get(2); }
static void locks_after_put(void) { fence(0), put(2 * rank), lock(MPI_LOCK_SHARED), unlock(), fence(0); }
static void locks_within_fences(void) { fence(0), lock(MPI_LOCK_EXCLUSIVE), put(0), unlock(), fence(0); }
static void precedes(void) { fence(0), put(2 * rank), fence(MPI_MODE_NOPRECEDE); }
static void disagrees(void) { fence(rank ? 0 : MPI_MODE_NOSUCCEED); }
static void writes(void) { fence(MPI_MODE_NOPUT), put(2 * rank), fence(0); }
static void stores(void) { fence(0), memory[9]++, fence(MPI_MODE_NOSTORE); }
static void meaningless(void) { fence(MPI_MODE_NOCHECK); }
static void unchecked_start(void) { posted(2, MPI_MODE_NOCHECK); }
static void changes_source(void) { fence(0), put(2 * rank), out[1]++, fence(0); }
static void changes_result(void) { fence(0), get(0), in[1]++, fence(0); }
static void shares_result(void) { fence(0), get(0), get(2), fence(0); }
static void one_origin(void) { lock(MPI_LOCK_EXCLUSIVE), put(0), MPI_Win_flush_local(1, win), get(1), unlock(); }
static void fenced_origins(void) { fence(0), put_and_get(1), fence(0); }
static void started_origins(void) { posted(1, 0); }
static void locked_origins(void) { lock(MPI_LOCK_SHARED), put_and_get(1), unlock(); }
static void owner(void) { fence(0), put_and_get(2), memory[3]++, fence(0); }

static void correct(void) {
    MPI_Request request;
    /* Accesses that touch, a store beside them, and accumulations into one place. */
    fence(MPI_MODE_NOPRECEDE), put_and_get(2), memory[4]++, add(8), add(8), fence(0);
    out[0]++, put_and_get(2), fence(MPI_MODE_NOSTORE | MPI_MODE_NOPUT);
    get(0), fence(MPI_MODE_NOSUCCEED);
    posted(2, 0), MPI_Barrier(MPI_COMM_WORLD);
    fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED);
    /* The same bytes, ordered by a flush or a request, by exclusive locks, and by a barrier. */
    lock(MPI_LOCK_EXCLUSIVE), put(0), MPI_Win_flush(1, win), out[0]++;
    MPI_Rget(in, 2, MPI_INT, 1, 0, 2, MPI_INT, win, &request), MPI_Wait(&request, MPI_STATUS_IGNORE), in[0]++;
    get(0), unlock();
    fence(MPI_MODE_NOPRECEDE | MPI_MODE_NOSUCCEED);
    if (rank == 0) lock(MPI_LOCK_SHARED), put(0), unlock();
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 2) lock(MPI_LOCK_SHARED), get(0), unlock();
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Win_create(memory, sizeof memory, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &win);
    CASE(types);
    CASE(unclosed);
    CASE(locks_after_put);
    CASE(locks_within_fences);
    CASE(precedes);
    CASE(disagrees);
    CASE(writes);
    CASE(stores);
    CASE(meaningless);
    CASE(unchecked_start);
    CASE(changes_source);
    CASE(changes_result);
    CASE(shares_result);
    CASE(one_origin);
    CASE(fenced_origins);
    CASE(started_origins);
    CASE(locked_origins);
    CASE(owner);
    CASE(correct);
    END_CASES();
    MPI_Win_free(&win); /* free */
    return MPI_Finalize();
}
