// A communicator whose calls are all the host MPI's, for tests and benchmarks that mix them with
// Pinion's.
#pragma once

#include <mpi.h>

// It has the ranks of MPI_COMM_WORLD in their order. Pinion forwards whatever comes from an
// intercommunicator, and the collectives of a single rank. The caller frees it.
static inline MPI_Comm make_hosts_world(void) {
  int place = 0;
  int size = 0;
  MPI_Comm half = MPI_COMM_NULL;
  MPI_Comm inter = MPI_COMM_NULL;
  MPI_Comm merged = MPI_COMM_NULL;
  MPI_Comm_rank(MPI_COMM_WORLD, &place);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  MPI_Comm_split(MPI_COMM_WORLD, place > 0, place, &half);
  if (size == 1) return half;
  MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, place == 0, 0, &inter);
  MPI_Intercomm_merge(inter, place > 0, &merged);
  MPI_Comm_free(&inter);
  MPI_Comm_free(&half);
  return merged;
}
