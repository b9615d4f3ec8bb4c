// Preloaded into Intel's MPI Benchmarks, which split a communicator before each benchmark. There,
// and at the end, rank 0 prints "hop NANOSECONDS": where the two cores are just then.

#define _GNU_SOURCE
#include "bare.h"

static void print_hop(void) {
  static struct Line* lines;
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (lines == NULL) lines = share_lines(rank);
  const double hop = lines ? time_hop(lines, rank) : 0;
  if (rank == 0) printf("\nhop %.0f\n", hop);
}

int MPI_Comm_split(MPI_Comm comm, int color, int key, MPI_Comm* newcomm) {
  if (comm == MPI_COMM_WORLD) print_hop();
  return PMPI_Comm_split(comm, color, key, newcomm);
}

int MPI_Finalize(void) {
  print_hop();
  return PMPI_Finalize();
}
