#include "interpose/mpi/runtime/native_progress.h"

#include "interpose/mpi/runtime/linger.h"
#include "interpose/mpi/runtime/waiting.h"

namespace pinion::mpi::PINION_ABI {
namespace {

using transport::Presence;
using transport::Waiting;

constinit std::atomic<bool> hooked{false};

// True if anything happened.
[[gnu::noinline]] bool poll_from_native() {
  constexpr unsigned kPollsPerLook = 32;
  constexpr unsigned kSkippedCalls = 7;
  static constinit unsigned idle_polls = 0;  // The engine's lock covers it.
  if (!hooked.load(std::memory_order_relaxed)) return false;
  if (!is_mpi_thread && engine_lock.is_biased()) return false;
  const EngineGuard guard;
  if (runtime == nullptr) return false;
  if (runtime->engine->progress()) return true;
  if (!runtime->wait_policy.yields) hook_calls_to_skip = kSkippedCalls;
  return ++idle_polls % kPollsPerLook == 0 && runtime->engine->on_idle(Clock::now(), Waiting::kYes);
}

// A poll takes as long as one of the native MPI's, and delays the message that the native MPI waits
// for. So after an empty one, the next few calls do nothing.
bool drive_from_native() {
  if (giving_native_a_turn) return false;
  if (hook_calls_to_skip == 0) return poll_from_native();
  --hook_calls_to_skip;
  return false;
}

// Open MPI, unlike MPICH, may be called from its hook. So a rank that is blocked there can still
// have a receive cancelled that a lane has a message for.
int drive_from_open_mpi() {
  const bool happened = drive_from_native();
  if (has_undecided_receives() && (is_mpi_thread || !engine_lock.is_biased()) &&
      !giving_native_a_turn && hooked.load(std::memory_order_relaxed) && runtime &&
      runtime->has_contests()) {
    serve_undecided_receives();
  }
  return happened ? 1 : 0;
}

bool install_hook() {
  if (auto* add = native.extension<int(int (*)())>("opal_progress_register")) {
    return add(drive_from_open_mpi) == kSuccess;
  }
  const auto poll = [](void*) {  // 1 is MPIX_ASYNC_DONE.
    drive_from_native();
    return hooked.load(std::memory_order_relaxed) ? 0 : 1;
  };
  auto* start = native.extension<int(int (*)(void*), void*, int)>("PMPIX_Async_start");
  return start != nullptr && start(poll, nullptr, Native::kNullStream) == kSuccess;
}

void start_threads() {
  const bool started = runtime->progress_threads
                           .emplace(runtime->engine.unguarded(), runtime->fabric.adapter_events(),
                                    process().options.progress_thread)
                           .started();
  if (started) return;
  log(LogLevel::kError, "rank %d cannot start its progress thread, and may stall", runtime->rank);
}

constinit std::array<Linger, kCalls.size()> lingers{};

// Before the rank waits in a native MPI that has no progress hook: does what can be done now, so
// that whatever comes later wakes the progress thread.
void hand_over_to_thread() {
  constexpr int kMostPolls = 64;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  EngineGuard guard;
  auto& engine = runtime->engine;
  bool more = true;
  bool needs_timer = false;
  for (int polls = 0; more && polls < kMostPolls; ++polls) {
    needs_timer = engine->listen();
    more = engine->progress();
  }
  if (engine->has_transfers()) more |= engine->on_idle(Clock::now(), Waiting::kYes);
  needs_timer |= engine->contests().any();
  guard.unlock();  // The thread may run at once, and gives up if it finds the lock taken.
  if (more || needs_timer) runtime->presence.thread_bell.ring();
}

void count_native_calls(Presence& presence, int change) {
  if (engine_lock.is_biased()) {
    presence.native_calls.store(presence.native_calls.load(std::memory_order_relaxed) + change,
                                std::memory_order_relaxed);
  } else {
    presence.native_calls += change;
  }
}

}  // namespace

void start_progress() {
  const bool wants_thread = process().options.progress_thread;
  hooked = true;
  hooked = install_hook();
  if (wants_thread || !hooked) start_threads();
  showing_native_calls = !hooked;
  runtime->notes.emplace_back("progress", std::string(hooked ? "by a hook" : "by a thread") +
                                              " in the host's calls, " +
                                              (wants_thread ? "and by a thread" : "and none") +
                                              " between calls; " + runtime->wait_policy.describe());
}

void prepare_progress_for_finalize() {
  if (!hooked || native.opal_progress) return;
  if (!runtime->progress_threads) start_threads();
  hooked = false;
  showing_native_calls = true;
}

// Gives the native MPI turns until it has taken all that has arrived. A turn takes only some
// packets and does not tell how many, so this goes by time: an empty turn is about as quick as the
// quickest so far.
void let_native_catch_up() {
  static constinit std::atomic<Clock::duration> quickest{Clock::duration::max()};
  native_is_behind.store(false, std::memory_order_relaxed);
  if (runtime == nullptr) return;
  const int most_turns = runtime->wait_policy.yields ? 2 : 256;
  Clock::time_point start = Clock::now();
  for (int turns = 0; turns < most_turns; ++turns) {
    give_native_a_turn();
    const Clock::time_point end = Clock::now();
    const Clock::duration time = end - std::exchange(start, end);
    const Clock::duration least = quickest.load(std::memory_order_relaxed);
    if (time < least) quickest.store(time, std::memory_order_relaxed);
    if (least != Clock::duration::max() && time < 2 * least) return;
  }
}

ShownNativeCall::ShownNativeCall(Call call) : call_(call) {
  Runtime* const own = runtime;
  if (own == nullptr || !own->progress_threads) return;
  presence_ = &own->presence;
  const CallTraits traits = kCallTraits[index_of(call_)];
  const bool has_work = presence_->has_work();
  if (has_work && traits.tests && !own->poll()) count_test();
  if (has_work && traits.may_wait && !own->wait_policy.yields)
    lingers[index_of(call_)].before_call();
  threads_work_ = own->progress_threads->work_in_native();
  count_native_calls(*presence_, 1);
  if (traits.may_wait && presence_->has_work()) hand_over_to_thread();
}

ShownNativeCall::~ShownNativeCall() {
  if (presence_ == nullptr) return;
  count_native_calls(*presence_, -1);
  const Runtime* const own = runtime;
  if (own == nullptr || &own->presence != presence_) return;
  lingers[index_of(call_)].after_call(own->progress_threads->work_in_native() - threads_work_);
}

bool has_progress_hook() { return hooked.load(std::memory_order_relaxed); }

}  // namespace pinion::mpi::PINION_ABI
