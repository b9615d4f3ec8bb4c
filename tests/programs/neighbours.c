// The hooks and the cache beside everything else that a process does, against io_uring's pins.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "pinned.h"

enum { kSize = 256 << 10, kTwice = 2 * kSize, kRounds = 20 };

static void use(char* buffer) {
  static char plain[kSize];
  use_with(buffer, plain, kSize);
}

static char* map(size_t size) {
  return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void use_repeatedly(char* buffer) {
  for (int round = 0; round < kRounds; ++round) use(buffer);
}

static void repeat_from_mmap(void) { use_repeatedly(map(kSize)); }
static void repeat_from_pool(void) { use_repeatedly(pinning_pool_allocate(kSize)); }

static void repeat_from_the_malloc_family(void) {
  void* blocks[] = {malloc(kSize),
                    calloc(kSize, 1),
                    realloc(malloc(1), kSize),
                    memalign(64, kSize),
                    valloc(kSize),
                    aligned_alloc(64, kSize),
                    pvalloc(kSize),
                    NULL};
  CHECK(posix_memalign(&blocks[7], 64, kSize) == 0);
  for (int i = 0; i < 8; ++i) {
    use_repeatedly(blocks[i]);
    free(blocks[i]);
  }
}

static void allocate_use_free(void) {
  mallopt(M_MMAP_THRESHOLD, kSize / 2);
  for (int round = 0; round < kRounds; ++round) {
    char* block = malloc(kSize);
    use(block);
    free(block);
  }
}

static void part_of_a_region_made_inaccessible(void) {
  char* start = map(kTwice);
  use(start);
  CHECK(mprotect(start, kSize / 2, PROT_NONE) == 0);
  use(start + kSize / 2);
}

static void remap_and_realloc_keep_working(void) {
  char* start = map(kTwice);
  use(start + kSize / 2);  // Were only these pages watched, the mapping would be three.
  fill(start, kTwice, 1);
  start = mremap(start, kTwice, (size_t)64 * kSize, MREMAP_MAYMOVE);
  CHECK(start != MAP_FAILED && holds(start, kTwice, 1));
  use(start);
  CHECK(mremap(start + 1, kSize, kSize, 0) == MAP_FAILED && errno == EINVAL);

  char* block = malloc(kTwice);
  use(block + kSize / 2);
  fill(block, kTwice, 2);
  char* volatile too_large = realloc(block, (size_t)1 << 60);
  CHECK(too_large == NULL && errno == ENOMEM);
  block = realloc(block, (size_t)64 * kSize);
  CHECK(holds(block, kTwice, 2));
  use(block);
  free(block);
}

// Without userfaultfd, only the hooks can report these.
static void hooked_calls_on_a_live_block(void) {
  char* block = pinning_pool_allocate(kSize);
  use(block);
  CHECK(mmap(block, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == block);
  use(block);
  CHECK(mremap(map(kSize), kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, block) == block);
  use(block);
  CHECK(madvise(block, kSize, MADV_DONTNEED) == 0);
  use(block);
  CHECK(munmap(block, kSize) == 0);
  use(mmap(block, kSize, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
           -1, 0));
}

static atomic_int transfers_done;

static void* release_without_pause(void* pages) {
  while (!transfers_done) madvise(pages, kSize, MADV_DONTNEED);
  return NULL;
}

static void transfers_beside_ceaseless_releases(void) {
  char* start = map(kTwice);
  pthread_t threads[6];
  use(start);
  for (int i = 0; i < 6; ++i)
    pthread_create(&threads[i], NULL, release_without_pause, start + kSize);
  for (int round = 0; round < 5; ++round) use_repeatedly(start);
  transfers_done = 1;
  for (int i = 0; i < 6; ++i) pthread_join(threads[i], NULL);
  use(map(kSize));
}

static void fork_system_and_exec(void) {
  mallopt(M_MMAP_THRESHOLD, 16 * kSize);
  char* neighbour = strdup("neighbour");
  char* block = malloc(kSize + 1);
  char* mapping = map(kSize);
  int gate[2];
  int status = -1;
  use(block + 1);
  use(mapping);
  CHECK(pipe(gate) == 0);
  const pid_t child = fork();
  if (child == 0) {  // It lives on while the parent writes and unmaps.
    close(gate[1]);
    CHECK(strcmp(neighbour, "neighbour") == 0 && munmap(mapping, kSize) == 0);
    free(block);
    CHECK(read(gate[0], &status, 1) == 0);
    execlp("true", "true", NULL);
    _exit(1);
  }
  use(block + 1);
  CHECK(munmap(mapping, kSize) == 0 && system("exit 0") == 0);
  use(map(kSize));
  close(gate[1]);
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  free(block);
  free(neighbour);
}

static char* volatile doomed;
static volatile sig_atomic_t signals;

static void release_in_handler(int signal) {
  const int before = errno;
  munmap(map(kSize), kSize);
  if (doomed) madvise(doomed, kSize, MADV_DONTNEED);
  doomed = NULL;
  ++signals;
  CHECK(errno == before);
}

// The signals also land inside the hooks, malloc and the cache.
static void releases_in_a_signal_handler(void) {
  char* buffers[2] = {map(kSize), map(kSize)};
  sigaction(SIGALRM, &(struct sigaction){.sa_handler = release_in_handler, .sa_flags = SA_RESTART},
            NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 300}, {0, 300}}, NULL);
  for (int round = 0; round < 40; ++round) {
    for (doomed = buffers[round % 2]; doomed;) {
      void* volatile block = malloc(kTwice);
      free(block);
      munmap(map(kSize), kSize);
    }
    use(buffers[round % 2]);
  }
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  CHECK(signals >= 40);
}

static void exercise_hooks(void) {
  char* volatile block = calloc(1, kSize);
  block = realloc(block, kTwice);
  CHECK(block != NULL && block[kSize - 1] == 0);
  free(block);
  char* start = map(kSize);
  CHECK(madvise(start, kSize, MADV_DONTNEED) == 0 && munmap(start, kSize) == 0);
}

// This runs before the constructor of any library. A sanitizer would not be ready yet.
#ifdef EARLY
__attribute__((section(".preinit_array"), used)) static void (*const kEarly)(void) = exercise_hooks;
#endif

static ssize_t exercise_hooks_in_last_flush(void* watched, const char* text, size_t size) {
  exercise_hooks();
  CHECK(munmap(watched, kSize) == 0);
  return write(STDOUT_FILENO, text, size);
}

// Streams are flushed after every exit handler and destructor.
static void releases_after_exit(void) {
  char* watched = map(kSize);
  use(watched);
  fputs("after exit\n",
        fopencookie(watched, "w", (cookie_io_functions_t){.write = exercise_hooks_in_last_flush}));
}

static void a_gibibyte_of_distinct_buffers(void) {
  enum { kBuffers = 4096 };
  char* all = map((size_t)kBuffers * kSize);
  for (size_t i = 0; i < kBuffers; ++i) {
    char last = 0;
    static char plain[kSize];
    all[(i + 1) * kSize - 1] = last = (char)i;
    pinning_read(all + i * kSize, plain, kSize);
    CHECK(plain[kSize - 1] == last);
  }
}

static int events_seen_by_ucx;

static void count_event(int type, void* event, void* nothing) { ++events_seen_by_ucx; }

// UCX's memory hooks patch glibc's entry points.
static void start_ucx_hooks(void) {
  enum { kUnmapped = 1 << 17 };
  void* ucx = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
  CHECK(ucx != NULL);
  int (*set_handler)(int, int, void*, void*) = dlsym(ucx, "ucm_set_event_handler");
  CHECK(set_handler(kUnmapped, 0, count_event, NULL) == 0);
}

static void beside_another_patcher(void) {
  if (getenv("PATCH_FIRST") == NULL) start_ucx_hooks();
  events_seen_by_ucx = 0;
  mallopt(M_MMAP_THRESHOLD, kSize / 2);
  for (int round = 0; round < kRounds; ++round) {
    char* block = malloc(kTwice);
    char* mapping = map(kSize);
    use(block);
    use(mapping);
    free(block);
    munmap(mapping, kSize);
  }
  CHECK(events_seen_by_ucx >= 2 * kRounds);
}

int main(int argc, char** argv) {
  // clang-format off
  const struct Case cases[] = {
      CASE(repeat_from_mmap)
      CASE(repeat_from_pool)
      CASE(repeat_from_the_malloc_family)
      CASE(allocate_use_free)
      CASE(part_of_a_region_made_inaccessible)
      CASE(remap_and_realloc_keep_working)
      CASE(hooked_calls_on_a_live_block)
      CASE(transfers_beside_ceaseless_releases)
      CASE(fork_system_and_exec)
      CASE(releases_in_a_signal_handler)
      CASE(releases_after_exit)
      CASE(a_gibibyte_of_distinct_buffers)
      CASE(beside_another_patcher)
      {NULL, NULL}};
  // clang-format on
  if (getenv("PATCH_FIRST") != NULL) start_ucx_hooks();
  return run_case(argv[1], cases);
}
