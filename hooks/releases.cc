#include "hooks/releases.h"

namespace pinion::hooks {

bool ReleaseQueue::place(const Release& release) {
  for (size_t g = 0; g < groups_.size(); ++g) {
    for (uint64_t claimed = groups_[g].claimed.load(); claimed != UINT64_MAX;) {
      const int slot = std::countr_one(claimed);
      const uint64_t bit = uint64_t{1} << slot;
      if (!groups_[g].claimed.compare_exchange_weak(claimed, claimed | bit)) continue;
      slots_[g * kSlotsPerGroup + slot] = release;
      groups_[g].filled.fetch_or(bit);
      return true;
    }
  }
  return false;
}

void ReleaseQueue::push(const Release& release) {
  if (!place(release)) overflowed_.store(true);
  pending_.store(true);
  if (ring_wanted_.load() && ring_wanted_.exchange(false)) bell_.ring();
}

}  // namespace pinion::hooks
