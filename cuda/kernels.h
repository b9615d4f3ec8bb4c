// The text of Pinion's kernels. It is PTX, which the driver compiles, so the build needs no nvcc.
#pragma once

#include <string>

#include "base/data/reduction.h"

namespace pinion::cuda {

struct KernelSource {
  // The arguments are in copy_runs.ptx.
  static KernelSource for_copies();
  // The arguments are to, left, right and the bytes, as in Combination.
  static KernelSource for_reduction(Arithmetic arithmetic);

  const char* entry;
  int key;  // The same for the same text.
  std::string (*make_text)(Arithmetic);
  Arithmetic arithmetic;
};

constexpr unsigned kThreadsPerBlock = 256;

// For a kernel whose threads share so many units of work.
inline unsigned blocks_for(size_t units) {
  constexpr size_t kMostBlocks = 4096;  // More than any GPU runs at once.
  return std::min(units / kThreadsPerBlock + 1, kMostBlocks);
}

}  // namespace pinion::cuda
