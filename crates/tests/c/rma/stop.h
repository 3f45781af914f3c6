/* Stops a process of this job, and waits until the kernel shows it stopped. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static inline void stop(int pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    CHECK(!kill(pid, SIGSTOP));
    while (usleep(10000), state != 'T') {
        FILE *stat = fopen(path, "r");
        CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1);
        fclose(stat);
    }
}
