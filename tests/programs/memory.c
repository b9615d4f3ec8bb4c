// Two ranks send from, and receive into, memory that they keep, reuse or give back. ways.h has the
// ways to lose pages.

#define _GNU_SOURCE
#include <malloc.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "harness.h"

enum { kSize = 256 << 10, kTwice = 2 * kSize, kRounds = 10 };

static char* map(size_t size, int protection) {
  char* start = mmap(NULL, size, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

static void reused_buffers(void) {
  char* block = malloc(kSize);
  char* mapping = map(kSize, PROT_READ | PROT_WRITE);
  for (int round = 0; round < kRounds; ++round) {
    there_and_back(block, kSize);
    there_and_back(mapping, kSize);
  }
  free(block);
}

static void alloc_mem_loop(void) {
  for (int round = 0; round < kRounds; ++round) {
    char* buffer = NULL;
    char* never_sent = NULL;
    MPI_Alloc_mem(kSize, MPI_INFO_NULL, &buffer);
    MPI_Alloc_mem(kTwice, MPI_INFO_NULL, &never_sent);
    there_and_back(buffer, kSize);
    MPI_Free_mem(never_sent);
    MPI_Free_mem(buffer);
  }
}

static void malloc_loop(int mapped) {
  mallopt(M_MMAP_THRESHOLD, mapped ? kSize / 2 : 16 * kSize);
  mallopt(M_TRIM_THRESHOLD, 64 * kSize);
  for (int round = 0; round < kRounds; ++round) {
    char* buffer = malloc(mapped ? 64 * kSize : kSize);
    for (int again = 0; again < 2; ++again) there_and_back(buffer, kSize);
    free(buffer);
  }
}

static void malloc_keeps_the_pages(void) { malloc_loop(0); }
static void malloc_unmaps_the_pages(void) { malloc_loop(1); }

static void many_distinct_buffers(void) {
  const char* wanted = getenv("DISTINCT_BUFFERS");
  const size_t buffers = wanted ? strtoul(wanted, NULL, 10) : 96;
  char* all = map(buffers * kSize, PROT_READ | PROT_WRITE);
  for (size_t i = 0; i < buffers; ++i) there_and_back(all + i * kSize, kSize);
}

static void read_only_source(void) {
  char* buffer = map(kSize, PROT_READ | PROT_WRITE);
  if (rank == 0) {
    fill(buffer, kSize, 5);
    mprotect(buffer, kSize, PROT_READ);
    MPI_Send(buffer, kSize, MPI_BYTE, 1, 0, WORLD);
  } else {
    MPI_Recv(buffer, kSize, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
  }
  CHECK(holds(buffer, kSize, 5));
}

// mremap needs one mapping, so the part that is committed later must merge with the watched one.
static void grown_and_remapped(void) {
  char* buffer = map((size_t)2 * kTwice, PROT_NONE) + kSize;
  mprotect(buffer, kSize, PROT_READ | PROT_WRITE);
  there_and_back(buffer, kSize);
  mprotect(buffer + kSize, kSize, PROT_READ | PROT_WRITE);
  memset(buffer + kSize, 1, kSize);
  buffer = mremap(buffer, kTwice, (size_t)8 * kTwice, MREMAP_MAYMOVE);
  CHECK(buffer != MAP_FAILED);
  there_and_back(buffer, kSize);
}

static void child_sees_registered_pages(void) {
  char* block = filled(kTwice, 3);
  int status = -1;
  there_and_back(block + 100, kSize);
  const pid_t child = fork();
  if (child == 0) _exit(holds(block, 100, 3) ? 0 : 1);
  there_and_back(block + 100, kSize);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  free(block);
}

static long pinned_bytes(void) {
  char line[256];
  long kibibytes = -1;
  FILE* status = fopen("/proc/self/status", "r");
  while (fgets(line, sizeof line, status)) {
    if (strncmp(line, "VmPin:", 6) == 0) kibibytes = strtol(line + 6, NULL, 10);
  }
  fclose(status);
  return kibibytes * 1024;
}

// Only on the verbs lane.
static void unpinned_without_a_call(void) {
  char* buffer = map(kSize, PROT_READ | PROT_WRITE);
  there_and_back(buffer, 1);  // The lane pins buffers for the connection.
  const long before = pinned_bytes();
  there_and_back(buffer, kSize);
  CHECK(pinned_bytes() == before + kSize);
  munmap(buffer, kSize);
  for (int waited = 0; pinned_bytes() > before; ++waited) {
    CHECK(waited < 3000);
    usleep(10000);
  }
}

int main(int argc, char** argv) {
  const struct Case cases[] = {
      CASE(unpinned_without_a_call),
      CASE(reused_buffers),
      CASE(alloc_mem_loop),
      CASE(malloc_keeps_the_pages),
      CASE(malloc_unmaps_the_pages),
      CASE(many_distinct_buffers),
      CASE(read_only_source),
      CASE(grown_and_remapped),
      CASE(child_sees_registered_pages),
  };
  return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
}
