// A test double of the CUDA driver, with one device.
//
// Like the real one: device memory faults on any access by the host, freed addresses come back,
// buffer ids never do, nothing works before cuInit, and a copy needs a context on its own thread.
#pragma once

#include <cuda.h>

#include <atomic>
#include <vector>

struct CUctx_st {
  std::atomic<int> references{0};  // Alive while positive.
};

namespace fake_cuda {

inline std::atomic<bool> initialized{false};
inline thread_local std::vector<CUcontext> context_stack;

inline CUcontext current_context() {
  return context_stack.empty() ? nullptr : context_stack.back();
}

// The error of a call that needs a context, if any.
inline CUresult check_context() {
  if (!initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (current_context() == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return current_context()->references > 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

void free_memory_of(CUcontext context);

}  // namespace fake_cuda
