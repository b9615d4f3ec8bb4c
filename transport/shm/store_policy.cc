#include "transport/shm/store_policy.h"

#include <algorithm>
#include <atomic>

#include "base/copy.h"
#include "base/system.h"

namespace pinion::transport::shm {
namespace {

// Each period starts with a trial of both ways. Under one copy in a hundred goes the slower one.
constexpr unsigned kPeriod = 512;
constexpr unsigned kCopiesInTrial = 4;

void copy_by(bool past_caches, std::byte* to, const std::byte* from, size_t size) {
  (past_caches ? copy_past_caches : copy_long)(to, from, size);
}

}  // namespace

void StorePolicy::copy(std::byte* to, const std::byte* from, size_t size) {
  const unsigned phase = copies_++ % kPeriod;
  if (phase >= 2 * kCopiesInTrial) return copy_by(past_caches_, to, from, size);

  const bool past_caches = phase >= kCopiesInTrial;
  const Clock::time_point start = Clock::now();
  copy_by(past_caches, to, from, size);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  const double cost = static_cast<double>((Clock::now() - start).count()) / size;
  double& best = trial_cost_[past_caches ? 1 : 0];  // The best, since an interrupt may spoil one.
  best = phase % kCopiesInTrial == 0 ? cost : std::min(best, cost);
  past_caches_ = trial_cost_[1] < trial_cost_[0];
}

}  // namespace pinion::transport::shm
