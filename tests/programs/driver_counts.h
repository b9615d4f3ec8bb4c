// What has been asked of the CUDA driver's double so far, by anyone in this process.
#pragma once

#include "tests/fake_cuda/control.h"

// Copies and launches that do not wait.
static inline unsigned long work_queued(void) {
  return fake_cuda_calls("cuMemcpyDtoHAsync") + fake_cuda_calls("cuMemcpyHtoDAsync") +
         fake_cuda_calls("cuMemcpyDtoDAsync") + fake_cuda_calls("cuMemcpyAsync") +
         fake_cuda_calls("cuMemcpy2DAsync") + fake_cuda_calls("cuLaunchKernel");
}

static inline unsigned long waits(void) {
  return fake_cuda_calls("cuStreamSynchronize") + fake_cuda_calls("cuEventSynchronize") +
         fake_cuda_calls("cuCtxSynchronize") + fake_cuda_calls("cuMemcpy") +
         fake_cuda_calls("cuMemcpyDtoH") + fake_cuda_calls("cuMemcpyHtoD") +
         fake_cuda_calls("cuMemcpyDtoD");
}

static inline unsigned long host_copies(void) {
  return fake_cuda_calls("cuMemcpyDtoHAsync") + fake_cuda_calls("cuMemcpyHtoDAsync") +
         fake_cuda_calls("cuMemcpyDtoH") + fake_cuda_calls("cuMemcpyHtoD");
}
