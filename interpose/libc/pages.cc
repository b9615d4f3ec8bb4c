// The calls that release or replace pages. Each announces the release, then lets it happen. In the
// shared heap each is also made to mean what it does in private memory.
//
// shmdt and remap_file_pages need no hook: they act only on shared memory, which is never cached.

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <cerrno>
#include <cstdarg>

#include "base/loader/next.h"
#include "base/newer_linux.h"
#include "cache/heap/heap.h"
#include "hooks/fork_advice.h"
#include "hooks/kernel_witness.h"
#include "hooks/releases.h"
#include "interpose/export.h"
#include "interpose/release.h"

// Open MPI, UCX and libfabric find these functions with dlsym and patch their entry points. Were
// they to find Pinion's, they would leave glibc's alone, miss every release inside glibc, and send
// stale data. So each hook is exported under glibc's version but not as the default: calls bind to
// it, and dlsym passes over it.
#if defined(__x86_64__)
#define PINION_LIBC_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__) || defined(__powerpc64__)
#define PINION_LIBC_VERSION "GLIBC_2.17"
#else
#error "Add this architecture's first glibc version here and to exports.lds."
#endif

#define PINION_HOOK(name)                                               \
  asm(".symver pinion_hook_" #name ", " #name "@" PINION_LIBC_VERSION); \
  PINION_EXPORT

namespace pinion::interpose {
namespace {

using enum Released;
using cache::heap::Area;

constinit Next<void*(void*, size_t, int, int, int, off_t)> next_mmap("mmap");
constinit Next<int(void*, size_t)> next_munmap("munmap");
constinit Next<void*(void*, size_t, size_t, int, ...)> next_mremap("mremap");
constinit Next<int(void*, size_t, int)> next_madvise("madvise");
constinit Next<int(void*, size_t, int)> next_mprotect("mprotect");
constinit Next<int(void*)> next_brk("brk");
constinit Next<void*(intptr_t)> next_sbrk("sbrk");
constinit Next<void*(int, const void*, int)> next_shmat("shmat");

// Calls `visit(Area&, Range)` for those of the pages that are the shared heap's.
template <class Visit>
void in_heap(const void* start, size_t size, Visit visit) {
  cache::heap::Heap* heap = cache::heap::current();
  if (heap == nullptr || size == 0 || address_of(start) % page_size() != 0) return;
  const int saved_errno = errno;
  heap->for_pages_in(Range::of(start, size), visit);
  errno = saved_errno;
}

void note_replaced(const void* start, size_t size) {
  in_heap(start, size, std::mem_fn(&Area::note_replaced));
}

void make_private(const void* start, size_t size) {
  in_heap(start, size, std::mem_fn(&Area::make_private));
}

void* noted_mapping(void* mapping, size_t size, const char* function) {
  if (mapping != MAP_FAILED) trace::note_allocation(Range::of(mapping, size), function);
  return mapping;
}

// Advice that is not known to be harmless counts as a release: kernels keep adding kinds.
bool keeps_pinned_pages(int advice) {
  constexpr int kCold = 20;  // MADV_PAGEOUT and the two that populate follow it.
  return (advice >= MADV_NORMAL && advice <= MADV_WILLNEED) ||
         (advice >= MADV_DONTFORK && advice <= MADV_DODUMP) ||
         (advice >= kCold && advice <= MADV_POPULATE_WRITE);
}

// For advice that may release pages. Shared memory keeps its contents through MADV_DONTNEED, and
// refuses or misreads the rarer kinds.
int advise_release(void* start, size_t size, int advice) {
  constexpr int kKeepOnFork = 19;
  constexpr int kDontNeedLocked = 24;
  if (advice == MADV_FREE) in_heap(start, size, [&](Area&, Range) { advice = MADV_DONTNEED; });
  const bool zeroes = advice == MADV_DONTNEED || advice == kDontNeedLocked;
  if (!zeroes && advice != kKeepOnFork && advice != MADV_COLLAPSE) make_private(start, size);
  const int result = next_madvise.get()(start, size, advice);
  if (zeroes && result == 0) in_heap(start, size, std::mem_fn(&Area::zero));
  return result;
}

void* map(void* start, size_t size, int protection, int flags, int fd, off_t offset) {
  if ((flags & MAP_FIXED) != 0) before_release<kUnmapped>(Range::of(start, size), "mmap");
  void* mapping = next_mmap.get()(start, size, protection, flags, fd, offset);
  if ((flags & MAP_FIXED) != 0 && mapping != MAP_FAILED) note_replaced(start, size);
  if (hooks::listening.load(std::memory_order_relaxed)) ++hooks::mappings_made;
  return noted_mapping(mapping, size, "mmap");
}

uintptr_t current_break() { return address_of(next_sbrk.get()(0)); }

}  // namespace

PINION_HOOK(mmap)
void* pinion_hook_mmap(void* start, size_t size, int protection, int flags, int fd, off_t offset) {
  return map(start, size, protection, flags, fd, offset);
}

static_assert(sizeof(off_t) == sizeof(off64_t));
PINION_HOOK(mmap64)
void* pinion_hook_mmap64(void* start, size_t size, int protection, int flags, int fd,
                         off_t offset) {
  return map(start, size, protection, flags, fd, offset);
}

PINION_HOOK(munmap) int pinion_hook_munmap(void* start, size_t size) {
  before_release<kUnmapped>(Range::of(start, size), "munmap");
  const int result = next_munmap.get()(start, size);
  if (result == 0) note_replaced(start, size);
  return result;
}

PINION_HOOK(mprotect) int pinion_hook_mprotect(void* start, size_t size, int protection) {
  const int result = next_mprotect.get()(start, size, protection);
  if (result == 0) {
    in_heap(start, size, [=](Area& area, Range pages) { area.note_protection(pages, protection); });
  }
  return result;
}

PINION_HOOK(mremap)
void* pinion_hook_mremap(void* start, size_t old_size, size_t new_size, int flags, ...) {
  constexpr int kDontUnmap = 4;
  void* target = nullptr;
  if ((flags & (MREMAP_FIXED | kDontUnmap)) != 0) {
    va_list rest;
    va_start(rest, flags);
    target = va_arg(rest, void*);
    va_end(rest);
  }
  before_release<kUnmapped>(Range::of(start, old_size), "mremap");
  if ((flags & MREMAP_FIXED) != 0) before_release<kUnmapped>(Range::of(target, new_size), "mremap");
  make_private(start, old_size);
  const auto remap = [&] { return next_mremap.get()(start, old_size, new_size, flags, target); };
  const auto unwatch = [&] {
    return hooks::KernelWitness::unwatch(Range::of(start, old_size).rounded_out(page_size()));
  };
  // An MREMAP_FIXED move that keeps the size may span several mappings, and would stop halfway at
  // one that userfaultfd watches.
  if ((flags & MREMAP_FIXED) != 0 && old_size == new_size) unwatch();
  void* result = remap();
  // Any other mremap needs a single mapping, and fails with EFAULT if a watch has kept two
  // neighbours from merging.
  if (result == MAP_FAILED && errno == EFAULT && unwatch()) result = remap();
  if ((flags & MREMAP_FIXED) != 0 && result != MAP_FAILED) note_replaced(target, new_size);
  return noted_mapping(result, new_size, "mremap");
}

PINION_HOOK(madvise) int pinion_hook_madvise(void* start, size_t size, int advice) {
  if (advice == MADV_DONTFORK && hooks::dropping_fork_advice) return 0;
  if (!keeps_pinned_pages(advice)) {
    before_release<kDiscarded>(Range::of(start, size), "madvise");
    return advise_release(start, size, advice);
  }
  const int result = next_madvise.get()(start, size, advice);
  if (result == 0)
    in_heap(start, size, [=](Area& area, Range pages) { area.note_advice(pages, advice); });
  return result;
}

PINION_HOOK(brk) int pinion_hook_brk(void* end) {
  if (end != nullptr) before_release<kUnmapped>({address_of(end), current_break()}, "brk");
  return next_brk.get()(end);
}

PINION_HOOK(sbrk) void* pinion_hook_sbrk(intptr_t increment) {
  if (increment < 0)
    before_release<kUnmapped>({current_break() + increment, current_break()}, "sbrk");
  return next_sbrk.get()(increment);
}

// The kernel witness does not report what SHM_REMAP replaces.
PINION_HOOK(shmat) void* pinion_hook_shmat(int id, const void* start, int flags) {
  if ((flags & SHM_REMAP) == 0) return next_shmat.get()(id, start, flags);
  const int saved_errno = errno;
  shmid_ds segment{};
  const bool sized = shmctl(id, IPC_STAT, &segment) == 0;
  errno = saved_errno;
  before_release<kUnmapped>(
      sized ? Range::of(start, segment.shm_segsz).rounded_out(SHMLBA) : Range::everything(),
      "shmat");
  void* attached = next_shmat.get()(id, start, flags);
  if (attached != MAP_FAILED) note_replaced(attached, segment.shm_segsz);
  return attached;
}

}  // namespace pinion::interpose
