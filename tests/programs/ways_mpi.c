// The ways that the arguments name, on two ranks that send to each other.

#define _GNU_SOURCE
#include "harness.h"
#include "ways.h"

static void use(char* buffer) { there_and_back(buffer, kSize); }

static void skip(const char* reason) {
  if (rank == 0) printf("skipped: %s\n", reason);
}

#define LISTED(way) CASE(way),

int main(int argc, char** argv) {
  const struct Case cases[] = {WAYS(LISTED)};
  return run_cases(argc, argv, MPI_THREAD_SERIALIZED, cases, LENGTH(cases));
}
