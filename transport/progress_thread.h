// Drives the engine while the program does not: inside a call of the host MPI, or computing.
//
// It shares the rank's core, so it is a safety net and not the fast path. It also gives back the
// registrations of memory that the program has released.
#pragma once

#include "base/stop_signal.h"
#include "base/system.h"
#include "transport/engine.h"
#include "transport/engine_lock.h"

namespace pinion::transport {

class ProgressThread {
 public:
  ProgressThread(Engine& engine, EngineLock& lock);
  ~ProgressThread() { stop_.raise(); }

  bool started() const { return thread_.started(); }

 private:
  void run();
  Clock::duration tick(Clock::duration period);
  size_t allowed_pile();

  Engine& engine_;
  EngineLock& lock_;
  uint64_t messages_taken_ = 0;
  Clock::time_point last_take_ = Clock::now();
  StopSignal stop_;
  Thread thread_;
};

}  // namespace pinion::transport
