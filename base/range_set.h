// A set of addresses, kept as disjoint ranges.
#pragma once

#include <iterator>
#include <map>

#include "base/range.h"

namespace pinion {

class RangeSet {
 public:
  // Neighbouring ranges stay apart, so that the count follows the number of additions.
  size_t count() const { return ends_.size(); }

  void add(Range range) {
    remove(range);
    ends_[range.begin] = range.end;
  }

  void remove(Range range) {
    auto at = first_ending_after(range.begin);
    while (at != ends_.end() && at->first < range.end) {
      const Range old{at->first, at->second};
      at = ends_.erase(at);
      if (old.begin < range.begin) ends_[old.begin] = range.begin;
      if (old.end > range.end) ends_[range.end] = old.end;
    }
  }

  bool covers(Range range) const {
    for (auto at = first_ending_after(range.begin); !range.empty(); ++at) {
      if (at == ends_.end() || at->first > range.begin) return false;
      range.begin = at->second;
    }
    return true;
  }

 private:
  using Ends = std::map<uintptr_t, uintptr_t>;

  Ends::const_iterator first_ending_after(uintptr_t address) const {
    const auto after = ends_.upper_bound(address);
    return after != ends_.begin() && std::prev(after)->second > address ? std::prev(after) : after;
  }

  Ends ends_;
};

}  // namespace pinion
