// What the driver says about addresses.

#include <cctype>

#include "cuda/driver_gpu.h"

namespace pinion::cuda {

cache::MemoryType DriverGpu::query(uintptr_t address) {
  unsigned memory_type = 0;
  unsigned managed = 0;
  MemoryType type;
  const bool answered = api_.ask(address, {{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &memory_type},
                                           {CU_POINTER_ATTRIBUTE_IS_MANAGED, &managed},
                                           {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, &type.ordinal},
                                           {CU_POINTER_ATTRIBUTE_CONTEXT, &type.context}});
  // Pinned memory has a context. Host memory without one is VMM's, which may be mapped for the GPU
  // only.
  const bool is_vmm_on_host = memory_type == CU_MEMORYTYPE_HOST && type.context == nullptr;
  if (!answered || (memory_type != CU_MEMORYTYPE_DEVICE && managed == 0 && !is_vmm_on_host))
    return {};
  type.device = true;
  type.managed = managed != 0;
  if (type.context == nullptr) type.context = context_reaching(type.ordinal);
  return is_vmm_on_host && type.context == nullptr ? MemoryType{} : type;
}

// A context for stream-ordered pool memory and VMM memory, which belong to no context. It takes the
// device's primary context only if that is active, since cuDevicePrimaryCtxRetain would create it.
void* DriverGpu::context_reaching(int ordinal) const {
  CUdevice device = 0;
  unsigned flags = 0;
  int active = 0;
  CUcontext context = nullptr;
  CUdevice current = 0;
  if (api_.get_device(&device, ordinal) != CUDA_SUCCESS ||
      (api_.current_device(&current) == CUDA_SUCCESS && current == device) ||
      api_.primary_state(device, &flags, &active) != CUDA_SUCCESS || active == 0 ||
      api_.retain_primary(&context, device) != CUDA_SUCCESS) {
    api_.current_context(&context);
  } else {
    api_.release_primary(device);
  }
  return context;
}

// Memory of a pool or of VMM has no context. The attribute IS_LEGACY_CUDA_IPC_CAPABLE would tell
// too, but some drivers get it wrong.
std::optional<Gpu::Allocation> DriverGpu::allocation_at(uintptr_t address) {
  unsigned long long id = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  void* context = nullptr;
  unsigned memory_type = 0;
  unsigned managed = 0;
  const bool answered = api_.ask(address, {{CU_POINTER_ATTRIBUTE_BUFFER_ID, &id},
                                           {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, &start},
                                           {CU_POINTER_ATTRIBUTE_RANGE_SIZE, &size},
                                           {CU_POINTER_ATTRIBUTE_CONTEXT, &context},
                                           {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &memory_type},
                                           {CU_POINTER_ATTRIBUTE_IS_MANAGED, &managed}});
  if (!answered || id == 0 || context == nullptr || memory_type != CU_MEMORYTYPE_DEVICE ||
      managed != 0)
    return std::nullopt;
  return Allocation{{start, start + size}, id};
}

Result<Descriptor> DriverGpu::export_dma_buf(const MemoryType& type, Range pages) {
  const ContextScope scope(api_, type.context);
  int file = -1;
  if (auto failure = api_.check(call(api_.export_range, &file, pages.begin, pages.size(),
                                     CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                                "cuMemGetHandleForAddressRange")) {
    return *failure;
  }
  return Descriptor(file);
}

// As sysfs spells it.
std::string DriverGpu::pci_address(const MemoryType& type) {
  CUdevice device = 0;
  std::array<char, 32> text{};
  if (api_.get_device(&device, type.ordinal) == CUDA_SUCCESS)
    call(api_.pci_address, text.data(), static_cast<int>(text.size()) - 1, device);
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text.data();
}

}  // namespace pinion::cuda
