#include "base/engine_lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>

#include <mutex>

#include "base/log.h"
#include "base/result.h"

namespace pinion {
namespace {

long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

bool have_membarrier() {
  const long commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

}  // namespace

// No bias under ThreadSanitizer: it is told about the SpinLock, but cannot see that the owner's
// plain stores are a lock.
void EngineLock::add_bias() { biased_ = !thread_sanitizer::is_present() && have_membarrier(); }

void EngineLock::lock_contended() {
  ++waiters_;
  spin_until([this] { return !spin_.held() && try_enter(); });
  --waiters_;
}

void EngineLock::prepare_visits() {
  if (!registered_) registered_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0;
}

// Call it with `spin_` held. Afterwards, either this thread sees `owner_inside_` set, or the owner
// sees that `spin_` is held.
bool EngineLock::order_with_owner() {
  return !is_biased() || membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0;
}

bool EngineLock::try_visit() {
  if (is_biased()) prepare_visits();
  if (owner_inside_.load(std::memory_order_relaxed) || is_wanted() || !spin_.try_lock()) {
    return false;
  }
  if (order_with_owner() && !owner_inside_.load(std::memory_order_acquire)) {
    note_holding(true);
    return true;
  }
  spin_.unlock();
  return false;
}

void EngineLock::remove_bias() {
  if (is_biased()) prepare_visits();
  const std::lock_guard guard(spin_);
  if (!order_with_owner()) fatal("%s", Failure::from_errno("membarrier").reason.c_str());
  spin_until([this] { return !owner_inside_.load(std::memory_order_acquire); });
  biased_.store(false, std::memory_order_relaxed);
}

}  // namespace pinion
