// The buffers that the benchmarks send, and the check of what arrives.
#pragma once

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// GCC takes MPICH's MPI_STATUSES_IGNORE for an array that is too short.
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wstringop-overflow"
#endif

#define WORLD MPI_COMM_WORLD

static int size;       // Bytes, of the row.
static uint64_t* out;  // Word `i` holds `stamp + i`.
static uint64_t* in;
static uint64_t stamp;  // The same on all ranks.

static inline void require(int condition) {
  if (condition) return;
  fprintf(stderr, "a payload of %d bytes arrived changed\n", size);
  MPI_Abort(WORLD, 1);
}

static inline void write_words(uint64_t* words, size_t bytes) {
  const uint64_t first = stamp;
  for (size_t i = 0; i < (bytes + 7) / 8; ++i) words[i] = first + i;
}

static inline void read_words(const uint64_t* words, size_t bytes, uint64_t first) {
  uint64_t wrong = 0;
  for (size_t i = 0; i < bytes / 8; ++i) wrong |= words[i] ^ (first + i);
  const uint64_t last = first + bytes / 8;
  require(wrong == 0 && memcmp(words + bytes / 8, &last, bytes % 8) == 0);
}

// Two blocks from malloc are often 16 bytes more than whole pages apart. On Zen 3, glibc's memcpy
// between them is ten times slower, which would count against every MPI that calls it.
static inline uint64_t* zeroed_pages(size_t bytes) {
  void* pages = NULL;
  if (posix_memalign(&pages, sysconf(_SC_PAGESIZE), bytes) != 0) abort();
  return memset(pages, 0, bytes);
}
