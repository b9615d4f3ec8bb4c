// Two ways to keep a long array of requests from being walked at every poll of a wait.
#pragma once

#include <vector>

#include "base/system.h"
#include "interpose/mpi/abi/abi.h"

namespace pinion::mpi::PINION_ABI {

constexpr size_t kLongestShortWalk = 256;

// For a wait for all: tests a few of the pending at a time, in turn.
template <class Item>
class TestsInTurn {
 public:
  void add(Item item) { pending_.push_back(item); }
  bool empty() const { return pending_.empty(); }

  // Forgets those for which `is_done(item)`. True when none is left.
  template <class IsDone>
  bool test_some(IsDone is_done) {
    for (size_t misses = std::min(kMostMisses, pending_.size()); misses > 0 && !empty();) {
      if (next_ >= pending_.size()) next_ = 0;
      if (is_done(pending_[next_])) {
        pending_[next_] = pending_.back();
        pending_.pop_back();
      } else {
        ++next_;
        --misses;
      }
    }
    return empty();
  }

 private:
  static constexpr size_t kMostMisses = 16;

  std::vector<Item> pending_;
  size_t next_ = 0;
};

// For a wait for any: after a long walk, leaves about as much time to the engine.
class WalkPace {
 public:
  bool is_due() const { return next_ == Clock::time_point() || Clock::now() >= next_; }

  void note_walk(size_t length) {
    if (length <= kLongestShortWalk || !std::exchange(has_walked_, true)) return;
    next_ = Clock::now() + length * kPausePerRequest;
  }

 private:
  static constexpr auto kPausePerRequest = std::chrono::nanoseconds(4);

  bool has_walked_ = false;  // The first change after the first walk is usually the one awaited.
  Clock::time_point next_;
};

}  // namespace pinion::mpi::PINION_ABI
