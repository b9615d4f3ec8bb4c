// Times ranks 0 and 1 on MPI_COMM_WORLD while rank 2 sleeps. Its output is that of rows.c.

#define _GNU_SOURCE

#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bare.h"

enum { kWindow = 64, kBatches = 9, kLargest = 1 << 20 };

static int rank;
static char* out;
static char* in;

// Returns how many messages the time is to be divided by.
static int step(const char* kind, int size) {
  const int other = 1 - rank;
  if (kind[0] == 's') {
    MPI_Sendrecv(out, size, MPI_BYTE, other, 0, in, size, MPI_BYTE, other, 0, MPI_COMM_WORLD,
                 MPI_STATUS_IGNORE);
    return 1;
  }
  if (strncmp(kind, "window", 6) == 0) {
    MPI_Request requests[kWindow];
    for (int i = 0; i < kWindow; ++i) {
      rank == 0
          ? MPI_Isend(out, size, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &requests[i])
          : MPI_Irecv(in + (size_t)i * size, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Status statuses[kWindow];
    MPI_Waitall(kWindow, requests, statuses);
    rank == 1 ? MPI_Send(out, 0, MPI_BYTE, 0, 0, MPI_COMM_WORLD)
              : MPI_Recv(in, 0, MPI_BYTE, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return kWindow;
  }
  const int source = kind[0] == 'w' ? MPI_ANY_SOURCE : other;
  if (rank == 0) MPI_Send(out, size, MPI_BYTE, other, 0, MPI_COMM_WORLD);
  MPI_Recv(in, size, MPI_BYTE, source, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(out, size, MPI_BYTE, other, 0, MPI_COMM_WORLD);
  return 2;
}

static void time_row(const char* row, struct Line* lines) {
  const int size = atoi(strchr(row, ':') + 1);
  const int steps = size >= kLargest ? 30 : size > 8 || strncmp(row, "window", 6) == 0 ? 500 : 5000;
  for (int batch = -1; batch < kBatches; ++batch) {
    const double before = time_hop(lines, rank);
    const double start = MPI_Wtime();
    int messages = 0;
    for (int i = 0; i < steps; ++i) messages += step(row, size);
    const double time = (MPI_Wtime() - start) * 1e6 / messages;
    const double after = time_hop(lines, rank);
    if (rank == 0 && batch >= 0) printf("%s %f %.0f %.0f\n", row, time, before, after);
  }
}

// The launcher binds no three ranks to two cores. Each rank takes its own after MPI_Init.
static void bind_to_core(int number) {
  cpu_set_t allowed;
  cpu_set_t own;
  sched_getaffinity(0, sizeof allowed, &allowed);
  CPU_ZERO(&own);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && number-- == 0) CPU_SET(cpu, &own);
  }
  sched_setaffinity(0, sizeof own, &own);
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  out = memset(malloc(kLargest), 1, kLargest);
  in = memset(malloc(kLargest), 1, kLargest);
  if (rank < 2) bind_to_core(rank);
  struct Line* lines = rank < 2 ? share_lines(rank) : NULL;
  for (int i = 1; lines && i < argc; ++i) time_row(argv[i], lines);
  if (rank == 0) MPI_Send(out, 1, MPI_BYTE, 2, 0, MPI_COMM_WORLD);
  for (int found = 0; rank == 2 && !found; usleep(20000)) {
    MPI_Iprobe(0, 0, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
  }
  if (rank == 2) MPI_Recv(in, 1, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return MPI_Finalize();
}
