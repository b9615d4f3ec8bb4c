// The malloc family. The program's allocator does the work, except for large blocks while there is
// a shared heap. These hooks also keep the table of large blocks, and announce the end of such a
// block when the cache has asked for that.

#include <malloc.h>

#include <bit>
#include <cstdlib>

#include "base/folder_variable.h"
#include "base/loader/loaded_objects.h"
#include "base/loader/loader_mark.h"
#include "base/loader/next.h"
#include "cache/heap/start.h"
#include "hooks/large_blocks.h"
#include "interpose/export.h"
#include "interpose/release.h"

namespace pinion::interpose {
namespace {

using cache::heap::Heap;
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
constinit Next<size_t(void*)> next_usable_size("malloc_usable_size");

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

// Null unless the shared heap takes such a block. Any odd request is the program's allocator's to
// answer.
void* from_heap(size_t size, size_t alignment = sizeof(void*), bool zeroed = false) {
  if (size < Heap::kSmallest) return nullptr;
  Heap* heap = cache::heap::for_malloc.load(std::memory_order_acquire);
  return heap && std::has_single_bit(alignment) && alignment >= sizeof(void*)
             ? heap->allocate(size, alignment, zeroed)
             : nullptr;
}

// False if the allocator defines no malloc_usable_size, since glibc's would misread its blocks.
constinit std::atomic<bool> can_measure_blocks{false};

[[gnu::constructor]] void find_usable_size() {
  if (std::getenv("PINION_CHECK") == nullptr && std::getenv("PINION_HEAP") == nullptr) return;
  can_measure_blocks = object_of(reinterpret_cast<void*>(next_usable_size.get())) ==
                       object_of(reinterpret_cast<void*>(next_free.get()));
}

// Reports that `block` is about to be freed. Returns its size in hooks::large_blocks, or 0 if it
// was not there.
size_t note_free(void* block, const char* function) {
  const size_t size = large_blocks.may_hold(block) ? large_blocks.remove(block) : 0;
  if (Heap* heap = cache::heap::holding(block)) {
    const size_t whole = size == 0 && check::is_running() ? heap->usable_size(block) : size;
    before_release<Released::kSharedBlock>(Range::of(block, whole), function);
    return size;
  }
  const bool measures = size == 0 && block != nullptr && check::is_running() && can_measure_blocks;
  const size_t for_checks = measures ? next_usable_size.get()(block) : std::max<size_t>(size, 1);
  before_release<Released::kHeapBlock>(Range::of(block, size), function,
                                       Range::of(block, for_checks));
  return size;
}

void* reallocate(void* block, size_t size) {
  if (Heap* heap = cache::heap::holding(block)) {
    if (size > 0) return heap->reallocate(block, size, next_malloc.get());
    heap->deallocate(block);
    return nullptr;
  }
  // A block moves to the heap when it becomes large. One that is large already stays.
  if (size >= Heap::kSmallest && cache::heap::current() && (!block || can_measure_blocks)) {
    const size_t old_size = block ? next_usable_size.get()(block) : 0;
    if (void* moved = old_size < 2 * Heap::kSmallest ? from_heap(size) : nullptr) {
      if (block) std::memcpy(moved, block, std::min(old_size, size));
      next_free.get()(block);
      return moved;
    }
  }
  return next_realloc.get()(block, size);
}

// The slow paths stand apart so that the fast ones are a test and a jump.

[[gnu::noinline]] void* malloc_slowly(size_t size) {
  void* block = from_heap(size);
  return noted(block ? block : next_malloc.get()(size), size, "malloc");
}

[[gnu::noinline]] void free_slowly(void* block) {
  if (block == nullptr) return;
  note_free(block, "free");
  Heap* heap = cache::heap::holding(block);
  heap ? heap->deallocate(block) : next_free.get()(block);
}

}  // namespace

// malloc and free are aligned so that each fast path lies in one cache line.
PINION_EXPORT [[gnu::aligned(64)]] void* malloc(size_t size) noexcept {
  auto* next = next_malloc.known();
  return next && size < LargeBlocks::kSmallest ? next(size) : malloc_slowly(size);
}

PINION_EXPORT [[gnu::aligned(64)]] void free(void* block) noexcept {
  auto* next = next_free.known();
  if (next && !large_blocks.may_hold(block) && !cache::heap::holding(block)) [[likely]]
    return next(block);
  free_slowly(block);
}

// C23's. An allocator that has them would not pass them on to `free`.
PINION_EXPORT void free_sized(void* block, size_t) noexcept { free(block); }
PINION_EXPORT void free_aligned_sized(void* block, size_t, size_t) noexcept { free(block); }

PINION_EXPORT size_t malloc_usable_size(void* block) noexcept {
  Heap* heap = cache::heap::holding(block);
  return heap ? heap->usable_size(block) : next_usable_size.get()(block);
}

PINION_EXPORT int malloc_trim(size_t padding) noexcept {
  static constinit Next<int(size_t)> next("malloc_trim");
  Heap* heap = cache::heap::current();
  const bool has_trimmed = heap && heap->trim(padding) > 0;
  return next.get()(padding) != 0 || has_trimmed ? 1 : 0;
}

// A product that overflows gives no block, so nothing is noted.
PINION_EXPORT void* calloc(size_t count, size_t size) noexcept {
  LoaderMark::note_calloc_by(__builtin_return_address(0));
  size_t total = 0;
  void* block =
      __builtin_mul_overflow(count, size, &total) ? nullptr : from_heap(total, sizeof(void*), true);
  return noted(block ? block : next_calloc.get()(count, size), total, __func__);
}

// glibc's strdup and the like reach these hooks through their own calls.
PINION_EXPORT void* realloc(void* block, size_t size) noexcept {
  const size_t old_size = note_free(block, __func__);
  void* moved = reallocate(block, size);
  if (moved == nullptr && size > 0) noted(block, old_size, __func__);
  return noted(moved, size, __func__);
}

PINION_EXPORT void* reallocarray(void* block, size_t count, size_t size) noexcept {
  size_t total = 0;
  if (!__builtin_mul_overflow(count, size, &total)) return realloc(block, total);
  errno = ENOMEM;
  return nullptr;
}

PINION_EXPORT int posix_memalign(void** block, size_t alignment, size_t size) noexcept {
  void* shared = from_heap(size, alignment);
  if (shared) *block = shared;
  const int error = shared ? 0 : next_posix_memalign.get()(block, alignment, size);
  if (error == 0) noted(*block, size, __func__);
  return error;
}

PINION_EXPORT void* aligned_alloc(size_t alignment, size_t size) noexcept {
  void* block = from_heap(size, alignment);
  return noted(block ? block : next_aligned_alloc.get()(alignment, size), size, __func__);
}

PINION_EXPORT void* memalign(size_t alignment, size_t size) noexcept {
  void* block = from_heap(size, alignment);
  return noted(block ? block : next_memalign.get()(alignment, size), size, __func__);
}

PINION_EXPORT void* valloc(size_t size) noexcept {
  void* block = from_heap(size, page_size());
  return noted(block ? block : next_valloc.get()(size), size, __func__);
}

PINION_EXPORT void* pvalloc(size_t size) noexcept {
  void* block = from_heap(round_up(size, page_size()), page_size());
  return noted(block ? block : next_pvalloc.get()(size), size, __func__);
}

}  // namespace pinion::interpose
