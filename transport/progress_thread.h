// Drives the engine while the program does not: inside a call of the host MPI, or computing.
//
// It shares the rank's core, so it is a safety net and not the fast path. It also gives back the
// registrations of memory that the program has released, and keeps time for the checks on peers.
#pragma once

#include "base/stop_signal.h"
#include "base/system.h"
#include "transport/engine.h"
#include "transport/engine_lock.h"

namespace pinion::transport {

class ProgressThread {
 public:
  // `inside_host` says whether the program is in a call of the host MPI's.
  ProgressThread(Engine& engine, EngineLock& lock, const std::atomic<bool>& inside_host);
  ~ProgressThread() { stop_.raise(); }

  bool started() const { return thread_.started(); }

 private:
  void run();
  Clock::duration tick(Clock::duration period);
  bool program_waits();

  Engine& engine_;
  EngineLock& lock_;
  const std::atomic<bool>& inside_host_;
  uint64_t messages_taken_ = 0;
  Clock::time_point last_take_ = Clock::now();
  StopSignal stop_;
  Thread thread_;
};

}  // namespace pinion::transport
