/* Calls that do not communicate. */

static long dims_create(long ranks) {
    int dims[3] = {0, 0, 0};
    MPI_Dims_create(ranks, 3, dims);
    return require(dims[0] * dims[1] * dims[2] == ranks, "the dimensions"), 1;
}

static long attribute(long unused) {
    int key, found;
    void *value;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, MPI_COMM_NULL_DELETE_FN, &key, NULL);
    MPI_Comm_set_attr(WORLD, key, out), MPI_Comm_get_attr(WORLD, key, &value, &found);
    MPI_Comm_delete_attr(WORLD, key), MPI_Comm_free_keyval(&key);
    return require(found && value == out, "an attribute"), 1;
}

static long error_string(long unused) {
    int length;
    MPI_Error_string(MPI_ERR_TRUNCATE, in, &length);
    return require(length > 0, "an error string"), 1;
}

#define LOCAL_CASES {"local.dims_create", dims_create}, {"local.attribute", attribute}, {"local.error_string", error_string}
