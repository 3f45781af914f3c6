/* Collective file access in the working directory. Reads find the file in the page cache. */

enum { FILE_BYTES = 64 << 20 };
static MPI_File file;
static long file_share; /* this rank's bytes */

static void close_file(void) { MPI_File_close(&file); }

static void open_file(long unused) {
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "bench.data", MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    release = close_file;
}

/* Each rank overwrites one block of so many bytes. */
static long write_block(long bytes) {
    fill(out, bytes, stamp);
    return MPI_File_write_at_all(file, (MPI_Offset)rank * bytes, BYTES(out), IGNORE), 1;
}

/* The other cases move a whole file, whose blocks of so many bytes belong to the ranks in turn. */
static void open_interleaved(long block) {
    MPI_Datatype one, interleaved;
    open_file(0);
    MPI_Type_contiguous(block, MPI_BYTE, &one);
    MPI_Type_create_resized(one, 0, size * block, &interleaved), MPI_Type_commit(&interleaved);
    MPI_File_set_view(file, rank * block, MPI_BYTE, interleaved, "native", MPI_INFO_NULL);
    MPI_Type_free(&one), MPI_Type_free(&interleaved);
    file_share = FILE_BYTES / size / block * block;
    fill(out, file_share, rank);
    MPI_File_write_at_all(file, 0, out, file_share, MPI_BYTE, IGNORE);
}

static long write_interleaved(long unused) {
    MPI_File_set_size(file, 0), MPI_Barrier(WORLD);
    return MPI_File_write_at_all(file, 0, out, file_share, MPI_BYTE, IGNORE), 1;
}

static long sync_interleaved(long unused) { return write_interleaved(0), MPI_File_sync(file), 1; }

static long read_interleaved(long unused) {
    fill(in, file_share, -1);
    MPI_File_read_at_all(file, 0, in, file_share, MPI_BYTE, IGNORE);
    return check(in, file_share, rank), 1;
}

#define FILE_CASES \
    {"io.write_block", write_block, open_file}, {"io.write", write_interleaved, open_interleaved}, \
    {"io.write_sync", sync_interleaved, open_interleaved}, {"io.read", read_interleaved, open_interleaved}
