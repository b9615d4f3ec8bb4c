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
    const size_t whole = std::bit_ceil(std::max(size, page_size()));
    std::byte* block = type.device ? all().find(whole) : nullptr;
    if (block == nullptr) return {allocate_block(size).release(), {0}};
    process().driver.known()->pin(type, Range::of(block, whole));
    return {block, {whole}};
  }

 private:
  static constexpr size_t kMostBytes = 256 * kMiB;

  static PinnedBlocks& all() {
    static auto& only = *new PinnedBlocks;
    return only;
  }

  std::byte* find(size_t size) {
    const std::lock_guard guard(mutex_);
    if (const auto spare = spare_.extract(size)) return spare.mapped();
    void* block =
        bytes_ + size <= kMostBytes ? process().pool.allocate(size, page_size()) : nullptr;
    if (block) bytes_ += size;
    return static_cast<std::byte*>(block);
  }

  std::mutex mutex_;
  std::multimap<size_t, std::byte*> spare_;
  size_t bytes_ = 0;
};

}  // namespace pinion::mpi::PINION_ABI
