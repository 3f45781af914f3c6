/* Consistency between clients of a file server. Rank r works in the folder that argument r + 1 names. */
#include <mpi.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

enum { INTS = 1000, RUN = 25, WRITING = MPI_MODE_CREATE | MPI_MODE_RDWR };
static int rank, data[2 * INTS];

static MPI_File open_on(MPI_Comm comm, const char *path, int mode) {
    MPI_File file;
    MPI_File_open(comm, path, mode, MPI_INFO_NULL, &file);
    return file;
}

static void settle(MPI_File file) { MPI_File_sync(file), MPI_Barrier(WORLD), MPI_File_sync(file); }

static void fill(int value) {
    for (int i = 0; i < 2 * INTS; i++) data[i] = value;
}

static void check_size(MPI_File file, MPI_Offset expected) {
    MPI_Offset size;
    MPI_File_get_size(file, &size);
    CHECK_EQ(size, expected);
}

/* Rank 1 sees each round's data and size, whether it shares rank 0's open or has one of its own. */
static void hand_over(MPI_File file) {
    for (int round = 1; round <= 3; round++) {
        MPI_Status status;
        int count;
        fill(rank ? 0 : round);
        if (rank == 0) MPI_File_write_at(file, 0, data, INTS, MPI_INT, IGNORE);
        if (rank == 0) MPI_File_write_at(file, 4 * INTS * round, data, INTS, MPI_INT, IGNORE);
        settle(file);
        MPI_File_read_at(file, 0, data, INTS, MPI_INT, &status), MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == INTS && data[0] == round && data[INTS - 1] == round);
        check_size(file, 4 * INTS * (round + 1));
        settle(file);
    }
    MPI_File_close(&file);
}

static void hand_over_to_a_reader(void) {
    MPI_File file = rank ? MPI_FILE_NULL : open_on(MPI_COMM_SELF, "read", WRITING);
    MPI_Barrier(WORLD);
    hand_over(rank ? open_on(MPI_COMM_SELF, "read", MPI_MODE_RDONLY) : file);
}

/* Both ranks write disjoint runs of the same pages, which both have read before. */
static void interleave(MPI_Comm comm, int is_collective) {
    MPI_Datatype run, every_other;
    MPI_Type_contiguous(RUN, MPI_INT, &run), MPI_Type_create_resized(run, 0, 8 * RUN, &every_other);
    MPI_Type_commit(&every_other);
    MPI_File file = open_on(comm, "interleaved", WRITING);
    for (int pass = 0; pass < 2; pass++) {
        static int stamp;
        stamp += 10;
        MPI_File_set_view(file, 4 * RUN * rank, MPI_INT, every_other, "native", MPI_INFO_NULL);
        fill(stamp + rank);
        (is_collective ? MPI_File_write_all : MPI_File_write)(file, data, INTS, MPI_INT, IGNORE);
        /* A rank sees its own writes with no sync, even those that an aggregator made. */
        fill(0), MPI_File_read_at(file, 0, data, INTS, MPI_INT, IGNORE);
        for (int i = 0; i < INTS; i++) CHECK_EQ(data[i], stamp + rank);
        settle(file);
        MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL);
        MPI_File_read_at(file, 0, data, 2 * INTS, MPI_INT, IGNORE), settle(file);
        for (int i = 0; i < 2 * INTS; i++) CHECK_EQ(data[i], stamp + i / RUN % 2);
    }
    MPI_File_close(&file);
}

static void shared_pointer(void) {
    enum { EACH = 10 };
    MPI_File file = open_on(WORLD, "log", WRITING);
    int next[2] = {0};
    for (int i = 0; i < EACH; i++) {
        MPI_File_read_at(file, 0, data, INTS, MPI_INT, IGNORE);
        MPI_File_write_shared(file, &(int){rank * EACH + i + 1}, 1, MPI_INT, IGNORE);
    }
    MPI_File_write_ordered(file, &rank, 1, MPI_INT, IGNORE), settle(file);
    MPI_File_read_at_all(file, 0, data, 2 * EACH + 2, MPI_INT, IGNORE);
    for (int i = 0; i < 2 * EACH; i++) CHECK(data[i] > 0 && (data[i] - 1) % EACH == next[data[i] > EACH]++);
    CHECK(data[2 * EACH] == 0 && data[2 * EACH + 1] == 1);
    MPI_File_close(&file);
}

/* A read sees one write whole, and after a barrier the latest, with no sync. */
static void atomic_mode(void) {
    enum { RUNS = 4 };
    MPI_File file = open_on(WORLD, "atomic", WRITING);
    MPI_Datatype spread;
    MPI_Type_vector(RUNS, 1, 10000, MPI_INT, &spread), MPI_Type_commit(&spread);
    MPI_File_set_view(file, 0, MPI_INT, spread, "native", MPI_INFO_NULL), MPI_File_set_atomicity(file, 1);
    for (int round = 1; round <= 10; round++) {
        fill(2 * round + rank), MPI_File_write_at(file, 0, data, RUNS, MPI_INT, IGNORE);
        MPI_File_read_at(file, 0, data, RUNS, MPI_INT, IGNORE);
        for (int i = 0; i < RUNS; i++) CHECK_EQ(data[i], data[0]);
    }
    MPI_Barrier(WORLD);
    if (rank) fill(-1), MPI_File_write_at(file, 0, data, RUNS, MPI_INT, IGNORE);
    MPI_Barrier(WORLD), MPI_File_read_at(file, 0, data, RUNS, MPI_INT, IGNORE);
    CHECK_EQ(data[RUNS - 1], -1);
    MPI_File_close(&file);
}

/* Rank 0 resizes the file to the length that it last knew, after rank 1 has grown it. */
static void sizes(void) {
    MPI_File file = open_on(WORLD, "sized", WRITING);
    MPI_File_set_size(file, 100), check_size(file, 100), settle(file);
    if (rank) fill(7), MPI_File_write_at(file, 100, data, 25, MPI_INT, IGNORE);
    settle(file), MPI_File_set_size(file, 100), check_size(file, 100);
    MPI_File_preallocate(file, 5000), check_size(file, 5000);
    MPI_File_close(&file);
}

/* Rank 1 has just found the name missing. */
static void looked_for_before(void) {
    struct stat facts;
    CHECK(!rank || stat("late", &facts));
    MPI_Barrier(WORLD);
    MPI_File file = open_on(WORLD, "late", WRITING | MPI_MODE_EXCL);
    MPI_File_close(&file);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv), MPI_Comm_rank(WORLD, &rank);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    CHECK(argc == 3 && !chdir(argv[1 + rank]));
    hand_over(open_on(WORLD, "handed", WRITING));
    hand_over_to_a_reader();
    interleave(WORLD, 0), interleave(WORLD, 1), interleave(MPI_COMM_SELF, 0);
    shared_pointer(), atomic_mode(), sizes(), looked_for_before();
    return MPI_Finalize();
}
