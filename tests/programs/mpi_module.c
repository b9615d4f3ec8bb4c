// A module that makes MPI calls for by_handle.c, or by itself for an interpreter.

#include <mpi.h>
#include <stddef.h>

int module_Send(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  return MPI_Send(data, count, type, to, tag, comm);
}

int module_Recv(void* data, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
                MPI_Status* status) {
  return PMPI_Recv(data, count, type, from, tag, comm, status);
}

int module_Wait(MPI_Request* request, MPI_Status* status) { return MPI_Wait(request, status); }

int module_Comm_free(MPI_Comm* comm) { return MPI_Comm_free(comm); }

int module_Comm_split(MPI_Comm comm, int colour, int key, MPI_Comm* part) {
  return MPI_Comm_split(comm, colour, key, part);
}

// Returns the rank of the previous one in a ring, plus 100.
int pass_round(void) {
  int started = 0, rank = 0, ranks = 0;
  MPI_Initialized(&started);
  if (!started) MPI_Init(NULL, NULL);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  int value = 100 + rank;
  MPI_Sendrecv_replace(&value, 1, MPI_INT, (rank + 1) % ranks, 0, (rank + ranks - 1) % ranks, 0,
                       MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return value;
}

int finish(void) { return MPI_Finalize(); }
