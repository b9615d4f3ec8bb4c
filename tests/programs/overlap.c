// Receives that complete while their rank sleeps, into fresh memory, and then a branch on every
// byte. Valgrind and ThreadSanitizer must find nothing.

#include "harness.h"

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(WORLD, &rank);
  next = 1 - rank;
  for (int round = 0; round < 8; ++round) {
    const int size = round % 2 ? 20000 : 300000;
    char* out = filled(size, round);
    char* in = malloc(size);
    MPI_Request request;
    if (round % 4 < 2) memset(in, 0, size);
    MPI_Irecv(in, size, MPI_BYTE, next, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (round < 4 && rank == 0) usleep(round == 0 ? 2200000 : 30000);  // Past a check on the peer.
    MPI_Ssend(out, size, MPI_BYTE, next, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(in, size, round));
    free(in);
    free(out);
  }
  return MPI_Finalize();
}
