// The one lock around the engine, its lanes and the registration cache.
//
// Unless the program calls MPI from several threads at once, the only rivals of its thread are the
// progress threads, which come rarely. The lock is then biased: the program's side is plain loads
// and stores, and a visitor pays for the ordering with a membarrier call. An atomic exchange would
// make every MPI call wait for the previous message's cache miss.
#pragma once

#include <atomic>

#include "base/spin_lock.h"

namespace pinion {

class EngineLock {
 public:
  // Before any use, if one thread of the program's at a time will use it.
  void add_bias();

  // For the program's threads. Not recursive.
  [[gnu::always_inline]] void lock() {
    if (!try_lock()) [[unlikely]]
      lock_contended();
  }

  [[gnu::always_inline]] bool try_lock() {
    if (!is_biased()) return spin_.try_lock();
    owner_inside_.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (!spin_.held() && is_biased()) [[likely]]
      return true;
    owner_inside_.store(false, std::memory_order_relaxed);
    return false;
  }

  [[gnu::always_inline]] void unlock() {
    if (!is_biased()) return spin_.unlock();
    owner_inside_.store(false, std::memory_order_release);
  }

  bool is_biased() const { return biased_.load(std::memory_order_relaxed); }

  // Lets several of the program's threads use the lock from now on. Any thread may call it, without
  // holding the lock.
  void remove_bias();

  // Before the first visit, which would otherwise do it. It takes some milliseconds unless the
  // process has only one thread.
  void prepare_visits();

  // For a progress thread.
  bool try_visit();
  bool is_wanted() const { return waiters_.load(std::memory_order_relaxed) != 0; }
  void end_visit() { spin_.unlock(); }

 private:
  void lock_contended();
  bool order_with_owner();

  std::atomic<bool> biased_{false};
  std::atomic<bool> owner_inside_{false};
  SpinLock spin_;
  std::atomic<bool> registered_{false};
  std::atomic<uint32_t> waiters_{0};
};

}  // namespace pinion
