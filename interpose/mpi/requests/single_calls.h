// Finding and testing one request of Pinion's.
#pragma once

#include "interpose/mpi/runtime/waiting.h"

namespace pinion::mpi::PINION_ABI {

// Null for a request of the native MPI's.
[[gnu::always_inline]] inline Request* find_own(const RequestHandle* handle) {
  if (runtime == nullptr || handle == nullptr) return nullptr;
  const std::lock_guard guard(runtime->lock);
  return runtime->requests.find(*handle);
}

// Sets `flag`. True if the request is active and done.
[[gnu::always_inline]] inline bool look_at(Request& request, int* flag, Status* status) {
  *flag = !request.active || poll_for([&] { return request.done(); });
  if (!request.active) set_empty(status);
  return request.active && *flag != 0;
}

}  // namespace pinion::mpi::PINION_ABI
