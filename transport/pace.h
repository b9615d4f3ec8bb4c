// Bounds the memory of messages that have no receive yet, by leaving further ones in the lanes,
// where they hold up their senders.
//
// A fixed bound would deadlock programs that work on the host MPI: those that send everything
// before a barrier, or receive the last message first. So it rises while the program waits, and
// only then. Needs the engine's lock.
#pragma once

#include <algorithm>

#include "base/system.h"

namespace pinion::transport {

class Pace {
 public:
  static constexpr size_t kBound = 32 * kMiB;

  // For a pile of `held` bytes beyond kBound: whether to take more.
  bool allows(size_t held, bool waiting, Clock::time_point now) {
    constexpr size_t kBytesPerMicrosecond = 64;
    constexpr Clock::duration kLongestStep = std::chrono::milliseconds(20);  // Between two polls.
    const auto step = std::min(now - std::exchange(last_, now), kLongestStep);
    if (waiting) allowed_ += std::chrono::nanoseconds(step).count() * kBytesPerMicrosecond / 1000;
    allowed_ = std::min(allowed_, held + kMiB);
    return held < allowed_;
  }

 private:
  size_t allowed_ = kBound;
  Clock::time_point last_;
};

}  // namespace pinion::transport
