// The one lock around the engine, its lanes and the registration cache.
//
// Unless the program calls MPI from several threads at once, the only rival of its thread is the
// progress thread, which comes rarely. The lock is then biased: the program's side is plain loads
// and stores, and the progress thread pays for the ordering with a membarrier call. An atomic
// exchange would make every MPI call wait for the previous message's cache miss.
#pragma once

#include <atomic>

#include "base/spin_lock.h"

namespace pinion::transport {

class EngineLock {
 public:
  explicit EngineLock(bool concurrent_callers);

  // For the program's threads. Not recursive.
  [[gnu::always_inline]] void lock() {
    if (!biased_) return spin_.lock();
    owner_inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (spin_.held()) [[unlikely]]
      wait_for_visitor();
  }

  [[gnu::always_inline]] void unlock() {
    if (!biased_) return spin_.unlock();
    owner_inside_.store(false, std::memory_order_release);
  }

  // For the progress thread. The first call may take some milliseconds.
  bool try_visit();
  void end_visit() { spin_.unlock(); }

 private:
  void wait_for_visitor();

  const bool biased_;
  std::atomic<bool> owner_inside_{false};
  SpinLock spin_;
  bool registered_ = false;
};

}  // namespace pinion::transport
