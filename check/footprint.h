// Exactly the bytes that a buffer covers. It stores one entry for each strided run, however many
// blocks the run has.
#pragma once

#include <vector>

#include "base/data/buffer.h"

namespace pinion::check {

class Footprint {
 public:
  // `buffer` must not be empty.
  explicit Footprint(const Buffer& buffer);

  Range span() const { return {combs_.front().span.begin, combs_.back().reach}; }

  // Neither allocates.
  bool overlaps(Range range) const;
  bool overlaps(const Footprint& other) const;

 private:
  // Blocks at equal distances, with gaps between them; or one block, whose stride is then its size.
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
