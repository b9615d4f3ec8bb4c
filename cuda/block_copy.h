// Queues the driver's calls for one Copy, on a stream of the current context.
#pragma once

#include "cuda/workspace.h"

namespace pinion::cuda {

struct BlockCopy : Copy {
  // Whether a copy for each block is as quick as the kernel.
  bool has_few_blocks() const;

  // Whether the driver knows the memory of every block. The kernel would fault on plain host
  // memory.
  bool is_all_known() const;

  // One launch for each table or scratch buffer that it fills, however the bytes are scattered.
  CUresult by_kernel(Scratch scratch, CUfunction kernel, Stream& keeps_tables) const;

  // A two-dimensional copy for each run of blocks where the driver does that, or else one copy for
  // each block.
  CUresult by_copies() const;

  bool unpacks() const { return direction == Direction::kUnpack; }

  const Api& api;
  CUstream stream;
};

}  // namespace pinion::cuda
