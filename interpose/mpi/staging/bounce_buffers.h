// Host copies of the device buffers of one call that the native MPI performs.
//
// A copy has its buffer's layout, so the call keeps its counts and datatypes, and a user's
// operation sees what it expects. Only the bytes that they describe are copied. Thread-safe once
// all are added.
#pragma once

#include <mutex>
#include <vector>

#include "base/data/buffer.h"
#include "interpose/mpi/runtime/pool_block.h"

namespace pinion::mpi::PINION_ABI {

// kInOut is also for an output that the call may leave partly untouched.
enum class Flow { kIn, kOut, kInOut };

class BounceBuffers {
 public:
  // Returns what to add to the buffer's argument. Nothing if there is no memory.
  std::optional<ptrdiff_t> add(Flow flow, Buffer device, const cache::MemoryType& type);

  bool empty() const { return bounce_buffers_.empty(); }
  bool has_output() const { return has_output_; }

  // Copies the inputs from the device, before the call or each start of it.
  std::optional<Failure> fill();
  // Copies the outputs to the device, once for each `fill`.
  std::optional<Failure> deliver();

  // For a call with one buffer: `fill` then copies nothing, and `deliver` only what is left.
  void divide(int partitions) { copied_.assign(partitions, true); }
  // In the buffer's direction, once for each `fill`.
  std::optional<Failure> copy_partition(int partition);

 private:
  struct Shadow {
    Flow flow;
    Buffer device;
    cache::MemoryType type;
    Buffer host;
    PoolBlock block;
    Mapping sparse;  // Instead, for blocks that lie far apart.
  };

  static std::optional<Failure> copy(const Shadow& shadow, bool to_device, size_t position,
                                     size_t size);
  std::optional<Failure> copy_if_due(size_t partition);

  std::mutex mutex_;
  std::vector<Shadow> bounce_buffers_;
  std::vector<bool> copied_;  // By partition.
  bool has_output_ = false;
  bool undelivered_ = false;
};

}  // namespace pinion::mpi::PINION_ABI
