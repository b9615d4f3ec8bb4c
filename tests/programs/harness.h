// What the test programs share. A program is a list of cases: it runs those that its arguments
// name, or all of them, and rank 0 prints "ok NAME" for each.
#pragma once

#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "pattern.h"

#include "hosts_world.h"

#define WORLD MPI_COMM_WORLD
#define LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define CHECK(condition) check((condition), #condition, __FILE__, __LINE__)
#define CASE(function) \
  { #function, function }

struct Case {
  const char* name;
  void (*run)(void);
};

static int rank, ranks;
static int next, previous;  // In a ring.

static inline void check(int holds, const char* condition, const char* file, int line) {
  if (holds) return;
  fprintf(stderr, "rank %d: %s:%d: failed: %s\n", rank, file, line, condition);
  usleep(200000);  // Or MPICH's launcher may drop that line.
  MPI_Abort(WORLD, 3);
  abort();
}

static inline char* filled(size_t size, int seed) {
  char* buffer = (char*)malloc(size + 1);
  fill(buffer, size, seed);
  return buffer;
}

// Between two ranks: sends `buffer` one way and then the other, each time with new contents.
static inline void there_and_back(char* buffer, int size) {
  static int seed;
  for (int sender = 0; sender < 2; ++sender) {
    ++seed;
    if (rank == sender) {
      fill(buffer, size, seed);
      MPI_Send(buffer, size, MPI_BYTE, next, 0, WORLD);
    } else {
      MPI_Recv(buffer, size, MPI_BYTE, next, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(holds(buffer, size, seed));
    }
  }
}

static inline int host_is(const char* name) {
  static char version[1 << 13];
  int length = 0;
  MPI_Get_library_version(version, &length);
  return !!strstr(version, name);
}

// The test run shows the line as a warning.
static inline void print_skip(const char* hosts, const char* what) {
  if (rank == 0) printf("skipped on %s: %s\n", hosts, what);
}

// For what one host gets wrong without Pinion too.
static inline int skipped_on(const char* name, const char* what) {
  if (!host_is(name)) return 0;
  print_skip(name, what);
  return 1;
}

static inline int count_of(const MPI_Status* status, MPI_Datatype type) {
  int count = -1;
  MPI_Get_count(status, type, &count);
  return count;
}

static inline int class_of(int error) {
  int error_class = -1;
  MPI_Error_class(error, &error_class);
  return error_class;
}

static MPI_Comm shared_hosts_world;
static int has_hosts_world;

// Its first call is collective.
static inline MPI_Comm hosts_world(void) {
  if (!has_hosts_world) shared_hosts_world = make_hosts_world();
  has_hosts_world = 1;
  return shared_hosts_world;
}

static inline int run_cases(int argc, char** argv, int thread_level, const struct Case* cases,
                            int count) {
  int provided = 0;
  MPI_Init_thread(&argc, &argv, thread_level, &provided);
  MPI_Comm_rank(WORLD, &rank);
  MPI_Comm_size(WORLD, &ranks);
  CHECK(provided >= thread_level);
  next = (rank + 1) % ranks;
  previous = (rank + ranks - 1) % ranks;
  for (int i = 0; i < count; ++i) {
    int wanted = argc == 1;
    for (int word = 1; word < argc; ++word) wanted |= strcmp(argv[word], cases[i].name) == 0;
    if (!wanted) continue;
    cases[i].run();
    MPI_Barrier(WORLD);
    if (rank == 0) printf("ok %s\n", cases[i].name);
    fflush(stdout);
  }
  if (has_hosts_world) MPI_Comm_free(&shared_hosts_world);
  return MPI_Finalize();
}
