// How bytes get from one core to another fastest, as measured for each pair of ranks and each order
// of size.
#pragma once

#include "base/chooser.h"
#include "base/data/buffer.h"
#include "base/system.h"

namespace pinion::transport::shm {

// The sender's choice: the CopyRoutine that fills the ring.
//
// Between cores that share a cache, ordinary stores win. Between cores that do not (other dies or
// sockets), each line would have to be taken from the reader and fetched back. A routine that does
// not fetch it is then up to five times faster.
class StorePolicy {
 public:
  // For a smaller payload, going through memory costs more than taking the lines from the reader's
  // cache.
  static constexpr size_t kLeastSize = 4 * kCacheLine;

  // `to` starts a cache line, and has room for whole ones.
  void pack(const Buffer& payload, size_t position, size_t size, std::byte* to);

  // The cost of sending a long message through the ring, in the time of both cores together.
  Cost pipeline_cost() const;

 private:
  struct Order {
    Chooser<CopyRoutine, 3> chooser;
    size_t unsampled = 0;  // Bytes.
  };
  using Orders = std::array<Order, 7>;  // By powers of two.

  Orders contiguous_;
  Orders scattered_;
};

// The receiver's choice for a long message: cross-memory calls, or a pipeline through the ring.
// Both use two cores.
//
// The cross-memory calls (process_vm_readv and process_vm_writev) copy once, but pin each page
// first, and are slow on lines that another core has just written. They win for data that is in
// memory, or has been sent before and not changed since.
class ReadPolicy {
 public:
  bool prefers_pipeline(size_t size);

  // The sender's StorePolicy::pipeline_cost.
  void note_pipeline(Cost cost) { pipeline_cost_ = cost; }
  // One cross-memory call has read a part of such a message, while the sender may be writing
  // another.
  void note_read(size_t size, Clock::duration time, bool shared);

 private:
  std::array<Chooser<bool, 2>, 10> choosers_;  // By powers of two.
  size_t order_ = 0;                  // Of the latest message.
  Cost pipeline_cost_ = 0;
};

}  // namespace pinion::transport::shm
