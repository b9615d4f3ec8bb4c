#include "transport/engine_lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>

namespace pinion::transport {
namespace {

long membarrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

bool have_membarrier() {
  const long commands = membarrier(MEMBARRIER_CMD_QUERY);
  return commands > 0 && (commands & MEMBARRIER_CMD_PRIVATE_EXPEDITED) != 0;
}

}  // namespace

EngineLock::EngineLock(bool concurrent_callers)
    : biased_(!concurrent_callers && have_membarrier()) {}

void EngineLock::wait_for_visitor() {
  spin_until([this] { return !spin_.held(); });
}

bool EngineLock::try_visit() {
  // Registering waits for a grace period of the kernel's, so MPI_Init does not do it.
  if (biased_ && !registered_) {
    registered_ = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) == 0;
  }
  if (owner_inside_.load(std::memory_order_relaxed) || !spin_.try_lock()) return false;
  // After the barrier, either the owner's flag shows here or the owner sees the lock held.
  if (!biased_ || (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED) == 0 &&
                   !owner_inside_.load(std::memory_order_acquire))) {
    return true;
  }
  spin_.unlock();
  return false;
}

}  // namespace pinion::transport
