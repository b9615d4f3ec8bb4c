// A lock for short sections: one atomic exchange when free. A waiter soon yields, because the
// holder may share its core, and at last naps, because the holder may be asleep in the kernel.
#pragma once

#include <sched.h>
#include <sys/syscall.h>

#include <atomic>

#include "base/system.h"
#include "base/thread_sanitizer.h"

namespace pinion {

template <class Condition>
void spin_until(Condition condition) {
  constexpr int kSpins = 64;
  constexpr int kSpinsAndYields = kSpins + 256;
  static constexpr timespec kNap{0, 50'000};
  for (int tries = 0; !condition();) {
    if (tries == kSpinsAndYields) {
      syscall(SYS_nanosleep, &kNap, nullptr);  // glibc's would be a cancellation point.
    } else if (tries++ < kSpins) {
      cpu_relax();
    } else {
      sched_yield();
    }
  }
}

class SpinLock {
 public:
  bool try_lock() {
    if (held_.exchange(true, std::memory_order_acquire)) return false;
    thread_sanitizer::acquired(this);
    return true;
  }
  void lock() {
    if (!try_lock()) [[unlikely]]
      lock_contended();
  }
  void unlock() {
    thread_sanitizer::releasing(this);
    held_.store(false, std::memory_order_release);
  }
  bool held() const { return held_.load(std::memory_order_acquire); }

 private:
  [[gnu::noinline]] void lock_contended() {
    spin_until([this] { return !held() && try_lock(); });
  }

  std::atomic<bool> held_{false};
};

}  // namespace pinion
