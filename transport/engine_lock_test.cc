#include "transport/engine_lock.h"

#include <gtest/gtest.h>

#include <mutex>
#include <thread>

namespace pinion::transport {
namespace {

TEST(EngineLock, AVisitorNeverMeetsTheOwner) {
  for (const bool concurrent_callers : {false, true}) {
    EngineLock lock(concurrent_callers);
    volatile long total = 0;
    std::atomic<long> visits = 0;
    long turns = 0;
    const auto add_slowly = [&] {
      const long seen = total;
      cpu_relax();
      total = seen + 1;
    };
    std::thread visitor([&] {
      while (visits < 5000) {
        if (!lock.try_visit()) continue;
        add_slowly();
        lock.end_visit();
        ++visits;
      }
    });
    for (; visits < 5000; ++turns) {
      for (long pause = turns % 16; pause > 0; --pause) cpu_relax();
      if (turns % 64 == 0) sched_yield();
      const std::lock_guard guard(lock);
      add_slowly();
    }
    visitor.join();
    EXPECT_EQ(long{total}, turns + visits);
  }
}

}  // namespace
}  // namespace pinion::transport
