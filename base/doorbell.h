// A futex on which threads sleep until someone rings. It starts as zeros, and works in memory that
// several processes share.
#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>

#include <atomic>
#include <cerrno>
#include <climits>

#include "base/system.h"

namespace pinion {

class Doorbell {
 public:
  // A sleeper reads this before it looks for work, and gives it to `wait`.
  uint32_t rings() const { return rings_.load(); }

  // Safe in a signal handler.
  void ring() {
    const int saved_errno = errno;
    rings_.fetch_add(1);
    syscall(SYS_futex, &rings_, FUTEX_WAKE, INT_MAX, nullptr, nullptr, 0);
    errno = saved_errno;
  }

  // Sleeps for at most `longest`. Returns at once if the bell has rung since `rings` returned
  // `seen`. A signal ends the wait too.
  void wait(uint32_t seen, Clock::duration longest) {
    const int saved_errno = errno;
    const timespec limit = as_timespec(longest);
    syscall(SYS_futex, &rings_, FUTEX_WAIT, seen, &limit, nullptr, 0);
    errno = saved_errno;
  }

 private:
  std::atomic<uint32_t> rings_{0};
};

}  // namespace pinion
