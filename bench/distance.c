/* Prints the nanoseconds that a cache line takes between two CPUs just now, for programs that cannot measure it. */
#include <sys/wait.h>
#include <unistd.h>
#include "harness.h"

static double slowest(double seconds) { return seconds; }

int main(void) {
    rank = fork() == 0;
    double nanoseconds = distance();
    if (rank == 0) wait(NULL), printf("%.0f\n", nanoseconds);
}
