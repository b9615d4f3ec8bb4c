// An operation, and the elements that it combines. An array of those is named by its address.
#pragma once

#include <functional>

#include "base/data/buffer.h"
#include "base/data/reduction.h"

namespace pinion::transport::collectives {

struct Reducer {
  uintptr_t element(uintptr_t array, size_t index) const { return array + index * extent; }

  Buffer buffer(uintptr_t array, size_t count) const {
    if (!layout) return {array, count * width, nullptr};
    Layout::Ref all = Layout::repeat(layout, count, extent);
    if (all->contiguous()) return {array + all->first_offset(), count * width, nullptr};
    return {array, count * width, std::move(all)};
  }

  // How many elements hold about that much data. At least one. The extent plays no part, since the
  // ranks may differ in it; so the count is also bounded where there may be large gaps.
  size_t count_in(size_t bytes) const {
    constexpr size_t kMostWithGaps = 4096;
    const size_t count = std::max<size_t>(bytes / std::max<size_t>(width, 1), 1);
    return vectorized ? count : std::min(count, kMostWithGaps);
  }

  size_t width = 0;  // The bytes of data in an element.
  ptrdiff_t extent = 0;
  Layout::Ref layout{};  // Of one element. Null if they are numbers side by side.

  // A predefined operation on such numbers. It can combine a message as that arrives.
  ReduceFunction* vectorized = nullptr;
  Arithmetic arithmetic{};  // The same, for a GPU.
  // Any other: right[i] = left[i] op right[i].
  std::function<void(uintptr_t left, uintptr_t right, size_t count)> apply{};
  bool commutes = true;
};

}  // namespace pinion::transport::collectives
