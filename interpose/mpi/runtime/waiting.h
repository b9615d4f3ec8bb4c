// How a rank waits: it drives the engine, gives the native MPI its turns, wakes the peers that hold
// it up, and spends its core as the WaitPolicy says.
#pragma once

#include "interpose/mpi/runtime/runtime.h"

namespace pinion::mpi::PINION_ABI {

// The chores (a turn of the native MPI's, and Engine::on_idle) cost about as much as ten polls, and
// a message that comes meanwhile waits.
constexpr unsigned kPollsPerChores = 256;

// The native MPI's progress hook does nothing during a turn that Pinion gives it.
inline constinit thread_local bool giving_native_a_turn = false;

inline void give_native_a_turn() {
  const bool nested = std::exchange(giving_native_a_turn, true);
  native.advance(runtime->private_comm);
  giving_native_a_turn = nested;
}

// Returns the present time.
Clock::time_point do_chores() PINION_WITHOUT_LOCK;

// Counts across calls, so that the chores are also done under a loop of calls that end quickly.
inline void count_polls(unsigned polls) {
  static constinit thread_local unsigned polls_since_chores = 0;
  if ((polls_since_chores += polls) < kPollsPerChores) return;
  polls_since_chores = 0;
  do_chores();
}

// The empty polls of one wait.
class Idling {
 public:
  Idling() = default;
  Idling(const Idling&) = delete;
  Idling& operator=(const Idling&) = delete;
  ~Idling() {
    if (shown_in_) [[unlikely]]
      shown_in_->waiting.store(false, std::memory_order_relaxed);
  }

  void restart() {
    polls_ = 0;
    next_chores_ = 0;
  }

  void after_empty_poll() {
    if (has_undecided_receives() && runtime->has_contests()) [[unlikely]]
      serve_undecided_receives();
    if (++polls_ >= kPollsPerChores || runtime->wait_policy.yields) return in_long_wait();
    if (native_in_use.load(std::memory_order_relaxed)) serve_native();
  }

 private:
  void serve_native();
  void in_long_wait();
  void sleep(Clock::time_point now);

  uint64_t polls_ = 0;        // In a row. A turn of the native MPI's counts as several.
  uint64_t next_chores_ = 0;  // Not 0 once the wait is a long one.
  transport::Presence* shown_in_ = nullptr;
  Clock::time_point since_;
  std::optional<uint32_t> rings_;  // Once it has asked its peers to wake it.
};

// After a wait or a test has succeeded.
inline void note_end_of_wait() PINION_WITHOUT_LOCK {
  if (native_in_use.load(std::memory_order_relaxed)) {
    native_is_behind.store(true, std::memory_order_relaxed);
  }
  // A program's ThreadSanitizer does not see the acquire in Transfer::done, but does see the lock.
  if (thread_sanitizer::is_present()) [[unlikely]] {
    const EngineGuard guard;
  }
}

// Drives the engine and the native MPI until `done()`, which is called without the engine's lock.
// If that holds at once the native MPI gets no turn: the caller may be one of the native MPI's
// callbacks.
template <class Condition>
void drive_until(Condition done) PINION_WITHOUT_LOCK {
  // A short wait pays for the chores at its start, when no answer can be there yet.
  constexpr unsigned kPollsPerWait = 4;
  Idling idling;
  for (bool first = true; !done(); first = false) {
    if (first) count_polls(kPollsPerWait);
    runtime->poll() ? idling.restart() : idling.after_empty_poll();
  }
}

void count_test();
void after_failed_test();

// The same for a call that must not wait: goes on only while that achieves something, and returns
// the last `done()`. In a flood it polls only once, which takes about as many messages as a test of
// the native MPI's would.
template <class Condition>
[[gnu::always_inline]] inline bool drive_briefly(Condition done, size_t more_polls)
    PINION_WITHOUT_LOCK {
  constexpr size_t kMostPolls = 64;
  size_t polls = 0;
  for (; !done(); ++polls) {
    if (polls == kMostPolls + more_polls || (polls > 0 && runtime->is_flooded()) ||
        !runtime->poll()) {
      after_failed_test();
      return false;
    }
  }
  if (polls > 0) count_polls(1);
  return true;
}

}  // namespace pinion::mpi::PINION_ABI
