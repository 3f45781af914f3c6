/* Solves a Poisson problem on a square with PETSc's conjugate gradients, and prints the seconds that each
 * preconditioner takes. */
#include <petscksp.h>

enum { SIDE = 128, SOLVES = 10 };

static PetscErrorCode laplacian(Mat *matrix) {
    PetscInt first, end;
    PetscCall(MatCreateAIJ(PETSC_COMM_WORLD, PETSC_DECIDE, PETSC_DECIDE, SIDE * SIDE, SIDE * SIDE, 5, NULL, 2, NULL, matrix));
    PetscCall(MatGetOwnershipRange(*matrix, &first, &end));
    for (PetscInt row = first; row < end; row++) {
        /* PETSc skips a negative column. */
        PetscInt x = row % SIDE, below = row + SIDE < SIDE * SIDE ? row + SIDE : -1;
        PetscInt columns[] = {row, row - SIDE, below, x > 0 ? row - 1 : -1, x < SIDE - 1 ? row + 1 : -1};
        PetscCall(MatSetValues(*matrix, 1, &row, 5, columns, (PetscScalar[]){4, -1, -1, -1, -1}, INSERT_VALUES));
    }
    PetscCall(MatAssemblyBegin(*matrix, MAT_FINAL_ASSEMBLY));
    return MatAssemblyEnd(*matrix, MAT_FINAL_ASSEMBLY);
}

static PetscErrorCode solve(Mat matrix, PCType type, Vec answer, Vec right) {
    KSP solver;
    PC preconditioner;
    Vec found;
    PetscReal error;
    PetscCall(KSPCreate(PETSC_COMM_WORLD, &solver));
    PetscCall(KSPSetOperators(solver, matrix, matrix));
    PetscCall(KSPSetType(solver, KSPCG));
    PetscCall(KSPSetTolerances(solver, 1e-10, PETSC_DEFAULT, PETSC_DEFAULT, PETSC_DEFAULT));
    PetscCall(KSPGetPC(solver, &preconditioner));
    PetscCall(PCSetType(preconditioner, type));
    PetscCall(VecDuplicate(answer, &found));
    PetscCall(KSPSolve(solver, right, found));
    PetscCall(VecAXPY(found, -1, answer));
    PetscCall(VecNorm(found, NORM_2, &error));
    PetscCheck(error < 1e-3, PETSC_COMM_WORLD, PETSC_ERR_NOT_CONVERGED, "the answer is wrong");
    PetscCall(VecDestroy(&found));
    return KSPDestroy(&solver);
}

int main(int argc, char **argv) {
    Mat matrix;
    Vec answer, right;
    PetscCall(PetscInitialize(&argc, &argv, NULL, NULL));
    PetscCall(laplacian(&matrix));
    PetscCall(MatCreateVecs(matrix, &answer, &right));
    PetscCall(VecSetRandom(answer, NULL));
    PetscCall(MatMult(matrix, answer, right));
    for (PCType *type = (PCType[]){PCJACOBI, PCGAMG, NULL}; *type; type++) {
        double start = MPI_Wtime();
        for (int i = 0; i < SOLVES; i++) PetscCall(solve(matrix, *type, answer, right));
        PetscCall(PetscPrintf(PETSC_COMM_WORLD, "%s=%f\n", *type, MPI_Wtime() - start));
    }
    PetscCall(PetscPrintf(PETSC_COMM_WORLD, "correct=1\n"));
    return PetscFinalize();
}
