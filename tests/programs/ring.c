// Passes each rank's number to the next: the program behind the placeholders of the manual.

#include "harness.h"

static void ring(void) {
  int received = -1;
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &received, 1, MPI_INT, previous, 0, WORLD,
               MPI_STATUS_IGNORE);
  CHECK(received == previous);
}

// The manual gives it arguments that name no case.
int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(ring)};
  (void)argc;
  return run_cases(1, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
