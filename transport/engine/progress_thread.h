// Drives the engine while the program does not: when it computes, or waits in a native MPI that has
// no progress hook.
//
// The threads share the rank's core, so they sleep until something can move. One is woken by the
// node's other ranks, and once a second checks on the peers. While messages wait for a GPU it
// looks by a timer. With the verbs lane, a second thread
// is woken by the adapter.
#pragma once

#include <optional>

#include "base/engine_lock.h"
#include "base/system.h"
#include "transport/engine/engine.h"

namespace pinion::transport {

class ProgressThreads {
 public:
  // Without `while_computing`, they drive the engine only during calls of the native MPI's.
  // `events` may be null.
  ProgressThreads(Engine& engine, AdapterEvents* events, bool while_computing);
  ~ProgressThreads();

  bool started() const {
    return on_doorbell_->started() && (!on_adapter_ || on_adapter_->started());
  }

  // The time of all visits that have moved something during a call of the native MPI's.
  Clock::duration work_in_native() const { return Clock::duration(work_in_native_.value()); }

 private:
  void follow_doorbell();
  void follow_adapter();
  void prepare_thread();
  bool watches_device();
  std::optional<Clock::duration> serve();
  bool drive(Waiting waiting) PINION_NEEDS_LOCK;
  void watch_flood(Clock::time_point now) PINION_NEEDS_LOCK;

  Engine* const engine_ PINION_POINTS_TO_GUARDED;
  const Engine& counts_;  // The same engine, for its calls that need no lock.
  Presence& presence_;
  AdapterEvents* const events_;
  const bool while_computing_;
  std::atomic<bool> stopping_{false};
  Counter work_in_native_;
  uint64_t messages_taken_ = 0;
  Clock::time_point last_take_ = Clock::now();
  Clock::time_point last_move_ PINION_GUARDED;
  std::optional<Thread> on_doorbell_;
  std::optional<Thread> on_adapter_;
};

}  // namespace pinion::transport
