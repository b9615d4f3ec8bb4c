// The shared heap: large blocks in memory that the node's other ranks can map.
//
// A block is placed when it is allocated, and its pages then stay, since others may have pinned
// them. Each thread allocates in one of several arenas, each with its own lock. Thread-safe.
//
// jemalloc and its kin can manage such an arena too. But the program may have any of them as its
// own allocator, a second copy would need its symbols renamed, and their fork handlers and
// thread caches know nothing of a child that must not share its parent's pages.
#pragma once

#include <algorithm>

#include "base/spin_lock.h"
#include "cache/heap/area.h"
#include "cache/heap/arena.h"

namespace pinion::cache::heap {

constexpr size_t kArenas = 16;

// What a peer needs to map a heap. The byte at `base` + n is the file's n-th.
struct HeapAddress {
  FileAddress file;
  uint64_t base = 0;
  uint64_t arena_size = 0;
  uint64_t file_size = 0;
};

class Heap {
 public:
  // No message from a smaller block would be faster in one copy.
  static constexpr size_t kSmallest = 16 * kKiB;
  // Beyond this, the memory that has been idle longest goes back to the system. glibc's malloc may
  // keep as much.
  static constexpr size_t kMostIdleBytes = 64 * kMiB;

  // It is never destroyed.
  static Result<Heap*> create();

  // Null if the heap cannot grow, or has been closed. `alignment` is a power of two.
  void* allocate(size_t size, size_t alignment = 1, bool zeroed = false);
  // These abort, as glibc does, unless `block` is a live one.
  void deallocate(void* block);
  size_t usable_size(const void* block);
  // As realloc, for a size above 0. A block that becomes small, or for which the heap has no room,
  // goes to `elsewhere(size)`.
  void* reallocate(void* block, size_t size, void* (*elsewhere)(size_t));

  // Whole pages for the pool. `deallocate` refuses them.
  void* allocate_chunk(size_t size, size_t alignment);
  void deallocate_chunk(void* chunk);

  // Gives idle memory back down to that amount, and returns how much has gone.
  size_t trim(size_t most_idle);

  // No more blocks are made. The present ones stay.
  void close() { is_open_ = false; }
  bool is_open() const { return is_open_.load(std::memory_order_relaxed); }

  // The rest takes no lock, and allocates nothing.

  bool holds(uintptr_t address) const {
    const Part* part = part_at(address);
    return part && part->area.mapped().contains(address);
  }

  // The area in which a peer sees all of `range` as the program does, or null.
  Area* sharing(Range range);

  // Calls `visit(Area&, Range)` for the pages of `range` that are the heap's. In a forked child
  // none are.
  template <class Visit>
  void for_pages_in(Range range, Visit visit);

  HeapAddress address() const { return {file_.address(), base_, arena_size_, file_.size}; }
  bool lacks_huge_pages() const { return file_.lacks_huge_pages; }
  size_t idle_bytes() const { return idle_bytes_; }

  // For pthread_atfork. The child gets a copy of all blocks, which the parent makes beforehand.
  void before_fork();
  void after_fork(bool in_child);

 private:
  struct Part {
    Part(const HeapFile& file, size_t offset, Range room, uintptr_t table)
        : area(file, offset, room, table) {}

    alignas(kCacheLine) SpinLock lock;
    Arena arena;
    Area area;
    std::atomic<size_t> idle_bytes{0};  // A copy of the arena's, for other threads.
    // Small blocks that were freed last, the latest first. The arena still takes them for live,
    // which makes a malloc after a free of the same size several times faster.
    std::array<Arena::Extent*, 4> parked{};
    std::byte* childs_copy = nullptr;
  };
  class Lock;

  Heap(HeapFile file, uintptr_t base, size_t arena_size, size_t largest);

  Part* part_at(uintptr_t address) const {
    const size_t index = (address - base_) >> arena_shift_;
    return index < kArenas ? parts_[index] : nullptr;
  }
  void* make_block(size_t size, size_t footprint, size_t alignment, bool zeroed);
  void* make_block_in(Part& part, size_t size, size_t footprint, size_t alignment, bool zeroed);
  bool resize(void* block, size_t size);
  void retire(Part& part, Lock& lock, Range range);
  void give_back(Part& part, Range range);
  void note_growth(size_t size);

  HeapFile file_;
  const uintptr_t base_;
  const size_t arena_size_;
  const int arena_shift_;
  const size_t largest_;
  std::array<Part*, kArenas> parts_{};
  std::atomic<bool> is_open_{true};
  bool is_in_child_ = false;
  int forkers_cancel_state_ = 0;  // `fork` is no cancellation point.
  std::array<int, 2> fork_pipe_{-1, -1};
  alignas(kCacheLine) std::atomic<size_t> idle_bytes_{0};
  std::atomic<size_t> live_bytes_{0};
  std::atomic<size_t> peak_live_bytes_{0};
  std::atomic<size_t> next_trim_of_glibc_{16 * kMiB};
  std::atomic<size_t> slack_{2 * kMiB};  // How far idle memory may raise the peak. It only grows.
};

// Null unless this process has started one.
inline constinit std::atomic<Heap*> started{nullptr};

inline Heap* current() { return started.load(std::memory_order_acquire); }

// The heap, if it has that address.
inline Heap* holding(const void* address) {
  Heap* heap = current();
  return heap && heap->holds(address_of(address)) ? heap : nullptr;
}

template <class Visit>
void Heap::for_pages_in(Range range, Visit visit) {
  if (is_in_child_ || !range.overlaps({base_, base_ + kArenas * arena_size_})) return;
  range = range.rounded_out(page_size());
  for (Part* part : parts_) {
    const Range mapped = part->area.mapped();
    const Range common{std::max(range.begin, mapped.begin), std::min(range.end, mapped.end)};
    if (!common.empty()) visit(part->area, common);
  }
}

}  // namespace pinion::cache::heap
