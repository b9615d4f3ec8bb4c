// What surrounds every call that Pinion passes on to the native MPI for the program, so that each
// of the two advances while the rank is in the other. native_progress.cc acts on it.
#pragma once

#include <atomic>

#include "interpose/mpi/abi/call_marks.h"
#include "interpose/mpi/abi/calls.h"
#include "transport/presence.h"

namespace pinion::mpi::PINION_ABI {

// A wait has ended in Pinion. Without Pinion, that wait would also have taken the messages that had
// reached the native MPI by then, so the next test of the native MPI's must find them.
inline constinit std::atomic<bool> native_is_behind{false};

// Pinion's waits give the native MPI a turn after every poll, and not only now and then.
inline constinit std::atomic<bool> native_in_use{false};
inline constinit std::atomic<bool> native_stays_in_use{false};
// How often the waits have done their chores since the native MPI was last seen to have work.
inline constinit std::atomic<unsigned> chores_without_native_work{0};

// The program has started something that the native MPI advances only while it is called: a window,
// a nonblocking collective, or messages on a forwarded communicator.
inline void note_native_in_use() {
  if (!native_stays_in_use.load(std::memory_order_relaxed))
    native_in_use = native_stays_in_use = true;
}

// The same for a message to or from a rank without a lane. Its effect wears off, so that the turns
// do not slow a later phase in which the rank talks to its neighbours only.
inline void note_native_message() {
  chores_without_native_work.store(0, std::memory_order_relaxed);
  if (!native_in_use.load(std::memory_order_relaxed)) native_in_use = native_is_behind = true;
}

// How many receives from any source are undecided between the engine and the native MPI.
inline constinit std::atomic<int> undecided_receives{0};
inline bool has_undecided_receives() {
  return undecided_receives.load(std::memory_order_relaxed) != 0;
}

// These two are defined in p2p/shared_receive.cc. The first gives the native MPI all of those
// receives, and decides the ones that have a message from a lane.
void serve_undecided_receives();
// Lasts for one call of the native MPI's while there are such receives.
class CallWithUndecidedReceives {
 public:
  explicit CallWithUndecidedReceives(Call call);
  CallWithUndecidedReceives(const CallWithUndecidedReceives&) = delete;
  CallWithUndecidedReceives& operator=(const CallWithUndecidedReceives&) = delete;
  ~CallWithUndecidedReceives();

 private:
  const void* blocks_in_ = nullptr;  // The runtime.
};

// Set while the native MPI has no progress hook, so that the progress thread must know of its
// calls.
inline constinit std::atomic<bool> showing_native_calls{false};

// Tells the program's threads from any that the native MPI runs its progress engine on.
inline constinit thread_local bool is_mpi_thread = false;

struct CallTraits {
  bool leaves_work;  // See `native_in_use`.
  bool tests;        // It reports what has progressed, and does not wait.
  bool may_wait;
};

constexpr CallTraits traits_of(Call call) {
  std::string_view name = kCalls[index_of(call)].name;
  name.remove_prefix(name.find('_') + 1);
  if (name.ends_with("_c")) name.remove_suffix(2);
  const auto starts = [name](auto... prefixes) { return (name.starts_with(prefixes) || ...); };
  const bool tests =
      starts("Test", "Iprobe", "Improbe", "Request_get_status", "Parrived", "Win_test", "Win_sync");
  const bool starts_something =
      (starts("I") && !starts("Init", "Intercomm") && !tests) || name.ends_with("_init") ||
      starts("File_i", "Comm_idup", "Start", "Put", "Get", "Accumulate", "Rput", "Rget", "Racc");
  const bool is_local = starts("Pack", "Unpack", "Reduce_local", "Request_free", "Cancel");
  // A send or a receive is forwarded for MPI_PROC_NULL too, so p2p/decode.cc decides.
  const bool is_message = call < Call::Comm_dup;
  return {!is_message && (starts_something || starts("Win_", "Intercomm")), tests,
          !tests && !starts_something && !is_local};
}

inline constexpr auto kCallTraits = [] {
  std::array<CallTraits, kCalls.size()> all{};
  for (size_t call = 0; call < all.size(); ++call) all[call] = traits_of(static_cast<Call>(call));
  return all;
}();

// Set by a test of a native request, which is as good as the turn that a wait would give next.
inline constinit thread_local bool native_had_a_turn = false;

// How many more times the native MPI's progress hook returns at once on this thread.
inline constinit thread_local unsigned hook_calls_to_skip = 0;

// This and ShownNativeCall are defined in runtime/native_progress.cc.
void let_native_catch_up();

[[gnu::always_inline]] inline void before_native_call(Call call) {
  const CallTraits traits = kCallTraits[index_of(call)];
  is_mpi_thread = entered_native = true;
  if (traits.leaves_work) note_native_in_use();
  if (!traits.tests) return;
  hook_calls_to_skip = 0;  // The program may compute before it tests again.
  if (native_is_behind.load(std::memory_order_relaxed)) let_native_catch_up();
}

// Lasts for one call of a native MPI that has no progress hook.
class ShownNativeCall {
 public:
  explicit ShownNativeCall(Call call);
  ShownNativeCall(const ShownNativeCall&) = delete;
  ShownNativeCall& operator=(const ShownNativeCall&) = delete;
  ~ShownNativeCall();

 private:
  const Call call_;
  transport::Presence* presence_ = nullptr;
  Clock::duration threads_work_{};  // When the call began.
};

}  // namespace pinion::mpi::PINION_ABI
