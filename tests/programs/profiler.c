// A PMPI tool: counts the program's calls of MPI_Send, and prints the count at the end.

#include <mpi.h>
#include <stdio.h>

static int sends;

int MPI_Send(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm) {
  ++sends;
  return PMPI_Send(data, count, type, to, tag, comm);
}

int MPI_Finalize(void) {
  printf("profiler: %d sends\n", sends);
  return PMPI_Finalize();
}
