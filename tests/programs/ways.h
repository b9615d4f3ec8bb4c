// Every known way for a program to lose the pages under an address.
//
// A way uses a buffer, releases its pages, gets the same address back, and uses it again. A stale
// registration makes the second use move wrong bytes. The program that includes this defines
// `use`, `skip` and CHECK. The variable WAYS_PLUGIN names the library made from plugin.c.
#pragma once

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <liburing.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { kSize = 256 << 10, kTwice = 2 * kSize, kMiB = 1 << 20, kBlock = 4 * kMiB };

// Moves `kSize` bytes out of the buffer and into it, and checks them.
static void use(char* buffer);
static void skip(const char* reason);

static char* anonymous(void* at, size_t size, int flags) {
  char* start = mmap(at, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  CHECK(start != MAP_FAILED);
  return start;
}

static char* used(char* buffer) {
  use(buffer);
  return buffer;
}

static char* used_mapping(void) { return used(anonymous(NULL, kSize, 0)); }

// Maps the hole that a release left, in a way that is no release itself.
static char* refill(char* hole, size_t size) { return anonymous(hole, size, MAP_FIXED_NOREPLACE); }

static void run_in_thread(void* (*body)(void*)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, NULL) == 0 && pthread_join(thread, NULL) == 0);
}

// ---- malloc ----

static void serve_blocks_by_mmap(void) {
  mallopt(M_MMAP_THRESHOLD, kSize / 2);
  malloc_trim(0);
}

// Leaves a hole for small blocks, so that none comes to lie above the large ones.
static void serve_blocks_from_heap(void) {
  static void* volatile fence;
  mallopt(M_MMAP_THRESHOLD, 4 * kBlock);
  mallopt(M_TRIM_THRESHOLD, kSize / 2);
  void* volatile hole = malloc(kMiB);
  fence = malloc(kMiB);
  free(hole);
}

// malloc gives a block of the same size the same place.
static void use_and_free_twice(void) {
  for (int round = 0; round < 2; ++round) {
    char* block = malloc(kBlock);
    use(block + kBlock / 2);
    free(block);
  }
}

static void free_mapped(void) {
  serve_blocks_by_mmap();
  use_and_free_twice();
}

static void free_trims_heap(void) {
  serve_blocks_from_heap();
  use_and_free_twice();
}

static void malloc_trim_empties_hole(void) {
  serve_blocks_from_heap();
  char* block = malloc(kBlock);
  char* volatile above = malloc(kBlock);
  use(block + kMiB);
  free(block);
  malloc_trim(0);
  block = malloc(kBlock);
  use(block + kMiB);
  free(block);
  free(above);
}

static void* trim_own_arena(void* nothing) {
  free_trims_heap();
  return nothing;
}

static void arena_shrinks(void) { run_in_thread(trim_own_arena); }

static void realloc_moves(void) {
  serve_blocks_by_mmap();
  char* volatile moved = realloc(used(malloc(kBlock)), (size_t)256 * kMiB);
  free(used(malloc(kBlock)));
  free(moved);
}

static void realloc_shrinks(void) {
  serve_blocks_by_mmap();
  char* volatile block = malloc(kBlock);
  use(block + kBlock / 2);
  block = realloc(block, kMiB);
  block = realloc(block, kBlock);
  use(block + kBlock / 2);
  free(block);
}

// ---- other allocators, which the test preloads ----

static void* purge;

static void call_mallctl(void) {
  ((int (*)(const char*, void*, size_t*, void*, size_t))purge)("arena.4096.purge", 0, 0, 0, 0);
}

static void call_with_true(void) { ((void (*)(int))purge)(1); }

static void free_and_purge(const char* function, void (*call)(void)) {
  purge = dlsym(RTLD_DEFAULT, function);
  CHECK(purge != NULL);
  const size_t size = (size_t)128 * kMiB;
  char* block = malloc(size);
  const uintptr_t middle = ((uintptr_t)block + size / 2) & -(uintptr_t)kSize;
  use((char*)middle);
  free(block);
  call();
  if (msync((char*)middle, kSize, MS_ASYNC) != 0) return use(refill((char*)middle, kSize));
  block = malloc(size);
  CHECK(middle - (uintptr_t)block < size - kSize);
  use((char*)middle);
  free(block);
}

static void jemalloc_purges(void) { free_and_purge("mallctl", call_mallctl); }
static void mimalloc_purges(void) { free_and_purge("mi_collect", call_with_true); }
static void tcmalloc_purges(void) {
  free_and_purge("MallocExtension_ReleaseFreeMemory", call_with_true);
}

// ---- unmapping and mapping over ----

static void unmap_by(int (*unmap)(void*, size_t)) {
  char* buffer = used_mapping();
  CHECK(unmap != NULL && unmap(buffer, kSize) == 0);
  use(refill(buffer, kSize));
}

static int unmap_by_syscall(void* start, size_t size) { return syscall(SYS_munmap, start, size); }

static int unmap_inline(void* start, size_t size) {
#if defined(__x86_64__)
  long result = SYS_munmap;
  __asm__ volatile("syscall" : "+a"(result) : "D"(start), "S"(size) : "rcx", "r11", "memory");
  return result;
#elif defined(__aarch64__)
  register long result __asm__("x0") = (long)start;
  register size_t length __asm__("x1") = size;
  register long number __asm__("x8") = SYS_munmap;
  __asm__ volatile("svc 0" : "+r"(result) : "r"(length), "r"(number) : "memory");
  return result;
#else
  return unmap_by_syscall(start, size);
#endif
}

static void munmap_whole(void) { unmap_by(munmap); }
static void munmap_by_syscall(void) { unmap_by(unmap_by_syscall); }
static void munmap_inline(void) { unmap_by(unmap_inline); }

static void munmap_part(void) {
  char* buffer = used_mapping();
  CHECK(munmap(buffer + kSize / 2, 1) == 0);
  refill(buffer + kSize / 2, 1);
  use(buffer);
}

static void mmap_fixed(void) { use(anonymous(used_mapping(), kSize, MAP_FIXED)); }

static void mmap64_fixed(void) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  use(mmap64(used_mapping(), kSize, PROT_READ | PROT_WRITE, flags, -1, 0));
}

static void mremap_moves(void) {
  char* buffer = used(anonymous(NULL, kTwice, 0));  // Its second half is in the way of growth.
  CHECK(mremap(buffer, kSize, kBlock, MREMAP_MAYMOVE) != MAP_FAILED);
  use(refill(buffer, kSize));
}

static void mremap_shrinks(void) {
  char* buffer = used_mapping();
  CHECK(mremap(buffer, kSize, kSize / 2, 0) == buffer);
  refill(buffer + kSize / 2, kSize / 2);
  use(buffer);
}

static void mremap_onto(void) {
  char* buffer = used_mapping();
  char* source = anonymous(NULL, kSize, 0);
  CHECK(mremap(source, kSize, kSize, MREMAP_MAYMOVE | MREMAP_FIXED, buffer) == buffer);
  use(buffer);
}

static void mremap_leaves_mapping(void) {
  char* buffer = used_mapping();
  CHECK(mremap(buffer, kSize, kSize, MREMAP_MAYMOVE | MREMAP_DONTUNMAP, NULL) != MAP_FAILED);
  use(buffer);
}

// ---- the program break ----

static void lower_break(int by_brk) {
  serve_blocks_from_heap();
  mallopt(M_TRIM_THRESHOLD, 4 * kBlock);
  char* before = sbrk(0);
  char* buffer = before + (-(uintptr_t)before & (getpagesize() - 1));
  for (int round = 0; round < 2; ++round) {
    CHECK(brk(buffer + kSize) == 0);
    use(buffer);
    CHECK(sbrk(0) == buffer + kSize);
    CHECK(by_brk ? brk(before) == 0 : sbrk(before - buffer - kSize) == buffer + kSize);
  }
}

static void brk_lowers(void) { lower_break(1); }
static void sbrk_lowers(void) { lower_break(0); }

// ---- advice ----

enum { kGuardInstall = 102, kGuardRemove = 103 };

static void use_again_if(int supported, char* buffer) {
  if (supported) return use(buffer);
  CHECK(errno == EINVAL || errno == ENOSYS || errno == EPERM);
  skip("the kernel lacks it");
}

static void advise(int advice, int then) {
  char* buffer = used_mapping();
  use_again_if(madvise(buffer, kSize, advice) == 0 && madvise(buffer, kSize, then) == 0, buffer);
}

static void madv_dontneed(void) { advise(MADV_DONTNEED, MADV_NORMAL); }
static void madv_free(void) { advise(MADV_FREE, MADV_PAGEOUT); }
static void madv_dontneed_locked(void) { advise(MADV_DONTNEED_LOCKED, MADV_NORMAL); }
static void madv_guard_install(void) { advise(kGuardInstall, kGuardRemove); }

static void process_madvise_on_self(void) {
  const struct iovec range = {used_mapping(), kSize};
  const int self = syscall(SYS_pidfd_open, getpid(), 0);
  use_again_if(process_madvise(self, &range, 1, MADV_DONTNEED, 0) == kSize, range.iov_base);
}

static void io_uring_madvise(void) {
  struct io_uring ring;
  struct io_uring_cqe* completion = NULL;
  char* buffer = used_mapping();
  CHECK(io_uring_queue_init(1, &ring, 0) == 0);
  io_uring_prep_madvise(io_uring_get_sqe(&ring), buffer, kSize, MADV_DONTNEED);
  CHECK(io_uring_submit(&ring) == 1 && io_uring_wait_cqe(&ring, &completion) == 0);
  CHECK(completion->res == 0);
  use(buffer);
  io_uring_queue_exit(&ring);
}

// ---- shared memory ----

static int file;

static char* used_file_mapping(void) {
  file = memfd_create("ways", 0);
  CHECK(ftruncate(file, kTwice) == 0);
  return used(mmap(NULL, kSize, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
}

static void madv_remove(void) {
  char* buffer = used_file_mapping();
  CHECK(madvise(buffer, kSize, MADV_REMOVE) == 0);
  use(buffer);
}

static void file_truncated(void) {
  char* buffer = used_file_mapping();
  CHECK(ftruncate(file, 0) == 0 && ftruncate(file, kSize) == 0);
  use(buffer);
}

static void hole_punched(void) {
  char* buffer = used_file_mapping();
  CHECK(fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, kSize) == 0);
  use(buffer);
}

static void file_pages_remapped(void) {
  char* buffer = used_file_mapping();
  CHECK(remap_file_pages(buffer, kSize, 0, kSize / getpagesize(), 0) == 0);
  use(buffer);
}

static char* attach(void* at, int flags) {
  const int id = shmget(IPC_PRIVATE, kSize, 0600);
  char* start = shmat(id, at, flags);
  CHECK(shmctl(id, IPC_RMID, NULL) == 0 && (intptr_t)start != -1);
  return start;
}

static void shmdt_detaches(void) {
  char* buffer = used(attach(NULL, 0));
  CHECK(shmdt(buffer) == 0);
  use(attach(buffer, 0));
}

static void shmat_remaps(void) { use(attach(used_mapping(), SHM_REMAP)); }

// ---- threads and libraries ----

static void* use_own_stack(void* nothing) {
  char buffer[kTwice];
  use(buffer);
  return nothing;
}

static void thread_exits(void) {
  run_in_thread(use_own_stack);
  run_in_thread(use_own_stack);
}

static void* in_plugin(void* plugin, const char* name) {
  CHECK(plugin != NULL);
  return dlsym(plugin, name);
}

static void library_closed(void) {
  for (int round = 0; round < 2; ++round) {
    void* plugin = dlopen(getenv("WAYS_PLUGIN"), RTLD_NOW);
    use((char*)in_plugin(plugin, "plugin_memory") + kSize);
    dlclose(plugin);
  }
}

static void munmap_deeply_bound(void) {
  unmap_by(in_plugin(dlopen(getenv("WAYS_PLUGIN"), RTLD_NOW | RTLD_DEEPBIND), "plugin_munmap"));
}

static void munmap_in_other_namespace(void) {
  unmap_by(in_plugin(dlmopen(LM_ID_NEWLM, getenv("WAYS_PLUGIN"), RTLD_NOW), "plugin_munmap"));
}

// clang-format off
#define WAYS(X)                                                                                    \
  X(free_mapped) X(free_trims_heap) X(malloc_trim_empties_hole) X(arena_shrinks)                   \
  X(realloc_moves) X(realloc_shrinks) X(jemalloc_purges) X(mimalloc_purges) X(tcmalloc_purges)     \
  X(munmap_whole) X(munmap_by_syscall) X(munmap_inline) X(munmap_part) X(mmap_fixed)               \
  X(mmap64_fixed) X(mremap_moves) X(mremap_shrinks) X(mremap_onto) X(mremap_leaves_mapping)        \
  X(brk_lowers) X(sbrk_lowers) X(madv_dontneed) X(madv_free) X(madv_dontneed_locked)               \
  X(madv_guard_install) X(process_madvise_on_self) X(io_uring_madvise) X(madv_remove)              \
  X(file_truncated) X(hole_punched) X(file_pages_remapped) X(shmdt_detaches) X(shmat_remaps)       \
  X(thread_exits) X(library_closed) X(munmap_deeply_bound) X(munmap_in_other_namespace)
// clang-format on
