"""PETSc's conjugate gradients on a small Poisson problem, as at the limit of strong scaling.

Rank 0 prints the seconds in all, and in the events of PETSc's log that communicate.
"""

import time

from petsc4py import PETSc

SIDE = 24
SOLVES = 1500
COMMUNICATION = "VecScatterBegin", "VecScatterEnd", "VecTDot", "VecNorm"


def laplacian() -> PETSc.Mat:
    matrix = PETSc.Mat().createAIJ(SIDE * SIDE, nnz=(5, 2))
    for row in range(*matrix.getOwnershipRange()):
        matrix[row, row] = 4
        x, y = divmod(row, SIDE)
        for i, j in (x - 1, y), (x + 1, y), (x, y - 1), (x, y + 1):
            if 0 <= i < SIDE and 0 <= j < SIDE:
                matrix[row, i * SIDE + j] = -1
    matrix.assemble()
    return matrix


def main() -> None:
    matrix = laplacian()
    solution, source = matrix.createVecs()
    solution.set(1)
    matrix.mult(solution, source)
    solver = PETSc.KSP().create()
    solver.setOperators(matrix)
    solver.setType("cg")
    solver.getPC().setType("jacobi")
    solver.setTolerances(rtol=1e-10)
    solver.solve(source, solution)

    PETSc.Log.begin()
    start = time.perf_counter()
    for _ in range(SOLVES):
        solver.solve(source, solution)
    seconds = time.perf_counter() - start
    in_mpi = sum(PETSc.Log.Event(name).getPerfInfo()["time"] for name in COMMUNICATION)

    solution.shift(-1)
    if solution.norm() > 1e-6:
        raise SystemExit("the solution is wrong")
    if PETSc.COMM_WORLD.rank == 0:
        print(seconds, in_mpi)


main()
