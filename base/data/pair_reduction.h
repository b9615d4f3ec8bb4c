// MPI_MINLOC and MPI_MAXLOC, on arrays of a value and an index as C lays such structs out.
#pragma once

#include <cstddef>
#include <cstring>

#include "base/range.h"

namespace pinion {

template <class Value, class Index>
struct ValueAndIndex {
  Value value;
  Index index;
};

// right[i] = left[i] op right[i]. It touches no padding, and nothing needs to be aligned.
template <class Value, class Index, bool takes_largest>
void reduce_pairs(uintptr_t left, uintptr_t right, size_t count) {
  using Pair = ValueAndIndex<Value, Index>;
  const auto load = [](uintptr_t at) {
    Pair pair;
    std::memcpy(&pair.value, pointer_to(at), sizeof(Value));
    std::memcpy(&pair.index, pointer_to(at + offsetof(Pair, index)), sizeof(Index));
    return pair;
  };
  for (size_t offset = 0; offset < count * sizeof(Pair); offset += sizeof(Pair)) {
    const Pair a = load(left + offset);
    const Pair b = load(right + offset);
    const bool better = takes_largest ? a.value > b.value : a.value < b.value;
    if (!better && !(a.value == b.value && a.index < b.index)) continue;
    std::memcpy(pointer_to(right + offset), &a.value, sizeof(Value));
    std::memcpy(pointer_to(right + offset + offsetof(Pair, index)), &a.index, sizeof(Index));
  }
}

}  // namespace pinion
