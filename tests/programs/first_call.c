// Makes one call straight after MPI_Init and says if it returns, so that a rank without Pinion can
// show whether Pinion's start-up traffic reached it. "nothing" and "no_finalize" just start.

#include "harness.h"

int main(int argc, char** argv) {
  char bytes[256] = {0};
  MPI_Comm copy;
  MPI_Init(&argc, &argv);
  if (strcmp(argv[1], "receive") == 0) {
    MPI_Recv(bytes, sizeof bytes, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
  } else if (strcmp(argv[1], "allreduce") == 0) {
    MPI_Allreduce(MPI_IN_PLACE, bytes, 1, MPI_INT, MPI_MAX, WORLD);
  } else if (strcmp(argv[1], "dup") == 0) {
    MPI_Comm_dup(WORLD, &copy);
  }
  printf("returned from %s\n", argv[1]);
  fflush(stdout);
  return strcmp(argv[1], "no_finalize") == 0 ? 0 : MPI_Finalize();
}
