/* Preloaded, it plays a file system that acknowledges every other write and does not keep it. */
#define _GNU_SOURCE
#include <sys/syscall.h>
#include <unistd.h>

ssize_t pwrite64(int file, const void *bytes, size_t length, off64_t place) {
    static int calls;
    return calls++ % 2 ? (ssize_t)length : syscall(SYS_pwrite64, file, bytes, length, place);
}
