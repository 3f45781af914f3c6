/* Rank 0 prints, for each resource, the size of every rank's part in a split by it, and the unguided split's choice. */
#include <mpi.h>
#include <stdio.h>

static void split(int type, const char *resource) {
    MPI_Info info;
    MPI_Comm part;
    char chosen[32] = "none";
    int rank, ranks, size = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Info_create(&info);
    if (resource) MPI_Info_set(info, "mpi_hw_resource_type", resource);
    MPI_Comm_split_type(MPI_COMM_WORLD, type, 0, info, &part);
    if (part != MPI_COMM_NULL) MPI_Comm_size(part, &size), MPI_Comm_free(&part);
    MPI_Info_get_string(info, "mpi_hw_resource_type", &(int){sizeof chosen}, chosen, &(int){0});
    MPI_Info_free(&info);
    int sizes[ranks];
    MPI_Gather(&size, 1, MPI_INT, sizes, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank) return;
    printf("%s", chosen);
    for (int other = 0; other < ranks; other++) printf(" %d", sizes[other]);
    printf("\n");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    for (int arg = 1; arg < argc; arg++) split(MPI_COMM_TYPE_HW_GUIDED, argv[arg]);
    split(MPI_COMM_TYPE_HW_UNGUIDED, NULL);
    return MPI_Finalize();
}
