/* Heat flow in a square plate whose edges are held at zero, by explicit finite differences.
 *
 *     mpicc -O2 heat.c -lm -o heat && mpiexec -n 4 ./heat [POINTS [STEPS]]
 *
 * Each rank owns a tile of the plate, with a halo one point wide that its neighbours fill before each step.
 * The plate starts as sin(pi x) sin(pi y). Every step scales that shape by a known factor, so the program
 * can check its answer. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

static const double PI = 3.14159265358979323846;
static const double RATE = 0.2; /* diffusivity * dt / dx^2; stable up to 0.25 */

typedef struct {
    MPI_Comm grid;
    MPI_Datatype column;
    int up, down, left, right; /* MPI_PROC_NULL at the plate's edge, where the halo stays zero */
    int first[2], count[2];    /* the tile's rows and columns within the plate */
} Tile;

static Tile divide(int points) {
    Tile tile;
    int ranks, dims[2] = {0, 0}, periodic[2] = {0, 0}, place[2];
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Dims_create(ranks, 2, dims);
    if (points < dims[0]) {
        fprintf(stderr, "heat: %d ranks need at least %d points a side\n", ranks, dims[0]);
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    MPI_Cart_create(MPI_COMM_WORLD, 2, dims, periodic, 1, &tile.grid);
    MPI_Cart_get(tile.grid, 2, dims, periodic, place);
    MPI_Cart_shift(tile.grid, 0, 1, &tile.up, &tile.down);
    MPI_Cart_shift(tile.grid, 1, 1, &tile.left, &tile.right);
    for (int d = 0; d < 2; d++) {
        tile.first[d] = (long)points * place[d] / dims[d];
        tile.count[d] = (long)points * (place[d] + 1) / dims[d] - tile.first[d];
    }
    MPI_Type_vector(tile.count[0], 1, tile.count[1] + 2, MPI_DOUBLE, &tile.column);
    MPI_Type_commit(&tile.column);
    return tile;
}

static void step(const Tile *t, int rows, int cols, double u[][cols + 2], double next[][cols + 2]) {
    MPI_Request requests[8];
    MPI_Status statuses[8];
    MPI_Irecv(&u[0][1], cols, MPI_DOUBLE, t->up, 0, t->grid, &requests[0]);
    MPI_Irecv(&u[rows + 1][1], cols, MPI_DOUBLE, t->down, 0, t->grid, &requests[1]);
    MPI_Irecv(&u[1][0], 1, t->column, t->left, 0, t->grid, &requests[2]);
    MPI_Irecv(&u[1][cols + 1], 1, t->column, t->right, 0, t->grid, &requests[3]);
    MPI_Isend(&u[1][1], cols, MPI_DOUBLE, t->up, 0, t->grid, &requests[4]);
    MPI_Isend(&u[rows][1], cols, MPI_DOUBLE, t->down, 0, t->grid, &requests[5]);
    MPI_Isend(&u[1][1], 1, t->column, t->left, 0, t->grid, &requests[6]);
    MPI_Isend(&u[1][cols], 1, t->column, t->right, 0, t->grid, &requests[7]);
    MPI_Waitall(8, requests, statuses);
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= cols; j++)
            next[i][j] = u[i][j] + RATE * (u[i - 1][j] + u[i + 1][j] + u[i][j - 1] + u[i][j + 1] - 4 * u[i][j]);
}

static double initial(const Tile *t, double dx, int i, int j) {
    return sin(PI * dx * (t->first[0] + i)) * sin(PI * dx * (t->first[1] + j));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    int points = argc > 1 ? atoi(argv[1]) : 256, steps = argc > 2 ? atoi(argv[2]) : 2000;
    if (points < 1 || steps < 0) {
        fprintf(stderr, "usage: heat [POINTS [STEPS]]\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    Tile tile = divide(points);
    int rows = tile.count[0], cols = tile.count[1];
    double dx = 1.0 / (points + 1);
    double (*u)[cols + 2] = calloc(rows + 2, sizeof *u), (*next)[cols + 2] = calloc(rows + 2, sizeof *u);
    if (!u || !next) {
        perror("heat");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= cols; j++) u[i][j] = initial(&tile, dx, i, j);

    double seconds = -MPI_Wtime();
    for (int s = 0; s < steps; s++) {
        step(&tile, rows, cols, u, next);
        void *old = u;
        u = next, next = old;
    }
    seconds += MPI_Wtime();

    double decay = pow(1 - 8 * RATE * pow(sin(PI * dx / 2), 2), steps), error = 0;
    for (int i = 1; i <= rows; i++)
        for (int j = 1; j <= cols; j++) error += pow(u[i][j] - decay * initial(&tile, dx, i, j), 2);
    MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_SUM, tile.grid);
    error = sqrt(error) / points;
    int rank, ranks, correct = error < 1e-11;
    MPI_Comm_rank(tile.grid, &rank);
    MPI_Comm_size(tile.grid, &ranks);
    if (rank == 0)
        printf("heat: %d x %d points, %d steps, %d ranks, %.3f s, error %.1e: %s\n", points, points, steps, ranks,
               seconds, error, correct ? "correct" : "WRONG");

    free(u);
    free(next);
    MPI_Type_free(&tile.column);
    MPI_Comm_free(&tile.grid);
    MPI_Finalize();
    return !correct;
}
