// What the machine itself can do between ranks 0 and 1, with no MPI in the way.
#pragma once

#include <fcntl.h>
#include <mpi.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

struct Line {
  _Alignas(128) atomic_long turn;
};

struct Neighbour {
  long pid;
  long descriptor;
  void* address;
};

// Ranks 0 and 1 each tell the other.
static inline struct Neighbour meet(int rank, struct Neighbour own) {
  struct Neighbour other;
  MPI_Sendrecv(&own, sizeof own, MPI_BYTE, 1 - rank, 0, &other, sizeof other, MPI_BYTE, 1 - rank, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return other;
}

// Two cache lines that both ranks see. Null if they cannot share memory.
static inline struct Line* share_lines(int rank) {
  char path[64];
  const int own = memfd_create("lines", 0);
  if (ftruncate(own, 2 * sizeof(struct Line)) != 0) return NULL;
  const struct Neighbour other = meet(rank, (struct Neighbour){getpid(), own, NULL});
  snprintf(path, sizeof path, "/proc/%ld/fd/%ld", other.pid, other.descriptor);
  void* lines = mmap(NULL, 2 * sizeof(struct Line), PROT_READ | PROT_WRITE, MAP_SHARED,
                     rank == 0 ? own : open(path, O_RDWR), 0);
  return lines == MAP_FAILED ? NULL : lines;
}

// A bare ping-pong in which each rank writes a line of its own: nanoseconds one way. On a virtual
// machine it changes as the cores are moved, and every other time changes with it.
static inline double time_hop(struct Line* lines, int rank) {
  enum { kRounds = 500 };
  static long turn;
  double start = 0;
  for (int round = -1; round < kRounds; ++round) {
    ++turn;
    if (round == 0) start = MPI_Wtime();
    if (rank == 0) atomic_store_explicit(&lines[0].turn, turn, memory_order_release);
    while (atomic_load_explicit(&lines[1 - rank].turn, memory_order_acquire) != turn) {
    }
    if (rank == 1) atomic_store_explicit(&lines[1].turn, turn, memory_order_release);
  }
  return (MPI_Wtime() - start) * 1e9 / (2 * kRounds);
}

// False if the kernel refuses.
static inline int read_across(struct Neighbour from, void* to, size_t size) {
  const struct iovec here = {to, size};
  const struct iovec there = {from.address, size};
  return process_vm_readv((pid_t)from.pid, &here, 1, &there, 1, 0) == (ssize_t)size;
}
