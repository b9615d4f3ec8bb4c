// Everything in this folder is compiled once for each ABI, into the namespace that PINION_ABI
// names. This header brings in that ABI's adapter, and adds what all ABIs have in common.
#pragma once

#include <cstdint>
#include <type_traits>

#include "interpose/mpi/abi/mpich.h"
#include "interpose/mpi/abi/openmpi.h"

namespace pinion::mpi::PINION_ABI {

using Aint = intptr_t;
using File = struct FileObject*;

// MPI_Count as an argument of a large-count call, a type of its own so that `forward` can tell.
enum LargeCount : long long {};

constexpr int kSuccess = 0;
constexpr int kErrBuffer = 1;
constexpr int kErrCount = 2;
constexpr int kErrType = 3;
constexpr int kAnyTag = -1;
constexpr int kUndefined = -32766;
constexpr int kThreadMultiple = 3;
constexpr int kDistributedGraph = 3;
constexpr uintptr_t kAutomaticBuffer = -2;

// In the order of MPI_COMBINER_NAMED and its followers.
enum class Combiner {
  kNamed = kCombinerNamed,
  kDup,
  kContiguous,
  kVector,
  kHvectorInteger,
  kHvector,
  kIndexed,
  kHindexedInteger,
  kHindexed,
  kIndexedBlock,
  kStructInteger,
  kStruct,
  kSubarray,
  kDarray,
  kF90Real,
  kF90Complex,
  kF90Integer,
  kResized,
  kHindexedBlock,
  kValueIndex,
};

template <class Handle>
uint64_t key_of(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<uintptr_t>(handle);
  } else {
    return static_cast<uint32_t>(handle);
  }
}

inline bool is_wanted(const Status* status) { return status != status_ignore() && status; }

// Leaves the error field alone, as a call that completes one operation must.
inline void set_status(Status* status, int source, int tag, size_t size, bool cancelled = false) {
  if (!is_wanted(status)) return;
  status->source = source;
  status->tag = tag;
  status->set_outcome(size, cancelled);
}

inline void set_empty(Status* status) {
  set_status(status, kAnySource, kAnyTag, 0);
  if (is_wanted(status)) status->error = kSuccess;
}

}  // namespace pinion::mpi::PINION_ABI
