// Exactly the bytes that a buffer covers, in a space that follows its runs, not its blocks.
#pragma once

#include <vector>

#include "base/data/buffer.h"

namespace pinion::check {

class Footprint {
 public:
  // `buffer` has some bytes.
  explicit Footprint(const Buffer& buffer);

  Range span() const { return {combs_.front().span.begin, combs_.back().reach}; }

  // Neither allocates.
  bool overlaps(Range range) const;
  bool overlaps(const Footprint& other) const;

 private:
  // Blocks at equal distances, with gaps between them; or one block, which is then its own stride.
  struct Comb {
    bool overlaps(Range range) const;
    bool overlaps(const Comb& other) const;

    Range span;
    size_t size;
    size_t stride;
    uintptr_t reach = 0;  // The highest end of this one and those before it.
  };

  template <class Other>
  bool any_overlaps(Range span, const Other& other) const;

  std::vector<Comb> combs_;  // By their start.
};

}  // namespace pinion::check
