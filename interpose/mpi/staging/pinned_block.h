// Host memory for a copy of a device buffer. A GPU copies several times as fast if it is pinned.
//
// Pinning takes longer than a copy, and unpinning waits for the whole device. So blocks stay pinned
// for their next use, up to a limit. Beyond that a block is an ordinary one of the pool.
// Thread-safe.
#pragma once

#include <bit>
#include <map>
#include <mutex>

#include "interpose/mpi/runtime/pool_block.h"

namespace pinion::mpi::PINION_ABI {

class PinnedBlocks {
 public:
  struct GiveBack {
    void operator()(std::byte* block) const {
      if (pinned_size == 0) return ReturnToPool()(block);
      const std::lock_guard guard(all().mutex_);
      all().spare_.emplace(pinned_size, block);
    }

    size_t pinned_size;
  };
  using Block = std::unique_ptr<std::byte, GiveBack>;

  // Null when the system has no more memory. It is pinned only for a `type` of device memory.
  static Block take(size_t size, const cache::MemoryType& type) {
    const auto [whole, block] = type.device ? all().find(size) : Spare{};
    if (block != nullptr) {
      process().driver.known()->pin(type, Range::of(block, whole));
      return {block, {whole}};
    }
    if (type.device) {
      process().driver.known()->note_fallback("pinned host memory",
                                              {"the staged buffers exceed 256 MiB"});
    }
    return {allocate_block(size).release(), {0}};
  }

 private:
  using Spare = std::pair<size_t, std::byte*>;

  static PinnedBlocks& all() {
    static auto& only = *new PinnedBlocks;
    return only;
  }

  // Small blocks have a limit of their own, so that a large one cannot take their room.
  Spare find(size_t size) {
    size = std::bit_ceil(std::max(size, page_size()));
    const std::lock_guard guard(mutex_);
    size_t& left = size < kMiB ? small_bytes_left_ : large_bytes_left_;
    const auto spare = spare_.lower_bound(size);
    if (spare != spare_.end() && (spare->first == size || size > left)) {
      const Spare found = *spare;
      spare_.erase(spare);
      return found;
    }
    void* block = size <= left ? process().pool.allocate(size, page_size()) : nullptr;
    if (block) left -= size;
    return {size, static_cast<std::byte*>(block)};
  }

  std::mutex mutex_;
  std::multimap<size_t, std::byte*> spare_;
  size_t small_bytes_left_ = 16 * kMiB;
  size_t large_bytes_left_ = 256 * kMiB;
};

}  // namespace pinion::mpi::PINION_ABI
