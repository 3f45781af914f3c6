// The C++ bindings of MPI-2, which another library's wrapper compiles. With an argument, their callbacks too.
#include <mpi.h>

#include <cstdio>

#include "../check.h"

static int handled;

static void handle(MPI::Comm &comm, int *code, ...) {
    CHECK(comm == MPI::COMM_WORLD && MPI::Get_error_class(*code) == MPI::ERR_RANK);
    handled++;
}

static void add(const void *input, void *inout, int len, const MPI::Datatype &datatype) {
    CHECK(datatype == MPI::INT);
    for (int i = 0; i < len; i++) static_cast<int *>(inout)[i] += static_cast<const int *>(input)[i];
}

static void callbacks_and_exceptions(int ranks) {
    int one = 1, sum = 0, thrown = MPI::SUCCESS;
    MPI::Op op;
    op.Init(add, true);
    MPI::COMM_WORLD.Allreduce(&one, &sum, 1, MPI::INT, op);
    op.Free();
    CHECK_EQ(sum, ranks);

    MPI::COMM_WORLD.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    try {
        MPI::COMM_WORLD.Send(&one, 1, MPI::INT, ranks, 0);
    } catch (MPI::Exception &exception) {
        thrown = exception.Get_error_class();
    }
    CHECK_EQ(thrown, MPI::ERR_RANK);

    MPI::Errhandler handler = MPI::Comm::Create_errhandler(handle);
    MPI::COMM_WORLD.Set_errhandler(handler);
    handler.Free();
    MPI::COMM_WORLD.Send(&one, 1, MPI::INT, ranks, 0);
    CHECK_EQ(handled, 1);
    MPI::COMM_WORLD.Call_errhandler(MPI::ERR_RANK);
    CHECK_EQ(handled, 2);
}

int main(int argc, char **) {
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int one = 1, ranks, len;
    MPI::Init();
    MPI::COMM_WORLD.Allreduce(&one, &ranks, 1, MPI::INT, MPI::SUM);
    if (argc > 1) callbacks_and_exceptions(ranks);
    MPI_Get_library_version(version, &len);
    std::printf("%d ranks on %s\n", ranks, version);
    MPI::Finalize();
}
