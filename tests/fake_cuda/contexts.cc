// Start-up, the device, and contexts. cuda.h turns the names into their versioned forms.

#include "tests/fake_cuda/state.h"

using fake_cuda::context_stack;

namespace {

CUctx_st primary;

// Stores `value`, if the driver is initialised and `device` is its one device.
template <class T>
CUresult answer(T* result, T value, CUdevice device = 0) {
  if (!fake_cuda::initialized) return CUDA_ERROR_NOT_INITIALIZED;
  if (device != 0) return CUDA_ERROR_INVALID_DEVICE;
  if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *result = value;
  return CUDA_SUCCESS;
}

CUresult create_context(CUcontext* context, CUdevice device) {
  const CUresult result = answer(context, CUcontext{}, device);
  if (result != CUDA_SUCCESS) return result;
  *context = new CUctx_st{1};  // Never freed, so that a destroyed one can be recognised.
  context_stack.push_back(*context);
  return CUDA_SUCCESS;
}

CUresult release(CUcontext context) {
  if (context == nullptr || context->references <= 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--context->references == 0) fake_cuda::free_memory_of(context);
  return CUDA_SUCCESS;
}

}  // namespace

extern "C" {

CUresult cuInit(unsigned) {
  fake_cuda::initialized = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorName(CUresult error, const char** name) {
  *name = error == CUDA_SUCCESS ? "CUDA_SUCCESS" : "an error of the CUDA test double";
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult error, const char** text) { return cuGetErrorName(error, text); }

CUresult cuDeviceGetCount(int* count) { return answer(count, 1); }

CUresult cuDeviceGet(CUdevice* device, int ordinal) { return answer(device, 0, ordinal); }

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  const CUresult result = answer(context, &primary, device);
  if (result == CUDA_SUCCESS) ++primary.references;
  return result;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice) { return release(&primary); }

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  answer(flags, 0U, device);
  return answer(active, primary.references > 0 ? 1 : 0, device);
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned, CUdevice device) {
  return create_context(context, device);
}

#if CUDA_VERSION >= 13000
CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams*, unsigned, CUdevice device) {
  return create_context(context, device);
}
#endif

CUresult cuCtxDestroy(CUcontext context) {
  if (context != nullptr && context == fake_cuda::current_context()) context_stack.pop_back();
  return release(context);
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return answer(context, fake_cuda::current_context());
}

CUresult cuCtxGetDevice(CUdevice* device) {
  const CUresult result = fake_cuda::check_context();
  return result == CUDA_SUCCESS ? answer(device, 0) : result;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  if (!context_stack.empty()) context_stack.pop_back();
  if (context != nullptr) context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  context_stack.push_back(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  if (context_stack.empty()) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = context_stack.back();
  context_stack.pop_back();
  return CUDA_SUCCESS;
}

// Every copy of this double is complete when it returns.
CUresult cuCtxSynchronize() { return fake_cuda::check_context(); }

CUresult cuStreamSynchronize(CUstream) { return fake_cuda::check_context(); }

}  // extern "C"
