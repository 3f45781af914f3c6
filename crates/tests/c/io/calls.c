/* Pointers, atomic mode, representations, hints and errors of files. It works in the current folder. */
#include <fcntl.h>
#include <mpi.h>
#include <sys/stat.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD
#define OK(call) CHECK_CLASS(call, MPI_SUCCESS)

static int rank, size;

static MPI_File scratch(int mode) {
    MPI_File file;
    OK(MPI_File_open(WORLD, "scratch", mode | MPI_MODE_CREATE | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file));
    return file;
}

static void shared_pointer(void) {
    enum { EACH = 50 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Offset position;
    int *all = malloc(size * EACH * sizeof(int)), *next = calloc(size, sizeof(int)), own[64];
    OK(MPI_File_set_view(file, 3, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    for (int i = 0; i < EACH; i++) OK(MPI_File_write_shared(file, &(int){rank * EACH + i}, 1, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < rank; i++) own[i] = rank;
    OK(MPI_File_write_ordered(file, own, rank, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_get_position_shared(file, &position));
    CHECK_EQ(position, size * EACH + size * (size - 1) / 2);
    OK(MPI_File_read_at(file, 0, all, size * EACH, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < size * EACH; i++) CHECK_EQ(all[i] % EACH, next[all[i] / EACH]++);
    OK(MPI_File_seek_shared(file, -size * (size - 1) / 2, MPI_SEEK_END));
    memset(own, 0, sizeof own);
    OK(MPI_File_read_ordered_begin(file, own, rank, MPI_INT));
    CHECK_CLASS(MPI_File_read_all_begin(file, own, 0, MPI_INT), MPI_ERR_IO);
    OK(MPI_File_read_ordered_end(file, own, MPI_STATUS_IGNORE));
    CHECK_CLASS(MPI_File_read_all_end(file, own, MPI_STATUS_IGNORE), MPI_ERR_IO);
    for (int i = 0; i < rank; i++) CHECK_EQ(own[i], rank);
    OK(MPI_File_close(&file));
}

/* Rank 0 holds the pointer, and stays outside the library until the others have written. */
static void absent_owner(void) {
    MPI_File file = scratch(MPI_MODE_WRONLY);
    struct stat facts = {0};
    if (rank) OK(MPI_File_write_shared(file, "x", 1, MPI_CHAR, MPI_STATUS_IGNORE));
    while (!rank && !stat("scratch", &facts) && facts.st_size < size - 1) usleep(1000);
    CHECK_EQ(facts.st_size, rank ? 0 : size - 1);
    OK(MPI_File_close(&file));
}

static void sequential_append(void) {
    MPI_File file;
    MPI_Offset displacement;
    MPI_Datatype etype, filetype;
    char datarep[MPI_MAX_DATAREP_STRING];
    for (int round = 1; round <= 2; round++) {
        OK(MPI_File_open(WORLD, "ufs:log", MPI_MODE_CREATE | MPI_MODE_WRONLY | MPI_MODE_APPEND | MPI_MODE_SEQUENTIAL, MPI_INFO_NULL, &file));
        OK(MPI_File_write_ordered(file, "ab", 2, MPI_CHAR, MPI_STATUS_IGNORE));
        CHECK_CLASS(MPI_File_write(file, "ab", 2, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_UNSUPPORTED_OPERATION);
        OK(MPI_File_set_view(file, MPI_DISPLACEMENT_CURRENT, MPI_INT, MPI_INT, "internal", MPI_INFO_NULL));
        OK(MPI_File_get_view(file, &displacement, &etype, &filetype, datarep));
        CHECK_EQ(displacement, 2 * size * round);
        CHECK_STR(datarep, "internal");
        OK(MPI_File_close(&file));
    }
    if (!rank) OK(MPI_File_delete("log", MPI_INFO_NULL));
}

/* All ranks write the same scattered words at once; a reader sees those of one write. */
static void atomic_mode(void) {
    enum { RUNS = 40 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Datatype spread;
    int words[RUNS];
    MPI_Type_vector(RUNS, 1, 10000, MPI_INT, &spread), MPI_Type_commit(&spread);
    OK(MPI_File_set_view(file, 0, MPI_INT, spread, "native", MPI_INFO_NULL));
    OK(MPI_File_set_atomicity(file, 1));
    for (int round = 0; round < 100; round++) {
        for (int i = 0; i < RUNS; i++) words[i] = round * size + rank;
        OK(MPI_File_write_at(file, 0, words, RUNS, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_read_at(file, 0, words, RUNS, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 0; i < RUNS; i++) CHECK_EQ(words[i], words[0]);
    }
    MPI_Type_free(&spread);
    OK(MPI_File_close(&file));
}

static void long_nonblocking(void) {
    enum { PIECES = 4, LENGTH = 1 << 20 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Request requests[PIECES];
    MPI_Status statuses[PIECES];
    char *out = malloc(PIECES * LENGTH), *in = malloc(PIECES * LENGTH);
    int count;
    for (int i = 0; i < PIECES * LENGTH; i++) out[i] = i % 251 + rank;
    OK(MPI_File_seek(file, (MPI_Offset)rank * PIECES * LENGTH, MPI_SEEK_SET));
    for (int i = 0; i < PIECES; i++) OK(MPI_File_iwrite(file, out + i * LENGTH, LENGTH, MPI_CHAR, requests + i));
    OK(MPI_Waitall(PIECES, requests, statuses));
    OK(MPI_File_seek(file, -PIECES * LENGTH, MPI_SEEK_CUR));
    for (int i = 0; i < PIECES; i++) OK(MPI_File_iread(file, in + i * LENGTH, LENGTH, MPI_CHAR, requests + i));
    OK(MPI_Waitall(PIECES, requests, statuses));
    MPI_Get_count(statuses + 2, MPI_CHAR, &count);
    CHECK(count == LENGTH && !memcmp(in, out, PIECES * LENGTH));
    OK(MPI_File_close(&file));
}

static void long_collective(void) {
    enum { WORDS = 1 << 20, BLOCK = 512 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Datatype dealt;
    MPI_Offset bytes;
    int *words = malloc(WORDS * sizeof(int));
    for (int i = 0; i < WORDS; i++) words[i] = (i / BLOCK * size + rank) * BLOCK + i % BLOCK;
    MPI_Type_vector(WORDS / BLOCK, BLOCK, size * BLOCK, MPI_INT, &dealt), MPI_Type_commit(&dealt);
    OK(MPI_File_set_view(file, rank * BLOCK * sizeof(int), MPI_INT, dealt, "native", MPI_INFO_NULL));
    OK(MPI_File_write_all(file, words, WORDS, MPI_INT, MPI_STATUS_IGNORE));
    OK(MPI_File_get_size(file, &bytes));
    CHECK_EQ(bytes, size * WORDS * sizeof(int));
    OK(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_read_at_all(file, rank * WORDS, words, WORDS, MPI_INT, MPI_STATUS_IGNORE));
    for (int i = 0; i < WORDS; i++) CHECK_EQ(words[i], rank * WORDS + i);
    MPI_Type_free(&dealt);
    OK(MPI_File_close(&file));
}

/* The standard wants a sync between writes to the same bytes, yet programs that MPICH runs do without. */
static void collective_writes_keep_their_order(void) {
    MPI_File file = scratch(MPI_MODE_RDWR);
    for (int round = 0, last; round < 10; round++) {
        for (int turn = 0; turn < 2 * size; turn++) {
            if (turn == 2 * size - 2 && rank == turn % size) usleep(1000);
            OK(MPI_File_write_at_all(file, 0, &turn, rank == turn % size, MPI_INT, MPI_STATUS_IGNORE));
        }
        OK(MPI_File_read_at_all(file, 0, &last, 1, MPI_INT, MPI_STATUS_IGNORE));
        CHECK_EQ(last, 2 * size - 1);
    }
    OK(MPI_File_close(&file));
}

/* Memory and file at nearly the same offset in their pages, either way round, and a read past the end. */
static void near_offsets(void) {
    enum { LENGTH = 300001, PAGE = 4096 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Status status;
    char *out = aligned_alloc(PAGE, 80 * PAGE), *in = aligned_alloc(PAGE, 80 * PAGE);
    int count;
    for (int i = 0; i < LENGTH; i++) out[i] = i % 251 + 1, in[i + 24] = 0;
    in[24 + LENGTH] = 0;
    OK(MPI_File_write_at_all(file, 8, out, rank ? 0 : LENGTH, MPI_CHAR, MPI_STATUS_IGNORE));
    OK(MPI_File_read_at_all(file, 8, in + 24, LENGTH + 999, MPI_CHAR, &status));
    MPI_Get_count(&status, MPI_CHAR, &count);
    CHECK(count == LENGTH && !memcmp(in + 24, out, LENGTH) && !in[24 + LENGTH]);
    OK(MPI_File_close(&file));
}

/* Rank 0 writes every other word through a view, while rank 1 fills the gaps with pwrite and no lock. */
static void strided_beside_plain_writes(void) {
    enum { WORDS = 5000, ROUNDS = 6 };
    MPI_File shared = scratch(MPI_MODE_RDWR), own;
    MPI_Datatype alternate;
    static int words[2 * WORDS];
    int plain = open("scratch", O_WRONLY);
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &alternate), MPI_Type_commit(&alternate);
    for (int round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < WORDS; i++) words[i] = round;
        OK(MPI_File_open(MPI_COMM_SELF, "scratch", MPI_MODE_RDWR, MPI_INFO_NULL, &own));
        OK(MPI_File_set_view(own, 0, MPI_INT, alternate, "native", MPI_INFO_NULL));
        MPI_Request filled;
        if (rank != 1) MPI_Ibarrier(WORLD, &filled);
        for (int i = 0; i < WORDS && rank == 1; i++) CHECK_EQ(pwrite(plain, words, 4, 8 * i + 4), 4);
        if (rank == 1) MPI_Ibarrier(WORLD, &filled);
        for (int done = 0; !done; MPI_Test(&filled, &done, MPI_STATUS_IGNORE))
            if (rank == 0) OK(MPI_File_write_at(own, 0, words, WORDS, MPI_INT, MPI_STATUS_IGNORE));
        OK(MPI_File_close(&own));
        OK(MPI_File_read_at_all(shared, 0, words, 2 * WORDS, MPI_INT, MPI_STATUS_IGNORE));
        for (int i = 0; i < 2 * WORDS; i++) CHECK_EQ(words[i], round);
    }
    close(plain);
    MPI_Type_free(&alternate);
    OK(MPI_File_close(&shared));
}

/* Pieces that adjoin in any order, leave gaps or are empty, on both sides of the length that rank 0 writes for all. */
static void short_collective_writes(void) {
    enum { MOST = 300 };
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Status status;
    char out[MOST], *in = malloc(size * MOST);
    for (int length = 1, count; length < MOST; length += 17)
        for (int gap = 0; gap < 2; gap++) {
            int slot = size - 1 - rank, skips = gap && length % 2;
            OK(MPI_File_set_size(file, 0)); OK(MPI_File_set_size(file, size * (length + gap)));
            memset(out, 'a' + slot, length);
            OK(MPI_File_write_at_all(file, slot * (length + gap), out, skips && !rank ? 0 : length, MPI_CHAR, &status));
            MPI_Get_count(&status, MPI_CHAR, &count);
            CHECK_EQ(count, skips && !rank ? 0 : length);
            OK(MPI_File_read_at(file, 0, in, size * (length + gap), MPI_CHAR, MPI_STATUS_IGNORE));
            for (int i = 0; i < size * (length + gap); i++) {
                int owner = i / (length + gap), is_written = i % (length + gap) < length && !(skips && owner == size - 1);
                CHECK_EQ(in[i], is_written ? 'a' + owner : 0);
            }
        }
    OK(MPI_File_close(&file));
}

/* What the standard forbids, yet MPICH or Open MPI lets programs do. */
static void habits(void) {
    MPI_File file = scratch(MPI_MODE_RDWR), reader;
    MPI_Datatype empty;
    MPI_Status status;
    MPI_Offset position;
    char letters[9] = "";
    int count;
    OK(MPI_File_set_view(file, 8 * rank, MPI_INT, MPI_INT, "native", MPI_INFO_NULL));
    OK(MPI_File_write(file, "abc", 3, MPI_CHAR, MPI_STATUS_IGNORE));
    OK(MPI_File_write(file, "defgh", 5, MPI_CHAR, MPI_STATUS_IGNORE));
    OK(MPI_File_get_position(file, &position));
    CHECK_EQ(position, 2);
    OK(MPI_File_read_at_all_begin(file, 0, letters, 8, MPI_CHAR));
    OK(MPI_File_sync(file));
    OK(MPI_File_read_all_end(file, letters, MPI_STATUS_IGNORE));
    CHECK_STR(letters, "abcdefgh");

    MPI_Type_contiguous(0, MPI_INT, &empty), MPI_Type_commit(&empty);
    OK(MPI_File_set_view(file, 0, empty, empty, "native", MPI_INFO_NULL));
    OK(MPI_File_read_all(file, letters, 4, MPI_CHAR, &status));
    MPI_Get_count(&status, MPI_CHAR, &count);
    CHECK_EQ(count, 0);
    CHECK_CLASS(MPI_File_write(file, letters, 4, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_IO);
    MPI_Type_free(&empty);

    OK(MPI_File_open(WORLD, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &reader));
    OK(MPI_File_write(reader, letters, 0, MPI_CHAR, MPI_STATUS_IGNORE));
    OK(MPI_File_read_all_begin(reader, letters, 1, MPI_CHAR));
    OK(MPI_File_close(&reader));
    OK(MPI_File_close(&file));
}

/* A representation that keeps an int in a short. */
static int narrow(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    (void)type, (void)state;
    for (int i = 0; i < count; i++)
        if ((((short *)file)[i] = ((int *)memory)[position + i]) != ((int *)memory)[position + i]) return MPI_ERR_OTHER;
    return MPI_SUCCESS;
}

static int widen(void *memory, MPI_Datatype type, int count, void *file, MPI_Offset position, void *state) {
    (void)type, (void)state;
    for (int i = 0; i < count; i++) ((int *)memory)[position + i] = ((short *)file)[i];
    return MPI_SUCCESS;
}

static int two_bytes(MPI_Datatype type, MPI_Aint *extent, void *state) {
    CHECK(type == MPI_INT && state == &size);
    return *extent = 2, MPI_SUCCESS;
}

static void representations(void) {
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Datatype alternate;
    MPI_Status status;
    MPI_Aint extent;
    short raw[3];
    int back[3] = {0}, count;
    OK(MPI_Register_datarep("narrow", widen, narrow, two_bytes, &size));
    CHECK_CLASS(MPI_Register_datarep("native", widen, narrow, two_bytes, &size), MPI_ERR_DUP_DATAREP);
    MPI_Type_vector(2, 1, 2, MPI_INT, &alternate), MPI_Type_commit(&alternate);
    OK(MPI_File_set_view(file, 0, MPI_INT, alternate, "narrow", MPI_INFO_NULL));
    OK(MPI_File_get_type_extent(file, alternate, &extent));
    CHECK_EQ(extent, 6);
    CHECK_CLASS(MPI_File_write_at(file, 0, (int[]){1 << 20}, 1, MPI_INT, &status), MPI_ERR_CONVERSION);
    OK(MPI_File_write_at_all(file, 0, (int[]){7, -8}, 2, MPI_INT, &status));
    OK(MPI_File_read_at_all(file, 0, back, 3, MPI_INT, &status));
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 2 && back[0] == 7 && back[1] == -8 && back[2] == 0);
    OK(MPI_File_set_view(file, 0, MPI_SHORT, MPI_SHORT, "external32", MPI_INFO_NULL));
    OK(MPI_File_read_at(file, 0, raw, 3, MPI_SHORT, &status));
    CHECK(raw[0] == 0x0700 && raw[1] == 0);
    OK(MPI_File_get_type_extent(file, MPI_LONG, &extent));
    CHECK_EQ(extent, 4);
    MPI_Type_free(&alternate);
    OK(MPI_File_close(&file));
}

/* The standard wants a view to ascend, yet other libraries read through any. */
static void descending_view(void) {
    MPI_File file = scratch(MPI_MODE_RDWR);
    MPI_Datatype shuffled;
    char letters[6] = "";
    OK(MPI_File_write_at_all(file, 0, "abcdefgh", 8, MPI_CHAR, MPI_STATUS_IGNORE));
    MPI_Type_create_indexed_block(5, 1, (int[]){6, 0, 4, 4, 2}, MPI_CHAR, &shuffled), MPI_Type_commit(&shuffled);
    OK(MPI_File_set_view(file, 0, MPI_CHAR, shuffled, "native", MPI_INFO_NULL));
    OK(MPI_File_read_all(file, letters, 5, MPI_CHAR, MPI_STATUS_IGNORE));
    CHECK_STR(letters, "gaeec");
    MPI_Type_free(&shuffled);
    OK(MPI_File_close(&file));
}

static void hints(void) {
    MPI_File file;
    MPI_Info info;
    struct stat facts;
    char value[32], folder[4096];
    int found;
    MPI_Info_create(&info);
    MPI_Info_set(info, "file_perm", "0600"), MPI_Info_set(info, "cb_nodes", "nonsense");
    MPI_Info_set(info, "cb_buffer_size", rank ? "1" : "4096");
    OK(MPI_File_open(WORLD, "hinted", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, info, &file));
    MPI_Info_free(&info);
    CHECK(!stat("hinted", &facts) && (facts.st_mode & 0777) == 0600);
    OK(MPI_File_get_info(file, &info));
    MPI_Info_get_string(info, "cb_buffer_size", &(int){sizeof value}, value, &found);
    CHECK(found && !strcmp(value, "4096"));
    MPI_Info_free(&info);
    CHECK(getcwd(folder, sizeof folder) && !chdir("/"));
    OK(MPI_File_close(&file));
    CHECK(!chdir(folder) && stat("hinted", &facts));
}

static void errors(void) {
    MPI_File file = scratch(MPI_MODE_WRONLY), other;
    char name[400] = "", byte;
    CHECK_CLASS(MPI_File_open(WORLD, "missing", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(MPI_File_open(WORLD, rank == size - 1 ? "missing" : "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_RDWR, MPI_INFO_NULL, &other), MPI_ERR_FILE_EXISTS);
    CHECK_CLASS(MPI_File_open(WORLD, "scratch", MPI_MODE_CREATE | MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_AMODE);
    CHECK_CLASS(MPI_File_open(WORLD, ".", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_BAD_FILE);
    CHECK_CLASS(MPI_File_open(WORLD, memset(name, 'x', 399), MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_BAD_FILE);
    CHECK_CLASS(MPI_File_delete("missing", MPI_INFO_NULL), MPI_ERR_NO_SUCH_FILE);
    CHECK_CLASS(MPI_File_read(file, &byte, 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ACCESS);
    CHECK_CLASS(MPI_File_seek(file, -1, MPI_SEEK_SET), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_write_at(file, 0x7fffffffffffffff, "ab", 2, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_ARG);
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, MPI_INT, "martian", MPI_INFO_NULL), MPI_ERR_UNSUPPORTED_DATAREP);
    CHECK_CLASS(MPI_File_set_view(file, 0, MPI_INT, rank ? MPI_INT : MPI_SHORT, "native", MPI_INFO_NULL), MPI_ERR_TYPE);
    if (size > 1) CHECK_CLASS(MPI_File_set_size(file, rank), MPI_ERR_NOT_SAME);
    OK(MPI_File_open(WORLD, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &other));
    CHECK_CLASS(MPI_File_write_all(other, "a", 1, MPI_CHAR, MPI_STATUS_IGNORE), MPI_ERR_READ_ONLY);
    OK(MPI_File_close(&other));
    OK(MPI_File_close(&file));
    CHECK_CLASS(MPI_File_sync(file), MPI_ERR_FILE);
}

/* Root may open anything, so it becomes an ordinary user for the while. */
static void denied(void) {
    MPI_File file = scratch(MPI_MODE_RDWR), other;
    int root = geteuid() == 0;
    CHECK(!chmod("scratch", 0));
    if (root) CHECK(!seteuid(65534));
    CHECK_CLASS(MPI_File_open(MPI_COMM_SELF, "scratch", MPI_MODE_RDONLY, MPI_INFO_NULL, &other), MPI_ERR_ACCESS);
    if (root) CHECK(!seteuid(0));
    OK(MPI_File_close(&file));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank), MPI_Comm_size(WORLD, &size);
    CASE(shared_pointer);
    CASE(absent_owner);
    CASE(sequential_append);
    CASE(atomic_mode);
    CASE(long_nonblocking);
    CASE(long_collective);
    CASE(collective_writes_keep_their_order);
    CASE(near_offsets);
    CASE(strided_beside_plain_writes);
    CASE(short_collective_writes);
    CASE(habits);
    CASE(representations);
    CASE(descending_view);
    CASE(hints);
    CASE(errors);
    CASE(denied);
    END_CASES();
    return MPI_Finalize();
}
