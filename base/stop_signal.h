// Lets one thread sleep until another tells it to stop.
#pragma once

#include <condition_variable>
#include <mutex>

#include "base/system.h"

namespace pinion {

class StopSignal {
 public:
  void raise() {
    const std::lock_guard guard(mutex_);
    raised_ = true;
    changed_.notify_all();
  }

  // False if the time ran out first.
  bool wait_for(Clock::duration time) {
    std::unique_lock guard(mutex_);
    return changed_.wait_for(guard, time, [this] { return raised_; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  bool raised_ = false;
};

}  // namespace pinion
