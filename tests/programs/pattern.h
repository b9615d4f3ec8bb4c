// Contents for buffers, and the check of them.
#pragma once

#include <stddef.h>

// No two nearby positions, pages or seeds agree for long.
static inline unsigned char pattern(size_t position, int seed) {
  return (unsigned char)(position * 7 + (position >> 8) * 13 + (position >> 16) + seed * 31UL + 1);
}

static inline void fill(void* buffer, size_t size, int seed) {
  for (size_t i = 0; i < size; ++i) ((unsigned char*)buffer)[i] = pattern(i, seed);
}

static inline int holds(const void* buffer, size_t size, int seed) {
  for (size_t i = 0; i < size; ++i) {
    if (((const unsigned char*)buffer)[i] != pattern(i, seed)) return 0;
  }
  return 1;
}
