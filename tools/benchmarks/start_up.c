// Prints the milliseconds that MPI_Init takes on rank 0.

#include <mpi.h>
#include <stdio.h>
#include <time.h>

static double milliseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

int main(int argc, char** argv) {
  int rank = 0;
  const double start = milliseconds();
  MPI_Init(&argc, &argv);
  const double time = milliseconds() - start;
  MPI_Bcast(&rank, 1, MPI_INT, 0, MPI_COMM_WORLD);  // Which shows who carries.
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 0) printf("%.3f\n", time);
  return MPI_Finalize();
}
