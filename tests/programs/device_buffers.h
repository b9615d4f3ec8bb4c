// Buffers with known contents in any kind of memory.
#pragma once

#include "gpu.h"

static inline char* filled_as(enum Kind kind, size_t size, int seed) {
  char* contents = filled(size, seed);
  char* buffer = gpu_allocate(kind, size);
  gpu_write(buffer, contents, size);  // Which may still be on its way.
  free(contents);
  return buffer;
}

static inline char* on_device(size_t size, int seed) { return filled_as(kDevice, size, seed); }

// What has arrived so far, with no wait for the default stream.
static inline char* contents_of(const void* buffer, size_t size) {
  char* contents = malloc(size + 1);
  gpu_read_unordered(contents, buffer, size);
  return contents;
}

static inline void expect(const void* buffer, size_t size, int seed) {
  char* contents = contents_of(buffer, size);
  CHECK(holds(contents, size, seed));
  free(contents);
}

static inline void expect_and_free(void* buffer, size_t size, int seed) {
  expect(buffer, size, seed);
  gpu_free(kDevice, buffer);
}

// Each rank's buffer goes to the next.
static inline void shift(const void* out, void* in, int count, MPI_Datatype type) {
  MPI_Sendrecv(out, count, type, next, 0, in, count, type, previous, 0, WORLD, MPI_STATUS_IGNORE);
}
