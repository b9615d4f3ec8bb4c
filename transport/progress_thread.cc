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

// A peer is checked once something has waited for it through one whole period.
constexpr Clock::duration kCheckPeriod = 1s;

// The program may be waiting for the lock.
constexpr int kMostPollsInATick = 64;

}  // namespace

ProgressThread::ProgressThread(Engine& engine, EngineLock& lock,
                               const std::atomic<bool>& inside_host)
    : engine_(engine),
      lock_(lock),
      inside_host_(inside_host),
      thread_("pinion-progress", [this] { run(); }) {}

void ProgressThread::run() {
  Clock::duration period = kPeriodWhileBusy;
  Clock::time_point last_check = Clock::now();
  for (uint64_t polls = engine_.polls(); !stop_.wait_for(period); polls = engine_.polls()) {
    if (const Clock::time_point now = Clock::now(); now - last_check > kCheckPeriod) {
      last_check = now;
      engine_.ask_for_check();
    }
    period = std::min(period * 3 / 2, kLongestPeriod);
    if (engine_.polls() == polls && lock_.try_visit()) {
      period = tick(period);
      lock_.end_visit();
    }
  }
}

// Pinion does not see every call of the host's. A program that has long taken no message may be in
// one that waits for a sender.
bool ProgressThread::program_waits() {
  constexpr Clock::duration kLongAbsence = 30s;
  const Clock::time_point now = Clock::now();
  if (!engine_.is_flooded() || engine_.messages_taken() != messages_taken_) last_take_ = now;
  messages_taken_ = engine_.messages_taken();
  return inside_host_.load(std::memory_order_relaxed) || now - last_take_ > kLongAbsence;
}

// Returns the next period.
Clock::duration ProgressThread::tick(Clock::duration period) {
  const Waiting waiting = program_waits() ? Waiting::kBlocked : Waiting::kNo;
  int polls = 0;
  while (polls < kMostPollsInATick && engine_.progress(waiting)) ++polls;
  if (!engine_.busy()) return polls > 0 ? kPeriodWhileBusy : period;
  return polls > 0 ? kShortestPeriod : std::min(period, kPeriodWhileBusy);
}

}  // namespace pinion::transport
