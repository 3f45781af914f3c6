/* The plate of heat.c, solved by a job that loses two of its ranks on the way.
 *
 *     mpicc -O2 heat_ulfm.c -lm -o heat_ulfm && mpiexec -n 5 --with-ft ulfm ./heat_ulfm [POINTS [STEPS]]
 *
 * Each rank owns a strip of rows. Every so often it saves its strip, and gives a copy to the next rank. After a failure
 * the survivors shrink the communicator, divide the plate anew, and fill their strips from the saved ones. Only the
 * death of two neighbours between two checkpoints loses data. */
#include <math.h>
#include <mpi.h>
#include <mpi-ext.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call) do { if ((call) != MPI_SUCCESS) return 0; } while (0)

static const double PI = 3.14159265358979323846;
static const double RATE = 0.2; /* diffusivity * dt / dx^2; stable up to 0.25 */
static const int STEPS_PER_CHECKPOINT = 100;

/* Some rows of the plate, each with a point of the edge at both ends, between two rows of halo. */
typedef struct {
    int first, rows;
    double *points;
} Strip;

/* This rank's strip and that of the rank before it, after so many steps. */
typedef struct {
    int steps;
    Strip own, neighbour;
} Checkpoint;

static MPI_Comm comm;
static int rank, ranks, points, width;

static double *row(Strip strip, int index) { return strip.points + (size_t)(index + 1) * width; }

static Strip new_strip(int owner) {
    int first = (long)points * owner / ranks, rows = (long)points * (owner + 1) / ranks - first;
    Strip strip = {first, rows, calloc((size_t)(rows + 2) * width, sizeof(double))};
    if (!strip.points) perror("heat_ulfm"), MPI_Abort(MPI_COMM_WORLD, 2);
    return strip;
}

static double initial(int i, int j) { return sin(PI * (i + 1) / (points + 1)) * sin(PI * j / (points + 1)); }

static int step(Strip u, Strip next) {
    int up = rank > 0 ? rank - 1 : MPI_PROC_NULL, down = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    TRY(MPI_Sendrecv(row(u, 0), width, MPI_DOUBLE, up, 0, row(u, u.rows), width, MPI_DOUBLE, down, 0, comm, MPI_STATUS_IGNORE));
    TRY(MPI_Sendrecv(row(u, u.rows - 1), width, MPI_DOUBLE, down, 0, row(u, -1), width, MPI_DOUBLE, up, 0, comm, MPI_STATUS_IGNORE));
    for (int i = 0; i < u.rows; i++) {
        double *above = row(u, i - 1), *here = row(u, i), *below = row(u, i + 1), *result = row(next, i);
        for (int j = 1; j <= points; j++)
            result[j] = here[j] + RATE * (above[j] + below[j] + here[j - 1] + here[j + 1] - 4 * here[j]);
    }
    return 1;
}

/* Copies whatever rows the two strips have in common. */
static void copy_rows(Strip to, Strip from) {
    for (int i = 0; i < to.rows; i++) {
        int index = to.first + i - from.first;
        if (index >= 0 && index < from.rows) memcpy(row(to, i), row(from, index), width * sizeof(double));
    }
}

/* Fills every rank's strip from the checkpoints. The plate is positive, so the maximum picks the saved rows. */
static int restore(Strip u, const Checkpoint *saved) {
    for (int owner = 0; owner < ranks; owner++) {
        Strip part = new_strip(owner);
        copy_rows(part, saved->own);
        copy_rows(part, saved->neighbour);
        int outcome = MPI_Reduce(row(part, 0), row(u, 0), part.rows * width, MPI_DOUBLE, MPI_MAX, owner, comm);
        free(part.points);
        TRY(outcome);
    }
    return 1;
}

/* Goes from one checkpoint to the next, and tells whether that has succeeded on this rank. */
static int advance(const Checkpoint *saved, Checkpoint *next, int has_shrunk, int fatal_step) {
    Strip spare = new_strip(rank);
    int is_well = 1;
    if (has_shrunk) is_well = restore(next->own, saved);
    else copy_rows(next->own, saved->own);
    for (int s = saved->steps; is_well && s < next->steps; s++) {
        if (s == fatal_step) raise(SIGKILL);
        is_well = step(next->own, spare);
        Strip old = next->own;
        next->own = spare, spare = old;
    }
    free(spare.points);
    return is_well && MPI_Sendrecv(row(next->own, 0), next->own.rows * width, MPI_DOUBLE, (rank + 1) % ranks, 1,
                                   row(next->neighbour, 0), next->neighbour.rows * width, MPI_DOUBLE,
                                   (rank + ranks - 1) % ranks, 1, comm, MPI_STATUS_IGNORE) == MPI_SUCCESS;
}

static Checkpoint new_checkpoint(int steps) {
    return (Checkpoint){steps, new_strip(rank), new_strip((rank + ranks - 1) % ranks)};
}

static void drop(Checkpoint checkpoint) { free(checkpoint.own.points), free(checkpoint.neighbour.points); }

static void shrink(void) {
    MPI_Comm old = comm;
    MPIX_Comm_shrink(old, &comm);
    if (old != MPI_COMM_WORLD) MPI_Comm_free(&old);
    MPI_Comm_rank(comm, &rank);
    MPI_Comm_size(comm, &ranks);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    comm = MPI_COMM_WORLD;
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    shrink();
    int steps = argc > 2 ? atoi(argv[2]) : 1000, ranks_at_first = ranks;
    points = argc > 1 ? atoi(argv[1]) : 128, width = points + 2;
    if (ranks < 3 || points < ranks || steps < 4 * STEPS_PER_CHECKPOINT) {
        fprintf(stderr, "usage: heat_ulfm [POINTS [STEPS]], with 3 to POINTS ranks and 400 steps or more\n");
        MPI_Abort(MPI_COMM_WORLD, 2);
    }
    int fatal_step = rank == 0 ? steps / 4 : rank == 2 ? 3 * steps / 4 : -1;

    Checkpoint saved = new_checkpoint(0);
    for (Strip *strip = &saved.own; strip; strip = strip == &saved.own ? &saved.neighbour : NULL)
        for (int i = 0; i < strip->rows; i++)
            for (int j = 1; j <= points; j++) row(*strip, i)[j] = initial(strip->first + i, j);

    for (int has_shrunk = 0; saved.steps < steps;) {
        Checkpoint next = new_checkpoint(fmin(saved.steps + STEPS_PER_CHECKPOINT, steps));
        int is_well = advance(&saved, &next, has_shrunk, fatal_step);
        /* Ranks that are far from a failure may be waiting for this one. */
        if (!is_well) MPIX_Comm_revoke(comm);
        /* Either all ranks take the new checkpoint, or all keep the old one. */
        has_shrunk = MPIX_Comm_agree(comm, &is_well) != MPI_SUCCESS || !is_well;
        drop(has_shrunk ? next : saved);
        if (has_shrunk) shrink();
        else saved = next;
    }

    double decay = pow(1 - 8 * RATE * pow(sin(PI / (points + 1) / 2), 2), steps), error = 0;
    for (int i = 0; i < saved.own.rows; i++)
        for (int j = 1; j <= points; j++) error += pow(row(saved.own, i)[j] - decay * initial(saved.own.first + i, j), 2);
    int outcome = MPI_Allreduce(MPI_IN_PLACE, &error, 1, MPI_DOUBLE, MPI_SUM, comm);
    error = sqrt(error) / points;
    int correct = outcome == MPI_SUCCESS && error < 1e-11;
    if (rank == 0)
        printf("heat_ulfm: %d x %d points, %d steps, %d of %d ranks left, error %.1e: %s\n", points, points, steps, ranks,
               ranks_at_first, error, correct ? "correct" : "WRONG");
    drop(saved);
    MPI_Comm_free(&comm);
    MPI_Finalize();
    return !correct;
}
