// The malloc family. The program's allocator does all the work; these hooks only keep the table of
// large blocks, and announce the end of such a block when the cache has asked for that.

#include <malloc.h>

#include <cstdlib>

#include "base/folder_variable.h"
#include "base/loader/loaded_objects.h"
#include "base/loader/loader_mark.h"
#include "base/loader/next.h"
#include "hooks/large_blocks.h"
#include "interpose/export.h"
#include "interpose/release.h"

namespace pinion::interpose {
namespace {

using hooks::large_blocks;
using hooks::LargeBlocks;

constinit Next<void*(size_t)> next_malloc("malloc");
constinit Next<void*(size_t, size_t)> next_calloc("calloc");
constinit Next<void*(void*, size_t)> next_realloc("realloc");
constinit Next<void(void*)> next_free("free");
constinit Next<int(void**, size_t, size_t)> next_posix_memalign("posix_memalign");
constinit Next<void*(size_t, size_t)> next_aligned_alloc("aligned_alloc");
constinit Next<void*(size_t, size_t)> next_memalign("memalign");
constinit Next<void*(size_t)> next_valloc("valloc");
constinit Next<void*(size_t)> next_pvalloc("pvalloc");

// Programs allocate buffers before their first MPI call, which is when the options are read.
[[gnu::constructor]] void note_allocations_if_traced() {
  if (names_a_folder("PINION_TRACE")) trace::hooks_journal = trace::Journal::get();
}

void* noted(void* block, size_t size, const char* function) {
  if (block == nullptr || size < LargeBlocks::kSmallest) return block;
  large_blocks.add(block, size);
  trace::note_allocation(Range::of(block, size), function);
  return block;
}

// The allocator's malloc_usable_size, for PINION_CHECK. Null if the allocator defines none, since
// glibc's would misread its blocks.
constinit std::atomic<size_t (*)(void*)> usable_size{nullptr};

[[gnu::constructor]] void find_usable_size() {
  if (std::getenv("PINION_CHECK") == nullptr) return;
  auto* function = Next<size_t(void*)>("malloc_usable_size").get();
  if (object_of(reinterpret_cast<void*>(function)) ==
      object_of(reinterpret_cast<void*>(next_free.get()))) {
    usable_size = function;
  }
}

// Reports that `block` is about to be freed. Returns its size in hooks::large_blocks, or 0 if it
// was not there.
size_t note_free(void* block, const char* function) {
  const size_t size = large_blocks.may_hold(block) ? large_blocks.remove(block) : 0;
  auto* measure =
      size == 0 && block != nullptr && check::is_running() ? usable_size.load() : nullptr;
  const size_t for_checks = measure ? measure(block) : std::max<size_t>(size, 1);
  before_release<Released::kHeapBlock>(Range::of(block, size), function,
                                       Range::of(block, for_checks));
  return size;
}

// The slow paths stand apart so that the fast ones are a test and a jump.

[[gnu::noinline]] void* malloc_slowly(size_t size) {
  return noted(next_malloc.get()(size), size, "malloc");
}

[[gnu::noinline]] void free_slowly(void* block) {
  if (block == nullptr) return;
  note_free(block, "free");
  next_free.get()(block);
}

}  // namespace

// malloc and free are aligned so that each fast path lies in one cache line.
PINION_EXPORT [[gnu::aligned(64)]] void* malloc(size_t size) noexcept {
  auto* next = next_malloc.known();
  return next && size < LargeBlocks::kSmallest ? next(size) : malloc_slowly(size);
}

PINION_EXPORT [[gnu::aligned(64)]] void free(void* block) noexcept {
  auto* next = next_free.known();
  if (next && !large_blocks.may_hold(block)) [[likely]]
    return next(block);
  free_slowly(block);
}

// A product that overflows gives no block, so nothing is noted.
PINION_EXPORT void* calloc(size_t count, size_t size) noexcept {
  LoaderMark::note_calloc_by(__builtin_return_address(0));
  return noted(next_calloc.get()(count, size), count * size, __func__);
}

// glibc's reallocarray, strdup and the like reach these hooks through their own calls.
PINION_EXPORT void* realloc(void* block, size_t size) noexcept {
  const size_t old_size = note_free(block, __func__);
  void* moved = next_realloc.get()(block, size);
  if (moved == nullptr && size > 0) noted(block, old_size, __func__);
  return noted(moved, size, __func__);
}

PINION_EXPORT int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  const int error = next_posix_memalign.get()(block, alignment, size);
  if (error == 0) noted(*block, size, __func__);
  return error;
}

PINION_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  return noted(next_aligned_alloc.get()(alignment, size), size, __func__);
}

PINION_EXPORT void* memalign(size_t alignment, size_t size) noexcept {
  return noted(next_memalign.get()(alignment, size), size, __func__);
}

PINION_EXPORT void* valloc(size_t size) noexcept {
  return noted(next_valloc.get()(size), size, __func__);
}

PINION_EXPORT void* pvalloc(size_t size) noexcept {
  return noted(next_pvalloc.get()(size), size, __func__);
}

}  // namespace pinion::interpose
