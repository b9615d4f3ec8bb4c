// Picks the faster of two ways to do the same work, from the times that the real work takes.
//
// Which one that is depends on where the cores and the data are, and a hypervisor or the program
// can change either at any moment. So the slower way is tried again, the more seldom the more it
// lost by.
#pragma once

#include <algorithm>
#include <array>

namespace pinion::transport::shm {

class Chooser {
 public:
  // Whether the second way is the faster, as far as is known.
  bool best() const { return costs_[1] < costs_[0]; }
  float best_cost() const { return costs_[best()]; }

  // The way for the next piece of work, whose cost should be noted. It stands for `pieces` of them.
  bool pick(size_t pieces = 1) {
    if (trials_left_ > 0) {
      --trials_left_;
      return on_trial_;
    }
    const float loss = std::max(costs_[!best()] / best_cost() - 1, kLeastLoss);
    credit_ += pieces * share_;
    if (credit_ < kTrialLength * loss) return best();
    credit_ = 0;
    share_ = std::max(share_ / 2, kLeastShare);
    trials_left_ = kTrialLength - 1;
    return on_trial_ = !best();
  }

  // `cost` is in nanoseconds a byte. Interrupts and page faults only ever add to one, so a lower
  // cost is believed at once, and a higher one in steps.
  void note(bool way, float cost) {
    costs_[way] = std::clamp(cost, kLeastCost, costs_[way] * kStep);
  }

 private:
  // Of the time, for trials. The first costs are the least sure.
  static constexpr float kFirstShare = 0.5;
  static constexpr float kLeastShare = 0.004;
  static constexpr int kTrialLength = 2;     // The first piece finds the caches cold.
  static constexpr float kLeastLoss = 0.25;  // A change of ways has its own cost.
  static constexpr float kStep = 2;
  static constexpr float kLeastCost = 0.005;
  static constexpr float kFirstCost = 0.03;  // That of a fast memcpy, so that both ways get a turn.

  std::array<float, 2> costs_{kFirstCost, kFirstCost};
  float share_ = kFirstShare;
  float credit_ = 0;
  int trials_left_ = 0;
  bool on_trial_ = false;
};

}  // namespace pinion::transport::shm
