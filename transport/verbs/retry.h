// Says when to repeat a datagram that has had no answer. The pauses double, up to a limit.
#pragma once

#include <algorithm>

#include "base/system.h"

namespace pinion::transport::verbs {

class Retry {
 public:
  bool is_due(Clock::time_point now) const { return now >= next_; }

  void note_try(Clock::time_point now) {
    constexpr Clock::duration kLongestPause = std::chrono::milliseconds(200);
    next_ = now + pause_;
    waited_ += pause_;
    pause_ = std::min(2 * pause_, kLongestPause);
  }

  // The sum of the pauses so far. Time in which this rank did not poll does not count.
  Clock::duration waited() const { return waited_; }
  void forgive() { waited_ = {}; }

 private:
  Clock::time_point next_;
  Clock::duration waited_{};
  Clock::duration pause_ = std::chrono::milliseconds(1);
};

}  // namespace pinion::transport::verbs
