// Passes each rank's number to the next: the program behind the placeholders of the manual.

#include "harness.h"

static void ring(void) {
  int received = -1;
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &received, 1, MPI_INT, previous, 0, WORLD,
               MPI_STATUS_IGNORE);
  CHECK(received == previous);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(ring)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
