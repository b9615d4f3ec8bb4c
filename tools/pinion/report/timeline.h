// A rank's pinned bytes over time, in constant space: the steps widen as the job goes on.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace pinion::report {

class Timeline {
 public:
  struct Step {
    uint64_t least;
    uint64_t most;
  };

  // From `time_ns` on, so many bytes are pinned. A time before the last step counts as that step.
  void set(uint64_t time_ns, uint64_t bytes) {
    while (time_ns / step_ns_ >= kMostSteps) widen();
    steps_.resize(std::max<size_t>(steps_.size(), time_ns / step_ns_ + 1), {level_, level_});
    steps_.back() = merged(steps_.back(), {bytes, bytes});
    level_ = bytes;
    peak_ = std::max(peak_, bytes);
    end_ns_ = std::max(end_ns_, time_ns);
  }

  const std::vector<Step>& steps() const { return steps_; }
  uint64_t step_ns() const { return step_ns_; }
  uint64_t end_ns() const { return end_ns_; }
  uint64_t level() const { return level_; }
  uint64_t peak() const { return peak_; }

 private:
  static constexpr size_t kMostSteps = 256;  // About a chart's width in pixels.

  static Step merged(Step a, Step b) {
    return {std::min(a.least, b.least), std::max(a.most, b.most)};
  }

  void widen() {
    for (size_t at = 0; at < steps_.size(); ++at) {
      steps_[at / 2] = at % 2 == 0 ? steps_[at] : merged(steps_[at / 2], steps_[at]);
    }
    steps_.resize((steps_.size() + 1) / 2);
    step_ns_ *= 2;
  }

  std::vector<Step> steps_;
  uint64_t step_ns_ = 1000;
  uint64_t end_ns_ = 0;
  uint64_t level_ = 0;
  uint64_t peak_ = 0;
};

}  // namespace pinion::report
