#include "hooks/large_blocks.h"

namespace pinion::hooks {

void LargeBlocks::add(const void* block, size_t size) {
  const size_t bucket = bucket_of(block);
  for (Entry& entry : buckets_[bucket]) {
    uintptr_t vacant = 0;
    if (entry.start.compare_exchange_strong(vacant, address_of(block))) {
      occupancy_[bucket].fetch_add(1);
      entry.size.store(size);
      return;
    }
  }
}

size_t LargeBlocks::remove(const void* block) {
  if (block == nullptr) return 0;
  const size_t bucket = bucket_of(block);
  for (Entry& entry : buckets_[bucket]) {
    if (entry.start.load() != address_of(block)) continue;
    const size_t size = entry.size.exchange(0);
    occupancy_[bucket].fetch_sub(1);
    entry.start.store(0);
    return size;
  }
  return 0;
}

Range LargeBlocks::block_around(Range range) const {
  for (size_t bucket = 0; bucket < buckets_.size(); ++bucket) {
    if (occupancy_[bucket].load() == 0) continue;
    for (const Entry& entry : buckets_[bucket]) {
      const uintptr_t start = entry.start.load();
      const Range block{start, start + entry.size.load()};
      // The second load rejects the size of a block that took the entry over in between.
      if (start != 0 && block.contains(range) && entry.start.load() == start) return block;
    }
  }
  return {};
}

bool LargeBlocks::is_live(Range block) const {
  for (const Entry& entry : buckets_[bucket_of(pointer_to(block.begin))]) {
    if (entry.start.load() == block.begin && entry.size.load() == block.size()) return true;
  }
  return false;
}

}  // namespace pinion::hooks
