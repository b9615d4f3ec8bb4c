#include "cache/release_collector.h"

#include "hooks/releases.h"

namespace pinion::cache {

ReleaseCollector::ReleaseCollector(MemoryDomain& memory)
    : memory_(&memory), thread_("pinion-releases", [this] { run(); }) {}

ReleaseCollector::~ReleaseCollector() {
  stop_.raise();
  hooks::releases.bell().ring();
}

// The pause keeps a program that releases memory all the time from being interrupted each time.
void ReleaseCollector::run() {
  constexpr auto kPause = std::chrono::milliseconds(10);
  constexpr auto kLongestSleep = std::chrono::hours(1);
  while (!stop_.wait_for(kPause)) {
    if (hooks::releases.pending() && engine_lock.try_visit()) {
      memory_->collect();
      engine_lock.end_visit();
    }
    const uint32_t rings = hooks::releases.bell().rings();
    hooks::releases.ring_at_next_push();
    if (hooks::releases.pending() || stop_.wait_for({})) continue;
    hooks::releases.bell().wait(rings, kLongestSleep);
  }
}

}  // namespace pinion::cache
