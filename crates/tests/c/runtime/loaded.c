/* A language runtime that owns SIGSEGV and loads the library named by its argument with RTLD_LOCAL. */
#include <dlfcn.h>
#include <signal.h>
#include <unistd.h>
#include "../check.h"

static void on_fault(int signal) { _exit(signal); }

int main(int argc, char **argv) {
    static struct sigaction before[65], after;
    sigset_t blocked, mask;
    signal(SIGSEGV, on_fault);
    sigemptyset(&blocked), sigaddset(&blocked, SIGUSR1);
    sigprocmask(SIG_SETMASK, &blocked, NULL);
    for (int number = 1; number < 65; number++) sigaction(number, NULL, &before[number]);

    void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_LOCAL);
    CHECK(library);
    CHECK_EQ(((int (*)(int *, char ***))dlsym(library, "MPI_Init"))(NULL, NULL), 0);
    sigprocmask(SIG_SETMASK, NULL, &mask);
    for (int number = 1; number < 65; number++) {
        int is_free_crash = number == SIGBUS || number == SIGFPE || number == SIGILL || number == SIGABRT;
        CHECK(is_free_crash || sigaction(number, NULL, &after) || after.sa_handler == before[number].sa_handler);
        CHECK_EQ(sigismember(&mask, number) == 1, number == SIGUSR1);
    }
    /* A thread of the library's that took this signal would end the process. */
    kill(getpid(), SIGUSR1);
    CHECK_EQ(sigwaitinfo(&blocked, NULL), SIGUSR1);
    CHECK_EQ(((int (*)(void))dlsym(library, "MPI_Finalize"))(), 0);
    return dlclose(library);
}
