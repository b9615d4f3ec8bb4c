// Everything in this folder is compiled once for each ABI, into the namespace that PINION_ABI
// names. This header brings in that ABI's adapter, and adds what all ABIs have in common.
#pragma once

#include <cstdint>
#include <type_traits>

#include "interpose/mpi/abi/mpich.h"
#include "interpose/mpi/abi/openmpi.h"
#include "interpose/mpi/abi/standard.h"

namespace pinion::mpi::PINION_ABI {

using Aint = intptr_t;
using File = struct FileObject*;

// MPI_Count as an argument of a large-count call, a type of its own so that `forward` can tell.
enum LargeCount : long long {};

constexpr int kSuccess = 0;
constexpr int kErrBuffer = 1;
constexpr int kErrCount = 2;
constexpr int kErrType = 3;
constexpr int kUndefined = -32766;

constexpr Combiner combiner_of(int constant) {
  const auto place = static_cast<size_t>(constant - kCombinerNamed);
  return place < kCombinerOrder.size() ? kCombinerOrder[place] : Combiner::kUnknown;
}

template <class Handle>
uint64_t key_of(Handle handle) {
  if constexpr (std::is_pointer_v<Handle>) {
    return reinterpret_cast<uintptr_t>(handle);
  } else {
    return static_cast<std::make_unsigned_t<Handle>>(handle);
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
