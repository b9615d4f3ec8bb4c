// The memory behind MPI_Alloc_mem. A freed block keeps its pages, and so its registration, for the
// next allocation of its size.
//
// The memory is private, or from the shared heap while there is one. All bookkeeping lies outside
// it, where neither an overrun nor a late RDMA write can reach. Thread-safe.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "base/counters.h"
#include "base/list.h"
#include "base/pointer_map.h"
#include "base/range.h"
#include "base/spin_lock.h"

namespace pinion::cache {

class Pool {
 public:
  // Beyond this, the chunks that have been idle longest go back to the system.
  static constexpr size_t kMostIdleBytes = 256 * kMiB;
  static constexpr size_t kLeastAlignment = kCacheLine;

  Pool() = default;
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  // Null when the system has no more memory. `alignment` is a power of two. `calls` is counted
  // under the pool's lock, which spares the caller an atomic add.
  void* allocate(size_t size, size_t alignment = kLeastAlignment, Counter* calls = nullptr);

  // Returns the bytes that the block spanned, or 0 if `block` is not a live block of this pool.
  size_t deallocate(void* block);

  bool contains(Range range);

  // What a block of `size` bytes with the least alignment takes.
  static size_t footprint_of(size_t size);

 private:
  // Every chunk starts at a multiple of kGranule, so an address divided by kGranule identifies its
  // chunk. Small blocks share a chunk of one granule; a block over half a granule has a chunk to
  // itself.
  static constexpr size_t kGranule = 2 * kMiB;
  static constexpr size_t kClassesPerDoubling = 4;
  static constexpr int kLargestShift = 46;

  struct Chunk {
    Range range;
    size_t block_size = 0;
    size_t size_class = 0;
    size_t live_blocks = 0;
    std::vector<uint16_t> freed;  // Indices of blocks to reuse, the latest last.
    std::vector<uint8_t> live;    // By index, for the blocks that were ever handed out.
    Link<Chunk> with_room;
    Link<Chunk> idle;

    bool full() const { return (live_blocks + 1) * block_size > range.size(); }
  };

  Chunk* add_chunk(size_t size_class, size_t block_size, size_t alignment);
  void remove_chunk(Chunk& chunk);
  void* take_block(Chunk& chunk);

  SpinLock lock_;
  PointerMap<Chunk> by_granule_;
  std::array<List<Chunk, &Chunk::with_room>, (kLargestShift + 1) * kClassesPerDoubling> with_room_;
  List<Chunk, &Chunk::idle> idle_;
  size_t idle_bytes_ = 0;
};

}  // namespace pinion::cache
