// The devices and their contexts. cuda.h turns the names into their versioned forms.

#include "tests/fake_cuda/contexts.h"

#include <cuda.h>

#include <array>
#include <cstdio>
#include <deque>
#include <string>

#include "tests/fake_cuda/call.h"
#include "tests/fake_cuda/control.h"
#include "tests/fake_cuda/memory.h"
#include "tests/fake_cuda/streams.h"

namespace fake_cuda {
namespace {

// Not a vector, which would be destroyed before the program's exit handlers run.
thread_local std::array<CUcontext, 256> stack;
thread_local size_t depth = 0;

std::array<CUctx_st, kMostDevices> primaries;
std::array<int, kMostDevices> primary_references;
int contexts_created = 0;
auto& created = *new std::deque<CUctx_st>;  // Kept, so that a destroyed one can be recognised.

void activate(CUcontext context, CUdevice device) {
  *context = {.alive = true, .id = new_id(), .flags = context->flags, .device = device};
  ++contexts_created;
}

void destroy(CUcontext context) {
  if (!context->alive) return;
  finish_all(context);
  destroy_streams_of(context);
  unload_modules_of(context);
  free_memory_of(context);
  *context = {};
}

CUresult push(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  if (depth == stack.size()) return CUDA_ERROR_OUT_OF_MEMORY;
  stack[depth++] = context;
  return CUDA_SUCCESS;
}

CUresult create(CUcontext* context, unsigned flags, CUdevice device) {
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(valid_if(context != nullptr && (flags & ~CU_CTX_FLAGS_MASK) == 0));
  *context = &created.emplace_back(CUctx_st{.flags = flags});
  activate(*context, device);
  return push(*context);
}

CUcontext or_current(CUcontext context) { return context ? context : current_context(); }

CUresult synchronize(CUcontext context) {
  FAKE_CUDA_TRY(check_context(context));
  finish_all(context);
  trim_pools();
  return context->fault;
}

// Whatever is not listed, the device lacks.
int attribute_value(CUdevice_attribute attribute) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y: return 1024;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X:
    case CU_DEVICE_ATTRIBUTE_MAX_PITCH: return kMaxPitch;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: return 32;
    case CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT: return kPitchAlignment;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR: return 2048;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT:
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return 8;
    case CU_DEVICE_ATTRIBUTE_ASYNC_ENGINE_COUNT: return 2;
    case CU_DEVICE_ATTRIBUTE_PCI_BUS_ID:
    case CU_DEVICE_ATTRIBUTE_CAN_MAP_HOST_MEMORY:
    case CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_KERNELS:
    case CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS:
    case CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY:
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_STREAM_PRIORITIES_SUPPORTED:
    case CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING:
    case CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED: return 1;
    case CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS:
      return CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST;
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS: return pageable_access() != "none";
    case CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES:
      return pageable_access() == "ats";
    default: return 0;
  }
}

CUresult answer_text(char* result, int size, const char* text) {
  FAKE_CUDA_TRY(valid_if(result != nullptr && size > 0));
  std::snprintf(result, size, "%s", text);
  return CUDA_SUCCESS;
}

}  // namespace

CUcontext current_context() { return depth == 0 ? nullptr : stack[depth - 1]; }

CUresult check_context(CUcontext context) {
  if (context == nullptr) return CUDA_ERROR_INVALID_CONTEXT;
  return context->alive ? context->fault : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

extern "C" {

int fake_cuda_contexts_created() {
  const std::lock_guard guard(driver_lock);
  return contexts_created;
}

CUresult cuDeviceGetCount(int* count) {
  FAKE_CUDA_ENTER(kInit);
  return answer(count, device_count());
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(ordinal));
  return answer(device, ordinal);
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  return answer_text(name, size, "CUDA test double");
}

CUresult cuDeviceGetPCIBusId(char* name, int size, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  return answer_text(name, size, ("0000:0" + std::to_string(1 + device) + ":00.0").c_str());
}

CUresult cuDeviceGetUuid_v2(CUuuid* uuid, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  CUuuid own{"fake CUDA GPU "};
  own.bytes[std::strlen(own.bytes)] = static_cast<char>('0' + device);
  return answer(uuid, own);
}

CUresult cuDeviceTotalMem(size_t* bytes, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  return answer(bytes, total_memory());
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(valid_if(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX));
  return answer(value, attribute_value(attribute));
}

CUresult cuDeviceCanAccessPeer(int* can, CUdevice device, CUdevice peer) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(check_device(peer));
  return answer(can, device != peer);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(answer(context, &primaries[device]));
  if (!primaries[device].alive) activate(&primaries[device], device);
  ++primary_references[device];
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  if (primary_references[device] == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (--primary_references[device] == 0) destroy(&primaries[device]);
  return CUDA_SUCCESS;
}

// The references stay, but only the next retain makes the context usable.
CUresult cuDevicePrimaryCtxReset(CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  destroy(&primaries[device]);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned* flags, int* active) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(answer(flags, primaries[device].flags));
  return answer(active, primaries[device].alive);
}

CUresult cuDevicePrimaryCtxSetFlags(CUdevice device, unsigned flags) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_device(device));
  FAKE_CUDA_TRY(valid_if((flags & ~CU_CTX_FLAGS_MASK) == 0));
  primaries[device].flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxCreate_v2(CUcontext* context, unsigned flags, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  return create(context, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext* context, CUexecAffinityParam*, int, unsigned flags,
                        CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  return create(context, flags, device);
}

#if CUDA_VERSION >= 12050
CUresult cuCtxCreate_v4(CUcontext* context, CUctxCreateParams*, unsigned flags, CUdevice device) {
  FAKE_CUDA_ENTER(kInit);
  return create(context, flags, device);
}
#endif

CUresult cuCtxDestroy(CUcontext context) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(valid_if(context != nullptr));
  if (context == &primaries[context->device] || !context->alive) return CUDA_ERROR_INVALID_CONTEXT;
  if (context == current_context()) --depth;
  destroy(context);
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  FAKE_CUDA_ENTER(kInit);
  return answer(context, current_context());
}

CUresult cuCtxSetCurrent(CUcontext context) {
  FAKE_CUDA_ENTER(kInit);
  if (depth > 0) --depth;
  return context ? push(context) : CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
  FAKE_CUDA_ENTER(kInit);
  return push(context);
}

CUresult cuCtxPopCurrent(CUcontext* context) {
  FAKE_CUDA_ENTER(kInit);
  if (depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  if (context != nullptr) *context = current_context();
  --depth;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice* device) {
  FAKE_CUDA_ENTER(kContext);
  return answer(device, current_context()->device);
}

CUresult cuCtxGetDevice_v2(CUdevice* device, CUcontext context) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_context(or_current(context)));
  return answer(device, or_current(context)->device);
}

CUresult cuCtxGetId(CUcontext context, unsigned long long* id) {
  FAKE_CUDA_ENTER(kInit);
  context = or_current(context);
  if (context == nullptr || !context->alive) return check_context(context);
  return answer(id, context->id);
}

CUresult cuCtxGetApiVersion(CUcontext context, unsigned* version) {
  FAKE_CUDA_ENTER(kInit);
  FAKE_CUDA_TRY(check_context(or_current(context)));
  return answer(version, 3020);
}

CUresult cuCtxGetFlags(unsigned* flags) {
  FAKE_CUDA_ENTER(kContext);
  return answer(flags, current_context()->flags);
}

CUresult cuCtxSetFlags(unsigned flags) {
  FAKE_CUDA_ENTER(kContext);
  FAKE_CUDA_TRY(valid_if((flags & ~CU_CTX_FLAGS_MASK) == 0));
  current_context()->flags = flags;
  return CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  FAKE_CUDA_ENTER(kContext);
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = kGreatestPriority;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  FAKE_CUDA_ENTER(kInit);
  return synchronize(current_context());
}

CUresult cuCtxSynchronize_v2(CUcontext context) {
  FAKE_CUDA_ENTER(kInit);
  return synchronize(or_current(context));
}

}  // extern "C"
}  // namespace fake_cuda
