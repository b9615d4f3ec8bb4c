#include "base/engine_lock.h"

#include <gtest/gtest.h>

#include <mutex>
#include <thread>

namespace pinion {
namespace {

TEST(EngineLock, AVisitorNeverMeetsTheOwner) {
  for (const bool concurrent_callers : {false, true}) {
    EngineLock lock;
    if (!concurrent_callers) lock.add_bias();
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

TEST(EngineLock, ASecondCallerMayRemoveTheBiasWhileTheOwnerWorks) {
  for (int round = 0; round < 20; ++round) {
    EngineLock lock;
    lock.add_bias();
    volatile long total = 0;
    std::atomic<bool> done = false;
    const auto add = [&] {
      const std::lock_guard guard(lock);
      const long seen = total;
      cpu_relax();
      total = seen + 1;
    };
    constexpr long kSecondCallers = 2000;
    std::thread second([&] {
      lock.remove_bias();
      for (long i = 0; i < kSecondCallers; ++i) add();
      done = true;
    });
    long owners = 0;
    for (; !done; ++owners) add();
    second.join();
    EXPECT_EQ(long{total}, owners + kSecondCallers);
  }
}

#ifdef PINION_CHECK_LOCKS
void take_twice() PINION_ANALYSIS(no_thread_safety_analysis) {
  const EngineGuard outer;
  const EngineGuard inner;
}

TEST(EngineLockDeathTest, MisuseEndsTheProcess) {
  EXPECT_DEATH(take_twice(), "held already");
  EXPECT_DEATH(engine_lock.assert_held(), "not held");
}
#endif

}  // namespace
}  // namespace pinion
