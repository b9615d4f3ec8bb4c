// The calls in which rank 0 of mixed.c waits. Both ranks run the same function, and rank 0 cannot
// leave it before rank 1 has entered.
#pragma once

#include <time.h>

#include "../../tests/programs/hosts_world.h"
#include "payload.h"

enum { kLargestBlock = 1 << 20 };
static const double kStepSeconds = 50e-6;  // Of the computation between two polls.

static int rank, other;
static int block;  // The bytes that each rank gives to a gather or writes to the file.
static char* given;
static char* gathered;
static MPI_Comm signals;  // Its messages match no receive of a pattern.
static MPI_Comm hosts;    // Its collectives are the host MPI's.
static MPI_Group peer;
static MPI_Win fenced, posted;
static MPI_File file = MPI_FILE_NULL;

static inline double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static inline void compute(double seconds) {
  for (const double end = now() + seconds; now() < end;) {
  }
}

// Calls that the host MPI performs.

static inline void gather(void) {
  MPI_Gather(given, block, MPI_BYTE, gathered, block, MPI_BYTE, 0, hosts);
}

static inline void allgatherv(void) {
  MPI_Allgatherv(given, block, MPI_BYTE, gathered, (int[]){block, block}, (int[]){0, block},
                 MPI_BYTE, hosts);
}

static inline void maxloc(void) {
  MPI_Allreduce(given, gathered, block / 8, MPI_2INT, MPI_MAXLOC, hosts);
}

static inline void fence(void) { MPI_Win_fence(0, fenced); }

static inline void split(void) {
  MPI_Comm comm;
  MPI_Comm_split(WORLD, 0, rank, &comm);
  MPI_Comm_free(&comm);
}

static inline void write_all(void) {
  if (file == MPI_FILE_NULL) {
    const int mode = MPI_MODE_CREATE | MPI_MODE_EXCL | MPI_MODE_WRONLY | MPI_MODE_DELETE_ON_CLOSE;
    MPI_File_set_errhandler(MPI_FILE_NULL, MPI_ERRORS_ARE_FATAL);
    MPI_File_open(WORLD, "mixed.scratch", mode, MPI_INFO_NULL, &file);
  }
  MPI_File_write_at_all(file, (MPI_Offset)rank * block, given, block, MPI_BYTE, MPI_STATUS_IGNORE);
}

static inline void ibarrier(void) {
  MPI_Request request;
  MPI_Ibarrier(hosts, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static inline void win_test(void) {
  if (rank == 1) {
    MPI_Win_start(peer, 0, posted);
    MPI_Win_complete(posted);
    return;
  }
  MPI_Win_post(peer, 0, posted);
  for (int done = 0; !done;) MPI_Win_test(posted, &done);
}

// Calls that Pinion performs.

static inline void barrier(void) { MPI_Barrier(WORLD); }

static inline void receive(void) {
  if (rank == 0) MPI_Recv(NULL, 0, MPI_BYTE, 1, 0, signals, MPI_STATUS_IGNORE);
  if (rank == 1) MPI_Send(NULL, 0, MPI_BYTE, 0, 0, signals);
}

static inline void test_every(double seconds) {
  MPI_Request request;
  if (rank == 1) {
    receive();
    return;
  }
  MPI_Irecv(NULL, 0, MPI_BYTE, 1, 0, signals, &request);
  for (int done = 0; !done; MPI_Test(&request, &done, MPI_STATUS_IGNORE)) {
    if (seconds > 0) compute(seconds);
  }
}

static inline void test(void) { test_every(0); }
static inline void test_in_steps(void) { test_every(kStepSeconds); }

static inline void iprobe_in_steps(void) {
  for (int found = rank == 1; !found; MPI_Iprobe(1, 0, signals, &found, MPI_STATUS_IGNORE)) {
    compute(kStepSeconds);
  }
  receive();
}

struct Call {
  const char* name;
  void (*run)(void);
};

static const struct Call kCalls[] = {
    {"gather", gather},
    {"allgatherv", allgatherv},
    {"maxloc", maxloc},
    {"fence", fence},
    {"split", split},
    {"write_all", write_all},
    {"ibarrier", ibarrier},
    {"win_test", win_test},
    {"barrier", barrier},
    {"recv", receive},
    {"test", test},
    {"test_steps", test_in_steps},
    {"iprobe_steps", iprobe_in_steps},
};

static inline void open_calls(void) {
  MPI_Group both;
  given = (char*)zeroed_pages(kLargestBlock);
  gathered = (char*)zeroed_pages(2UL * kLargestBlock);
  MPI_Comm_dup(WORLD, &signals);
  hosts = make_hosts_world();
  MPI_Comm_group(WORLD, &both);
  MPI_Group_incl(both, 1, &other, &peer);
  MPI_Group_free(&both);
  MPI_Win_create(given, 8, 1, MPI_INFO_NULL, WORLD, &fenced);
  MPI_Win_create(given + 8, 8, 1, MPI_INFO_NULL, WORLD, &posted);
}

static inline void close_calls(void) {
  if (file != MPI_FILE_NULL) MPI_File_close(&file);
  MPI_Win_free(&posted);
  MPI_Win_free(&fenced);
  MPI_Group_free(&peer);
  MPI_Comm_free(&hosts);
  MPI_Comm_free(&signals);
  free(gathered);
  free(given);
}
