#include "transport/progress_thread.h"

#include <algorithm>

namespace pinion::transport {
namespace {

using namespace std::chrono_literals;

// A tick takes some microseconds from the program. The period is short after a tick that found
// something to do, and then grows up to one of the two limits.
constexpr Clock::duration kShortestPeriod = 50us;
constexpr Clock::duration kPeriodWhileBusy = 1ms;
constexpr Clock::duration kLongestPeriod = 10ms;

// The program may be waiting for the lock.
constexpr int kMostPollsInATick = 64;

}  // namespace

ProgressThread::ProgressThread(Engine& engine, EngineLock& lock)
    : engine_(engine), lock_(lock), thread_("pinion-progress", [this] { run(); }) {}

void ProgressThread::run() {
  Clock::duration period = kPeriodWhileBusy;
  for (uint64_t polls = engine_.polls(); !stop_.wait_for(period); polls = engine_.polls()) {
    period = std::min(period * 3 / 2, kLongestPeriod);
    if (engine_.polls() == polls && lock_.try_visit()) {
      period = tick(period);
      lock_.end_visit();
    }
  }
}

// Unmatched messages are better left in the lanes, where they slow their senders, if the program
// is working through them. If it takes none, it may be in a collective that a sender has yet to
// reach; so the allowance grows with that time, and nothing waits for ever.
size_t ProgressThread::allowed_pile() {
  constexpr size_t kBytesPerMillisecond = 64 * kKiB;
  const Clock::time_point now = Clock::now();
  if (engine_.held_bytes() == 0 || engine_.messages_taken() != messages_taken_) last_take_ = now;
  messages_taken_ = engine_.messages_taken();
  return 2 * Throttle::kBudget + (now - last_take_) / 1ms * kBytesPerMillisecond;
}

// Returns the next period.
Clock::duration ProgressThread::tick(Clock::duration period) {
  const size_t allowed = allowed_pile();
  int polls = 0;
  while (polls < kMostPollsInATick && engine_.held_bytes() <= allowed && engine_.progress())
    ++polls;
  if (!engine_.busy()) return polls > 0 ? kPeriodWhileBusy : period;
  return polls > 0 ? kShortestPeriod : std::min(period, kPeriodWhileBusy);
}

}  // namespace pinion::transport
