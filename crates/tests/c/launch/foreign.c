/* A program built for another MPI. With an argument it loads that library itself, as Python would, and
 * checks that starting it leaves the handlers and the mask of its signals alone. */
#include <dlfcn.h>
#include <signal.h>

#include "check.h"

#ifdef LINKED
int MPI_Init(int *, char ***), MPI_Finalize(void);

int main(void) { return MPI_Init(NULL, NULL) || MPI_Finalize(); }
#else
static void handler(int signal) { _Exit(signal); }

static void describe_signals(unsigned long state[NSIG]) {
    sigset_t mask;
    sigprocmask(SIG_SETMASK, NULL, &mask);
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action;
        sigaction(signal, NULL, &action);
        state[signal] = (unsigned long)action.sa_handler * 2 + sigismember(&mask, signal);
    }
}

int main(int argc, char **argv) {
    unsigned long before[NSIG] = {0}, after[NSIG] = {0};
    CHECK(argc == 2);
    /* Dunlin would take a crash signal that had its default action. */
    for (const int *crash = (int[]){SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, 0}; *crash; crash++) signal(*crash, handler);
    describe_signals(before);
    void *library = dlopen(argv[1], RTLD_NOW | RTLD_LOCAL);
    if (!library) FAIL("%s", dlerror());
    CHECK_EQ(((int (*)(int *, char ***))dlsym(library, "MPI_Init"))(NULL, NULL), 0);
    describe_signals(after);
    CHECK(!memcmp(before, after, sizeof before));
    printf("%s\n", dlsym(library, "ompi_mpi_comm_self") ? "openmpi" : "other");
    return ((int (*)(void))dlsym(library, "MPI_Finalize"))();
}
#endif
