/* Each ABI allows the habits of the library that it stands in for, and refuses the other's.
 * IS_OPEN_MPI is defined as 0 or 1. */
#include "window.h"

#define OPEN_MPI_ALLOWS(call, class) CHECK_CLASS(call, IS_OPEN_MPI ? MPI_SUCCESS : (class))
#define MPICH_ALLOWS(call, class) CHECK_CLASS(call, IS_OPEN_MPI ? (class) : MPI_SUCCESS)

static void make(const char *flavor) {
    open_window(flavor, 64);
    MPI_Win_set_errhandler(w.win, MPI_ERRORS_RETURN);
}

static int put(int value, MPI_Aint disp) { return MPI_Put(&value, 1, MPI_INT, right, disp, 1, MPI_INT, w.win); }

static void open_epochs(void) {
    for (int all = 0; all < 2; all++) {
        make("create");
        CHECK(!(all ? MPI_Win_lock_all(0, w.win) : MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win)));
        OPEN_MPI_ALLOWS(MPI_Win_lock(MPI_LOCK_SHARED, right, 0, w.win), MPI_ERR_RMA_SYNC);
        CHECK_CLASS(MPI_Win_lock(MPI_LOCK_EXCLUSIVE, right, 0, w.win), MPI_ERR_RMA_SYNC);
        CHECK((!IS_OPEN_MPI || !MPI_Win_unlock(right, w.win)) && !put(7, 0));
        OPEN_MPI_ALLOWS(MPI_Win_free(&w.win), MPI_ERR_RMA_SYNC);
        if (!IS_OPEN_MPI) CHECK(!(all ? MPI_Win_unlock_all(w.win) : MPI_Win_unlock(right, w.win)) && !MPI_Win_free(&w.win));
        CHECK_EQ(*(int *)w.base, 7);
    }
}

static void no_epochs_on_one_node(void) {
    make("shared");
    OPEN_MPI_ALLOWS(put(7, 0), MPI_ERR_RMA_SYNC);
    OPEN_MPI_ALLOWS(MPI_Win_flush(right, w.win), MPI_ERR_RMA_SYNC);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, w.win);
    OPEN_MPI_ALLOWS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_SYNC);
    CHECK(!MPI_Win_unlock_all(w.win) && *(int *)w.base == 7 * IS_OPEN_MPI);
    close_window();
}

static void loose_types(void) {
    double old = 1;
    make("create");
    MPI_Win_fence(0, w.win);
    OPEN_MPI_ALLOWS(MPI_Compare_and_swap(&(double){2.5}, &(double){0}, &old, MPI_DOUBLE, right, 0, w.win), MPI_ERR_TYPE);
    OPEN_MPI_ALLOWS(MPI_Accumulate("abc", 4, MPI_BYTE, right, 8, 1, MPI_INT, MPI_REPLACE, w.win), MPI_ERR_TYPE);
    MPI_Win_fence(0, w.win);
    CHECK(!IS_OPEN_MPI || (old == 0 && *(double *)w.base == 2.5 && !strcmp(w.base + 8, "abc")));
    close_window();
}

static void window_on_bottom(void) {
    static int word;
    MPI_Aint address;
    MPI_Get_address(&word, &address);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    OPEN_MPI_ALLOWS(MPI_Win_create(MPI_BOTTOM, address + 4, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &w.win), MPI_ERR_BASE);
    if (!IS_OPEN_MPI) return;
    MPI_Sendrecv_replace(&address, 1, MPI_AINT, left, 0, right, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Win_fence(0, w.win), put(7, address), MPI_Win_fence(0, w.win), MPI_Win_free(&w.win);
    CHECK_EQ(word, 7);
}

static void attached_twice(void) {
    make("dynamic");
    MPICH_ALLOWS(MPI_Win_attach(w.win, w.base + 8, 8), MPI_ERR_RMA_ATTACH);
    MPICH_ALLOWS(MPI_Win_detach(w.win, w.base + 16), MPI_ERR_BASE);
    CHECK(!MPI_Win_detach(w.win, w.base));
    MPI_Win_fence(0, w.win), put(7, AT(right, 8));
    MPICH_ALLOWS(MPI_Win_fence(0, w.win), MPI_ERR_RMA_RANGE);
    CHECK_EQ(*(int *)(w.base + 8), 7 * !IS_OPEN_MPI);
    close_window();
}

int main(int argc, char **argv) {
    begin(MPI_THREAD_SINGLE);
    CASE(open_epochs); CASE(no_epochs_on_one_node); CASE(loose_types); CASE(window_on_bottom); CASE(attached_twice);
    END_CASES();
    return MPI_Finalize();
}
