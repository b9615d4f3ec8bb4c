// The flags of a communicator within a node, as one of its ranks sees them: its own set, and those
// of its neighbours in the hierarchy. It needs no lock, since a communicator has one blocking
// collective at a time.
#pragma once

#include <span>
#include <vector>

#include "transport/collectives/hierarchy.h"

namespace pinion::transport::collectives {

class Flags {
 public:
  static constexpr int kNoSet = -1;

  Flags() = default;
  Flags(const Flags&) = delete;
  Flags& operator=(const Flags&) = delete;
  ~Flags() { release(); }

  bool in_use() const { return !sets_.empty(); }

  // Call it in each blocking barrier and allreduce, which all ranks make in the same order.
  void begin_collective() { ++sequence_; }
  // True once. The ranks must then tell each other what `claim` returns, and call `adopt`. That
  // costs about one collective, which a short-lived communicator is spared.
  bool are_due() { return ++small_collectives_ == kCollectivesBeforeFlags; }

  // The number of one of this rank's sets, or kNoSet.
  int claim(FlagSets& own, const Hierarchy& hierarchy);
  // If any rank has no set, none uses flags.
  void adopt(std::span<const int> claimed, NodeLane& lane, const Peer* members,
             const Hierarchy& hierarchy);

  // `value` is at most Flag::kCapacity.
  void raise(FlagSet::Direction direction, const Buffer& value) const {
    Flag& flag = own_->flag(direction, sequence_);
    value.pack(0, value.size, flag.value.data());
    publish(flag, value.size);
  }
  // For a collective that is too large for flags. A rank that gives a smaller count by mistake then
  // gets an error, and does not wait for ever.
  void raise_size(size_t size) const;

  const Flag& of(int rank, FlagSet::Direction direction) const {
    return sets_[rank]->flag(direction, sequence_);
  }
  bool is_raised(const Flag& flag) const {
    return flag.sequence.load(std::memory_order_acquire) == sequence_;
  }

 private:
  static constexpr uint64_t kCollectivesBeforeFlags = 4;

  void publish(Flag& flag, size_t size) const {
    flag.size = std::min<size_t>(size, UINT32_MAX);
    flag.sequence.store(sequence_, std::memory_order_release);
  }
  void release();

  FlagSet* own_ = nullptr;
  std::vector<FlagSet*> sets_;  // By rank. Null but for the neighbours.
  uint32_t sequence_ = 0;
  uint64_t small_collectives_ = 0;
};

}  // namespace pinion::transport::collectives
