// What the programs that run under tests/pinning share. Each runs the one case that its first
// argument names, and prints the cache's counters.
#pragma once

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pattern.h"
#include "tests/pinning/pinning.h"

#define CHECK(condition) check((condition), #condition, __LINE__)
#define CASE(function) {#function, function},

struct Case {
  const char* name;
  void (*run)(void);
};

static inline void check(int holds, const char* condition, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: failed: %s\n", line, condition);
  _exit(3);
}

static inline void skip(const char* reason) {
  printf("skipped: %s\n", reason);
  exit(0);
}

// Moves new contents out of `buffer` and into it, both through the cache, by way of `plain`.
static inline void use_with(char* buffer, char* plain, size_t size) {
  static _Atomic int seeds;
  const int seed = atomic_fetch_add(&seeds, 2);
  fill(buffer, size, seed);
  pinning_read(buffer, plain, size);
  const int sent_current_bytes = holds(plain, size, seed);
  CHECK(sent_current_bytes);
  fill(plain, size, seed + 1);
  pinning_write(buffer, plain, size);
  const int received_current_bytes = holds(buffer, size, seed + 1);
  CHECK(received_current_bytes);
}

// `cases` ends with a null name.
static inline int run_case(const char* name, const struct Case* cases) {
  CHECK(pinning_start != NULL);
  const char* witnesses = pinning_start();
  if (witnesses == NULL) skip("io_uring is refused");
  while (cases->name != NULL && strcmp(cases->name, name) != 0) ++cases;
  CHECK(cases->run != NULL);
  cases->run();
  printf("%s\n", witnesses);
  const char* counters[] = {"registrations", "cache_hits", "invalidations", "evictions",
                            "registration_failures"};
  for (size_t i = 0; i < sizeof counters / sizeof counters[0]; ++i) {
    printf("%s=%ld\n", counters[i], pinning_counter(counters[i]));
  }
  return 0;
}
