// Deregisters memory that the program has released, even if it never calls MPI again. Its thread
// sleeps until a witness reports a release, and touches no buffer.
#pragma once

#include "base/engine_lock.h"
#include "base/stop_signal.h"
#include "base/system.h"
#include "cache/memory_domain.h"

namespace pinion::cache {

class ReleaseCollector {
 public:
  explicit ReleaseCollector(MemoryDomain& memory);
  ~ReleaseCollector();

 private:
  void run();

  MemoryDomain* const memory_ PINION_POINTS_TO_GUARDED;
  StopSignal stop_;
  Thread thread_;
};

}  // namespace pinion::cache
