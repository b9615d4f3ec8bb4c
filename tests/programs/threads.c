// Several threads of each rank exchange messages from MPI_Alloc_mem at once.

#include <pthread.h>

#include "harness.h"

enum { kThreads = 4, kRounds = 150 };

static void* exchange(void* tag_pointer) {
  const int tag = *(const int*)tag_pointer;
  for (int round = 0; round < kRounds; ++round) {
    const int size = 1 << (round + tag) % 18;
    char* out = NULL;
    char* in = NULL;
    MPI_Request requests[2];
    MPI_Alloc_mem(size, MPI_INFO_NULL, &out);
    MPI_Alloc_mem(size, MPI_INFO_NULL, &in);
    fill(out, size, round + tag);
    MPI_Isend(out, size, MPI_BYTE, next, tag, WORLD, &requests[0]);
    MPI_Irecv(in, size, MPI_BYTE, previous, tag, WORLD, &requests[1]);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    CHECK(holds(in, size, round + tag));
    MPI_Free_mem(out);
    MPI_Free_mem(in);
  }
  return NULL;
}

static void concurrent_exchanges(void) {
  pthread_t threads[kThreads];
  int tags[kThreads];
  for (int i = 0; i < kThreads; ++i) {
    tags[i] = i;
    CHECK(pthread_create(&threads[i], NULL, exchange, &tags[i]) == 0);
  }
  for (int i = 0; i < kThreads; ++i) pthread_join(threads[i], NULL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(concurrent_exchanges)};
  return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, LENGTH(cases));
}
