// The patterns of mixed.c. Each function does one round. In most, rank 0 starts something and then
// waits in `call`, which rank 1 enters only after its own half of that has completed.
#pragma once

#include "mixed_calls.h"

enum {
  kBurstBytes = 2 << 20,   // Twice the largest ring of the shared-memory lane.
  kFloodBytes = 48 << 20,  // More than a rank holds for receives that are not yet posted.
  kMostRequests = 1 << 14,
  kLocks = 16,
  kFaces = 6,
  kMessages = 16,  // Each way, in an array of requests.
};
// Long enough for a helper thread to find that the program makes progress without it.
static const double kBusySeconds = 0.015;
static const double kComputeSeconds = 200e-6;

static void (*call)(void);
static int checking;            // Whether this round reads what it has received.
static double untimed_seconds;  // The part of a batch that only sets the frame.
static MPI_Request requests[kMostRequests];
static MPI_Datatype strided;  // `size` bytes, in every other word.
static MPI_Win exposed;       // Over `out`.

static inline void check_on(int receiver, size_t bytes) {
  if (checking && rank == receiver) read_words(in, bytes, stamp);
}

static inline void check_strided_on(int receiver) {
  for (int i = 0; checking && rank == receiver && i < size / 8; ++i) {
    require(in[2L * i] == stamp + 2L * i);
  }
}

// A transfer is pending on rank 0 during the call, and rank 1 blocks on its other end.

typedef int Send(const void*, int, MPI_Datatype, int, int, MPI_Comm);
typedef int Isend(const void*, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request*);

static inline void receive_across_call(Send* send, int count, MPI_Datatype type) {
  if (rank == 0) MPI_Irecv(in, count, type, 1, 0, WORLD, requests);
  if (rank == 1) send(out, count, type, 0, 0, WORLD);
  call();
  if (rank == 0) MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static inline void send_across_call(Isend* isend, int count, MPI_Datatype type) {
  if (rank == 0) isend(out, count, type, 1, 0, WORLD, requests);
  if (rank == 1) MPI_Recv(in, count, type, 0, 0, WORLD, MPI_STATUS_IGNORE);
  call();
  if (rank == 0) MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static inline void irecv(void) {
  receive_across_call(MPI_Send, size, MPI_BYTE);
  check_on(0, size);
}

static inline void irecv_ssend(void) {
  receive_across_call(MPI_Ssend, size, MPI_BYTE);
  check_on(0, size);
}

static inline void irecv_strided(void) {
  receive_across_call(MPI_Send, 1, strided);
  check_strided_on(0);
}

static inline void isend(void) {
  send_across_call(MPI_Isend, size, MPI_BYTE);
  check_on(1, size);
}

static inline void issend(void) {
  send_across_call(MPI_Issend, size, MPI_BYTE);
  check_on(1, size);
}

static inline void isend_strided(void) {
  send_across_call(MPI_Isend, 1, strided);
  check_strided_on(1);
}

static inline void burst(void) {
  const int count = kBurstBytes / size < kMostRequests ? kBurstBytes / size : kMostRequests;
  for (long i = 0; i < count; ++i) {
    if (rank == 0) MPI_Isend((char*)out + i * size, size, MPI_BYTE, 1, 0, WORLD, &requests[i]);
    if (rank == 1) MPI_Recv((char*)in + i * size, size, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  call();
  if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  check_on(1, (size_t)count * size);
}

// The same after many calls that Pinion performs.

static inline void keep_busy(void) {
  const double start = now();
  for (int more = 1; more; MPI_Barrier(WORLD)) {
    more = now() - start < kBusySeconds;
    MPI_Bcast(&more, 1, MPI_INT, 0, WORLD);
  }
  untimed_seconds += now() - start;
}

static inline void busy_irecv(void) {
  keep_busy();
  irecv();
}

static inline void busy_isend_strided(void) {
  keep_busy();
  isend_strided();
}

// Rank 1 computes after its MPI_Isend, which leaves the transfer to rank 0.
static inline int send_and_compute(const void* from, int count, MPI_Datatype type, int to, int tag,
                                   MPI_Comm comm) {
  MPI_Isend(from, count, type, to, tag, comm, requests);
  compute(kComputeSeconds);
  return MPI_Wait(requests, MPI_STATUS_IGNORE);
}

static inline void irecv_computing(void) {
  receive_across_call(send_and_compute, size, MPI_BYTE);
  check_on(0, size);
}

// An operation of the host's needs rank 0 while that is in the call.

static inline void get_under_lock(int times) {
  for (int i = 0; i < times && rank == 1; ++i) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, exposed);
    MPI_Get(in, size, MPI_BYTE, 0, 0, size, MPI_BYTE, exposed);
    MPI_Win_unlock(0, exposed);
  }
  call();
  check_on(1, size);
}

static inline void lock(void) { get_under_lock(1); }
static inline void locks(void) { get_under_lock(kLocks); }

static inline void start_sum(int bytes, uint64_t* sums, MPI_Request* request) {
  MPI_Iallreduce(out, sums, bytes / 8, MPI_UINT64_T, MPI_SUM, hosts, request);
}

static inline void iallreduce(void) {
  start_sum(size, in, requests);
  if (rank == 1) MPI_Wait(requests, MPI_STATUS_IGNORE);
  call();
  if (rank == 0) MPI_Wait(requests, MPI_STATUS_IGNORE);
  for (int i = 0; checking && i < size / 8; ++i) require(in[i] == 2 * (stamp + i));
}

static inline void epoch(void) {
  if (rank == 0) MPI_Win_post(peer, 0, exposed);
  call();
  if (rank == 1) {
    MPI_Win_start(peer, 0, exposed);
    MPI_Get(in, size, MPI_BYTE, 0, 0, size, MPI_BYTE, exposed);
    MPI_Win_complete(exposed);
  }
  call();
  for (int done = rank == 1; !done;) MPI_Win_test(exposed, &done);
  check_on(1, size);
}

// Both kinds of request at once. These have no call.

// Starts `count` messages each way, and as the last request an MPI_Iallreduce of one word.
static inline int start_exchange(int count) {
  static uint64_t sum;
  for (long i = 0; i < count; ++i) {
    MPI_Irecv((char*)in + i * size, size, MPI_BYTE, other, i, WORLD, &requests[i]);
  }
  for (long i = 0; i < count; ++i) {
    MPI_Isend((char*)out + i * size, size, MPI_BYTE, other, i, WORLD, &requests[count + i]);
  }
  start_sum(8, &sum, &requests[2L * count]);
  return 2 * count + 1;
}

static inline void waitall(void) {
  MPI_Waitall(start_exchange(kMessages), requests, MPI_STATUSES_IGNORE);
  check_on(rank, (size_t)kMessages * size);
}

static inline void waitany(void) {
  const int count = start_exchange(kMessages);
  for (int i = 0, index = 0; i < count; ++i)
    MPI_Waitany(count, requests, &index, MPI_STATUS_IGNORE);
  check_on(rank, (size_t)kMessages * size);
}

// As a solver does: it needs the sum first, and the faces afterwards.
static inline void halo(void) {
  ++stamp;
  write_words(out, (size_t)kFaces * size);
  const int messages = start_exchange(kFaces) - 1;
  MPI_Wait(&requests[messages], MPI_STATUS_IGNORE);
  MPI_Waitall(messages, requests, MPI_STATUSES_IGNORE);
  read_words(in, (size_t)kFaces * size, stamp);
}

// Nothing can move during the call, which has `size` bytes from each rank.
static inline void plain(void) {
  block = size < kLargestBlock ? size : kLargestBlock;
  call();
}

// Rank 0 receives only after the call. MPI does not promise to buffer so much, but every host does.
static inline void flood(void) {
  const int count = kFloodBytes / size;
  for (int i = 0; i < count && rank == 1; ++i) MPI_Send(out, size, MPI_BYTE, 0, 0, WORLD);
  call();
  for (int i = 0; i < count && rank == 0; ++i) {
    MPI_Recv(in, size, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
  }
  check_on(0, size);
}

struct Pattern {
  const char* name;
  void (*round)(void);
  int times;   // The buffers hold this many messages, or a burst if that is more.
  int rounds;  // Of a batch, for a slow pattern; otherwise as many as fill its time.
  int has_no_call;
  int has_wildcard;  // A receive from any source with any tag is posted throughout.
};

static const struct Pattern kPatterns[] = {
    {"irecv", irecv, 1},
    {"irecv_ssend", irecv_ssend, 1},
    {"irecv_strided", irecv_strided, 2},
    {"isend", isend, 1},
    {"issend", issend, 1},
    {"isend_strided", isend_strided, 2},
    {"burst", burst, 1},
    {"busy_irecv", busy_irecv, 1, .rounds = 2},
    {"busy_isend_strided", busy_isend_strided, 2, .rounds = 2},
    {"irecv_computing", irecv_computing, 1},
    {"lock", lock, 1},
    {"locks", locks, 1},
    {"iallreduce", iallreduce, 1},
    {"epoch", epoch, 1},
    {"waitall", waitall, kMessages, .has_no_call = 1},
    {"waitany", waitany, kMessages, .has_no_call = 1},
    {"halo", halo, kFaces, .has_no_call = 1},
    {"plain", plain, 1},
    {"wildcard", plain, 1, .has_wildcard = 1},
    {"flood", flood, 1, .rounds = 1},
};
