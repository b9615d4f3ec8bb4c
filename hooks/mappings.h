// The process's mappings (VMAs), as the kernel sees them. Never from a hook.
#pragma once

#include <vector>

#include "base/range.h"

namespace pinion::hooks {

struct Vma {
  Range range;
  bool private_anonymous;
  bool accessible;
  bool writable;
};

// The mappings that overlap `range`, whole and in address order. Empty without /proc.
std::vector<Vma> mappings_over(Range range);

}  // namespace pinion::hooks
