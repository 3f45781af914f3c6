/* No failed access goes unreported. Every write to /dev/full fails as on a full disk. */
#include <mpi.h>
#include <signal.h>
#include <sys/resource.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define OK(call) CHECK_CLASS(call, MPI_SUCCESS)
#define FULL(call) CHECK_CLASS(call, MPI_ERR_NO_SPACE)

static int rank, size;
static char data[1 << 20];

static MPI_File open_for_writing(const char *path) {
    MPI_File file;
    OK(MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file));
    return file;
}

static void deal_bytes(MPI_File file) {
    MPI_Datatype dealt;
    MPI_Type_create_resized(MPI_CHAR, 0, size, &dealt), MPI_Type_commit(&dealt);
    OK(MPI_File_set_view(file, rank, MPI_CHAR, dealt, "native", MPI_INFO_NULL));
    MPI_Type_free(&dealt);
}

/* A failure that the program has seen is not reported again. */
static void seen(void) {
    MPI_File file = open_for_writing("/dev/full");
    MPI_Request request;
    FULL(MPI_File_write(file, data, 1, MPI_CHAR, IGNORE));
    OK(MPI_File_iwrite(file, data, sizeof data, MPI_CHAR, &request));
    FULL(MPI_Wait(&request, IGNORE));
    deal_bytes(file);
    FULL(MPI_File_write_all(file, data, 100, MPI_CHAR, IGNORE));
    OK(MPI_File_sync(file));
    OK(MPI_File_close(&file));
}

/* Only the last rank has data, short or long, in each form of collective write. */
static void one_rank_fails_all(void) {
    for (int form = 0; form < 6; form++) {
        MPI_File file = open_for_writing("/dev/full");
        MPI_Request request;
        int count = rank < size - 1 ? 0 : form % 2 ? sizeof data : 8;
        OK(MPI_File_set_atomicity(file, form / 2 == 1));
        if (form / 2 == 2) OK(MPI_File_set_view(file, 0, MPI_CHAR, MPI_CHAR, "external32", MPI_INFO_NULL));
        FULL(MPI_File_write_at_all(file, 0, data, count, MPI_CHAR, IGNORE));
        FULL(MPI_File_write_ordered(file, data, count, MPI_CHAR, IGNORE));
        OK(MPI_File_iwrite_all(file, data, count, MPI_CHAR, &request));
        FULL(MPI_Wait(&request, IGNORE));
        OK(MPI_File_close(&file));
    }
}

/* Requests that are freed, or forgotten. */
static void unseen(void) {
    for (int form = 0; form < 3; form++) {
        MPI_File file = open_for_writing("/dev/full");
        MPI_Request request = MPI_REQUEST_NULL;
        if (form == 2) deal_bytes(file), MPI_File_iwrite_all(file, data, 100, MPI_CHAR, &request);
        else if (rank == size - 1) OK(MPI_File_iwrite_at(file, 0, data, sizeof data, MPI_CHAR, &request));
        if (form && request != MPI_REQUEST_NULL) OK(MPI_Request_free(&request));
        for (int i = 0; i < form; i++) FULL(MPI_File_sync(file));
        FULL(MPI_File_close(&file));
    }
}

/* Closing waits for a collective write whose request was freed. */
static void freed_and_written(void) {
    MPI_File file = open_for_writing("freed");
    MPI_Request request;
    MPI_Offset bytes;
    deal_bytes(file);
    OK(MPI_File_iwrite_all(file, data, 50000, MPI_CHAR, &request));
    OK(MPI_Request_free(&request));
    OK(MPI_File_close(&file));
    file = open_for_writing("freed");
    OK(MPI_File_get_size(file, &bytes));
    CHECK_EQ(bytes, 50000 * size);
    OK(MPI_File_close(&file));
}

/* A write through a mapping that meets a limit is an error, and no signal. */
static void file_size_limit(void) {
    MPI_File file = open_for_writing("limited");
    struct rlimit old, low;
    deal_bytes(file);
    getrlimit(RLIMIT_FSIZE, &old), low = old, low.rlim_cur = 4096;
    signal(SIGXFSZ, SIG_IGN), setrlimit(RLIMIT_FSIZE, &low);
    CHECK_CLASS(MPI_File_write(file, data, 50000, MPI_CHAR, IGNORE), MPI_ERR_IO);
    setrlimit(RLIMIT_FSIZE, &old);
    OK(MPI_File_close(&file));
}

/* The file's folder holds less than the data, but has room for its last byte. */
static void full_under_a_mapping(void) {
    MPI_File file = open_for_writing("small/file");
    MPI_Datatype spaced;
    MPI_Type_create_resized(MPI_CHAR, 0, 2, &spaced), MPI_Type_commit(&spaced);
    OK(MPI_File_set_view(file, 0, MPI_CHAR, spaced, "native", MPI_INFO_NULL));
    MPI_Request request;
    FULL(MPI_File_write_at(file, 0, data, 100000, MPI_CHAR, IGNORE));
    OK(MPI_File_set_size(file, 0));
    OK(MPI_File_iwrite_at(file, 0, data, sizeof data, MPI_CHAR, &request));
    FULL(MPI_Wait(&request, IGNORE));
    OK(MPI_File_close(&file));
}

static void never_closed(void) {
    MPI_Request request;
    OK(MPI_File_iwrite_at(open_for_writing("/dev/full"), 0, data, sizeof data, MPI_CHAR, &request));
    OK(MPI_Request_free(&request));
}

/* The file's thread is no thread of the program's, so it cannot end this wait. */
static void deadlock(void) {
    MPI_Request request;
    OK(MPI_File_iwrite_at(open_for_writing("written"), 0, data, sizeof data, MPI_CHAR, &request));
    OK(MPI_Wait(&request, IGNORE));
    MPI_Recv(data, 1, MPI_CHAR, (rank + 1) % size, 0, WORLD, IGNORE);
}

int main(int argc, char **argv) {
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &size);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CASE(seen);
    CASE(one_rank_fails_all);
    CASE(unseen);
    CASE(freed_and_written);
    CASE(file_size_limit);
    if (argc > 1) {
        CASE(full_under_a_mapping);
        CASE(never_closed);
        CASE(deadlock);
    }
    END_CASES();
    return MPI_Finalize();
}
