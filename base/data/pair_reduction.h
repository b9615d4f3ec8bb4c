// MPI_MINLOC and MPI_MAXLOC, on arrays of a value and an index as C lays such structs out.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pinion {

template <class Value, class Index>
struct ValueAndIndex {
  Value value;
  Index index;
};

// right[i] = left[i] op right[i]. It touches no padding, and nothing needs to be aligned.
template <class Value, class Index, bool takes_largest>
void reduce_pairs(uintptr_t left, uintptr_t right, size_t count);

}  // namespace pinion
