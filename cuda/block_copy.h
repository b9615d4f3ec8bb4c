// Queues the copies between part of a device buffer and its packed form, on the default stream of
// the current context.
#pragma once

#include "cuda/workspace.h"

namespace pinion::cuda {

struct BlockCopy {
  // Whether a copy for each block is as quick as the kernel.
  bool has_few_blocks() const;

  // Whether the driver knows the memory of every block. The kernel would fault on plain host
  // memory.
  bool is_all_known() const;

  // One launch for each 4 MiB or 131,072 irregular blocks, however the bytes are scattered.
  CUresult by_kernel(const Workspace& workspace, CUfunction kernel) const;

  // A two-dimensional copy for each run of blocks where the driver does that, or else one copy for
  // each block.
  CUresult by_copies() const;

  const Api& api;
  const Buffer& device;
  size_t position;
  size_t size;
  Packed packed;
  bool unpacking;
};

}  // namespace pinion::cuda
