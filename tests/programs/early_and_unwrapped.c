// Calls MPI from a constructor, asks for CUDA where there is none, and makes a call that Pinion
// does not wrap.

#include "harness.h"

#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

int MPIX_Query_cuda_support(void);    // NOLINT(readability-redundant-declaration)
#pragma weak MPIX_Query_cuda_support  // The standard ABI has none.

static int initialized_early = -1;

__attribute__((constructor)) static void ask_early(void) { MPI_Initialized(&initialized_early); }

static void both_work(void) {
  char byte = 0;
  CHECK(initialized_early == 0);
  printf("query: %d\n", MPIX_Query_cuda_support ? MPIX_Query_cuda_support() : 0);
  printf("unwrapped: %d\n", MPI_Wtick() > 0);
  there_and_back(&byte, 1);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(both_work)};
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
