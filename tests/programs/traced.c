// Causes registrations from functions that a trace must name. Build it with -O0, and run two ranks:
// rank 0 sends and rank 1 receives. With -DPLUGIN=NAME it is a library with one function.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "harness.h"

enum { kSize = 256 << 10, kRounds = 5 };

#define PASS(buffer)                                          \
  (rank == 0 ? MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD) \
             : MPI_Recv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE))

#ifdef PLUGIN
void PLUGIN(char* buffer) {
  MPI_Comm_rank(WORLD, &rank);
  PASS(buffer);
}
#else

static char* early;

static char* map(void) {
  return mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
static void unmap(char* buffer) { munmap(buffer, kSize); }
static char* allocate(size_t size) { return malloc(size); }
static void deallocate(char* buffer) { free(buffer); }

static void unmapped(void) {
  for (int round = 0; round < kRounds; ++round) {
    char* buffer = map();
    PASS(buffer);
    PASS(buffer);
    unmap(buffer);
  }
}

static void unmapped_unseen(void) {
  char* buffer = map();
  PASS(buffer);
  syscall(SYS_munmap, buffer, kSize);
}

static void discarded(void) {
  char* buffer = map();
  PASS(buffer);
  madvise(buffer, kSize, MADV_DONTNEED);
}

static void freed(void) {
  char* buffer = allocate(64 << 20);  // glibc unmaps such a block.
  PASS(buffer);
  deallocate(buffer);
}

static void allocated_early(void) { PASS(early); }

static void shared_memory(void) {
  char* buffer = mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  PASS(buffer);
}

// Away from other buffers, whose regions its own would merge with.
static void both_ways(void) {
  char* room = mmap(NULL, 3L * kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  there_and_back(room + kSize, kSize);
}

static void alloc_mem(void) {
  for (int round = 0; round < kRounds; ++round) {
    char* block = NULL;
    MPI_Alloc_mem(kSize, MPI_INFO_NULL, &block);
    PASS(block);
    MPI_Free_mem(block);
  }
}

static void leak(void) {
  char* block = NULL;
  for (int round = 0; round < kRounds; ++round) MPI_Alloc_mem(100, MPI_INFO_NULL, &block);
}

static void post(char* buffer, MPI_Request* request) {
  MPI_Irecv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, request);
}

// The message comes after its receive was posted: while the rank waits, and while it sleeps.
static void posted_earlier(void) {
  for (int sleeps = 0; sleeps < 2; ++sleeps) {
    char* buffer = map();
    MPI_Request request = MPI_REQUEST_NULL;
    if (rank == 1) post(buffer, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) {
      usleep(20000);
      PASS(buffer);
      fclose(fopen(sleeps ? "second" : "first", "w"));
    }
    for (int naps = 0; sleeps && naps < 100 && access("second", F_OK) != 0; ++naps) usleep(10000);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
  }
}

// The second library takes the place of the first.
static void plugins(void) {
  const char* const names[] = {"FIRST", "SECOND"};
  for (int i = 0; i < 2 && getenv(names[i]); ++i) {
    char* buffer = map();
    void* library = dlopen(getenv(names[i]), RTLD_NOW);
    ((void (*)(char*))dlsym(library, i == 0 ? "first" : "second"))(buffer);
    dlclose(library);
  }
}

static void forked(void) {
  const pid_t child = fork();
  if (child == 0) {
    deallocate(allocate(kSize));
    exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void many(void) {
  for (int round = 0; round < 40; ++round) unmapped();
}

static void file_size_limit(void) {
  const struct rlimit limit = {8192, 8192};
  CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
  many();
}

static volatile int write_is_interrupted;

// Takes the place of libc's, with -rdynamic.
ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
  if (write_is_interrupted) raise(SIGUSR2);
  return syscall(SYS_pwrite64, file, bytes, size, offset);
}

static void leave(int number) {
  write_is_interrupted = 0;
  exit(number);  // NOLINT(bugprone-signal-handler): programs do.
}

static void exit_in_a_handler(void) {
  signal(SIGUSR2, leave);
  write_is_interrupted = 1;
  unmapped();
}

// Allocates from 2 ** forks different stacks, each as deep as a trace holds.
static void branch_out(int depth, int forks) {
  if (depth == 0) return deallocate(allocate(64 << 10));
  branch_out(depth - 1, forks);
  if (depth <= forks) branch_out(depth - 1, forks);
}

static void many_stacks(void) {
  if (rank == 0) branch_out(64, 15);
}

// After MPI_Finalize, gives each descriptor above the standard ones to the file "own.RANK".
static void take_descriptors(void) {
  char name[32];
  snprintf(name, sizeof name, "own.%d", rank);
  const int own = creat(name, 0600);
  CHECK(write(own, "mine", 4) == 4);
  for (int number = 3; number < 256; ++number) dup2(own, number);
}

static void descriptors_taken(void) { atexit(take_descriptors); }

static void killed(void) {
  MPI_Barrier(WORLD);
  raise(SIGKILL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(many_stacks),
                               CASE(unmapped),
                               CASE(unmapped_unseen),
                               CASE(discarded),
                               CASE(freed),
                               CASE(allocated_early),
                               CASE(shared_memory),
                               CASE(both_ways),
                               CASE(alloc_mem),
                               CASE(leak),
                               CASE(posted_earlier),
                               CASE(plugins),
                               CASE(forked),
                               CASE(many),
                               CASE(file_size_limit),
                               CASE(killed),
                               CASE(exit_in_a_handler),
                               CASE(descriptors_taken)};
  early = allocate(kSize);
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
#endif
