// The live malloc blocks that are large enough to be worth registering.
//
// It lets `free` tell such a block from a small one with a single load, and lets the cache trust a
// block where the kernel cannot watch it. A block whose bucket is full is not recorded. Everything
// here may run inside a hook: no lock, no allocation.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>

#include "base/range.h"

namespace pinion::hooks {

class LargeBlocks {
 public:
  // No lane registers a smaller buffer.
  static constexpr size_t kSmallest = 16 * kKiB;

  void add(const void* block, size_t size);

  // False for almost every block that is not in the table.
  bool may_hold(const void* block) const {
    return occupancy_[bucket_of(block)].load(std::memory_order_relaxed) != 0;
  }

  // Makes `may_hold` true for good, so that every `free` takes its slow path.
  void suspect_every_block() {
    for (auto& count : occupancy_) ++count;
  }

  // Returns the block's size, or 0 if it was not known.
  size_t remove(const void* block);

  // The live block that contains `range`, or an empty range. Scans the whole table.
  Range block_around(Range range) const;
  bool contains(Range range) const { return !block_around(range).empty(); }

  // Whether exactly this block is in the table. Reads one bucket.
  bool is_live(Range block) const;

 private:
  static constexpr int kBucketBits = 12;  // The filter that `free` reads is then 4 KiB.
  static constexpr size_t kWays = 4;

  struct Entry {
    std::atomic<uintptr_t> start{0};
    std::atomic<size_t> size{0};  // 0 while the entry is being filled or emptied.
  };

  static size_t bucket_of(const void* block) { return hash_bits(address_of(block), kBucketBits); }

  std::array<std::atomic<uint8_t>, 1 << kBucketBits> occupancy_{};
  std::array<std::array<Entry, kWays>, 1 << kBucketBits> buckets_{};
};

inline constinit LargeBlocks large_blocks;

// Whether freeing a large block is announced as a release although its pages may stay.
inline constinit std::atomic<bool> announce_frees{false};
// The same for a block of the shared heap.
inline constinit std::atomic<bool> announce_shared_frees{false};

}  // namespace pinion::hooks
