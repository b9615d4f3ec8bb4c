// What the cases of growth.c share: the clock, and the check of what arrives.
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#define WORLD MPI_COMM_WORLD

static int rank;
static double timed_seconds;  // Between the last start_clock and stop_clock.

static inline void start_clock(void) {
  MPI_Barrier(WORLD);
  timed_seconds = -MPI_Wtime();
}

// Waits until every rank is done.
static inline void stop_clock(void) {
  MPI_Barrier(WORLD);
  timed_seconds += MPI_Wtime();
}

static inline void expect(long found, long expected) {
  if (found == expected) return;
  fprintf(stderr, "wrong data: rank %d found %ld in place of %ld\n", rank, found, expected);
  MPI_Abort(WORLD, 1);
}

// Zeroed and page-aligned. Unlike calloc, this touches the pages, so their faults are not timed.
static inline void* new_array(size_t count, size_t each) {
  void* pages = NULL;
  if (posix_memalign(&pages, sysconf(_SC_PAGESIZE), count * each) != 0) abort();
  return memset(pages, 0, count * each);
}
