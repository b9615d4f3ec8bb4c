// A program cannot tell the shared heap from its own allocator: every case passes without Pinion
// too. With EXPECT_HEAP set, the cases also check which blocks lie there. For two ranks.

#define _GNU_SOURCE
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>

#include "harness.h"

enum { kSize = 1 << 20 };

static size_t page;
static char* early;  // From before MPI_Init.
static char* late;   // Used after MPI_Finalize.

// The line of /proc/self/smaps that starts with `field`, for the mapping that holds `address`. An
// empty field gives the mapping's first line.
static const char* about(const void* address, const char* field) {
  static char line[4096];
  FILE* maps = fopen("/proc/self/smaps", "r");
  int is_inside = 0;
  int found = 0;
  while (!found && fgets(line, sizeof line, maps)) {
    char* dash = NULL;
    const uintptr_t begin = strtoul(line, &dash, 16);
    if (*dash == '-')
      is_inside = begin <= (uintptr_t)address && (uintptr_t)address < strtoul(dash + 1, NULL, 16);
    found = is_inside && strncmp(line, field, strlen(field)) == 0;
  }
  fclose(maps);
  return found ? line : "";
}

static int is_shared(const void* block) { return !!strstr(about(block, ""), "pinion-heap"); }
static int is_placed(const void* block) { return is_shared(block) == !!getenv("EXPECT_HEAP"); }

static int is_zero(const char* bytes, size_t size) {
  return bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0;
}

static char* pages(size_t size, int seed) {
  char* block = aligned_alloc(page, size);
  CHECK(is_placed(block));
  fill(block, size, seed);
  return block;
}

static int status_of(pid_t child) {
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child);
  return status;
}

static void the_whole_family(void) {
  void* aligned = NULL;
  CHECK(posix_memalign(&aligned, 1 << 21, kSize) == 0);
  const struct {
    char* block;
    size_t alignment;
  } all[] = {{malloc(kSize), 16},
             {calloc(kSize, 1), 16},
             {realloc(NULL, kSize), 16},
             {realloc(malloc(10), kSize), 16},
             {reallocarray(NULL, kSize / 8, 8), 16},
             {aligned, 1 << 21},
             {aligned_alloc(256, kSize), 256},
             {memalign(8192, kSize), 8192},
             {valloc(kSize), page}};  // NOLINT(concurrency-mt-unsafe)
  for (int i = 0; i < LENGTH(all); ++i) {
    CHECK(is_placed(all[i].block) && (uintptr_t)all[i].block % all[i].alignment == 0);
    CHECK(malloc_usable_size(all[i].block) >= kSize);
    memset(all[i].block, 1, malloc_usable_size(all[i].block));
    there_and_back(all[i].block, kSize);
    free(all[i].block);
  }
  CHECK(posix_memalign(&aligned, 24, kSize) == EINVAL);
  volatile size_t huge = SIZE_MAX / 2;
  CHECK(malloc(huge) == NULL && calloc(huge, 4) == NULL && errno == ENOMEM);
}

static void small_and_early_blocks_stay(void) {
  char* small = malloc(1000);
  CHECK(!is_shared(small) && !is_shared(early));
  there_and_back(early, kSize);
  early = realloc(early, 2UL * kSize);
  there_and_back(early, 2 * kSize);
  free(small);
}

static void calloc_gives_zeros(void) {
  for (size_t size = 20000; size < 100UL * kSize; size = size * 5 + 3) {
    free(filled(size, 1));
    char* block = calloc(size, 1);
    CHECK(is_zero(block, size));
    free(block);
  }
}

static void realloc_keeps_contents(void) {
  size_t size = 100;
  char* block = filled(size, 1);
  const size_t sizes[] = {30000, 31000, 40UL * kSize, 41UL * kSize, 90UL * kSize, kSize, 50, kSize};
  for (int i = 0; i < LENGTH(sizes); ++i) {
    char* in_the_way = filled(kSize, 0);
    block = realloc(block, sizes[i]);
    CHECK(holds(block, size < sizes[i] ? size : sizes[i], i + 1) && holds(in_the_way, kSize, 0));
    fill(block, size = sizes[i], i + 2);
    free(in_the_way);
  }
  free(block);
}

static void fork_gives_a_snapshot(void) {
  char* block = pages(kSize, 1);
  char* guarded = pages(kSize, 2);
  there_and_back(block, kSize);
  fill(block, kSize, 1);
  CHECK(mprotect(guarded, page, PROT_READ) == 0);
  int ends[2];
  CHECK(pipe(ends) == 0);
  const pid_t child = fork();
  if (child == 0) {
    char byte = 0;
    if (read(ends[0], &byte, 1) != 1 || !holds(block, kSize, 1) || !holds(guarded, kSize, 2))
      _exit(1);
    fill(block, kSize, 3);
    block = realloc(block, 4UL * kSize);
    if (!holds(block, kSize, 3) || is_shared(block) || is_shared(guarded)) _exit(2);
    const pid_t grandchild = fork();
    if (grandchild == 0) _exit(!holds(block, kSize, 3));
    if (status_of(grandchild) != 0) _exit(3);
    free(block);
    fill(calloc(kSize, 1), kSize, 4);
    signal(SIGSEGV, _exit);
    guarded[0] = 0;
    _exit(4);
  }
  fill(block, kSize, 5);
  CHECK(write(ends[1], "", 1) == 1);
  const int status = status_of(child);
  CHECK(WIFEXITED(status) && WEXITSTATUS(status) == SIGSEGV);
  CHECK(holds(block, kSize, 5) && holds(guarded, kSize, 2) && is_placed(block));
  there_and_back(block, kSize);
  CHECK(mprotect(guarded, page, PROT_READ | PROT_WRITE) == 0);
  free(block);
  free(guarded);
}

static char* handled;
static void in_childs_handler(void) { fill(handled, kSize, 7); }
static void before_the_fork(void) { fill(handled, kSize, 6); }

static void fork_handlers_see_private_memory(void) {
  handled = pages(kSize, 1);
  pthread_atfork(before_the_fork, NULL, in_childs_handler);
  const pid_t child = fork();
  if (child == 0) _exit(!holds(handled, kSize, 7));
  CHECK(status_of(child) == 0 && holds(handled, kSize, 6));
}

static void* fork_here(void* status) {
  volatile int on_stack = 1;
  const pid_t child = fork();
  if (child == 0) {
    on_stack = 2;
    _exit(0);
  }
  *(int*)status = status_of(child) + on_stack;
  return NULL;
}

static int coroutines_status;
static void coroutine(void) { fork_here(&coroutines_status); }

static void fork_from_a_stack_that_is_a_block(void) {
  int status = 0;
  pthread_t thread;
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstack(&attributes, pages(kSize, 1), kSize);
  CHECK(pthread_create(&thread, &attributes, fork_here, &status) == 0);
  CHECK(pthread_join(thread, NULL) == 0 && status == 1);

  ucontext_t here;
  ucontext_t there;
  getcontext(&there);
  there.uc_stack = (stack_t){.ss_sp = pages(kSize, 1), .ss_size = kSize};
  there.uc_link = &here;
  makecontext(&there, coroutine, 0);
  swapcontext(&here, &there);
  CHECK(coroutines_status == 1);
  free(there.uc_stack.ss_sp);
}

static void madvise_drops_contents(void) {
  char* block = pages(kSize, 1);
  there_and_back(block, kSize);
  fill(block, kSize, 1);
  CHECK(madvise(block + kSize / 2, kSize / 2, MADV_DONTNEED) == 0);
  CHECK(holds(block, kSize / 2, 1) && is_zero(block + kSize / 2, kSize / 2));
  CHECK(madvise(block, kSize, MADV_FREE) == 0);
  there_and_back(block, kSize);
  CHECK(madvise(block, kSize, MADV_REMOVE) == -1 && errno == EINVAL);
  there_and_back(block, kSize);
  free(block);
}

static void madvise_acts_on_a_child(void) {
  char* wiped = pages(kSize, 1);
  char* kept_back = pages(kSize, 1);
  CHECK(madvise(wiped, kSize, MADV_WIPEONFORK) == 0);
  CHECK(madvise(kept_back, kSize, MADV_DONTFORK) == 0);
  const pid_t child = fork();
  if (child == 0) _exit(!is_zero(wiped, kSize) || *about(kept_back, "") != '\0');
  CHECK(status_of(child) == 0 && holds(wiped, kSize, 1) && holds(kept_back, kSize, 1));
  CHECK(madvise(wiped, kSize, MADV_KEEPONFORK) == 0 && madvise(kept_back, kSize, MADV_DOFORK) == 0);
  free(wiped);
  free(kept_back);
}

static void a_protected_buffer_can_be_sent(void) {
  char* out = pages(kSize, rank);
  char* in = pages(kSize, 9);
  CHECK(mprotect(out, kSize, PROT_READ) == 0);
  MPI_Sendrecv(out, kSize, MPI_BYTE, next, 0, in, kSize, MPI_BYTE, next, 0, WORLD,
               MPI_STATUS_IGNORE);
  CHECK(holds(in, kSize, next) && mprotect(out, kSize, PROT_READ | PROT_WRITE) == 0);
  there_and_back(out, kSize);
  free(out);
  free(in);
}

static void a_fixed_mapping_replaces_pages(void) {
  char* block = pages(kSize, 1);
  there_and_back(block, kSize);
  char* middle = block + kSize / 2;
  CHECK(mmap(middle, page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1,
             0) == middle);
  CHECK(is_zero(middle, page));
  there_and_back(block, kSize);
  free(block);
  block = calloc(kSize, 1);
  CHECK(is_zero(block, kSize));
  there_and_back(block, kSize);
  free(block);
}

static void mremap_moves_pages(void) {
  const int access = PROT_READ | PROT_WRITE;
  char* block = pages(kSize, 1);
  there_and_back(block, kSize);
  fill(block, kSize, 1);
  char* target = mremap(block, kSize / 2, kSize, MREMAP_MAYMOVE);
  CHECK(target != MAP_FAILED && target != block);
  CHECK(holds(target, kSize / 2, 1) && is_zero(target + kSize / 2, kSize / 2));
  CHECK(mmap(block, kSize / 2, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == block);
  there_and_back(block, kSize);
  CHECK(holds(target, kSize / 2, 1));
  munmap(target, kSize);
  free(block);
}

// The receiver's guards lie in the same pages as its buffer.
static void a_receive_is_written_within_its_bounds(void) {
  char* block = pages(2UL * kSize, 1);
  const int room = kSize - 77;
  const int longest = getenv("LD_PRELOAD") ? room + 5000 : room;  // Open MPI itself overruns.
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
  for (int sent = room; sent <= longest; sent += 5000) {
    memset(block, rank + 1, 2UL * kSize);
    if (rank == 0) MPI_Send(early, sent, MPI_BYTE, 1, 0, WORLD);
    if (rank == 0) MPI_Send(block, sent, MPI_BYTE, 1, 0, WORLD);
    for (int i = 0; rank == 1 && i < 2; ++i) {
      const int error = MPI_Recv(block + 33, room, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
      CHECK(class_of(error) == (sent > room ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
      CHECK(block[32] == 2 && block[33 + room] == 2);
    }
  }
  MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
  free(block);
}

// A view of a peer's heap is marked as left out of dumps (dd) and of children (dc).
static void a_core_dump_has_only_own_blocks(void) {
  char* block = pages(kSize, 1);
  there_and_back(block, kSize);
  CHECK(!strstr(about(block, "VmFlags"), " dd"));
  int views = 0;
  FILE* maps = fopen("/proc/self/maps", "r");
  for (char line[4096]; fgets(line, sizeof line, maps);) {
    const uintptr_t distance = labs((long)(strtoul(line, NULL, 16) - (uintptr_t)block));
    if (!strstr(line, "pinion-heap") || distance < 1UL << 32) continue;
    const char* flags = about((void*)strtoul(line, NULL, 16), "VmFlags");
    views += strstr(flags, " dd") && strstr(flags, " dc");
  }
  fclose(maps);
  CHECK(views > 0 || !getenv("EXPECT_HEAP"));
  free(block);
}

// Returns the former limit.
static struct rlimit limit_address_space(size_t room) {
  struct rlimit before;
  getrlimit(RLIMIT_AS, &before);
  size_t used = 0;
  FILE* sizes = fopen("/proc/self/statm", "r");
  CHECK(fscanf(sizes, "%zu", &used) == 1);  // NOLINT(cert-err34-c)
  fclose(sizes);
  CHECK(used * page < 64UL << 30);
  CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){used * page + room, before.rlim_max}) == 0);
  return before;
}

static void a_limit_set_later_is_the_programs(void) {
  const struct rlimit before = limit_address_space(1UL << 30);
  char* block = malloc(600UL * kSize);
  CHECK(block != NULL && !is_shared(block));
  there_and_back(block, kSize);
  free(block);
  setrlimit(RLIMIT_AS, &before);
}

static void fork_needs_no_room_for_a_copy(void) {
  char* block = pages(200UL * kSize, 1);
  const struct rlimit before = limit_address_space(50UL * kSize);
  const pid_t child = fork();
  if (child == 0) _exit(usleep(50000) != 0 || !holds(block, kSize, 1));
  fill(block, kSize, 2);
  CHECK(status_of(child) == 0 && holds(block, kSize, 2));
  setrlimit(RLIMIT_AS, &before);
  free(block);
}

static void* free_and_fork(void* survived) {
  char* block = filled(70UL * kSize, 1);
  pthread_cancel(pthread_self());
  free(block);
  if (fork() == 0) _exit(7);
  *(int*)survived = 1;
  return NULL;
}

static void free_and_fork_are_no_cancellation_points(void) {
  int survived = 0;
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, free_and_fork, &survived) == 0);
  CHECK(pthread_join(thread, NULL) == 0 && survived);
  CHECK(wait(&survived) > 0 && WEXITSTATUS(survived) == 7);
}

static long resident_mib(void) {
  long pages = 0;
  FILE* sizes = fopen("/proc/self/statm", "r");
  CHECK(fscanf(sizes, "%*d %ld", &pages) == 1);  // NOLINT(cert-err34-c)
  fclose(sizes);
  return pages * (long)page / kSize;
}

// The other allocators keep freed memory for a while.
static void memory_follows_what_is_used(void) {
  enum { kMany = 100000 };
  static char* blocks[kMany];
  const char* preloads = getenv("LD_PRELOAD");
  if (preloads && strstr(preloads, "malloc"))
    return print_skip("all", "another allocator's memory");
  free(filled(20UL * kSize, 1));
  malloc_trim(0);
  const long before = resident_mib();
  for (int i = 0; i < 5000; ++i) blocks[i] = realloc(filled(20000, 1), 64);
  CHECK(resident_mib() - before < 10);
  for (int i = 0; i < 5000; ++i) free(blocks[i]);

  for (int i = 0; i < 3; ++i) {
    char* volatile sparse = calloc(48, kSize);
    sparse[0] = 1;
    CHECK(resident_mib() - before < 10);
    free(sparse);
  }

  for (int i = 0; i < kMany; ++i) blocks[i] = filled(1000, 1);
  for (int i = 0; i < kMany - 1; ++i) free(blocks[i]);
  for (int i = 0; i < 100; ++i) blocks[i] = filled(kSize, 1);
  CHECK(resident_mib() - before < 130);
  for (int i = 0; i < 100; ++i) free(blocks[i]);
  malloc_trim(0);
  CHECK(resident_mib() - before < 10);
}

static void blocks_outlive_mpi(void) { late = pages(kSize, 8); }

int main(int argc, char** argv) {
  const struct Case cases[] = {CASE(memory_follows_what_is_used),
                               CASE(the_whole_family),
                               CASE(small_and_early_blocks_stay),
                               CASE(calloc_gives_zeros),
                               CASE(realloc_keeps_contents),
                               CASE(fork_gives_a_snapshot),
                               CASE(fork_from_a_stack_that_is_a_block),
                               CASE(madvise_drops_contents),
                               CASE(madvise_acts_on_a_child),
                               CASE(a_protected_buffer_can_be_sent),
                               CASE(a_fixed_mapping_replaces_pages),
                               CASE(mremap_moves_pages),
                               CASE(a_receive_is_written_within_its_bounds),
                               CASE(a_core_dump_has_only_own_blocks),
                               CASE(a_limit_set_later_is_the_programs),
                               CASE(fork_needs_no_room_for_a_copy),
                               CASE(free_and_fork_are_no_cancellation_points),
                               CASE(fork_handlers_see_private_memory),
                               CASE(blocks_outlive_mpi)};
  page = sysconf(_SC_PAGESIZE);
  early = filled(2UL * kSize, 0);
  const int error = run_cases(argc, argv, MPI_THREAD_SINGLE, cases, LENGTH(cases));
  if (late == NULL) return error;
  late = realloc(late, 3UL * kSize);
  const int is_whole = holds(late, kSize, 8);
  free(late);
  return is_whole ? error : 1;
}
