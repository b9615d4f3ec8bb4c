// The program's MPI call that a thread is in, while tracing or checking.
#pragma once

#include <algorithm>
#include <array>

#include "base/range.h"
#include "trace/format.h"

namespace pinion::trace {

// Held by value, because an error handler may leave the call by longjmp or an exception.
struct CurrentCall {
  // Whether an argument points into `range`.
  bool names(Range range) const {
    return name && std::any_of(arguments.begin(), arguments.end(),
                               [&](uintptr_t word) { return range.contains(word); });
  }

  const char* name = nullptr;  // A literal. Null outside any call.
  // Why the call registers or deregisters memory, if the call itself tells that.
  Reason purpose = Reason::kUnknown;
  // The address of its stack frame. A call with a lower one is nested in this call.
  uintptr_t frame = 0;
  uintptr_t caller = 0;  // The return address.
  std::array<uintptr_t, 13> arguments{};
};

inline constinit thread_local CurrentCall current_call;

}  // namespace pinion::trace
