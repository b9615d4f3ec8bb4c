// Pages that the driver has called host memory, and that have not been released since.
//
// A fixed table with one place for each page, so a fact may be crowded out but costs no allocation.
#pragma once

#include <algorithm>
#include <array>

#include "base/range.h"

namespace pinion::cache {

class HostPages {
 public:
  bool contains(uintptr_t address) const {
    return keys_[address / kGranule % kPlaces] == address / kGranule + 1;
  }

  void add(uintptr_t address) {
    keys_[address / kGranule % kPlaces] = address / kGranule + 1;
    empty_ = false;
  }

  void remove(Range range) {
    if (empty_ || range.empty()) return;
    const uintptr_t first = range.begin / kGranule;
    const uintptr_t last = (range.end - 1) / kGranule;
    for (uintptr_t page = first; page <= std::min(last, first + kPlaces - 1); ++page) {
      uintptr_t& key = keys_[page % kPlaces];
      if (key > first && key <= last + 1) key = 0;
    }
    empty_ = range == Range::everything();
  }

 private:
  static constexpr size_t kGranule = 4 * kKiB;  // No system has smaller pages.
  static constexpr size_t kPlaces = 2039;  // A prime, as buffers often lie a power of two apart.

  std::array<uintptr_t, kPlaces> keys_{};  // The page's number plus one.
  bool empty_ = true;
};

}  // namespace pinion::cache
