// Rank 1 gets 400 bytes with tag 7 for a buffer of 40, under the fatal error handler, in the call
// that the argument names.

#include "harness.h"

int main(int argc, char** argv) {
  int out[100] = {0};
  int in[10];
  int done = 0;
  MPI_Request request;
  MPI_Message message;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  const char* call = argv[1];
  if (strcmp(call, "MPI_Bcast") == 0) {
    MPI_Bcast(rank == 0 ? out : in, rank == 0 ? 100 : 10, MPI_INT, 0, WORLD);
  } else if (rank == 0) {
    MPI_Send(out, 100, MPI_INT, 1, 7, WORLD);
  } else if (strcmp(call, "MPI_Recv") == 0) {
    MPI_Recv(in, 10, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  } else if (strcmp(call, "MPI_Sendrecv") == 0) {
    MPI_Sendrecv(out, 1, MPI_INT, MPI_PROC_NULL, 0, in, 10, MPI_INT, 0, 7, WORLD,
                 MPI_STATUS_IGNORE);
  } else if (strcmp(call, "MPI_Mrecv") == 0) {
    MPI_Mprobe(0, 7, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(in, 10, MPI_INT, &message, MPI_STATUS_IGNORE);
  } else {
    MPI_Irecv(in, 10, MPI_INT, 0, 7, WORLD, &request);
    if (strcmp(call, "MPI_Waitall") == 0) MPI_Waitall(1, &request, &(MPI_Status){0});
    while (!done) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  }
  MPI_Barrier(WORLD);
  return MPI_Finalize();
}
