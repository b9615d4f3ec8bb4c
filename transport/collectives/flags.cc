#include "transport/collectives/flags.h"

namespace pinion::transport::collectives {
namespace {

// They read this rank's flags, and it reads theirs.
std::vector<int> neighbours_in(const Hierarchy& hierarchy) {
  const Tree& tree = hierarchy.below_top();
  const auto above = tree.is_root() ? hierarchy.others_at_top() : std::span(&tree.parent, 1);
  std::vector<int> ranks(above.begin(), above.end());
  ranks.insert(ranks.end(), tree.children().begin(), tree.children().end());
  return ranks;
}

}  // namespace

int Flags::claim(FlagSets& own, const Hierarchy& hierarchy) {
  const uint32_t users = neighbours_in(hierarchy).size() + 1;
  for (FlagSet& set : own) {
    if (uint32_t none = 0; !set.users.compare_exchange_strong(none, users)) continue;
    for (auto& pair : set.flags) {
      for (Flag& flag : pair) flag.sequence.store(0, std::memory_order_relaxed);
    }
    own_ = &set;
    return own_ - own.data();
  }
  return kNoSet;
}

void Flags::adopt(std::span<const int> claimed, NodeLane& lane, const Peer* members,
                  const Hierarchy& hierarchy) {
  sequence_ = 0;
  sets_.resize(claimed.size());
  for (const int rank : neighbours_in(hierarchy)) {
    if (claimed[rank] != kNoSet) sets_[rank] = &lane.flags_of(members[rank])->at(claimed[rank]);
  }
  if (std::ranges::count(claimed, kNoSet) > 0) release();
}

void Flags::raise_size(size_t size) const {
  for (const auto direction : {FlagSet::kUp, FlagSet::kDown})
    publish(own_->flag(direction, sequence_), size);
}

void Flags::release() {
  if (own_) --std::exchange(own_, nullptr)->users;
  for (FlagSet* set : std::exchange(sets_, {})) {
    if (set) --set->users;
  }
}

}  // namespace pinion::transport::collectives
