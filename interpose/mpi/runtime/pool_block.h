// Owns a block of the pool.
#pragma once

#include <memory>

#include "interpose/process.h"

namespace pinion::mpi::PINION_ABI {

struct ReturnToPool {
  void operator()(std::byte* block) const { process().pool.deallocate(block); }
};

using PoolBlock = std::unique_ptr<std::byte, ReturnToPool>;

// Null when the system has no more memory.
inline PoolBlock allocate_block(size_t size) {
  return PoolBlock(static_cast<std::byte*>(process().pool.allocate(size)));
}

}  // namespace pinion::mpi::PINION_ABI
