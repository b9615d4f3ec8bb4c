// The MPI profile: for each function the calls, bytes and time, by who performed them and why.
//
// With statistics or a trace, every exported call passes through a wrapper that adds to a table of
// its thread's. Otherwise there is no wrapper. Calls within calls are not counted.
#pragma once

#include "interpose/mpi/abi/arguments.h"
#include "interpose/mpi/abi/call_marks.h"

namespace pinion::mpi {

// Who performs a call. All but the first are reasons for the native MPI.
enum class Performer : uint8_t {
  kPinion,
  kAlwaysNative,
  kNoLanes,
  kNoLaneToPeer,
  kOtherCommunicator,
  kAcrossNodes,
  kCollectivesOff,
  kOneRank,
  kUnusualArguments,
  kNoPeer,
  kNativeRequests,
};

// The part that takes the ABI. Both are asked only after a call has succeeded, and may be null.
struct CallMeasure {
  uint64_t (*bytes)(Call call, const Words& words) = nullptr;
  // For a call that has entered the native MPI. Null: the native MPI performs every such call.
  Performer (*performer)(Call call, const Words& words) = nullptr;
};
inline constinit std::array<CallMeasure, kCalls.size()> call_measures{};

// Whether some thread has freed a datatype since this thread's call began.
bool may_have_lost_types();

// A function that counts `call`, and has `target` perform it. `is_own` is false if that is the
// native MPI's function itself.
void* profiled(Call call, void* target, bool is_own);

}  // namespace pinion::mpi
