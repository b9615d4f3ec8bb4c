// Host copies of the buffers of one operation: of device buffers, for the native MPI or a
// collective, and of sends that must not read the program's buffer after their start. Thread-safe
// once all are added.
#pragma once

#include <mutex>
#include <vector>

#include "base/data/buffer.h"
#include "interpose/mpi/staging/pinned_block.h"

namespace pinion::mpi::PINION_ABI {

// What a call does with a buffer. kUpdated is also for an output that it may leave partly
// untouched.
enum class Flow { kRead, kWritten, kUpdated };

class BounceBuffers {
 public:
  // The copy has the buffer's layout, so a call keeps its counts and datatypes, and a user's
  // operation sees what it expects. Only the bytes that they describe are copied. Returns what to
  // add to the buffer's argument, or nothing if there is no memory.
  std::optional<ptrdiff_t> add(Flow flow, Buffer original, const cache::MemoryType& type);

  // For a message: the copy has only its bytes, in their order. Null if there is no memory.
  std::byte* add_packed(Flow flow, Buffer original, const cache::MemoryType& type);

  // For a device buffer that the native MPI takes as it is. In place of its copy there is only the
  // wait for the program's work on the GPU.
  void add_in_place(const cache::MemoryType& type) {
    entries_.push_back({Flow::kRead, {}, type, {}, nullptr, {}});
  }

  bool has_output() const { return has_output_; }

  // Copies the inputs, before the call or each start of it.
  std::optional<Failure> fill();
  // Copies up to `most` bytes of each output back, once for each `fill`.
  std::optional<Failure> deliver(size_t most = SIZE_MAX);

  // For a call with one buffer: `fill` then copies nothing, and `deliver` only what is left.
  void divide(int partitions) { copied_.assign(partitions, true); }
  // In the buffer's direction, once for each `fill`.
  std::optional<Failure> copy_partition(int partition);

 private:
  struct Entry {
    Flow flow;
    Buffer original;
    cache::MemoryType type;
    Buffer copy;
    PinnedBlocks::Block block;
    Mapping sparse;  // In place of `block`, for a layout whose blocks lie far apart.
  };

  static std::optional<Failure> copy(const Entry& entry, bool back, size_t position, size_t size);
  std::optional<Failure> copy_if_due(size_t partition);

  std::mutex mutex_;
  std::vector<Entry> entries_;
  std::vector<bool> copied_;  // By partition.
  bool has_output_ = false;
  bool undelivered_ = false;
};

}  // namespace pinion::mpi::PINION_ABI
