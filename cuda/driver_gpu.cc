#include "cuda/driver_gpu.h"

#include "base/counters.h"
#include "base/log.h"

namespace pinion::cuda {

cache::MemoryType DriverGpu::query(uintptr_t address) {
  unsigned memory_type = 0;
  unsigned managed = 0;
  MemoryType type;
  const bool answered = api_.ask(address, {{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, &memory_type},
                                           {CU_POINTER_ATTRIBUTE_IS_MANAGED, &managed},
                                           {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, &type.ordinal},
                                           {CU_POINTER_ATTRIBUTE_CONTEXT, &type.context}});
  if (!answered || (memory_type != CU_MEMORYTYPE_DEVICE && managed == 0)) return {};
  type.device = true;
  type.managed = managed != 0;
  if (type.context == nullptr) type.context = context_reaching(type.ordinal);
  return type;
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

std::optional<Gpu::Allocation> DriverGpu::allocation_at(uintptr_t address) {
  unsigned long long id = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  unsigned plain = 0;
  const bool answered =
      api_.ask(address, {{CU_POINTER_ATTRIBUTE_BUFFER_ID, &id},
                         {CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, &start},
                         {CU_POINTER_ATTRIBUTE_RANGE_SIZE, &size},
                         {CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE, &plain}});
  if (!answered || id == 0 || plain == 0) return std::nullopt;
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

std::optional<Failure> DriverGpu::pack(const MemoryType& type, const Buffer& device,
                                       size_t position, size_t size, Packed to) {
  return copy(type, {api_, device, position, size, to, false});
}

std::optional<Failure> DriverGpu::unpack(const MemoryType& type, const Buffer& device,
                                         size_t position, size_t size, Packed from) {
  return copy(type, {api_, device, position, size, from, true});
}

std::optional<Failure> DriverGpu::copy(const MemoryType& type, const BlockCopy& copy) {
  if (copy.size == 0) return std::nullopt;
  const ContextScope scope(api_, type.context);
  if (auto failure = scope.failure()) return failure;
  (copy.packed.on_device ? counters.bytes_device_ipc : counters.bytes_device_staged)
      .add_shared(copy.size);
  CUresult result = CUDA_SUCCESS;
  if (copy.has_few_blocks() || !copy.is_all_known() || !copy_by_kernel(type, copy))
    result = copy.by_copies();
  // A copy to host memory is complete when the driver's call returns; any other may still be
  // running.
  if (result == CUDA_SUCCESS && (copy.unpacking || copy.packed.on_device)) {
    result = api_.synchronize_stream(nullptr);
  }
  return api_.check(result, copy.unpacking ? "a copy to the device" : "a copy from the device");
}

// The workspace may be used again at once: the default stream runs a later user's work after the
// work that is queued here.
bool DriverGpu::copy_by_kernel(const MemoryType& type, const BlockCopy& copy) {
  return use_workspace<bool>(type, "pack kernel", [&](Workspace& own) -> Result<bool> {
    auto kernel = own.kernel();
    if (!kernel) return kernel.failure();
    if (auto failure = api_.check(copy.by_kernel(own, *kernel), "a launch")) return *failure;
    counters.bytes_device_kernel.add_shared(copy.size);
    return true;
  });
}

Result<Workspace*> DriverGpu::workspace(const MemoryType& type) {
  std::unique_ptr<Workspace>& own = workspaces_[type.context];
  if (own && own->alive()) return own.get();
  if (own) std::erase_if(pinned_, [&](const auto& pages) { return pages.second == type.context; });
  own.reset();
  auto created = Workspace::create(api_);
  if (!created) return created.failure();
  own = std::move(*created);
  return own.get();
}

// Returns the result of `use`, or notes its failure and returns an empty value.
template <class T, class Use>
T DriverGpu::use_workspace(const MemoryType& type, const char* path, Use use) {
  const std::lock_guard guard(mutex_);
  auto own = workspace(type);
  Result<T> result = own ? use(**own) : own.failure();
  if (result) return *result;
  note_fallback(path, result.failure());
  return T{};
}

void DriverGpu::pin(const MemoryType& type, Range pages) {
  const ContextScope scope(api_, type.context);
  use_workspace<bool>(type, "pinned host memory", [&](Workspace&) -> Result<bool> {
    if (!pinned_.emplace(pages.begin, type.context).second) return true;
    const auto failure = api_.check(
        call(api_.pin, pointer_to(pages.begin), pages.size(), CU_MEMHOSTREGISTER_PORTABLE),
        "cuMemHostRegister");
    return failure ? Result<bool>(*failure) : true;
  });
}

IpcBuffer DriverGpu::ipc_buffer(const MemoryType& type) {
  const ContextScope scope(api_, type.context);
  return use_workspace<IpcBuffer>(type, "IPC", [](Workspace& own) { return own.ipc_buffer(); });
}

uintptr_t DriverGpu::map(const MemoryType& type, int owner, const IpcBuffer& ipc_buffer) {
  const ContextScope scope(api_, type.context);
  return use_workspace<uintptr_t>(type, "IPC",
                                  [&](Workspace& own) { return own.map(owner, ipc_buffer); });
}

std::optional<Failure> DriverGpu::wait_for_program(const MemoryType& type) {
  const ContextScope scope(api_, type.context);
  if (auto failure = scope.failure()) return failure;
  return api_.check(api_.synchronize_stream(nullptr), "waiting for the default stream");
}

// A device that needs no flush, or offers none, orders the writes before the next launch.
std::optional<Failure> DriverGpu::flush_remote_writes(const MemoryType& type) {
  const ContextScope scope(api_, type.context);
  const CUresult result =
      call(api_.flush_remote_writes, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TARGET_CURRENT_CTX,
           CU_FLUSH_GPU_DIRECT_RDMA_WRITES_TO_OWNER);
  if (result == CUDA_ERROR_NOT_SUPPORTED) return std::nullopt;
  return api_.check(result, "cuFlushGPUDirectRDMAWrites");
}

void DriverGpu::close_imports() {
  const std::lock_guard guard(mutex_);
  for (const auto& [context, own] : workspaces_) {
    if (!own || !own->alive()) continue;
    const ContextScope scope(api_, context);
    own->close_imports();
  }
}

void DriverGpu::release() {
  const std::lock_guard guard(mutex_);
  for (const auto& [context, own] : workspaces_) {
    if (!own || !own->alive()) continue;
    const ContextScope scope(api_, context);
    for (const auto& [pages, pinner] : pinned_) {
      if (pinner == context) call(api_.unpin, pointer_to(pages));
    }
    own->release();
  }
  workspaces_.clear();
  pinned_.clear();
}

void DriverGpu::note_fallback(const std::string& path, const Failure& cause) {
  const std::lock_guard guard(mutex_);
  if (!fallbacks_.emplace(path, cause.reason).second) return;
  log(LogLevel::kInfo, "cuda: no %s (%s)", path.c_str(), cause.reason.c_str());
}

std::string DriverGpu::describe_fallbacks() {
  const std::lock_guard guard(mutex_);
  std::string text;
  for (const auto& [path, cause] : fallbacks_) {
    text.append("; no ").append(path).append(" (").append(cause).append(")");
  }
  return text;
}

}  // namespace pinion::cuda
