// Bounds the memory of messages that have no receive yet, by leaving further ones in the lanes,
// where they hold up their senders.
//
// A fixed bound would deadlock programs that work on the host MPI: those that send everything
// before a barrier, or receive the last message first. So it rises while the program waits, and
// only then. Needs the engine's lock.
#pragma once

#include <algorithm>
#include <array>

#include "base/system.h"

namespace pinion::transport {

// Whether the program may need a message to go on. One that polls may do much else between two
// polls.
enum class Waiting { kNo, kPolling, kBlocked };

class Pace {
 public:
  static constexpr size_t kBound = 32 * kMiB;

  // For a pile of `held` bytes beyond kBound: whether to take more.
  bool allows(size_t held, Waiting waiting, Clock::time_point now) {
    using namespace std::chrono_literals;
    constexpr size_t kBytesPerMicrosecond = 64;
    constexpr std::array<Clock::duration, 3> kMostTimeCounted = {0us, 100us,
                                                                 20ms};  // By `Waiting`.
    const std::chrono::nanoseconds step =
        std::min(now - std::exchange(last_, now), kMostTimeCounted[static_cast<size_t>(waiting)]);
    allowed_ += step.count() * kBytesPerMicrosecond / 1000;
    allowed_ = std::min(allowed_, held + kMiB);
    return held < allowed_;
  }

 private:
  size_t allowed_ = kBound;
  Clock::time_point last_;
};

}  // namespace pinion::transport
