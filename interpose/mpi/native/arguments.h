// The arguments of a call, as machine words.
#pragma once

#include <array>
#include <optional>
#include <tuple>

#include "interpose/mpi/native/native.h"

namespace pinion::mpi::PINION_ABI {

using Words = std::array<Word, kMostArguments>;

// An array of counts or displacements, of either width.
struct Numbers {
  long long operator[](size_t i) const {
    return wide ? static_cast<const long long*>(start)[i] : static_cast<const int*>(start)[i];
  }

  const void* start;
  bool wide;
};

// A function ignores the words beyond its parameters.
inline int call_native(Call call, const Words& words) {
  return std::apply([call](auto... each) { return native.enter(call, each...); }, words);
}

// Performs a call in the native MPI's place, with buffers in host memory. Nothing if it leaves it
// to the native MPI. `large` says that `call` is a large-count form.
using Performer = std::optional<int>(Call call, bool large, const Words& words);
constexpr Performer* kByNative = nullptr;

}  // namespace pinion::mpi::PINION_ABI
