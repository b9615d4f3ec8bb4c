#include "check/footprint.h"

namespace pinion::check {

Footprint::Footprint(const Buffer& buffer) {
  buffer.for_each_run(0, buffer.size, [this](const Run& run) {
    const uintptr_t last = run.address + (run.count - 1) * run.stride;
    const Range span{std::min(run.address, last), std::max(run.address, last) + run.size};
    const size_t stride = std::abs(run.stride);
    const bool has_gaps = run.count > 1 && stride > run.size;
    combs_.push_back(has_gaps ? Comb{span, run.size, stride}
                              : Comb{span, span.size(), span.size()});
  });
  std::sort(combs_.begin(), combs_.end(),
            [](const Comb& a, const Comb& b) { return a.span.begin < b.span.begin; });
  uintptr_t reach = 0;
  for (Comb& comb : combs_) comb.reach = reach = std::max(reach, comb.span.end);
}

bool Footprint::Comb::overlaps(Range range) const {
  if (!span.overlaps(range)) return false;
  if (range.begin <= span.begin) return true;
  const size_t phase = (range.begin - span.begin) % stride;
  return phase < size || range.size() > stride - phase;
}

// With equal strides the pattern repeats, so the first block of the comb that starts later decides.
bool Footprint::Comb::overlaps(const Comb& other) const {
  if (stride == other.stride) {
    const Comb& later = span.begin < other.span.begin ? other : *this;
    const Comb& earlier = &later == this ? other : *this;
    return earlier.overlaps(Range{later.span.begin, later.span.begin + later.size});
  }
  const Comb& coarse = stride > other.stride ? *this : other;
  const Comb& fine = &coarse == this ? other : *this;
  const uintptr_t end = std::min(coarse.span.end, fine.span.end);
  for (uintptr_t block = coarse.span.begin; block < end; block += coarse.stride) {
    if (fine.overlaps(Range{block, block + coarse.size})) return true;
  }
  return false;
}

template <class Other>
bool Footprint::any_overlaps(Range span, const Other& other) const {
  auto comb = std::partition_point(combs_.begin(), combs_.end(),
                                   [&](const Comb& each) { return each.reach <= span.begin; });
  for (; comb != combs_.end() && comb->span.begin < span.end; ++comb) {
    if (comb->span.overlaps(span) && comb->overlaps(other)) return true;
  }
  return false;
}

bool Footprint::overlaps(Range range) const { return !range.empty() && any_overlaps(range, range); }

bool Footprint::overlaps(const Footprint& other) const {
  return std::any_of(combs_.begin(), combs_.end(),
                     [&](const Comb& comb) { return other.any_overlaps(comb.span, comb); });
}

}  // namespace pinion::check
