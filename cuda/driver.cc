#include "cuda/driver.h"

#include <cuda.h>
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <string_view>

#include "base/log.h"

namespace pinion::cuda {

// The versioned names are the ones whose ABI the header's types describe.
struct Api {
  template <class Function>
  Function* find(const char* name) {
    void* symbol = dlsym(library, name);
    if (symbol == nullptr) missing = name;
    return reinterpret_cast<Function*>(symbol);
  }

  void* library;
  const char* missing = nullptr;
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define PINION_DRIVER_CALL(member, name) decltype(&name) member = find<decltype(name)>(#name)
  PINION_DRIVER_CALL(pointer_attributes, cuPointerGetAttributes);
  PINION_DRIVER_CALL(push_context, cuCtxPushCurrent_v2);
  PINION_DRIVER_CALL(pop_context, cuCtxPopCurrent_v2);
  PINION_DRIVER_CALL(current_context, cuCtxGetCurrent);
  PINION_DRIVER_CALL(get_device, cuDeviceGet);
  PINION_DRIVER_CALL(primary_state, cuDevicePrimaryCtxGetState);
  PINION_DRIVER_CALL(retain_primary, cuDevicePrimaryCtxRetain);
  PINION_DRIVER_CALL(release_primary, cuDevicePrimaryCtxRelease_v2);
  PINION_DRIVER_CALL(device_to_host, cuMemcpyDtoH_v2);
  PINION_DRIVER_CALL(host_to_device, cuMemcpyHtoD_v2);
  PINION_DRIVER_CALL(synchronize_stream, cuStreamSynchronize);
#undef PINION_DRIVER_CALL
};

namespace {

// How many objects the loader has ever added. Hooking dlopen instead would change whose run path
// it searches.
uint64_t objects_loaded() {
  uint64_t count = 0;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        *static_cast<uint64_t*>(result) = object->dlpi_adds;
        return 1;
      },
      &count);
  return count;
}

// A reference to the loaded driver, which then stays loaded. Null if there is none.
void* open_loaded_driver() {
  std::string path;
  dl_iterate_phdr(
      [](dl_phdr_info* object, size_t, void* result) {
        const std::string_view name = object->dlpi_name;
        if (!name.substr(name.rfind('/') + 1).starts_with("libcuda.so")) return 0;
        *static_cast<std::string*>(result) = name;
        return 1;
      },
      &path);
  return path.empty() ? nullptr : dlopen(path.c_str(), RTLD_LAZY | RTLD_NOLOAD);
}

// Makes a context that can reach the memory current, and restores the caller's afterwards.
class ContextScope {
 public:
  ContextScope(const Api& api, const cache::MemoryType& type) : api_(api) {
    auto* context = static_cast<CUcontext>(type.context);
    if (context == nullptr) context = retain_active_primary(type.ordinal);
    if (context == nullptr) api.current_context(&context);
    result_ = api.push_context(context);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (result_ == CUDA_SUCCESS) api_.pop_context(&popped);
    if (retained_) api_.release_primary(*retained_);
  }

  CUresult result() const { return result_; }

 private:
  // Pool and VMM memory belongs to no context. Retaining an inactive one would create it.
  CUcontext retain_active_primary(int ordinal) {
    CUdevice device = 0;
    unsigned flags = 0;
    int active = 0;
    CUcontext context = nullptr;
    if (api_.get_device(&device, ordinal) == CUDA_SUCCESS &&
        api_.primary_state(device, &flags, &active) == CUDA_SUCCESS && active != 0 &&
        api_.retain_primary(&context, device) == CUDA_SUCCESS) {
      retained_ = device;
    }
    return context;
  }

  const Api& api_;
  std::optional<CUdevice> retained_;
  CUresult result_;
};

// Calls `copy(device address, position in the message, size)` for each block, then waits.
template <class Copy>
std::optional<Failure> copy_blocks(const Api& api, const cache::MemoryType& type,
                                   const Buffer& device, size_t size, Copy copy) {
  const ContextScope scope(api, type);
  CUresult result = scope.result();
  size_t position = 0;
  device.for_each_run(size, [&](const Run& run) {
    for (size_t i = 0; i < run.count && result == CUDA_SUCCESS; ++i, position += run.size) {
      result = copy(run.address + i * run.stride, position, run.size);
    }
  });
  // A copy from pageable memory returns once it is staged, before it has arrived.
  if (result == CUDA_SUCCESS) result = api.synchronize_stream(nullptr);
  if (result == CUDA_SUCCESS) return std::nullopt;
  return Failure{"the CUDA driver failed a copy with error " + std::to_string(result)};
}

}  // namespace

bool Driver::present() {
  if (known()) return true;
  const uint64_t objects = objects_loaded();
  if (objects == objects_seen_.load(std::memory_order_acquire)) return known();
  if (void* library = open_loaded_driver()) {
    static const Api api{library};
    if (api.missing == nullptr) {
      api_.store(&api, std::memory_order_release);
    } else {
      log(LogLevel::kInfo, "cuda: ignoring a driver that lacks %s", api.missing);
    }
  }
  objects_seen_.store(objects, std::memory_order_release);
  return known();
}

cache::MemoryType Driver::query(uintptr_t address) {
  // The plural call is the fast one for host memory, for which it returns zeros.
  std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                           CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_CONTEXT};
  unsigned memory_type = 0;
  unsigned managed = 0;
  cache::MemoryType type;
  std::array<void*, attributes.size()> values = {&memory_type, &managed, &type.ordinal,
                                                 &type.context};
  // A driver that is not initialised, or no longer, has no memory.
  if (api_.load()->pointer_attributes(attributes.size(), attributes.data(), values.data(),
                                      address) != CUDA_SUCCESS) {
    return {};
  }
  type.device = memory_type == CU_MEMORYTYPE_DEVICE || managed != 0;
  return type;
}

std::optional<Failure> Driver::copy_to_host(const cache::MemoryType& type, const Buffer& device,
                                            size_t size, std::byte* host) {
  const Api& api = *api_.load();
  return copy_blocks(api, type, device, size, [&](CUdeviceptr from, size_t at, size_t bytes) {
    return api.device_to_host(host + at, from, bytes);
  });
}

std::optional<Failure> Driver::copy_to_device(const cache::MemoryType& type, const Buffer& device,
                                              size_t size, const std::byte* host) {
  const Api& api = *api_.load();
  return copy_blocks(api, type, device, size, [&](CUdeviceptr to, size_t at, size_t bytes) {
    return api.host_to_device(to, host + at, bytes);
  });
}

std::string Driver::describe() {
  return present() ? "a driver is loaded; device buffers are staged through host memory"
                   : "no driver is loaded";
}

}  // namespace pinion::cuda
