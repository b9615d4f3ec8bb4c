// What a rank shows the other ranks of its node, so that they wake its progress thread only when
// something can move. It starts as zeros. Every field is only a hint: a peer that waits reads it
// again and again.
//
// The fields are grouped by cache line, since the rank writes some often and its peers read others
// often.
#pragma once

#include <atomic>

#include "base/doorbell.h"
#include "base/range.h"

namespace pinion::transport {

struct Presence {
  // What the engine is waiting for.
  enum Work : uint8_t {
    kReceives = 1,   // It has posted receives.
    kTransfers = 2,  // It has transfers under way, or packets that a lane has not taken.
    kUnmatchedRts =
        4,         // It has large messages without a receive, which the native MPI would buffer.
    kFlooded = 8,  // It takes no more messages until the program waits.
  };

  bool has(uint8_t kinds) const { return (work.load(std::memory_order_relaxed) & kinds) != 0; }
  bool has_work() const { return has(UINT8_MAX); }
  bool is_in_native() const { return native_calls.load(std::memory_order_relaxed) != 0; }

  // Whether some thread is driving the engine already, though it may be slow to answer.
  bool is_attended() const {
    return waiting.load(std::memory_order_relaxed) || serving.load(std::memory_order_relaxed) ||
           copying.load(std::memory_order_relaxed);
  }

  // Asks peers to ring `program_bell`, and returns what to give to its `wait`. Poll once more
  // before that. A sender has no fence and so may miss the request: the wait needs a short time
  // limit.
  uint32_t ask_to_be_woken() {
    const uint32_t rings = program_bell.rings();
    asleep.store(true);
    std::atomic_thread_fence(std::memory_order_seq_cst);
    return rings;
  }

  // Written with every message, and read only by a peer that has waited for a while.
  alignas(2 * kCacheLine) std::atomic<uint8_t> work{0};
  std::atomic<bool> waiting{false};  // The program is in a long wait of Pinion's.
  std::atomic<bool> serving{false};  // The progress thread is awake.
  std::atomic<bool> copying{false};  // A cross-memory call is under way.

  // How many calls of the program are now inside a native MPI that has no progress hook.
  alignas(2 * kCacheLine) std::atomic<uint32_t> native_calls{0};
  std::atomic<int32_t> core{0};  // The core on which the program last waited, plus one.

  // Read with every packet.
  alignas(2 * kCacheLine) std::atomic<bool> asleep{false};  // A wait sleeps on `program_bell`.
  Doorbell program_bell;
  Doorbell thread_bell;
};

// Sets a flag of a Presence while it lives.
class Showing {
 public:
  explicit Showing(std::atomic<bool>& flag) : flag_(flag) {
    flag_.store(true, std::memory_order_relaxed);
  }
  Showing(const Showing&) = delete;
  Showing& operator=(const Showing&) = delete;
  ~Showing() { flag_.store(false, std::memory_order_relaxed); }

 private:
  std::atomic<bool>& flag_;
};

}  // namespace pinion::transport
