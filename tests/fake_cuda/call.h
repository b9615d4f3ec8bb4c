// A strict test double of the CUDA driver, with a few devices.
//
// Every entry point starts with FAKE_CUDA_ENTER, which takes the one lock, counts the call, and
// returns an injected failure or the error for a missing precondition. Everything else in this
// folder's headers needs that lock. No state has a destructor: programs call from their own.
#pragma once

#include <cuda.h>

#include <cstring>
#include <mutex>
#include <string_view>

namespace fake_cuda {

enum class Needs { kNothing, kInit, kContext };

class Call {
 public:
  Call(std::string_view function, Needs needs);
  CUresult error() const { return error_; }

 private:
  std::unique_lock<std::mutex> guard_;
  CUresult error_ = CUDA_SUCCESS;
};

#define FAKE_CUDA_TRY(step)                            \
  do {                                                 \
    if (const CUresult failed = (step)) return failed; \
  } while (false)

#define FAKE_CUDA_ENTER(needs)                                   \
  const fake_cuda::Call call(__func__, fake_cuda::Needs::needs); \
  FAKE_CUDA_TRY(call.error())

inline std::mutex driver_lock;

// While set, this thread's calls are refused.
inline thread_local bool in_host_function = false;

// FAKE_CUDA_MEMORY.
size_t total_memory();

// FAKE_CUDA_DEVICES.
constexpr int kMostDevices = 8;
int device_count();

// FAKE_CUDA_PAGEABLE. Only the device's attributes follow it.
std::string_view pageable_access();

// A number that no buffer, context or handle of this process has had.
inline unsigned long long new_id() {
  static unsigned long long last = 0x100;  // Above the handles of the default streams.
  return ++last;
}

// A handle is never reused, so a destroyed one is recognised.
template <class Handle>
Handle new_handle() {
  return reinterpret_cast<Handle>(new_id());
}

template <class T>
CUresult answer(T* result, std::type_identity_t<T> value) {
  if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
  *result = value;
  return CUDA_SUCCESS;
}

// For a result whose type depends on an attribute.
template <class T>
CUresult answer_as(void* result, T value) {
  if (result == nullptr) return CUDA_ERROR_INVALID_VALUE;
  std::memcpy(result, &value, sizeof(T));  // NOLINT(bugprone-sizeof-expression)
  return CUDA_SUCCESS;
}

inline CUresult valid_if(bool condition) {
  return condition ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

inline CUresult check_device(CUdevice device) {
  return device >= 0 && device < device_count() ? CUDA_SUCCESS : CUDA_ERROR_INVALID_DEVICE;
}

}  // namespace fake_cuda

// The forms of calls that cuda.h does not declare in every release.
extern "C" {
CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device);
CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam* affinities, int count,
                        unsigned flags, CUdevice device);
CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context);
CUresult cuCtxSynchronize_v2(CUcontext context);
}
