// How bytes get from one core to another fastest, as measured for each pair of ranks and each order
// of size.
#pragma once

#include <atomic>

#include "base/chooser.h"
#include "base/data/buffer.h"
#include "base/system.h"

namespace pinion::transport::shm {

// The sender's choice: a shuttle (shuttles.h), or the ring and a CopyRoutine to fill it.
//
// Between cores that share a cache, ordinary stores win. Between cores that do not (other dies or
// sockets), each line would have to be taken from the reader and fetched back. A routine that does
// not fetch it is then up to five times faster.
class StorePolicy {
 public:
  // For a smaller payload, going through memory costs more than taking the lines from the reader's
  // cache.
  static constexpr size_t kLeastSize = 4 * kCacheLine;

  // `to` starts a cache line, and has room for whole ones. True if it has used `shuttle` instead.
  bool pack(const Buffer& payload, size_t position, size_t size, std::byte* to,
            std::byte* shuttle = nullptr);

  // The cost of a cross-memory call at which it is as good for a long message as the ring.
  Cost break_even(bool unchanged) const;

 private:
  enum Way : uint8_t { kVectors, kString, kPastCaches, kShuttle };  // The first are CopyRoutines.

  struct Order {
    Chooser<Way, 4> chooser;
    size_t unsampled = 0;  // Bytes.
  };
  using Orders = std::array<Order, 7>;  // By powers of two.

  Orders contiguous_;
  Orders scattered_;
};

// The sender's guess whether a long message is the same as when it was last sent, as when one
// buffer goes to several peers. It looks at a few words. A wrong guess only costs time.
class ChangeDetector {
 public:
  bool seems_unchanged(Range message);
  void forget(uintptr_t address) { fingerprints_[scramble(address) % fingerprints_.size()] = 0; }

 private:
  std::array<uint64_t, 128> fingerprints_{};  // By a hash of the address.
};

// The receiver's choice for a long message: cross-memory calls, or a pipeline through the ring.
// Both use two cores.
//
// The cross-memory calls (process_vm_readv and process_vm_writev) copy once, but pin each page
// first, and are slow on lines that another core has just written.
class ReadPolicy {
 public:
  bool prefers_pipeline(size_t size, bool unchanged, Cost break_even);
  // In its place, for a message whose sender is away.
  void ignore_reads() { latest_ = nullptr; }

  // One cross-memory call has read a part of that message, while the sender may be writing another.
  void note_read(size_t size, Clock::duration time, bool shared);

 private:
  using Choice = Chooser<bool, 2>;

  std::array<std::array<Choice, 10>, 2> choosers_;  // By `unchanged`, and by powers of two.
  Choice* latest_ = nullptr;
  bool unchanged_ = false;  // Of the latest message.
};

// The sender's choice for a message in its shared heap: the receiver reads it, or the sender writes
// it to the receiver past the caches.
//
// A read leaves the lines in the reader's cache, and the program must take them back when it next
// fills its buffer. Between cores that share no cache, the two can take twice as long as the way
// through memory.
class HeapPolicy {
 public:
  using ReadCosts = std::array<std::atomic<Cost>, 6>;  // Filled by the receiver.

  struct Choice {
    bool writes;
    bool is_timed;
    bool is_proven;  // A write has been timed, which needs the receiver's buffer in its heap.
  };

  // `unchanged` is a ChangeDetector's guess: the receiver may still have such data in its cache.
  Choice choose(size_t size, bool unchanged, ReadCosts& reads);
  void note_write(size_t size, bool unchanged, Clock::duration time);
  // On the receiver, for a `part` of a message.
  static void report_read(ReadCosts& reads, size_t size, bool unchanged, size_t part,
                          Clock::duration time);

 private:
  struct Order {
    Chooser<bool, 2> chooser;
    size_t unsampled = 0;  // Bytes.
    Cost write = 0;        // Of the fastest lately; 0 before the first.
  };

  std::array<Order, std::tuple_size_v<ReadCosts>> orders_;
};

}  // namespace pinion::transport::shm
