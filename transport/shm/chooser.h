// Picks the faster of two ways to do the same work, from the times that the real work takes.
//
// Which is faster depends on where the cores and the data are, and a hypervisor or the program can
// change either at any moment. So the slower way is tried again now and then: the slower it was,
// the less often.
//
// It counts in integers, since the program may have floating-point traps on.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace pinion::transport::shm {

// Picoseconds a byte.
using Cost = uint32_t;

class Chooser {
 public:
  // Whether the second way is the faster, as far as is known.
  bool best() const { return costs_[1] < costs_[0]; }
  Cost best_cost() const { return costs_[best()]; }

  // The way to use for the next piece of work, whose cost the caller should pass to `note`.
  // `pieces` is how many pieces this sample stands for.
  bool pick(size_t pieces = 1) {
    if (trials_left_ > 0) {
      --trials_left_;
      return on_trial_;
    }
    const uint64_t loss = std::max(kOne * costs_[!best()] / best_cost() - kOne, kLeastLoss);
    credit_ += pieces * share_;
    if (credit_ < kTrialLength * loss) return best();
    credit_ = 0;
    share_ = std::max<uint32_t>(share_ / 2, kLeastShare);
    trials_left_ = kTrialLength - 1;
    return on_trial_ = !best();
  }

  // Interrupts and page faults only ever add to a cost, so a lower one is believed at once, and a
  // higher one in steps.
  void note(bool way, uint64_t cost) {
    costs_[way] = std::clamp<uint64_t>(cost, kLeastCost, std::min(costs_[way] * kStep, kMostCost));
  }

 private:
  static constexpr uint64_t kOne = 1024;  // Shares and losses are fractions of this.

  // The share of the time that may be lost to trials. It starts high, since the first costs are the
  // least certain.
  static constexpr uint64_t kFirstShare = kOne / 2;
  static constexpr uint64_t kLeastShare = kOne / 256;
  static constexpr int kTrialLength = 2;            // The first piece finds the caches cold.
  static constexpr uint64_t kLeastLoss = kOne / 4;  // A change of ways has its own cost.
  static constexpr Cost kStep = 2;
  static constexpr Cost kLeastCost = 5;
  static constexpr Cost kFirstCost = 30;  // That of a fast memcpy, so that both ways get a turn.
  static constexpr Cost kMostCost = 1'000'000;

  std::array<Cost, 2> costs_{kFirstCost, kFirstCost};
  uint32_t share_ = kFirstShare;
  uint32_t credit_ = 0;
  int trials_left_ = 0;
  bool on_trial_ = false;
};

}  // namespace pinion::transport::shm
