/* Splits by hardware, first as the ranks start and then with each bound to a CPU. It runs on three ranks. */
#define _GNU_SOURCE
#include <mpi.h>
#include <sched.h>

#include "check.h"

#define KEY "mpi_hw_resource_type"

/* The size of this rank's part, or 0. An unguided split overwrites `resource`. */
static int part(int type, char resource[32]) {
    MPI_Info info;
    MPI_Comm comm;
    int size = 0;
    MPI_Info_create(&info);
    if (*resource) MPI_Info_set(info, KEY, resource);
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, &comm);
    if (comm != MPI_COMM_NULL) MPI_Comm_size(comm, &size), MPI_Comm_free(&comm);
    MPI_Info_get_string(info, KEY, &(int){32}, resource, &(int){0});
    MPI_Info_free(&info);
    return size;
}

static int guided(const char *resource) { return part(MPI_COMM_TYPE_HW_GUIDED, strcpy((char[32]){0}, resource)); }

static int is_confined_to(const char *resource) {
    MPI_Info info;
    char value[8] = "";
    MPI_Get_hw_resource_info(&info);
    MPI_Info_get_string(info, resource, &(int){sizeof value}, value, &(int){0});
    MPI_Info_free(&info);
    return !strcmp(value, "true");
}

int main(int argc, char **argv) {
    cpu_set_t allowed, one;
    char chosen[32] = "";
    int rank, cpu = -1;
    CHECK(is_confined_to("hwloc://Machine"));
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    CHECK(!sched_getaffinity(0, sizeof allowed, &allowed));
    int several = CPU_COUNT(&allowed) > 1, sharers = !several ? 3 : rank == 1 ? 1 : 2;
    CHECK_EQ(is_confined_to("hwloc://PU"), !several);
    CHECK_EQ(guided("hwloc://PU"), several ? 0 : 3);
    CHECK_EQ(guided("hwloc://Machine"), 3);
    CHECK_EQ(guided("hwloc://Nonsense"), 0);
    CHECK_EQ(part(MPI_COMM_TYPE_HW_UNGUIDED, chosen), 0);

    /* Rank 1 takes the second CPU, and the others the first. */
    for (int left = 1 + (several && rank == 1); left;) cpu++, left -= !!CPU_ISSET(cpu, &allowed);
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(!sched_setaffinity(0, sizeof one, &one));
    CHECK(is_confined_to("hwloc://PU"));
    CHECK_EQ(guided("hwloc://PU"), sharers);
    CHECK_EQ(part(MPI_COMM_TYPE_HW_UNGUIDED, chosen), several ? sharers : 0);
    if (several) CHECK_EQ(guided(chosen), sharers);
    CHECK_EQ(part(rank == 1 ? MPI_UNDEFINED : MPI_COMM_TYPE_HW_UNGUIDED, chosen), 0);
#ifdef DUNLIN_OPENMPI_ABI
    enum { OMPI_COMM_TYPE_HWTHREAD = 1 };
    CHECK_EQ(part(OMPI_COMM_TYPE_HWTHREAD, chosen), sharers);
#endif
    return MPI_Finalize();
}
