// stress RELEASES: senders of ever-new buffers, beside threads that map, unmap and trim. Addresses
// pass from thread to thread, often before the kernel has reported their last release.

#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "pinned.h"

enum { kSenders = 3, kChurners = 8, kSize = 16 << 10, kMappedBlock = 256 << 10 };

static atomic_long releases_left;

static char* map(void) {
  char* start = mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

static void unmap_raw(char* start) {
#ifdef __SANITIZE_THREAD__  // The sanitizer must hear of it, or it takes the next user for a rival.
  munmap(start, kSize);
#else
  syscall(SYS_munmap, start, kSize);
#endif
}

// Gets a buffer, uses it if there is `plain` memory to do that with, and releases it.
static void one_life(unsigned choice, char* plain) {
  const int from_malloc = choice % 2 == 0;
  const unsigned way = choice / 2 % 4;
  char* volatile buffer = from_malloc ? malloc(way < 2 ? kSize : kMappedBlock) : map();
  buffer[0] = 1;
  if (plain) use_with(buffer, plain, kSize);
  if (from_malloc) {
    free(buffer);
    if (way == 0) malloc_trim(0);
  } else if (way < 2) {
    unmap_raw(buffer);
  } else {
    if (way == 2) madvise(buffer, kSize, MADV_DONTNEED);
    if (way == 2 && plain) use_with(buffer, plain, kSize);
    munmap(buffer, kSize);
  }
}

static void* send_new_buffers(void* seed) {
  char plain[kSize];
  while (releases_left-- > 0) one_life(rand_r(seed), plain);
  return NULL;
}

static void* churn(void* seed) {
  while (releases_left > 0) {
    for (int i = 0; i < 4; ++i) one_life(rand_r(seed), NULL);
    usleep(1000);  // With no quiet moment, the cache would be passed over and not tested.
  }
  return NULL;
}

static void stress(void) {
  pthread_t threads[kSenders + kChurners];
  unsigned seeds[kSenders + kChurners];
  mallopt(M_MMAP_THRESHOLD, kMappedBlock / 2);
  mallopt(M_TRIM_THRESHOLD, kSize);
  malloc_trim(0);  // Under tcmalloc this starts glibc's allocator, which two threads must not.
  for (int i = 0; i < kSenders + kChurners; ++i) {
    seeds[i] = i;
    CHECK(pthread_create(&threads[i], NULL, i < kSenders ? send_new_buffers : churn, &seeds[i]) ==
          0);
  }
  for (int i = 0; i < kSenders + kChurners; ++i) pthread_join(threads[i], NULL);
}

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(stress){NULL, NULL}};
  releases_left = strtol(argv[1], NULL, 10);
  return run_case("stress", cases);
}
