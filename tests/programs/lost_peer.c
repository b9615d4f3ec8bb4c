// Two ranks on two nodes lose each other in the middle of a job. Rank 0 cuts the link, with the
// shell command in CUT_LINK, and then sends. Rank 1 only waits.

#include "harness.h"

enum { kLarge = 300000, kPromisedSeconds = 20 };

static int is_lost(int error) { return class_of(error) == MPI_ERR_OTHER; }

static void calls_fail_once_the_link_is_cut(void) {
  const char* cut = getenv("CUT_LINK");
  char* buffer = malloc(kLarge);
  int word = 0;
  MPI_Request pending;
  CHECK(ranks == 2 && cut != NULL);
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  there_and_back(buffer, kLarge);
  MPI_Irecv(&word, 1, MPI_INT, next, 1, WORLD, &pending);

  // Across nodes a barrier is the host MPI's, whose own link stays up.
  MPI_Barrier(WORLD);
  if (rank == 0) CHECK(system(cut) == 0);
  MPI_Barrier(WORLD);

  const double start = MPI_Wtime();
  if (rank == 0) {
    CHECK(is_lost(MPI_Send(buffer, kLarge, MPI_BYTE, next, 0, WORLD)));
  } else {
    CHECK(is_lost(MPI_Recv(buffer, kLarge, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE)));
  }
  CHECK(is_lost(MPI_Wait(&pending, MPI_STATUS_IGNORE)));
  CHECK(is_lost(MPI_Send(&word, 1, MPI_INT, next, 2, WORLD)));
  CHECK(is_lost(MPI_Send(buffer, kLarge, MPI_BYTE, next, 2, WORLD)));
  CHECK(is_lost(MPI_Recv(&word, 1, MPI_INT, next, 2, WORLD, MPI_STATUS_IGNORE)));
  CHECK(MPI_Wtime() - start < kPromisedSeconds);
  free(buffer);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(calls_fail_once_the_link_is_cut)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
