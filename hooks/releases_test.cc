#include "hooks/releases.h"

#include <gtest/gtest.h>

#include <memory>
#include <thread>

namespace pinion::hooks {
namespace {

TEST(ReleaseQueue, OverflowReleasesEverythingOnce) {
  const auto queue = std::make_unique<ReleaseQueue>();
  for (const size_t pushes : {ReleaseQueue::kCapacity + 1, ReleaseQueue::kCapacity}) {
    for (size_t i = 0; i < pushes; ++i) queue->push({{i, i + 1}});
    bool everything = false;
    queue->drain([&](const Release& release) { everything |= release.range.end == UINTPTR_MAX; });
    EXPECT_EQ(everything, pushes > ReleaseQueue::kCapacity);
    EXPECT_FALSE(queue->pending());
  }
}

TEST(ReleaseQueue, ConcurrentPushesArriveOnceEach) {
  constexpr size_t kThreads = 4;
  constexpr size_t kEach = ReleaseQueue::kCapacity / kThreads;
  const auto queue = std::make_unique<ReleaseQueue>();
  for (int round = 0; round < 50; ++round) {
    std::vector<int> seen(kThreads * kEach);
    const auto drain = [&] { queue->drain([&](const Release& r) { ++seen.at(r.range.begin); }); };
    {
      std::vector<std::jthread> threads;
      for (size_t t = 0; t < kThreads; ++t) {
        threads.emplace_back([&, t] {
          for (size_t i = t * kEach; i < (t + 1) * kEach; ++i) queue->push({{i, i + 1}});
        });
        drain();
      }
    }
    drain();
    ASSERT_EQ(seen, std::vector<int>(seen.size(), 1));
  }
}

}  // namespace
}  // namespace pinion::hooks
