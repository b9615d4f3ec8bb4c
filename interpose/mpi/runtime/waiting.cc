#include "interpose/mpi/runtime/waiting.h"

#include <sched.h>

namespace pinion::mpi::PINION_ABI {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kPollsPerNativeTurn = 8;
// A test stands for more time than a poll: the program works between two of them. So does a yield.
constexpr unsigned kPollsPerTest = 16;
// Some tens of microseconds.
constexpr unsigned kPollsOfLongWait = 4096;

// Going to sleep and waking take some microseconds.
constexpr Clock::duration kSpinBeforeSleep = 50us;
// Neither the native MPI nor an adapter ends a sleep, so each is a small part of the wait so far.
constexpr int kSleepsPerWait = 8;
constexpr Clock::duration kShortestSleep = 20us;
constexpr Clock::duration kLongestSleep = 1ms;
constexpr Clock::duration kLongestSleepForNative = 50us;

constinit std::atomic<int> waiting_threads{0};  // That have ever waited or tested.

// A yield would hand the core to any process, however low its priority, for a whole time slice. So
// on a node that has enough cores, a rank yields only where it may be keeping its own job waiting.
void yield_to_own_job() {
  if (runtime->wait_policy.may_yield && (waiting_threads.load(std::memory_order_relaxed) > 1 ||
                                         runtime->fabric.has_neighbour_on(sched_getcpu()))) {
    sched_yield();
  }
}

// Gives the native MPI a turn, and returns the present time. A turn that takes long has had work,
// such as a part of a large message that was started long ago.
Clock::time_point look_after_native() {
  constexpr Clock::duration kLongTurn = 4us;
  constexpr unsigned kChoresUntilIdle = 16;
  if (native_stays_in_use.load(std::memory_order_relaxed) || !runtime->has_native_routes) {
    give_native_a_turn();
    if (native_stays_in_use.load(std::memory_order_relaxed) !=
        native_in_use.load(std::memory_order_relaxed)) {
      native_in_use = native_stays_in_use.load();
    }
    return Clock::now();
  }
  const Clock::time_point start = Clock::now();
  give_native_a_turn();
  const Clock::time_point end = Clock::now();
  if (end - start > kLongTurn) {
    note_native_message();
  } else if (chores_without_native_work++ == kChoresUntilIdle) {
    native_in_use = false;
  }
  return end;
}

}  // namespace

Clock::time_point do_chores() {
  static constinit thread_local bool counted = false;
  if (!engine_lock.is_biased() && !std::exchange(counted, true)) ++waiting_threads;
  const int core = sched_getcpu() + 1;
  std::atomic<int32_t>& shown = runtime->presence.core;
  if (shown.load(std::memory_order_relaxed) != core) shown.store(core, std::memory_order_relaxed);

  if (has_undecided_receives()) serve_undecided_receives();
  const Clock::time_point now = look_after_native();
  const EngineGuard guard;
  runtime->look_for_revocations(now);
  runtime->engine->on_idle(now, transport::Waiting::kYes);
  return now;
}

void count_test() {
  const bool may_have_to_wake_a_peer = runtime->presence.has(transport::Presence::kTransfers);
  count_polls(may_have_to_wake_a_peer ? kPollsPerChores / 4 : kPollsPerTest);
}

void after_failed_test() {
  static constinit thread_local unsigned failed_tests = 0;
  count_test();
  if (has_undecided_receives()) serve_undecided_receives();
  if (native_in_use.load(std::memory_order_relaxed)) give_native_a_turn();
  if (runtime->wait_policy.yields) {
    sched_yield();
  } else if (++failed_tests % kPollsOfLongWait == 0) {
    yield_to_own_job();
  }
}

void Idling::serve_native() {
  polls_ += kPollsPerNativeTurn;
  if (!std::exchange(native_had_a_turn, false)) give_native_a_turn();
}

void Idling::in_long_wait() {
  const WaitPolicy& policy = runtime->wait_policy;
  if (next_chores_ == 0) {
    shown_in_ = &runtime->presence;
    next_chores_ = kPollsPerChores;
    since_ = {};
    rings_.reset();
    shown_in_->waiting.store(true, std::memory_order_relaxed);
  }
  const bool in_use = native_in_use.load(std::memory_order_relaxed);
  if (polls_ >= next_chores_ || rings_) {
    next_chores_ = polls_ + kPollsPerChores;
    const Clock::time_point now = do_chores();
    if (since_ == Clock::time_point()) since_ = now;
    if ((policy.sleeps || (policy.saves_quota && !in_use)) && now - since_ > kSpinBeforeSleep) {
      sleep(now);
    } else if (!policy.yields && polls_ >= kPollsOfLongWait) {
      yield_to_own_job();
    }
  } else if (in_use || polls_ >= kPollsOfLongWait) {
    // A long wait gives turns in any case, since Pinion does not see every use of the native MPI.
    serve_native();
    if (runtime->native_settings.yields) return;  // The turn has yielded.
  }
  if (policy.yields && !rings_) {
    polls_ += kPollsPerTest;
    sched_yield();
  }
}

// The request to be woken comes first, and the caller polls once more before the sleep.
void Idling::sleep(Clock::time_point now) {
  transport::Presence& presence = *shown_in_;
  const Clock::duration longest =
      native_in_use.load(std::memory_order_relaxed) ? kLongestSleepForNative : kLongestSleep;
  if (rings_) {
    presence.program_bell.wait(
        *rings_, std::clamp((now - since_) / kSleepsPerWait, kShortestSleep, longest));
  }
  rings_ = presence.ask_to_be_woken();
}

}  // namespace pinion::mpi::PINION_ABI
