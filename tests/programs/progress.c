// Each of Pinion and the host MPI must advance while a rank is in the other. Two ranks.
//
// No case judges by time. One that depended on the progress thread's visit of once a second would
// not end within the job's limit.

#define _GNU_SOURCE
#include <dirent.h>
#include <fcntl.h>
#include <sys/resource.h>

#include "harness.h"

enum { kLarge = 256 << 10, kBurst = 3000, kHostCalls = 4 };
enum Transfer {
  kLargeToWaiter,
  kSynchronousToWaiter,
  kStridedFromWaiter,
  kBurstFromWaiter,
  kKinds
};

static MPI_Win window;
static MPI_Group other;
static long cell;

static void open_window(void) {
  MPI_Group everyone;
  MPI_Win_create(&cell, sizeof cell, 1, MPI_INFO_NULL, hosts_world(), &window);
  MPI_Comm_group(WORLD, &everyone);
  MPI_Group_incl(everyone, 1, &next, &other);
  MPI_Group_free(&everyone);
}

static void close_window(void) {
  MPI_Group_free(&other);
  MPI_Win_free(&window);
}

// Rank 0 cannot leave any of these before rank 1 has come.
static void host_call(int which) {
  int all[2];
  MPI_Request request;
  if (which == 0) MPI_Gather(&rank, 1, MPI_INT, all, 1, MPI_INT, 0, hosts_world());
  if (which == 1) MPI_Allreduce((int[]){1, rank}, all, 1, MPI_2INT, MPI_MAXLOC, hosts_world());
  if (which == 2) MPI_Win_fence(0, window);
  if (which == 3) MPI_Ibarrier(hosts_world(), &request);
  if (which == 3) MPI_Wait(&request, MPI_STATUS_IGNORE);
}

// Rank 0 starts a transfer and calls `leave`. Rank 1 needs its end of it before it calls `arrive`.
static void transfer_round(enum Transfer kind, void (*leave)(int), void (*arrive)(int), int round) {
  static MPI_Request requests[kBurst];
  const int from_waiter = kind >= kStridedFromWaiter;
  const int sends = from_waiter == (rank == 0);
  const int size = kind == kSynchronousToWaiter ? 8 : kind == kBurstFromWaiter ? kBurst : kLarge;
  const int count = kind == kBurstFromWaiter ? kBurst : 1;
  char* buffer = filled(2L * size, sends ? round : -1);
  MPI_Datatype strided;
  MPI_Type_vector(size / 8, 8, 16, MPI_BYTE, &strided);
  MPI_Type_commit(&strided);
  const MPI_Datatype type = kind == kStridedFromWaiter ? strided : MPI_BYTE;
  const int each = kind == kStridedFromWaiter ? 1 : size / count;
  if (rank == 1) usleep(300);  // Rank 0 is then beyond any last look at the engine.
  for (int i = 0; i < count; ++i) {
    if (!sends) MPI_Irecv(buffer + i, each, type, next, 0, WORLD, &requests[i]);
    if (sends)
      (rank ? MPI_Issend : MPI_Isend)(buffer + i, each, type, next, 0, WORLD, &requests[i]);
  }
  if (rank == 0) leave(round);
  MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
  if (rank == 1) arrive(round);
  CHECK(holds(buffer, kind == kStridedFromWaiter ? 8 : size, round));
  MPI_Type_free(&strided);
  free(buffer);
}

static void host_call_of_round(int round) { host_call(round / kKinds % kHostCalls); }

static int rounds(void) { return getenv("FEW_ROUNDS") ? kKinds * kHostCalls : 192; }

static void transfers_move_during_host_calls(void) {
  open_window();
  for (int round = 0; round < rounds(); ++round) {
    transfer_round(round % kKinds, host_call_of_round, host_call_of_round, round);
  }
  close_window();
}

static void wait_for_file(int round) {
  (void)round;
  while (unlink("arrived") != 0) usleep(200);
}

static void make_file(int round) {
  (void)round;
  close(open("arrived", O_CREAT | O_WRONLY, 0600));
}

static void transfers_move_while_a_rank_is_away(void) {
  for (int round = 0; round < rounds(); ++round) {
    transfer_round(round % kKinds, wait_for_file, make_file, round);
    MPI_Barrier(WORLD);
  }
}

// How often Pinion's threads have gone back to sleep. Sets `threads` to the number that could touch
// a buffer.
static long wake_ups(int* threads) {
  long total = 0;
  DIR* tasks = opendir("/proc/self/task");
  *threads = 0;
  for (const struct dirent* task; (task = readdir(tasks));) {
    char text[4096] = {0};
    snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
    const int file = open(text, O_RDONLY);
    if (file >= 0 && read(file, text, sizeof text - 1) > 0 && strstr(text, "Name:\tpinion-")) {
      total += strtol(strchr(strstr(text, "voluntary_ctxt_switches"), ':') + 1, NULL, 10);
      *threads += strstr(text, "pinion-progress") || strstr(text, "pinion-adapter");
    }
    close(file);
  }
  closedir(tasks);
  return total;
}

// First with a receive whose message does not come, and then with a sender that has no receive.
static void a_rank_that_computes_is_left_alone(void) {
  char* buffer = filled(kLarge, 1);
  for (int posted = 1; posted >= 0; --posted) {
    MPI_Request request = MPI_REQUEST_NULL;
    int threads = 0;
    if (rank == 0 && posted) MPI_Irecv(buffer, kLarge, MPI_BYTE, 1, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 1 && !posted) MPI_Ssend(buffer, kLarge, MPI_BYTE, 0, 0, WORLD);
    if (rank == 0) {
      const long before = wake_ups(&threads);
      usleep(300000);
      const long count = wake_ups(&threads) - before;
      printf("wake-ups: %ld\nthreads: %d\n", count, threads);
      if (!posted) MPI_Recv(buffer, kLarge, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(WORLD);
    if (rank == 1 && posted) MPI_Send(buffer, kLarge, MPI_BYTE, 0, 0, WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
  free(buffer);
}

static void a_long_wait(void) {
  struct rusage before;
  struct rusage after;
  int got = 0;
  getrusage(RUSAGE_THREAD, &before);
  if (rank == 1) usleep(200000);
  if (rank == 1) MPI_Send(&rank, 1, MPI_INT, 0, 0, WORLD);
  if (rank == 0) MPI_Recv(&got, 1, MPI_INT, 1, 0, WORLD, MPI_STATUS_IGNORE);
  getrusage(RUSAGE_THREAD, &after);
  CHECK(got == 1 - rank);
  if (rank == 0) printf("sleeps: %ld\n", after.ru_nvcsw - before.ru_nvcsw);
}

// Rank 1 calls MPI only to probe, between steps of work.
static void probes_serve_one_sided_calls(void) {
  enum { kOperations = 40 };
  int steps = 0;
  cell = 0;
  open_window();
  for (long i = 0, old = -1; rank == 0 && i < kOperations; ++i) {
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, window);
    MPI_Fetch_and_op(&(long){1}, &old, MPI_LONG, 1, 0, MPI_SUM, window);
    MPI_Win_unlock(1, window);
    CHECK(old == i);
  }
  if (rank == 0) MPI_Send(&steps, 1, MPI_INT, 1, 0, WORLD);
  for (int found = rank == 0; !found; ++steps) {
    usleep(1000);
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, MPI_STATUS_IGNORE);
  }
  if (rank == 1) MPI_Recv(&(int){0}, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  if (rank == 1) printf("steps an operation: %d\n", steps / kOperations);
  close_window();
}

static void a_barrier_brings_the_hosts_earlier_messages(void) {
  int misses = 0;
  open_window();
  for (int round = 0; round < 100; ++round) {
    int ended = 0;
    if (rank == 1) MPI_Win_post(other, 0, window);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Win_start(other, 0, window);
    if (rank == 0) MPI_Win_complete(window);
    MPI_Barrier(WORLD);
    if (rank == 1) MPI_Win_test(window, &ended);
    if (rank == 1 && !ended) MPI_Win_wait(window);
    misses += rank == 1 && !ended;
  }
  if (rank == 1) printf("misses: %d\n", misses);
  close_window();
}

static void some_means_all_that_have_arrived(void) {
  enum { kCount = 3 };
  for (int tests = 0; tests < 2; ++tests) {
    MPI_Request requests[kCount];
    MPI_Status statuses[kCount];
    int got[kCount];
    int indices[kCount];
    int completed = 0;
    for (int i = 0; i < kCount; ++i) MPI_Irecv(&got[i], 1, MPI_INT, rank, i, WORLD, &requests[i]);
    for (int i = 0; i < kCount; ++i) MPI_Ssend(&i, 1, MPI_INT, rank, i, WORLD);
    (tests ? MPI_Testsome : MPI_Waitsome)(kCount, requests, &completed, indices, statuses);
    CHECK(completed == kCount && got[kCount - 1] == kCount - 1);
  }
}

// 48 MB, which is beyond the bound on floods, come before what rank 0 tests for.
static void a_test_gets_through_a_flood(void) {
  enum { kCount = 12000, kSize = 4000 };
  char* buffer = filled(kSize, 1);
  open_window();
  for (int in_host = 0; in_host < 2; ++in_host) {
    int tests = 0;
    for (int i = 0; rank == 1 && i < kCount; ++i) MPI_Send(buffer, kSize, MPI_BYTE, 0, 0, WORLD);
    if (rank == 1 && in_host) MPI_Win_start(other, 0, window);
    if (rank == 1) in_host ? MPI_Win_complete(window) : MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    if (rank == 1) continue;
    if (in_host) MPI_Win_post(other, 0, window);
    for (int done = 0; !done; ++tests) {
      usleep(1000);
      in_host ? MPI_Win_test(window, &done) : MPI_Iprobe(1, 1, WORLD, &done, MPI_STATUS_IGNORE);
    }
    printf("tests: %d\n", tests);
    if (!in_host) MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < kCount; ++i) {
      MPI_Recv(buffer, kSize, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
  }
  CHECK(holds(buffer, kSize, 1));
  close_window();
  free(buffer);
}

// Both send before they receive: to each other, to themselves, and round a call of the host's.
static void sends_complete_without_their_receives(void) {
  enum { kSize = 500000 };
  char* in = filled(kSize, -1);
  for (int round = 0; round < 150; ++round) {
    const int peer = round % 3 == 1 ? rank : next;
    char* out = filled(kSize, 2 * round + rank);
    MPI_Request request;
    if (round % 2 == 0) MPI_Send(out, kSize, MPI_BYTE, peer, 0, WORLD);
    if (round % 2 == 1) MPI_Isend(out, kSize, MPI_BYTE, peer, 0, WORLD, &request);
    if (round % 3 == 2 && rank == 0) host_call(0);
    if (round % 2 == 1) MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (round % 3 == 2 && rank == 1) host_call(0);
    memset(out, 0, kSize);
    free(out);
    MPI_Recv(in, kSize, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(holds(in, kSize, 2 * round + peer));
  }
  free(in);
}

// For Intel MPI, which allows that. In every other round the receiver has another receive posted.
static void a_send_completes_while_its_receiver_is_away(void) {
  char* buffer = filled(kLarge, -1);
  for (int round = 0; round < 600; ++round) {
    MPI_Request unrelated = MPI_REQUEST_NULL;
    if (rank == 0 && round % 2) MPI_Irecv(NULL, 0, MPI_BYTE, 1, 1, WORLD, &unrelated);
    MPI_Barrier(WORLD);
    if (rank == 1) fill(buffer, kLarge, round);
    if (rank == 1) MPI_Send(buffer, kLarge, MPI_BYTE, 0, 0, WORLD);
    if (rank == 1) fill(buffer, kLarge, -1);
    rank == 1 ? make_file(round) : wait_for_file(round);
    if (rank == 0) MPI_Recv(buffer, kLarge, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    CHECK(rank == 1 || holds(buffer, kLarge, round));
    if (rank == 1 && round % 2) MPI_Send(NULL, 0, MPI_BYTE, 0, 1, WORLD);
    MPI_Wait(&unrelated, MPI_STATUS_IGNORE);
  }
  free(buffer);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(transfers_move_during_host_calls),
      CASE(transfers_move_while_a_rank_is_away),
      CASE(a_rank_that_computes_is_left_alone),
      CASE(a_long_wait),
      CASE(probes_serve_one_sided_calls),
      CASE(a_barrier_brings_the_hosts_earlier_messages),
      CASE(some_means_all_that_have_arrived),
      CASE(a_test_gets_through_a_flood),
      CASE(sends_complete_without_their_receives),
      CASE(a_send_completes_while_its_receiver_is_away),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
