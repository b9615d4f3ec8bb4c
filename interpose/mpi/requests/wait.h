// Waiting and testing on the program's behalf.
//
// A program may free the request of a receive, and infer from some other completion that its data
// has come. So each of these calls ends by delivering such abandoned receives.
#pragma once

#include "interpose/mpi/requests/request_table.h"
#include "interpose/mpi/runtime/waiting.h"

namespace pinion::mpi::PINION_ABI {

inline void deliver_abandoned() PINION_WITHOUT_LOCK {
  if (requests->awaits_deliveries()) [[unlikely]]
    requests->reap();
}

inline void after_completion() PINION_WITHOUT_LOCK {
  note_end_of_wait();
  deliver_abandoned();
}

template <class Condition>
void wait_until(Condition done) PINION_WITHOUT_LOCK {
  if (runtime == nullptr) return spin_until(done);
  drive_until(done);
  after_completion();
}

// For a test. Returns the last `done()`. A test of a long array may poll as often as that has
// requests, or a loop of such tests would walk it once for every few that complete.
template <class Condition>
[[gnu::always_inline]] inline bool poll_for(Condition done, size_t array_length = 0)
    PINION_WITHOUT_LOCK {
  if (runtime == nullptr) return done();
  if (!drive_briefly(done, array_length)) return false;
  after_completion();
  return true;
}

// Ends a blocking call.
[[gnu::always_inline]] inline int complete(Call call, Request& request, Status* status) {
  wait_until([&] { return request.done(); });
  return request.finish(status).raise(call);
}

// After a call of the native MPI's that may have completed a receive. Returns `error`.
inline int after_native_receive(int error) {
  deliver_abandoned();
  return error;
}

// Whether a wait for the native MPI's requests had better stay in Pinion, which then tests them.
inline bool must_poll_native_requests() {
  return runtime != nullptr &&
         (requests->awaits_deliveries() || has_undecided_receives() ||
          (showing_native_calls.load(std::memory_order_relaxed) && runtime->presence.has_work()));
}

// Null for a request of the native MPI's.
[[gnu::always_inline]] inline Request* find_own(const RequestHandle* handle) PINION_WITHOUT_LOCK {
  if (runtime == nullptr || handle == nullptr) return nullptr;
  const EngineGuard guard;
  return requests->find(*handle);
}

// Tests one request, and sets `flag`. True if it is active and done.
[[gnu::always_inline]] inline bool test_own(Request& request, int* flag, Status* status) {
  *flag = !request.active || poll_for([&] { return request.done(); });
  if (!request.active) set_empty(status);
  return request.active && *flag != 0;
}

}  // namespace pinion::mpi::PINION_ABI
