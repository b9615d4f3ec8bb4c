// Contexts. Each thread has its own stack of them, and no call makes one current unasked.
#pragma once

#include <cuda.h>

struct CUctx_st {
  bool alive = false;
  unsigned long long id = 0;
  unsigned flags = 0;
  CUdevice device = 0;
  CUresult fault = CUDA_SUCCESS;  // Of queued work. It sticks until the context is destroyed.
};

namespace fake_cuda {

CUcontext current_context();

// The error of a call that uses this context, if any.
CUresult check_context(CUcontext context);

// What goes with a context. Each is defined beside the thing it destroys.
void destroy_streams_of(CUcontext context);
void unload_modules_of(CUcontext context);
void free_memory_of(CUcontext context);

}  // namespace fake_cuda
