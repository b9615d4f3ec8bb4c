// The driver's entry points. The versioned names are the ones whose ABI the header's types
// describe. Without an optional one, the path that needs it falls back to the next.
#pragma once

#include <cuda.h>

#include <array>
#include <string>

#include "base/loader/symbols.h"
#include "base/result.h"
#include "cache/memory_types.h"

namespace pinion::cuda {

// A question about an address, and the place for its answer.
struct Attribute {
  CUpointer_attribute name;
  void* value;
};

struct Api : Symbols {
  const char* name_of(CUresult error) const;
  // Nothing for CUDA_SUCCESS.
  std::optional<Failure> check(CUresult result, const char* what) const;

  // Reads all attributes in one call of cuPointerGetAttributes, which is the fast query for host
  // memory: it answers with zeros. False if the driver is not initialised, or has shut down.
  template <size_t kCount>
  bool ask(uintptr_t address, const Attribute (&attributes)[kCount]) const {
    std::array<CUpointer_attribute, kCount> names;
    std::array<void*, kCount> values;
    for (size_t i = 0; i < kCount; ++i) {
      names[i] = attributes[i].name;
      values[i] = attributes[i].value;
    }
    return pointer_attributes(kCount, names.data(), values.data(), address) == CUDA_SUCCESS;
  }

  // The buffer id of the allocation at `address`; 0 if there is none, also after the driver has
  // shut down.
  uint64_t buffer_id(uintptr_t address) const;

  PINION_REQUIRED(pointer_attributes, cuPointerGetAttributes);
  PINION_REQUIRED(push_context, cuCtxPushCurrent_v2);
  PINION_REQUIRED(pop_context, cuCtxPopCurrent_v2);
  PINION_REQUIRED(current_context, cuCtxGetCurrent);
  PINION_REQUIRED(current_device, cuCtxGetDevice);
  PINION_REQUIRED(get_device, cuDeviceGet);
  PINION_REQUIRED(primary_state, cuDevicePrimaryCtxGetState);
  PINION_REQUIRED(retain_primary, cuDevicePrimaryCtxRetain);
  PINION_REQUIRED(release_primary, cuDevicePrimaryCtxRelease_v2);
  PINION_REQUIRED(allocate, cuMemAlloc_v2);
  PINION_REQUIRED(free, cuMemFree_v2);
  PINION_REQUIRED(allocate_pinned, cuMemHostAlloc);
  PINION_REQUIRED(free_pinned, cuMemFreeHost);
  PINION_REQUIRED(device_to_host, cuMemcpyDtoHAsync_v2);
  PINION_REQUIRED(host_to_device, cuMemcpyHtoDAsync_v2);
  PINION_REQUIRED(device_to_device, cuMemcpyDtoDAsync_v2);
  PINION_REQUIRED(copy_any, cuMemcpyAsync);
  PINION_REQUIRED(priority_range, cuCtxGetStreamPriorityRange);
  PINION_REQUIRED(create_stream, cuStreamCreateWithPriority);
  PINION_REQUIRED(destroy_stream, cuStreamDestroy_v2);
  PINION_REQUIRED(synchronize_stream, cuStreamSynchronize);
  PINION_REQUIRED(is_capturing, cuStreamIsCapturing);
  PINION_REQUIRED(create_event, cuEventCreate);
  PINION_REQUIRED(destroy_event, cuEventDestroy_v2);
  PINION_REQUIRED(record_event, cuEventRecord);
  PINION_REQUIRED(query_event, cuEventQuery);

  PINION_OPTIONAL(version, cuDriverGetVersion);
  PINION_OPTIONAL(count_devices, cuDeviceGetCount);
  PINION_OPTIONAL(device_attribute, cuDeviceGetAttribute);
  PINION_OPTIONAL(error_name, cuGetErrorName);
  PINION_OPTIONAL(exchange_capture_mode, cuThreadExchangeStreamCaptureMode);
  PINION_OPTIONAL(pci_address, cuDeviceGetPCIBusId);
  PINION_OPTIONAL(copy_2d, cuMemcpy2DAsync_v2);
  PINION_OPTIONAL(allocate_managed, cuMemAllocManaged);
  PINION_OPTIONAL(pin, cuMemHostRegister_v2);
  PINION_OPTIONAL(unpin, cuMemHostUnregister);
  PINION_OPTIONAL(load_module, cuModuleLoadData);
  PINION_OPTIONAL(unload_module, cuModuleUnload);
  PINION_OPTIONAL(get_function, cuModuleGetFunction);
  PINION_OPTIONAL(launch, cuLaunchKernel);
  PINION_OPTIONAL(export_memory, cuIpcGetMemHandle);
  PINION_OPTIONAL(open_memory, cuIpcOpenMemHandle_v2);
  PINION_OPTIONAL(close_memory, cuIpcCloseMemHandle);
  PINION_OPTIONAL(export_range, cuMemGetHandleForAddressRange);
  PINION_OPTIONAL(flush_remote_writes, cuFlushGPUDirectRDMAWrites);
};

// Calls an optional entry point.
template <class... Parameters, class... Arguments>
CUresult call(CUresult (*function)(Parameters...), Arguments... arguments) {
  return function ? function(arguments...) : CUDA_ERROR_NOT_SUPPORTED;
}

// Makes a context current and restores the caller's afterwards. Meanwhile the thread's capture mode
// is relaxed, so that another thread's graph capture does not forbid allocations and queries.
class ContextScope {
 public:
  ContextScope(const Api& api, void* context)
      : api_(api), pushed_(api.push_context(static_cast<CUcontext>(context))) {
    call(api.exchange_capture_mode, &capture_mode_);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    call(api_.exchange_capture_mode, &capture_mode_);
    if (pushed_ == CUDA_SUCCESS) api_.pop_context(&popped);
  }

  CUresult result() const { return pushed_; }

 private:
  const Api& api_;
  const CUresult pushed_;
  CUstreamCaptureMode capture_mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

inline const char* Api::name_of(CUresult error) const {
  const char* name = nullptr;
  call(error_name, error, &name);
  return name ? name : "a CUDA error";
}

inline std::optional<Failure> Api::check(CUresult result, const char* what) const {
  if (result == CUDA_SUCCESS) return std::nullopt;
  return Failure{std::string(what) + " failed with " + name_of(result) + " (" +
                 std::to_string(result) + ")"};
}

inline uint64_t Api::buffer_id(uintptr_t address) const {
  unsigned long long id = 0;
  return ask(address, {{CU_POINTER_ATTRIBUTE_BUFFER_ID, &id}}) ? id : 0;
}

}  // namespace pinion::cuda
