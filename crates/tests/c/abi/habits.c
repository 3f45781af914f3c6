/* Where the standard leaves room or is broken harmlessly, Dunlin does what Open MPI or MPICH does. One rank. */
#include <mpi.h>

#include "check.h"

#define SELF MPI_COMM_SELF

static int is_open_mpi, seen_code, handled;

static int refuse_copy(MPI_Comm comm, int key, void *state, void *in, void *out, int *keep) { return MPI_ERR_OTHER; }
static void forgive(MPI_Comm *comm, int *code, ...) { seen_code = *code, *code = MPI_SUCCESS; }
static void forgive_file(MPI_File *file, int *code, ...) { *code = MPI_SUCCESS; }
static void count_comm(MPI_Comm *comm, int *code, ...) { handled++; }
static void count_session(MPI_Session *session, int *code, ...) { handled++; }

static void error_fields(void) {
    for (int way = 0; way < 3; way++) {
        int out = 1, in, done = 0, index;
        MPI_Request request;
        MPI_Status status = {.MPI_ERROR = 4321};
        MPI_Irecv(&in, 1, MPI_INT, 0, 0, SELF, &request);
        MPI_Send(&out, 1, MPI_INT, 0, 0, SELF);
        if (way == 0) MPI_Waitall(1, &request, &status);
        while (way == 1 && !done) MPI_Testall(1, &request, &done, &status);
        if (way == 2) MPI_Waitsome(1, &request, &done, &index, &status);
        CHECK_EQ(status.MPI_ERROR, way == 0 || is_open_mpi ? MPI_SUCCESS : 4321);
    }
}

static void datatypes(void) {
    int data[2] = {0}, len;
    char name[MPI_MAX_OBJECT_NAME];
    MPI_Datatype none = MPI_DATATYPE_NULL, pair, spaced, kind;
    MPI_Status status;
    MPI_Type_contiguous(2, MPI_INT, &pair);
    CHECK_CLASS(MPI_Sendrecv(NULL, 0, none, 0, 0, data, 0, pair, 0, 0, SELF, &status), MPI_SUCCESS);
    CHECK_CLASS(MPI_Bcast(NULL, 0, none, 0, SELF), MPI_SUCCESS);
    CHECK_CLASS(MPI_Send(data, 1, none, MPI_PROC_NULL, 0, SELF), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Gather(NULL, 0, none, NULL, 0, none, 0, SELF), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Get_elements(&status, pair, &len), MPI_ERR_TYPE);
    MPI_Type_create_resized(MPI_INT, 0, 8, &spaced);
    CHECK_CLASS(MPI_Send(data, 1, spaced, MPI_PROC_NULL, 0, SELF), (is_open_mpi ? MPI_SUCCESS : MPI_ERR_TYPE));
    for (int round = 0; round < 2; round++) {
        MPI_Type_create_f90_integer(4, &kind);
        MPI_Type_size(kind, &len);
        CHECK(len == 2 && MPI_Type_free(&kind) == MPI_SUCCESS && kind == none);
    }
    MPI_Type_get_name(MPI_LONG_LONG, name, &len);
    CHECK_STR(name, "MPI_LONG_LONG_INT");
    MPI_Type_get_name(MPI_C_FLOAT_COMPLEX, name, &len);
    CHECK_STR(name, "MPI_C_COMPLEX");
}

static void buffered_sends(void) {
    int out = 5, in = 0;
    CHECK_CLASS(MPI_Buffer_attach(NULL, 0), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Bsend(&out, 1, MPI_INT, 0, 0, SELF), (is_open_mpi ? MPI_SUCCESS : MPI_ERR_BUFFER));
    if (is_open_mpi) CHECK(!MPI_Recv(&in, 1, MPI_INT, 0, 0, SELF, MPI_STATUS_IGNORE) && in == out);
}

static void failed_constructors(void) {
    int key;
    MPI_Comm made = SELF, parent;
    MPI_File file = (MPI_File)&key;
    CHECK(MPI_Cart_create(SELF, 1, (int[]){2}, (int[]){0}, 0, &made) && made == MPI_COMM_NULL);
    MPI_Comm_dup(SELF, &parent);
    MPI_Comm_create_keyval(refuse_copy, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(parent, key, NULL);
    made = SELF;
    CHECK(MPI_Comm_dup(parent, &made) && made == MPI_COMM_NULL);
    CHECK(MPI_File_open(SELF, "/no/such", MPI_MODE_RDONLY, MPI_INFO_NULL, &file) && file == MPI_FILE_NULL);
}

static void handlers(void) {
    char text[MPI_MAX_ERROR_STRING];
    int len;
    MPI_Comm comm;
    MPI_File file;
    MPI_Errhandler handler;
    MPI_Comm_dup(SELF, &comm);
    MPI_Comm_create_errhandler(forgive, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    CHECK(MPI_Send(&len, 1, MPI_INT, 9, 0, comm) == MPI_SUCCESS && seen_code == MPI_ERR_RANK);
    CHECK(MPI_Comm_call_errhandler(comm, -7) == MPI_SUCCESS && seen_code == -7);
    CHECK(MPI_Comm_call_errhandler(comm, 12345) == MPI_SUCCESS && seen_code == 12345);
    CHECK_EQ(MPI_Error_string(-7, text, &len), MPI_SUCCESS);
    CHECK_STR(text, "unknown error code -7");
    MPI_File_create_errhandler(forgive_file, &handler);
    MPI_File_set_errhandler(MPI_FILE_NULL, handler);
    CHECK_EQ(MPI_File_open(SELF, "/no/such", MPI_MODE_RDONLY, MPI_INFO_NULL, &file), MPI_SUCCESS);
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_RETURN);
}

static void handler_arguments(void) {
    MPI_Errhandler for_comm, for_session;
    MPI_Group self;
    MPI_Comm comm;
    MPI_Info none = MPI_INFO_NULL;
    MPI_Comm_group(SELF, &self);
    MPI_Comm_create_errhandler(count_comm, &for_comm);
    MPI_Session_create_errhandler(count_session, &for_session);
    CHECK_CLASS(MPI_Comm_create_from_group(MPI_GROUP_NULL, "t", none, for_comm, &comm), MPI_ERR_GROUP);
    CHECK_CLASS(MPI_Comm_create_from_group(self, "t", none, for_comm, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Intercomm_create_from_groups(self, 0, MPI_GROUP_NULL, 0, "t", none, for_comm, &comm), MPI_ERR_GROUP);
    CHECK_CLASS(MPI_Session_init(none, for_session, NULL), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Comm_create_from_group(self, "t", none, for_session, &comm), MPI_ERR_ERRHANDLER);
    CHECK_EQ(handled, 4);
}

static void keyvals(void) {
    int key, found;
    void *value;
    MPI_Win_create_keyval(MPI_WIN_NULL_COPY_FN, MPI_WIN_NULL_DELETE_FN, &key, NULL);
    CHECK_CLASS(MPI_Comm_free_keyval(&key), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Type_free_keyval(&key), MPI_ERR_KEYVAL);
    CHECK_CLASS(MPI_Win_free_keyval(&key), MPI_SUCCESS);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(SELF, key, &key);
    for (int round = 0; round < 3; round++) CHECK_CLASS(MPI_Comm_free_keyval(&(int){key}), MPI_SUCCESS);
    CHECK(MPI_Comm_get_attr(SELF, key, &value, &found) == MPI_SUCCESS && found && value == &key);
}

static void strings(void) {
    const char *odd = "caf\xe9 \xc3\xa9 \xf4\x8f\xbf\xbd";
    char text[MPI_MAX_OBJECT_NAME];
    int len, found;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, odd, odd);
    MPI_Info_get_valuelen(info, odd, &len, &found);
    CHECK(found && len == strlen(odd));
    MPI_Info_get(info, odd, len, text, &found);
    CHECK_STR(text, odd);
    MPI_Comm_set_name(SELF, odd);
    MPI_Comm_get_name(SELF, text, &len);
    CHECK_STR(text, odd);
    CHECK_CLASS(MPI_Info_get(info, "", len, text, &found), MPI_ERR_INFO_KEY);
    CHECK_CLASS(MPI_Comm_set_info(SELF, MPI_INFO_NULL), MPI_ERR_INFO);
}

int main(int argc, char **argv) {
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int len;
    MPI_Get_library_version(version, &len);
    is_open_mpi = strstr(version, "openmpi") != NULL;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(SELF, MPI_ERRORS_RETURN);
    CASE(error_fields);
    CASE(datatypes);
    CASE(buffered_sends);
    CASE(failed_constructors);
    CASE(handlers);
    CASE(handler_arguments);
    CASE(keyvals);
    CASE(strings);
    END_CASES();
    MPI_Finalize();
}
