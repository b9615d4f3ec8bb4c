// The process's mappings (VMAs), as the kernel sees them. A hook must not call these functions.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/range.h"

namespace pinion::hooks {

struct Vma {
  Range range;
  bool private_anonymous;
  bool accessible;
  bool writable;
  bool shared = false;
};

// The file behind MAP_ANONYMOUS | MAP_HUGETLB. Nothing can open it.
constexpr std::string_view kAnonymousHugePages = "/anon_hugepage (deleted)";

// Its cost hardly depends on how many mappings there are. It may not tell `writable` and `shared`.
std::optional<Vma> mapping_at(uintptr_t address);

// The mappings that overlap `range`, whole and in address order. Empty without /proc.
std::vector<Vma> mappings_over(Range range);

// The mappings that any userfaultfd has in write-protect mode. Slow: for /proc/self/smaps the
// kernel walks all of the process's page tables.
std::vector<Range> mappings_with_userfaultfd();

}  // namespace pinion::hooks
