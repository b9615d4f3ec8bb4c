// Picks the fastest of a few ways to do the same work, from the times that the real work takes.
//
// Which is fastest depends on the processor and on where the cores and the data are, and a
// hypervisor or the program can change the last two at any moment. So each of the others is tried
// again now and then: the slower it was, the less often.
//
// It counts in integers, since the program may have floating-point traps on.
#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

namespace pinion {

// Picoseconds a byte.
using Cost = uint32_t;

inline uint64_t cost_of(size_t bytes, std::chrono::duration<uint64_t, std::pico> time) {
  return time.count() / bytes;
}

// `Way` is an enumeration with the values from 0 to `ways` - 1.
template <class Way, size_t ways>
class Chooser {
 public:
  // As far as is known.
  Way best() const { return static_cast<Way>(best_); }
  Way best_before(Way end) const {
    const auto* last = records_.data() + static_cast<size_t>(end);
    return static_cast<Way>(std::ranges::min_element(records_.data(), last, {}, &Record::cost) -
                            records_.data());
  }
  Cost best_cost() const { return records_[best_].cost; }
  Cost cost(Way way) const { return records_[static_cast<size_t>(way)].cost; }

  // The way to use for the next piece of work, whose cost the caller should pass to `note`.
  // `pieces` is how many pieces this sample stands for.
  Way pick(size_t pieces = 1) {
    if (std::exchange(in_trial_, false)) return static_cast<Way>(on_trial_);
    for (size_t way = 0; way < ways; ++way) {
      Record& record = records_[way];
      if (way == best_) continue;
      const uint64_t loss = std::max(kOne * record.cost / best_cost() - kOne, kLeastLoss);
      record.credit += pieces * record.share;
      if (record.credit < kTrialLength * loss) continue;
      record.credit = 0;
      record.share = std::max<uint32_t>(record.share / 2, kLeastShare);
      in_trial_ = true;
      on_trial_ = way;
      return static_cast<Way>(way);
    }
    return best();
  }

  // Interrupts and page faults only ever add to a cost, so a way's cost is the lower of its last
  // two.
  void note(Way way, uint64_t cost) {
    Record& record = records_[static_cast<size_t>(way)];
    const Cost latest = std::clamp<uint64_t>(cost, kLeastCost, kMostCost);
    record.cost = std::min(latest, std::exchange(record.latest, latest));
    best_ = std::ranges::min_element(records_, {}, &Record::cost) - records_.begin();
  }

 private:
  static constexpr uint64_t kOne = 1024;  // Shares and losses are fractions of this.

  // The share of the time that may be lost to the trials of one way. It starts high, since the
  // first costs are the least certain.
  static constexpr uint64_t kFirstShare = kOne / 2;
  static constexpr uint64_t kLeastShare = kOne / 256;
  static constexpr uint64_t kTrialLength = 2;       // The first piece finds the caches cold.
  static constexpr uint64_t kLeastLoss = kOne / 4;  // A change of ways has its own cost.
  static constexpr Cost kLeastCost = 5;
  static constexpr Cost kFirstCost = 30;  // That of a fast memcpy, so that every way gets a turn.
  static constexpr Cost kMostCost = 1'000'000;

  struct Record {
    Cost cost = kFirstCost;
    Cost latest = kFirstCost;
    uint32_t share = kFirstShare;
    uint32_t credit = 0;
  };

  std::array<Record, ways> records_{};
  uint8_t best_ = 0;
  uint8_t on_trial_ = 0;
  bool in_trial_ = false;
};

}  // namespace pinion
