/* Decoding, packing, operators, and the errors of each. */
#include <limits.h>
#include <mpi.h>
#include <stddef.h>

#include "check.h"

static void contents(void) {
    MPI_Datatype inner, outer, types[2];
    int integers[16], counts[3], combiner;
    MPI_Aint addresses[2];
    int given[] = {6, 4, 2, 9, 8, MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK, 2, MPI_DISTRIBUTE_DFLT_DARG, 2, 3, MPI_ORDER_FORTRAN};
    MPI_Type_create_darray(6, 4, 2, given + 3, given + 5, given + 7, given + 9, given[11], MPI_FLOAT, &inner);
    MPI_Type_create_struct(2, (int[]){1, 2}, (MPI_Aint[]){8, -8}, (MPI_Datatype[]){inner, MPI_INT}, &outer);
    MPI_Type_free(&inner);
    MPI_Type_get_envelope(outer, counts, counts + 1, counts + 2, &combiner);
    CHECK(combiner == MPI_COMBINER_STRUCT && counts[0] == 3 && counts[1] == 2 && counts[2] == 2);
    CHECK_CLASS(MPI_Type_get_contents(outer, 16, 2, 1, integers, addresses, types), MPI_ERR_ARG);
    MPI_Type_get_contents(outer, 16, 2, 2, integers, addresses, types);
    CHECK(integers[2] == 2 && addresses[1] == -8 && types[1] == MPI_INT);
    MPI_Type_free(&outer);
    inner = types[0];
    MPI_Type_get_contents(inner, 16, 0, 1, integers, NULL, types);
    CHECK(!memcmp(integers, given, sizeof given) && types[0] == MPI_FLOAT);
    MPI_Type_free(&inner);
    CHECK(inner == MPI_DATATYPE_NULL);
}

static void large(void) {
    MPI_Datatype type, old;
    MPI_Count size, numbers[3];
    int small, counts[3], combiner;
    MPI_Type_vector_c(3L << 30, 2, 5, MPI_INT, &type);
    MPI_Type_size(type, &small), MPI_Type_size_c(type, &size);
    CHECK(small == MPI_UNDEFINED && size == 24L << 30);
    MPI_Pack_size(1, type, MPI_COMM_SELF, &small), MPI_Pack_size_c(2, type, MPI_COMM_SELF, &size);
    CHECK(small == MPI_UNDEFINED && size == 48L << 30);
    CHECK_CLASS(MPI_Type_get_envelope(type, counts, counts + 1, counts + 2, &combiner), MPI_ERR_TYPE);
    MPI_Type_get_contents_c(type, 0, 0, 3, 1, NULL, NULL, numbers, &old);
    CHECK(numbers[0] == 3L << 30 && numbers[1] == 2 && numbers[2] == 5 && old == MPI_INT);
    CHECK_CLASS(MPI_Type_contiguous_c(1L << 40, type, &old), MPI_ERR_ARG);
    MPI_Type_free(&type);
}

static void predefined(void) {
    struct { long double value; int index; } pair;
    MPI_Datatype type, again;
    MPI_Aint lb, extent;
    int size;
    MPI_Type_get_value_index(MPI_LONG_DOUBLE, MPI_INT, &type);
    MPI_Type_get_extent(type, &lb, &extent), MPI_Type_size(type, &size);
    CHECK(type == MPI_LONG_DOUBLE_INT && extent == sizeof pair && size == sizeof pair.value + sizeof pair.index);
    MPI_Type_create_f90_real(10, MPI_UNDEFINED, &type), MPI_Type_create_f90_real(10, MPI_UNDEFINED, &again);
    MPI_Type_size(type, &size);
    CHECK(type == again && size == 8);
    CHECK_CLASS(MPI_Type_create_f90_integer(99, &type), MPI_ERR_ARG);
    MPI_Type_match_size(MPI_TYPECLASS_COMPLEX, 16, &type);
    CHECK(type == MPI_COMPLEX16);
}

static void external32(void) {
    struct Record { long number; long double real; wchar_t letter; } in = {-2, 1.5L, L'A'}, out = {0};
    MPI_Datatype type;
    MPI_Aint places[3], position = 0;
    unsigned char packed[32], expected[22] = {255, 255, 255, 254, 0x3f, 0xff, 0x80, [21] = 'A'};
    MPI_Get_address(&in.number, places), MPI_Get_address(&in.real, places + 1), MPI_Get_address(&in.letter, places + 2);
    MPI_Type_create_struct(3, (int[]){1, 1, 1}, places, (MPI_Datatype[]){MPI_LONG, MPI_LONG_DOUBLE, MPI_WCHAR}, &type);
    MPI_Type_commit(&type);
    CHECK_CLASS(MPI_Pack_external("external32", MPI_BOTTOM, 1, type, packed, 21, &position), MPI_ERR_TRUNCATE);
    MPI_Pack_external("external32", MPI_BOTTOM, 1, type, packed, sizeof packed, &position);
    CHECK(position == sizeof expected && !memcmp(packed, expected, sizeof expected));
    in = out, position = 0;
    MPI_Unpack_external("external32", packed, sizeof expected, &position, MPI_BOTTOM, 1, type);
    CHECK(in.number == -2 && in.real == 1.5L && in.letter == L'A');
    MPI_Type_free(&type);
}

static void errors(void) {
    MPI_Datatype type, predefined = MPI_INT;
    MPI_Op sum = MPI_SUM;
    int data[4] = {0}, position = 0;
    char packed[8];
    CHECK_CLASS(MPI_Type_contiguous(-1, MPI_INT, &type), MPI_ERR_COUNT);
    CHECK_CLASS(MPI_Type_contiguous(1, MPI_DATATYPE_NULL, &type), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Type_indexed(1, (int[]){-1}, (int[]){0}, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_create_subarray(1, (int[]){4}, (int[]){3}, (int[]){2}, MPI_ORDER_C, MPI_INT, &type), MPI_ERR_ARG);
    CHECK_CLASS(MPI_Type_free(&predefined), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Op_free(&sum), MPI_ERR_OP);
    MPI_Type_contiguous(2, MPI_INT, &type);
    CHECK_CLASS(MPI_Pack(data, 1, type, packed, 8, &position, MPI_COMM_SELF), MPI_ERR_TYPE);
    CHECK_CLASS(MPI_Pack(NULL, 1, MPI_INT, packed, 8, &position, MPI_COMM_SELF), MPI_ERR_BUFFER);
    CHECK_CLASS(MPI_Pack(data, 3, MPI_INT, packed, 8, &position, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK_CLASS(MPI_Unpack(packed, 8, &position, data, 3, MPI_INT, MPI_COMM_SELF), MPI_ERR_TRUNCATE);
    CHECK_EQ(position, 0);
    CHECK_CLASS(MPI_Reduce_local(data, data + 2, 1, MPI_DOUBLE, MPI_BAND), MPI_ERR_OP);
    CHECK_CLASS(MPI_Reduce_local(data, data + 2, 1, MPI_INT, MPI_MAXLOC), MPI_ERR_OP);
    MPI_Type_free(&type);
}

static void pairs(void) {
    struct { short value; int index; } a[2] = {{3, 7}, {1, 2}}, b[2] = {{3, 9}, {4, 5}};
    MPI_Reduce_local(a, b, 2, MPI_SHORT_INT, MPI_MAXLOC);
    CHECK(b[0].value == 3 && b[0].index == 7 && b[1].value == 4 && b[1].index == 5);
}

/* The map x -> scale * x + shift. Composing them does not commute. */
typedef struct { unsigned scale; char untouched[12]; unsigned long shift; } Affine;

static void compose(void *in, void *inout, int *count, MPI_Datatype *type) {
    MPI_Aint lb, extent;
    CHECK_EQ(MPI_Type_get_extent(*type, &lb, &extent), MPI_SUCCESS);
    CHECK_EQ(extent, sizeof(Affine));
    for (Affine *a = in, *b = inout; b < (Affine *)inout + *count; a++, b++)
        *b = (Affine){.scale = a->scale * b->scale, .shift = a->shift * b->scale + b->shift};
}

/* The type and the operator are freed while the reduction runs. */
static void user_operator(void) {
    enum { COUNT = 3000 };
    static Affine mine[COUNT], all[COUNT];
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    int rank, size;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank), MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, offsetof(Affine, shift)}, (MPI_Datatype[]){MPI_UNSIGNED, MPI_UNSIGNED_LONG}, &type);
    MPI_Type_commit(&type), MPI_Op_create(compose, 0, &op);
    for (int i = 0; i < COUNT; i++) mine[i] = (Affine){.scale = 10, .shift = rank + i}, all[i].untouched[0] = 42;
    MPI_Iallreduce(mine, all, COUNT, type, op, MPI_COMM_WORLD, &request);
    MPI_Type_free(&type), MPI_Op_free(&op);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < COUNT; i++) {
        unsigned long shift = 0;
        for (int r = 0; r < size; r++) shift = 10 * shift + r + i;
        CHECK(all[i].shift == shift && all[i].untouched[0] == 42);
    }
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    CASE(contents);
    CASE(large);
    CASE(predefined);
    CASE(external32);
    CASE(errors);
    CASE(pairs);
    CASE(user_operator);
    END_CASES();
    return MPI_Finalize();
}
