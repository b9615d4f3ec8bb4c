// Calls whose counts, bytes and waits are known, for the profile.

#include <signal.h>

#include "harness.h"

static char out[4096], in[4096];

static void known_calls(void) {
  for (int i = 0; i < 10; ++i) there_and_back(out, 1000);
  for (int i = 0; i < 3; ++i) MPI_Allreduce(out, in, 256, MPI_INT, MPI_BOR, WORLD);
}

static void one_rank_works(void) {
  if (rank == 0) usleep(1200000);
  MPI_Bcast(out, 1, MPI_INT, 0, WORLD);  // The wait.
}

static void killed_while_waiting(void) {
  known_calls();
  if (rank == 1) MPI_Recv(in, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  sleep(2);
  raise(SIGKILL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(known_calls), CASE(one_rank_works), CASE(killed_while_waiting)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
