// Plain patterns of traffic, for tests that count what they cost.

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness.h"

enum { kMiB = 1 << 20 };

// A malloc in the program comes before every other, so it sees Pinion's calls too.
extern void* __libc_malloc(size_t);  // NOLINT(bugprone-reserved-identifier)
static _Thread_local long allocations;

void* malloc(size_t size) {
  ++allocations;
  return __libc_malloc(size);
}

// Likewise.
static _Thread_local long yields;

int sched_yield(void) {
  ++yields;
  return (int)syscall(SYS_sched_yield);
}

static void small_round_trips(void) {
  char buffer[8];
  for (int i = 0; i < 10; ++i) there_and_back(buffer, sizeof buffer);
  const long before = allocations;
  for (int i = 0; i < 990; ++i) there_and_back(buffer, sizeof buffer);
  printf("allocations: %ld\n", allocations - before);
}

static void repeat(int size, int rounds) {
  char* buffer = malloc(size);
  for (int i = 0; i < rounds; ++i) there_and_back(buffer, size);
  free(buffer);
}

static void medium_messages(void) { repeat(16000, 100); }
static void a_large_message_once(void) { repeat(kMiB, 1); }
static void a_large_message_often(void) { repeat(kMiB, 20); }
static void a_very_large_message(void) { repeat(24 * kMiB, 1); }

static void print_pinned(void) {
  char line[256];
  FILE* file = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, file)) {
    if (strncmp(line, "VmPin:", 6) == 0) fputs(line, stdout);
  }
  fclose(file);
}

static void a_ring(void) {
  int got = -1;
  MPI_Sendrecv(&rank, 1, MPI_INT, next, 0, &got, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
  CHECK(got == previous);
}

static void tests_in_vain(void) {
  MPI_Request request;
  MPI_Irecv(NULL, 0, MPI_BYTE, previous, 0, WORLD, &request);
  const long before = yields;
  for (int i = 0, done = 0; i < 20000; ++i) MPI_Test(&request, &done, MPI_STATUS_IGNORE);
  if (rank == 0) printf("yields: %ld\n", yields - before);
  MPI_Barrier(WORLD);
  MPI_Send(&rank, 0, MPI_BYTE, next, 0, WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  a_ring();
}

static void all_to_one(void) {
  for (int i = 0; i < 2000; ++i) {
    if (rank > 0) MPI_Send(&i, 1, MPI_INT, 0, 0, WORLD);
    for (int from = 1; rank == 0 && from < ranks; ++from) {
      int got = -1;
      MPI_Recv(&got, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(got == i);
    }
  }
}

static void a_burst_from_all(void) {
  enum { kEach = 100 };
  if (rank == 0) usleep(300000);
  for (int i = 0; i < kEach; ++i) {
    if (rank > 0) MPI_Send(&i, 1, MPI_INT, 0, 0, WORLD);
    for (int from = 1; rank == 0 && from < ranks; ++from) {
      int got = -1;
      MPI_Recv(&got, 1, MPI_INT, from, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(got == i);
    }
  }
}

// Once the two are connected, rank 0 sends and then stays out of MPI, until rank 1 has had all.
static void a_burst_of_256(void) {
  char byte = 0;
  there_and_back(&byte, 1);
  MPI_Barrier(WORLD);
  for (int i = 0; i < 256; ++i) {
    if (rank == 0) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
    if (rank == 1) MPI_Recv(&(int){0}, 1, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  if (rank == 1) fclose(fopen("received", "w"));
  for (int waited = 0; access("received", F_OK) != 0; usleep(1000)) CHECK(++waited < 20000);
}

// Overlapping parts of one array, as particle codes send them.
static void a_shifting_halo(void) {
  enum { kSize = 4 * kMiB, kPart = 256 << 10 };
  char* array = filled(kSize, 0);
  unsigned seed = 1;
  for (int step = 0; step < 400; ++step) {
    char* part = array + rand_r(&seed) % (kSize - kPart);
    if (rank == 0) {
      fill(part + kPart - 8, 8, step);
      MPI_Send(part, kPart, MPI_BYTE, 1, 0, WORLD);
    } else {
      MPI_Recv(part, kPart, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(holds(part + kPart - 8, 8, step));
    }
  }
  print_pinned();
  free(array);
}

static void many_slices(void) {
  enum { kSlices = 1100, kSlice = 20 << 10 };
  char* array = filled((size_t)kSlices * kSlice, 0);
  for (int i = 0; i < 3 * kSlices; ++i) {
    char* slice = array + (size_t)(i % kSlices) * kSlice;
    if (rank == 0) {
      fill(slice, 8, i);
      MPI_Send(slice, kSlice, MPI_BYTE, 1, 0, WORLD);
    } else {
      MPI_Recv(slice, kSlice, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(holds(slice, 8, i));
    }
  }
  print_pinned();
  free(array);
}

static void from_shared_memory(void) {
  char* buffer = mmap(NULL, kMiB, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  for (int i = 0; i < 100; ++i) there_and_back(buffer, 20 << 10);
}

// The array starts in the page that the initialised data ends in.
static void from_static_data(void) {
  static char array[kMiB];
  for (int i = 0; i < 20; ++i) there_and_back(array, sizeof array);
}

static void from_huge_pages(void) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB;
  char* buffer = NULL;
  for (int mapping = 0; mapping < 2; ++mapping) {
    buffer = mmap(buffer, 2L * kMiB, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(buffer != MAP_FAILED);
    for (int i = 0; i < 10; ++i) there_and_back(buffer, 100000);
    syscall(SYS_munmap, buffer, 2L * kMiB);
  }
}

// The child reads a buffer that the parent has sent.
static void a_fork(void) {
  char* buffer = malloc(kMiB);
  there_and_back(buffer, kMiB);
  int status = -1;
  const pid_t child = fork();
  if (child == 0) _exit(!holds(buffer, kMiB, 2));
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  there_and_back(buffer, kMiB);
  free(buffer);
}

enum { kBlock = 2 * kMiB };

static void a_large_broadcast(void) {
  char* block = filled(kBlock, rank);
  MPI_Bcast(block, kBlock, MPI_BYTE, 4, WORLD);
  CHECK(holds(block, kBlock, 4));
  free(block);
}

static void a_large_reduce(void) {
  unsigned char* block = malloc(kBlock);
  memset(block, 1, kBlock);
  MPI_Reduce(rank == 4 ? MPI_IN_PLACE : block, block, kBlock, MPI_UINT8_T, MPI_SUM, 4, WORLD);
  for (int i = 0; rank == 4 && i < kBlock; ++i) CHECK(block[i] == ranks);
  free(block);
}

static void a_large_allgather(void) {
  char* own = filled(kBlock, rank);
  char* all = malloc((size_t)ranks * kBlock);
  MPI_Allgather(own, kBlock, MPI_BYTE, all, kBlock, MPI_BYTE, WORLD);
  for (int from = 0; from < ranks; ++from) CHECK(holds(all + (size_t)from * kBlock, kBlock, from));
  free(all);
  free(own);
}

// Resident memory, with a shared page counted for each process that has touched it.
static long resident_kib(void) {
  long pages = 0;
  FILE* file = fopen("/proc/self/statm", "r");
  CHECK(fscanf(file, "%*d %ld", &pages) == 1);
  fclose(file);
  return pages * (getpagesize() >> 10);
}

static long resident_before_init;

// The most that a rank has gained since it started.
static void print_memory(void) {
  long gained = resident_kib() - resident_before_init;
  MPI_Allreduce(MPI_IN_PLACE, &gained, 1, MPI_LONG, MPI_MAX, WORLD);
  if (rank == 0) printf("KiB: %ld\n", gained);
}

// Enough to touch every page of every ring.
static void all_to_all(void) {
  enum { kSize = 16 << 10 };
  static char out[kSize], in[kSize];
  const int rounds = ranks > 16 ? 3 : 17;
  MPI_Request* sends = calloc((size_t)rounds * ranks, sizeof(MPI_Request));
  fill(out, kSize, rank);
  for (int i = 0; i < rounds * ranks; ++i) {
    MPI_Isend(out, kSize, MPI_BYTE, (rank + i) % ranks, 0, WORLD, &sends[i]);
  }
  for (int i = 0; i < rounds * ranks; ++i) {
    MPI_Status status;
    MPI_Recv(in, kSize, MPI_BYTE, MPI_ANY_SOURCE, 0, WORLD, &status);
    CHECK(holds(in, kSize, status.MPI_SOURCE));
  }
  MPI_Waitall(rounds * ranks, sends, MPI_STATUSES_IGNORE);
  free(sends);
  malloc_trim(0);
  print_memory();
}

// The other ranks could send 40 MB each meanwhile.
static void a_late_root(void) {
  static double given[2000], sums[2000];
  if (rank == 0) usleep(300000);
  for (int i = 0; i < 2500; ++i)
    MPI_Reduce(given, sums, LENGTH(given), MPI_DOUBLE, MPI_SUM, 0, WORLD);
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  CHECK(usage.ru_maxrss - resident_before_init < 24 << 10);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(small_round_trips),
      CASE(medium_messages),
      CASE(a_large_message_once),
      CASE(a_large_message_often),
      CASE(a_very_large_message),
      CASE(a_ring),
      CASE(all_to_one),
      CASE(print_memory),
      CASE(all_to_all),
      CASE(tests_in_vain),
      CASE(a_late_root),
      CASE(a_burst_from_all),
      CASE(a_burst_of_256),
      CASE(a_shifting_halo),
      CASE(many_slices),
      CASE(from_shared_memory),
      CASE(from_static_data),
      CASE(from_huge_pages),
      CASE(a_fork),
      CASE(a_large_broadcast),
      CASE(a_large_reduce),
      CASE(a_large_allgather),
  };
  resident_before_init = resident_kib();
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
