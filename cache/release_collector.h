// Gives back the registrations of memory that the program has released, even if it never calls MPI
// again. Its thread sleeps until a witness reports a release, and touches no buffer.
#pragma once

#include "base/engine_lock.h"
#include "base/stop_signal.h"
#include "base/system.h"
#include "cache/registration_cache.h"

namespace pinion::cache {

class ReleaseCollector {
 public:
  ReleaseCollector(RegistrationCache& cache, EngineLock& lock);
  ~ReleaseCollector();

 private:
  void run();

  RegistrationCache& cache_;
  EngineLock& lock_;
  StopSignal stop_;
  Thread thread_;
};

}  // namespace pinion::cache
